"""Extracts a specification of the goal object from the instruction and the oracle's answers."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from wayfare.agents.search.lexicon import ATTRIBUTE_SYNONYMS, extract_attribute_values, normalize_text

_MISMATCH_WEIGHTS = {"room": 1.0, "color": 1.0, "material": 0.7, "texture": 0.4, "shape": 0.4}
"""The penalty for a mismatch in each topic. Descriptions of texture and shape are the least reliable."""
_ADJECTIVES = {"light", "dark"}.union(*(ATTRIBUTE_SYNONYMS[topic] for topic in ATTRIBUTE_SYNONYMS if topic != "room"))
_SIMILAR_VALUES = ({"brown", "light brown", "dark brown"}, {"gray", "silver"}, {"bathroom", "toilet"})

_IMPERATIVE_PREFIX = re.compile(
    r"^(?:please )?(?:(?:search|look|hunt) for|find(?: me)?|locate|(?:go|navigate|walk|head) to) "
)
_AFTER_NOUN = re.compile(
    r"[,.;]| (?:made|with|that|which|in|inside|on|at|by|near|next|beside|close|under|against|between|located|placed) "
)
_PROXIMITY_PHRASE = re.compile(
    r"\b(?:near(?:by)?|next to|beside|close (?:to|by)|adjacent|alongside|around it|surround\w+|neighbou?r\w*"
    r"|vicinity|not far from|by (?=the|an?\b))"
)
_ROOM_PHRASE = re.compile(r"\b(?:in|inside|within) (?:the|an?|one of the|y?our|my) ((?:[\w-]+ ?){1,3})")
_SUPPORT_PHRASE = re.compile(r"\b(?:on|at|under|against|in front of|on top of|atop) (?:the|an?) [\w-]+")
_ROOM_AS_MODIFIER = re.compile(
    rf"\b(?:{'|'.join(ATTRIBUTE_SYNONYMS['room'])}) "
    r"(?!(?:is|area|room|and|where|for|that|has|holds|would|will|should)\b)\w+"
    r"|\btoilet$"
)
_ENUMERATION = re.compile(r"\ban? [\w -]+(?:,| and) (?=an? )")
_NEGATED_CLAUSE = re.compile(r"(?:\bnot|n't|\bno|rather than|instead of) (?!far)[^,.;]*")
_FLOOR_WORD = r"\b(?:floors?|levels?|store?ys?|stories|stair\w*|flights?)\b"
_FLOOR_QUALIFIERS = {
    0: r"\b(?:same|this|your|our|current|no|without|stay|shares?)\b|you(?:'re| are)",
    1: r"\b(?:up|upstairs|upper|higher|above|top|climb|ascend)\b",
    -1: r"\b(?:down|downstairs|lower|below|beneath|descend)\b",
}
"""By floor offset, the words that select it when they occur near `_FLOOR_WORD`."""
_EXPLICIT_FLOOR_PHRASES = {
    1: r"upstairs|attic|(?:above|over) (?:you|us)",
    -1: r"downstairs|basement|(?:below|beneath) (?:you|us)",
}
_NEGATIVE = re.compile(
    r"\b(?:no|nope|nah|not|never|wrong|incorrect|mistake\w*|negative|different|another|other|else\w*|sorry|afraid"
    r"|unfortunately|alas|again|keep \w+|carry on|continue|move on)\b|n't\b"
)
_AFFIRMATIVE = re.compile(
    r"\b(?:yes|yeah|yep|correct|right|exactly|precisely|indeed|absolutely|affirmative|perfect|bingo|spot on|well done"
    r"|(?:found|got|have) it|that(?:'s| is) (?:it|the))\b"
)


@dataclass
class GoalSpec:
    """The goal's name and its known properties."""

    phrase: str
    """The goal's noun, with any preceding adjectives from the instruction."""
    attributes: dict[str, frozenset[str]] = field(default_factory=dict)
    """The possible attribute values by topic."""
    description: str = ""
    neighbors: str = ""
    """The accumulated text about nearby objects."""
    floor_offset: int | None = None
    """The goal's floor relative to the start: 1 above, -1 below, 0 the same, None unknown."""

    @classmethod
    def from_instruction(cls, instruction: str) -> "GoalSpec":
        """Parse an instruction such as "Find the blue chair near the desk in the office"."""
        text = re.sub(r"^(?:the|an?) ", "", _IMPERATIVE_PREFIX.sub("", normalize_text(instruction)))
        goal_spec = cls(_AFTER_NOUN.split(text + " ", maxsplit=1)[0].strip())
        goal_spec.update_from_answer(text.replace(goal_spec.noun, "thing", 1) if goal_spec.noun else text)
        return goal_spec

    @property
    def noun(self) -> str:
        """`phrase` without its recognized leading adjectives."""
        words = self.phrase.split()
        while len(words) > 1 and words[0] in _ADJECTIVES:
            del words[0]
        return " ".join(words)

    @property
    def sentence(self) -> str:
        """A short description of the goal, for a model prompt."""
        color, room = (min(self.attributes.get(topic, [""])) for topic in ("color", "room"))
        return " ".join(f"{color} {self.noun} {'in the ' + room if room else ''}".split())

    def update_from_answer(self, answer: str) -> None:
        """Add the attributes, room, neighbors and floor that `answer` states."""
        for full_sentence in re.split(r"[.;!?](?:\s|$)", normalize_text(answer)):
            sentence = _NEGATED_CLAUSE.sub("", full_sentence)
            goal_text, neighbor_text = _split_at_neighbors(sentence)
            floor_offset = _parse_floor_offset(sentence if sentence.strip() else full_sentence)
            if floor_offset is not None:
                self.floor_offset = floor_offset
            self.neighbors += f" {_ROOM_PHRASE.sub('', neighbor_text)}"
            self.description += f" {goal_text}"
            rooms = frozenset().union(
                *(extract_attribute_values("room", room_phrase) for room_phrase in _ROOM_PHRASE.findall(sentence))
            )
            if not rooms and floor_offset is None:
                # A room name may be part of the object's name, as in "office chair".
                rooms = extract_attribute_values(
                    "room", _SUPPORT_PHRASE.sub("", _ROOM_AS_MODIFIER.sub("", goal_text))
                ) - {"stairs"}
            mentioned = {
                topic: extract_attribute_values(topic, _SUPPORT_PHRASE.sub("", goal_text))
                for topic in _MISMATCH_WEIGHTS
            } | {"room": rooms}
            self.attributes |= {
                topic: self.attributes.get(topic, values) | values for topic, values in mentioned.items() if values
            }

    def matches_label(self, label: str, attributes: Mapping[str, str]) -> bool:
        """Return whether `phrase` can denote an object: "tall lamp" matches lamp, but "pool table" not table."""
        if not (label and f" {self.phrase}".endswith(f" {label}")):
            return False
        modifiers = self.noun.removesuffix(label).split() if len(self.noun) > len(label) else []
        return set(modifiers) <= set(" ".join(attributes.values()).split())

    def is_neighbor(self, label: str, attributes: Mapping[str, str]) -> bool:
        """Return whether such an object was mentioned as being near the goal."""
        return _contains_name(self.neighbors, label) or _contains_name(self.neighbors, attributes.get("kind", ""))

    def compute_mismatch(self, attributes: Mapping[str, str]) -> float:
        """Return the weighted mismatch with `attributes`: 0 for no conflict, and 1 for a different color."""
        total = 0.0
        for topic, expected in self.attributes.items():
            actual = extract_attribute_values(topic, attributes.get(topic, ""))
            if actual and not actual & expected:
                total += _MISMATCH_WEIGHTS[topic] * (
                    0.4 if any(actual & group and expected & group for group in _SIMILAR_VALUES) else 1
                )
        return total

    def count_matching_attributes(self, attributes: Mapping[str, str]) -> int:
        """Count the free-form `attributes` that occur verbatim in the goal's description."""
        return sum(attributes[topic] in self.description for topic in ("kind", "placement") if topic in attributes)


@functools.lru_cache(4096)
def _contains_name(text: str, name: str) -> bool:
    return bool(name and re.search(rf"\b{re.escape(name)}s?\b", text))


def _parse_floor_offset(sentence: str) -> int | None:
    for floor_offset, pattern in _EXPLICIT_FLOOR_PHRASES.items():
        if re.search(pattern, sentence):
            return floor_offset
    # The floor of "a floor lamp" and of "on the floor" is not a building floor, and has no such qualifier.
    for match in re.finditer(rf"(?:[\w']+ ){{0,3}}{_FLOOR_WORD}(?: [\w']+){{0,2}}", sentence):
        for floor_offset in (1, -1, 0):
            if re.search(_FLOOR_QUALIFIERS[floor_offset], match[0]):
                return floor_offset
    return None


def _split_at_neighbors(sentence: str) -> tuple[str, str]:
    match = _PROXIMITY_PHRASE.search(sentence)
    if not match:
        # The goal is a single object, so an enumeration refers to its neighbors.
        enumeration = _ENUMERATION.search(sentence)
        return (sentence[: enumeration.start()], sentence[enumeration.start() :]) if enumeration else (sentence, "")
    # "A lamp and a rug are nearby" names the neighbors first.
    if not re.search(r"\b(?:an?|the|some)\b", sentence[match.end() :]):
        goal_text, _, neighbor_text = sentence.rpartition(" with ")
        return goal_text, neighbor_text
    return sentence[: match.start()], sentence[match.end() :]


def parse_yes_no(answer: str) -> bool | None:
    """Return True for an affirmative answer, False for a negative one, and None for neither. The first one counts."""
    text = normalize_text(answer)
    yes = _AFFIRMATIVE.search(text)
    no = _NEGATIVE.search(text)
    if yes and no:
        # In "that is the wrong one", the negation is in the same clause as an affirmative prefix.
        return yes.start() < no.start() and bool(re.search(r"[,.!;]", text[yes.end() : no.start()]))
    if yes:
        return True
    return False if no else None
