"""Descriptions and instructions from captions: by templates, or as prompts for an LLM."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wayfare.data.tours.camera_path import CameraPath
from wayfare.data.tours.captions import Caption, CaptionObject
from wayfare.language.instruction_templates import choose_phrase, format_turn, join_sentences
from wayfare.models.completions import Message
from wayfare.sim.angles import wrap_angle

_MIN_WALK_DISTANCE = 0.5
_MIN_CLIMB_HEIGHT = 0.6
_MAX_OBJECTS_PER_FRAME = 2
"""The most objects named for one frame."""
_MIN_LANDMARK_AREA = 0.01

_SYSTEM_PROMPT = (
    "You are given notes on the frames of a walk through a building, in order. Each line says how the walker moved "
    "to reach the frame, then the room, then objects with their side of the view and their distance. "
    "Use only the rooms, objects and turns in the notes, in their order. Do not mention frames, notes or numbers. "
    "Reply with one paragraph and nothing else. "
)
_TASK_PROMPTS = {
    "description": "Describe the walk in the imperative, saying what comes into view, draws near and is passed.",
    "instruction": "Write short directions that someone could follow: each turn, each room entered and where to stop.",
}
_EXAMPLE_NOTES = """1. start | hallway: door (left, near); bench (centre, far)
2. walk | hallway: bench (right, near); mirror (right, middle)
3. turn 85 degrees left, walk | bedroom: bed (centre, far); 2 x lamp (left, far)
4. walk | bedroom: bed (centre, near); window (right, middle)"""
_EXAMPLE_ANSWERS = {
    "description": "Set off along the hallway, with a door close on your left and a bench in the distance. Pass the "
    "bench and a mirror on your right, then turn left into the bedroom, where a bed lies ahead and lamps stand off to "
    "the left. Walk up to the bed, with a window on your right.",
    "instruction": "Walk down the hallway past the bench. Turn left into the bedroom and stop in front of the bed.",
}


class CaptionedStep(NamedTuple):
    """One view of a trajectory, and the move that led to it."""

    caption: Caption
    turn: float
    """Degrees to the left."""
    walks: bool
    climb: int
    """1 up, -1 down, or 0."""


def build_captioned_steps(
    camera_path: CameraPath, indices: Sequence[int], captions: Sequence[Caption]
) -> list[CaptionedStep]:
    """Pair frames of a camera path with their captions and the moves between them."""
    steps = [CaptionedStep(captions[0], 0.0, False, 0)]
    for (before, after), caption in zip(itertools.pairwise(indices), captions[1:], strict=True):
        move = camera_path.poses[after] - camera_path.poses[before]
        climb = (
            int(np.sign(move[1]))
            if abs(move[1]) > _MIN_CLIMB_HEIGHT and camera_path.is_registered([before, after])
            else 0
        )
        steps.append(
            CaptionedStep(caption, math.degrees(wrap_angle(move[3])), math.hypot(*move[:3]) > _MIN_WALK_DISTANCE, climb)
        )
    return steps


def build_prompt(text_type: str, steps: Sequence[CaptionedStep]) -> list[Message]:
    """Return the task, a worked example and the notes, for a "description" or an "instruction"."""
    lines = []
    for line_number, step in enumerate(steps, 1):
        degrees = 5 * round(step.turn / 5)
        turn = f"turn {abs(degrees)} degrees {'left' if degrees > 0 else 'right'}, " if abs(degrees) >= 25 else ""
        move = "start" if line_number == 1 else turn + (_format_stairs(step) or ("walk" if step.walks else "stand"))
        lines.append(f"{line_number}. {move} | {step.caption.text}")
    turns = (
        ("system", _SYSTEM_PROMPT + _TASK_PROMPTS[text_type]),
        ("user", _EXAMPLE_NOTES),
        ("assistant", _EXAMPLE_ANSWERS[text_type]),
    )
    return [{"role": role, "content": text} for role, text in (*turns, ("user", "\n".join(lines)))]


def has_hallucination(text: str, notes: str, rooms: Sequence[str], objects: Sequence[str]) -> bool:
    """Return whether `text` names a room, or two objects, absent from `notes`. Small models copy the example."""

    def count_unsupported(names: Sequence[str]) -> int:
        return len([name for name in names if name not in notes and re.search(rf"(?i)\b{re.escape(name)}s?\b", text)])

    return count_unsupported(rooms) > 0 or count_unsupported(objects) > 1


def format_description(steps: Sequence[CaptionedStep], rng: np.random.Generator) -> str:
    """Describe each step: the move, the room, and the objects that appear or come closer."""
    first = steps[0].caption
    opening = f"start {_format_in_room(first.room)}" if first.room else "start"
    landmarks = _select_landmarks(first)[:_MAX_OBJECTS_PER_FRAME]
    sentences = [
        f"{opening}, with {_format_landmarks(landmarks)}" if landmarks else opening if first.room else "set off"
    ]
    for before, step in itertools.pairwise(steps):
        caption = step.caption
        previous_landmarks = {landmark.name: landmark for landmark in _select_landmarks(before.caption)}
        new_landmarks = [
            landmark for landmark in _select_landmarks(caption) if landmark.name not in previous_landmarks
        ][:_MAX_OBJECTS_PER_FRAME]
        persistent_landmarks = [
            landmark for landmark in _select_landmarks(caption) if landmark.name in previous_landmarks
        ]
        approached_landmarks = [
            landmark
            for landmark in persistent_landmarks
            if landmark.band == "near" and previous_landmarks[landmark.name].band in ("middle", "far")
        ]
        move = _format_move(step, before.caption.room, rng) or choose_phrase(rng, "pause", "look around")
        if new_landmarks:
            sentences.append(
                f"{move}{choose_phrase(rng, ' to see', ', and you see')} {_format_landmarks(new_landmarks)}"
            )
        elif approached_landmarks:
            sentences.append(
                f"{move} until the {approached_landmarks[0].name} is {approached_landmarks[0].location_text}"
            )
        elif persistent_landmarks:
            sentences.append(f"{move}, with the {persistent_landmarks[0].name} {persistent_landmarks[0].location_text}")
        else:
            sentences.append(move)
    return join_sentences([sentence for sentence, _ in itertools.groupby(sentences)])


def format_room_sequence(steps: Sequence[CaptionedStep]) -> str:
    """List the rooms in order, or return "" if there is only one."""
    rooms = [room for room, _ in itertools.groupby(step.caption.room for step in steps)]
    return (
        join_sentences([f"go from the {rooms[0]} to the {', then to the '.join(rooms[1:])}"]) if len(rooms) > 1 else ""
    )


def format_instruction(steps: Sequence[CaptionedStep], rng: np.random.Generator) -> str:
    """Return directions along a path: turns, rooms entered, landmarks passed, and where to stop."""
    goal = min(_select_landmarks(steps[-1].caption), key=lambda landmark: landmark.band == "far", default=None)
    mentioned_names = {goal.name} if goal else set()
    sentences: list[str] = []
    for before, step in itertools.pairwise(steps):
        room = step.caption.room
        is_first = not sentences
        turn = format_turn(rng, step.turn, is_first)
        enters = room != before.caption.room and not (step.climb and room == "stairs")
        climbs = step.climb and step.climb != before.climb
        if not (is_first or turn or enters or climbs):
            continue
        words = [_format_stairs(step) or choose_phrase(rng, "walk", "walk", "go", "head")]
        # A landmark that was near and to one side, and is absent after a straight step, has been passed.
        excluded_names = mentioned_names | {landmark.name for landmark in step.caption.objects}
        passed = [
            landmark
            for landmark in _select_landmarks(before.caption)
            if landmark.band == "near" and landmark.name not in excluded_names
        ]
        if passed and not turn and passed[0].side != "centre":
            mentioned_names.add(passed[0].name)
            words.append(f"past the {passed[0].name}")
        if enters:
            words.append(_format_into_room(room))
        if len(words) == 1 and not step.climb:
            words.append(choose_phrase(rng, "straight", "forward", "straight ahead"))
        sentences.append(" ".join([f"{turn} and", *words] if turn else words))
    room = steps[-1].caption.room
    location = f"near the {goal.name}" if goal and goal.band != "far" else _format_in_room(room) if room else "there"
    return join_sentences([*sentences, f"{choose_phrase(rng, 'stop', 'stop', 'wait')} {location}"])


def _select_landmarks(caption: Caption) -> list[CaptionObject]:
    """Return the largest object of each name, largest first."""
    largest: dict[str, CaptionObject] = {}
    for landmark in caption.objects:
        if landmark.area >= _MIN_LANDMARK_AREA:
            largest.setdefault(landmark.name, landmark)
    return list(largest.values())


def _format_landmarks(objects: Sequence[CaptionObject]) -> str:
    phrases = []
    for location, group in itertools.groupby(objects, key=lambda landmark: landmark.location_text):
        names = [f"{'an' if landmark.name[0] in 'aeiou' else 'a'} {landmark.name}" for landmark in group]
        phrases.append(f"{' and '.join(names)} {location}")
    return " and ".join(phrases)


def _format_move(step: CaptionedStep, room_before: str, rng: np.random.Generator) -> str:
    room = step.caption.room
    phrase = _format_stairs(step) or (choose_phrase(rng, "walk", "move", "go") if step.walks else "")
    if room != room_before:
        phrase = f"{phrase} {_format_into_room(room)}" if phrase else f"face the {room}"
    elif phrase and not step.climb:
        phrase += " forward"
    return " and ".join(filter(None, (format_turn(rng, step.turn, is_first=True), phrase)))


def _format_stairs(step: CaptionedStep) -> str:
    return f"go {'up' if step.climb > 0 else 'down'} the stairs" if step.climb else ""


def _format_in_room(room: str) -> str:
    return f"{'on' if room in ('stairs', 'porch', 'balcony') else 'in'} the {room}"


def _format_into_room(room: str) -> str:
    return _format_in_room(room).replace(" ", "to ", 1)
