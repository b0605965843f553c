"""The teacher's question templates. They name the goal only with the instruction's noun."""

import random

from wayfare.npc.intent import QuestionIntent, classify_question

_ATTRIBUTE_TEMPLATES = {
    "room": (
        "Which room is {it} in, and on which floor?",
        "On which floor is {it}, and in what room?",
        "Can you tell me which room {it} is in, and whether it is on this floor?",
    ),
    "color": ("What color is {it}?", "Can you tell me the color of {it}?", "Which color does {it} have?"),
    "material": ("What is {it} made of?", "Which material is {it} made from?"),
    "texture": ("What texture does {it} have?", "What is the surface of {it} like?"),
    "shape": ("What shape is {it}?", "Can you tell me the shape of {it}?"),
}
_TEMPLATES = _ATTRIBUTE_TEMPLATES | {
    "way": (
        "Which way should I go?",
        "How do I get to {it} from here?",
        "I have not found {it} yet. Where should I go next?",
        "Can you give me directions to {it}?",
    ),
    "stairs": ("Should I take the stairs?", "Do I need to go up or down the stairs to reach {it}?"),
    "check": (
        "Is this the one you mean?",
        "Is this {it} that I am looking for?",
        "I see one in front of me. Is it the right one?",
        "Have I found {it}?",
    ),
}
TOPICS = tuple(_ATTRIBUTE_TEMPLATES)


def format_question(subject: str, noun: str, rng: random.Random) -> str:
    """Sample a question about `noun`. `subject` is one of `TOPICS`, "way", "stairs" or "check"."""
    expected_intent = QuestionIntent("disambiguation" if subject == "check" else "route")
    if subject in _ATTRIBUTE_TEMPLATES:
        expected_intent = QuestionIntent("attribute", ("room", "floor") if subject == "room" else (subject,))
    template = rng.choice(_TEMPLATES[subject])
    text = template.format(it=f"the {noun}")
    # A name such as "step stool" or "kitchen table" can change the question's classified intent.
    return text if noun and classify_question(text) == expected_intent else template.format(it="the object")
