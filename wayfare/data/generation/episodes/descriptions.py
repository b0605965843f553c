"""Generates referring expressions that identify exactly one object in a scene."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wayfare.language.instruction_templates import choose_phrase, format_room_phrase
from wayfare.language.scene_facts import STRUCTURAL_CATEGORIES, SceneFacts, SceneObject

NEAR_DISTANCE = 0.75
""""Near" is used only for boxes within this many meters."""
_FAR_DISTANCE = 2.0
""""Near" excludes a distractor only if its distance is at least this many meters."""
NON_GOAL_CATEGORIES = STRUCTURAL_CATEGORIES | {"stairs", "railing", "backsplash", "window", "door", "object"}
"""Categories that are used neither as goals nor as landmarks."""
_CONFUSABLE_WORDS = (
    {"white", "cream", "beige", "ivory"},
    {"grey", "gray", "silver"},
    {"brown", "tan"},
    {"blue", "navy", "teal"},
    {"yellow", "gold"},
    {"round", "oval", "cylindrical", "spherical"},
    {"square", "rectangular", "boxy"},
    {"metal", "steel", "chrome", "brass"},
    {"bathroom", "toilet"},
    {"table", "desk", "nightstand"},
    {"shelf", "bookshelf"},
    {"tv", "monitor"},
    {"living", "tv"},
)
"""Groups of words that are too similar to distinguish two objects."""
_STOP_WORDS = {"room", "of", "the", "a"}


class ObjectDescription(NamedTuple):
    """An instruction, and VL-LN's names for the attributes that it mentions."""

    text: str
    topics: list[str]
    phrase: str = ""
    """The noun phrase, without the verb."""


class _Constraint(NamedTuple):
    topic: str
    phrase: str
    matches: Callable[[SceneObject], bool]
    """Whether the phrase could plausibly describe an object."""


def describe_object(target: SceneObject, facts: SceneFacts, rng: np.random.Generator) -> ObjectDescription | None:
    """Return an instruction that identifies `target`, or None if some distractor cannot be excluded."""
    distractors = [
        other for other in facts.objects.values() if other is not target and _matches_category(target.category, other)
    ]
    constraints = _build_constraints(target, facts, rng)
    # Color and room are always mentioned, as people do. Other constraints only if they exclude a distractor.
    selected = [constraint for constraint in constraints if constraint.topic in ("color", "room")]
    for constraint in constraints:
        distractors = [distractor for distractor in distractors if all(other.matches(distractor) for other in selected)]
        is_new = all(constraint.topic != other.topic for other in selected)
        if is_new and not all(map(constraint.matches, distractors)):
            selected.append(constraint)
    if any(all(constraint.matches(distractor) for constraint in selected) for distractor in distractors):
        return None
    phrases = {constraint.topic: constraint.phrase for constraint in selected}
    words = [choose_phrase(rng, "Search for", "Find", "Look for", "Go to"), "the"]
    words += [phrases[topic] for topic in ("shape", "texture", "color") if topic in phrases] + [target.category]
    words += [phrases[topic] for topic in ("material", "nearby objects", "room") if topic in phrases]
    return ObjectDescription(" ".join(words) + ".", sorted(phrases), " ".join(words[1:]))


def _is_confusable(word: str, actual: str) -> bool:
    """Return whether `word` could be used for `actual`. An empty annotation matches every word."""
    word_tokens = set(word.split()) - _STOP_WORDS
    actual_tokens = set(actual.split())
    return (
        not actual_tokens
        or bool(word_tokens & actual_tokens)
        or any(word_tokens & group and actual_tokens & group for group in _CONFUSABLE_WORDS)
    )


def _matches_category(category: str, scene_object: SceneObject) -> bool:
    return _matches_head_noun(category, scene_object.category, scene_object.kind)


@functools.lru_cache(1 << 16)
def _matches_head_noun(category: str, *names: str) -> bool:
    """Return whether a name's head noun matches `category`'s: "armchair" is a chair; "table lamp" is no table."""
    head, *nouns = (name.split(" of ")[0].split()[-1] for name in (category, *names) if name)
    return any(noun.endswith(head) or _is_confusable(head, noun) for noun in nouns)


def compute_box_distances(scene_object: SceneObject, boxes: np.ndarray) -> np.ndarray:
    """Return the distances [N] in meters from an object's box to `boxes` [N, 2, 3]."""
    low, high = scene_object.bounds
    return np.linalg.norm(np.maximum(boxes[:, 0] - high, low - boxes[:, 1]).clip(min=0), axis=1)


def _build_constraints(target: SceneObject, facts: SceneFacts, rng: np.random.Generator) -> list[_Constraint]:
    """Return the constraints that hold for `target`, in random order."""

    def build_attribute_constraint(topic: str, value: str) -> _Constraint:
        words = f"made of {value}" if topic == "material" else value
        return _Constraint(topic, words, lambda other: _is_confusable(value, other.attributes.get(topic, "")))

    def build_proximity_constraint(category: str) -> _Constraint:
        def matches(other: SceneObject) -> bool:
            nearby_objects = [
                objects[index] for index in np.flatnonzero(compute_box_distances(other, facts.boxes) < _FAR_DISTANCE)
            ]
            return any(
                neighbor is not other and neighbor.room is other.room and _matches_category(category, neighbor)
                for neighbor in nearby_objects
            )

        return _Constraint("nearby objects", f"near the {category}", matches)

    objects = list(facts.objects.values())
    room = target.room
    constraints = [
        build_attribute_constraint(topic, value) for topic, value in target.attributes.items() if topic != "placement"
    ]
    if room and room.name:
        name = room.name
        constraints.append(
            _Constraint(
                "room",
                format_room_phrase(room),
                lambda other: _is_confusable(name, other.room.name if other.room else ""),
            )
        )
    neighbors = [objects[index] for index in np.flatnonzero(compute_box_distances(target, facts.boxes) < NEAR_DISTANCE)]
    categories = (
        {neighbor.category for neighbor in neighbors if neighbor.room is room}
        - NON_GOAL_CATEGORIES
        - {target.category, ""}
    )
    constraints += map(build_proximity_constraint, sorted(categories))
    return [constraints[index] for index in rng.permutation(len(constraints))]
