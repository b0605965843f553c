"""Rewords the rule oracle's answers, to test that agents do not depend on its sentences.

The rewording is model-written, after the agents' parser and by its author. Do not change the parser to suit it.
"""

import contextlib
import random
import re
from collections.abc import Iterator
from dataclasses import replace
from unittest import mock

from wayfare.envs.continuous.dialog import DialogManager
from wayfare.tasks.records import RecordedDialogTurn

WORD_SYNONYMS = {
    "gray": ("grey", "dove grey", "pewter"),
    "white": ("white", "bright white", "chalky"),
    "black": ("black", "inky black", "almost black"),
    "beige": ("beige", "off-cream", "taupe"),
    "brown": ("brown", "chestnut", "mid-brown"),
    "light brown": ("light brown", "caramel", "pale brown"),
    "dark brown": ("dark brown", "deep brown", "mahogany"),
    "red": ("red", "brick red", "wine-coloured"),
    "blue": ("blue", "royal blue", "denim"),
    "green": ("green", "forest green", "sage"),
    "wood": ("wood", "plywood", "real oak"),
    "fabric": ("fabric", "a textile", "felt"),
    "metal": ("metal", "an alloy", "steel"),
    "ceramic": ("ceramic", "earthenware", "china"),
    "rectangular": ("rectangular", "a rectangle", "longer than it is wide"),
    "round": ("round", "a circle", "ring-shaped"),
    "smooth": ("smooth", "polished", "flat"),
    "living room": ("living room", "sitting room", "main reception room"),
    "bedroom": ("bedroom", "bedchamber", "guest bedroom"),
    "bathroom": ("bathroom", "restroom", "shower room"),
    "hallway": ("hallway", "hall", "landing"),
    "office": ("office", "workroom", "study"),
    "kitchen": ("kitchen", "galley"),
}
SENTENCE_TEMPLATES = {
    r"Yes\b.*": ("That's what I wanted.", "Great, you've found it.", "It is, thanks.", "Sure is.", "Yep, same one."),
    r"No\b.*": ("Hmm, I don't recognise that.", "Nice try, but no.", "You'll have to look further.",
                "That one's the wrong one.", "Close, but mine is a separate one.", "Nope."),
    r"Its color is (.+)": ("As for the shade, {}", "You can tell it by being {}", "It comes in {}"),
    r"Its texture is (.+)": ("To the eye it seems {}", "Rather {} all over"),
    r"Its shape is (.+)": ("Its form: {}", "I would describe the silhouette as {}"),
    r"It is made of (.+)": ("It's constructed from {}", "The maker used {}", "All {}, as far as I know"),
    r"It is in the (.+)": ("Head for the {}", "I last saw it when I was in the {}", "Your best bet is the {}",
                           "Check the {} first", "It belongs to the {}"),
    r"It is near (.+)": ("Within arm's reach are {}", "Its neighbours include {}", "Watch for {} in the same spot"),
    r"It is upstairs": ("It's one storey over your head", "You will have to climb the stairs", "It's on the top floor"),
    r"It is downstairs": ("It's on the floor underneath", "Go down the stairs for it", "It's a flight lower than you"),
    r"It is on the same floor as you": ("You're already on the right floor", "Don't bother with the stairs",
                                        "It's on this very storey"),
    r"It is (an? .+)": ("What I need is {}", "Picture {}"),
}  # fmt: skip
TURN_TEMPLATES = (
    "pivot {degrees} degrees towards your {side} hand and ",
    "bear {side} through {degrees} deg, ",
    "aim for your {clock} o'clock, then ",
    "take a {degrees}-degree {side} and ",
)
WALK_TEMPLATES = (
    "advance {metres}m",
    "proceed some {feet} ft",
    "continue roughly {metres} metres",
    "do {paces} strides",
)
STAIR_TEMPLATES = ("follow the stairs {way} and {walk}", "{walk} {way} the steps", "{walk}, heading {way} a flight")


def paraphrase_answer(answer: str, rng: random.Random) -> str:
    """Say the same in other words, with facts in another order."""
    sentences = [sentence.rstrip(".") for sentence in re.split(r"(?<=\.) ", answer)]
    if re.search(r"\b(?:walk|go|move)\b.* meters?", answer, re.IGNORECASE):
        return (
            "; after that, ".join(_paraphrase_segment(sentence.lower(), rng) for sentence in sentences).capitalize()
            + "."
        )
    rng.shuffle(sentences)
    return " ".join(_paraphrase_fact(sentence, rng).rstrip(".") + "." for sentence in sentences)


def _paraphrase_fact(sentence: str, rng: random.Random) -> str:
    for pattern, templates in SENTENCE_TEMPLATES.items():
        if match := re.fullmatch(pattern, sentence):
            return rng.choice(templates).format(
                *(rng.choice(WORD_SYNONYMS.get(group, (group,))) for group in match.groups())
            )
    return sentence


def _paraphrase_segment(sentence: str, rng: random.Random) -> str:
    turn = re.search(r"(left|right) about (\d+)", sentence)
    length = re.search(r"([\d.]+) meters?(.*)", sentence)
    if not length:
        return sentence
    meters = float(length[1])
    words = rng.choice(WALK_TEMPLATES).format(
        metres=length[1], feet=round(meters / 0.3048), paces=max(round(meters / 0.75), 1)
    )
    if stairs := re.search(r"(up|down) the stairs", sentence):
        words = rng.choice(STAIR_TEMPLATES).format(way=stairs[1], walk=words)
    if turn:
        clock = round(int(turn[2]) / 30 * (1 if turn[1] == "right" else -1)) % 12 or 12
        words = rng.choice(TURN_TEMPLATES).format(side=turn[1], degrees=turn[2], clock=clock) + words
    return words + length[2]


@contextlib.contextmanager
def patch_oracle_paraphrases() -> Iterator[None]:
    """Reword every answer of the oracle's before the agent hears it."""
    record_answer = DialogManager._record_answer

    def answer(dialog: DialogManager, slot: int, exchange: RecordedDialogTurn) -> None:
        if exchange.kind != "refused":
            rng = random.Random(f"{exchange.index} {exchange.answer}")
            exchange = replace(exchange, answer=paraphrase_answer(exchange.answer, rng))
        record_answer(dialog, slot, exchange)

    with mock.patch.object(DialogManager, "_record_answer", answer):
        yield
