"""Generates text for routes from templates: R2R-style and RxR-style instructions, and the oracle's directions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from wayfare.language.landmarks import Landmark
from wayfare.language.route_segments import RoomTransition, RouteSegment, SegmentedRoute, segment_route
from wayfare.language.scene_facts import SceneFacts, SceneObject, SceneRoom
from wayfare.sim import NavMesh

DIRECTIONS_HORIZON = 4.0
"""The oracle's directions cover this many meters of the path, as in VL-LN."""

_MAX_STRAIGHT_ANGLE = 25
_MAX_SLIGHT_ANGLE = 55
_MAX_REGULAR_ANGLE = 120
_MAX_SHARP_ANGLE = 150
"""Upper bounds in degrees for no turn and for slight, regular and sharp turns."""
_NUMBER_WORDS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_PASSAGE_NAMES = ("hallway", "corridor")
_ROOM_PHRASES = {
    "stairs": "in the stairwell",
    "toilet": "in the toilet room",
    "porch": "on the porch",
    "balcony": "on the balcony",
}


def choose_phrase(rng: np.random.Generator, *options: str) -> str:
    """Sample one of `options` uniformly."""
    return options[rng.integers(len(options))]


def route_instruction(
    path: ArrayLike,
    yaw: float,
    facts: SceneFacts,
    navmesh: NavMesh,
    rng: np.random.Generator,
    style: Literal["r2r", "rxr"],
) -> str:
    """Generate a navigation instruction for a path.

    Args:
        path: Floor positions [K, 3].
        yaw: The initial heading in radians.
        facts: The scene's rooms and objects.
        navmesh: The scene's navmesh.
        rng: Selects phrases and landmarks.
        style: "r2r" gives a few short sentences, and "rxr" a detailed description.

    Returns:
        The instruction, in English.

    Raises:
        InputError: If `path` is not a non-empty [K, 3] array of finite values.
    """
    return next(route_instructions(path, yaw, facts, navmesh, rng, style))


def route_instructions(
    path: ArrayLike,
    yaw: float,
    facts: SceneFacts,
    navmesh: NavMesh,
    rng: np.random.Generator,
    style: Literal["r2r", "rxr"],
    exact: bool = False,
) -> Iterator[str]:
    """Generate any number of instructions for a path, which is analyzed only once.

    Args:
        path: Floor positions [K, 3].
        yaw: The initial heading in radians.
        facts: The scene's rooms and objects.
        navmesh: The scene's navmesh.
        rng: Selects phrases and landmarks.
        style: "r2r" gives a few short sentences, and "rxr" a detailed description.
        exact: Describe the turns at the path's own corners, as on a viewpoint graph, without simplification.

    Yields:
        Independently sampled instructions, without end.

    Raises:
        InputError: If `path` is not a non-empty [K, 3] array of finite values.
    """
    detailed = style == "rxr"
    route = segment_route(path, yaw, facts, navmesh, tolerance=0.55 if detailed else 0.8, exact=exact)
    start = segment_route(np.asarray(path)[:1], yaw, facts, navmesh, tolerance=1) if detailed else None
    segments = _merge_segments(route.segments, merge_stairs=not detailed)
    while True:
        builder = _InstructionBuilder(rng, detailed)
        sentences = builder.describe_start(start) if start else []
        for landmark in route.final_landmarks[:1]:
            builder.mark_mentioned(landmark.scene_object)
        for segment, previous, following in zip(segments, [None, *segments], [*segments[1:], None], strict=False):
            sentences += builder.describe_segment(segment, previous, following)
        yield join_sentences([*sentences, *builder.describe_end(route)])


def format_directions(
    path: ArrayLike, yaw: float, facts: SceneFacts, navmesh: NavMesh, rng: np.random.Generator
) -> str:
    """Describe the first `DIRECTIONS_HORIZON` meters of a path, one sentence per segment, to 10 degrees and 0.5 m.

    As in VL-LN, the text does not reveal whether the path ends there.
    """
    route = segment_route(path, yaw, facts, navmesh, tolerance=0.5, walkable=True, limit=DIRECTIONS_HORIZON)
    if sum(segment.length for segment in route.segments) < 0.25:
        return "You are next to it."
    builder = _InstructionBuilder(rng, detailed=True)
    sentences: list[str] = []
    rounding_error = 0.0
    for segment in route.segments:
        # Carry each turn's rounding error into the next turn, so that errors do not accumulate.
        exact_degrees = (segment.turn + rounding_error + 180) % 360 - 180
        degrees = 0 if abs(exact_degrees) < 10 else round(exact_degrees / 10) * 10
        rounding_error = exact_degrees - degrees
        meters = round(segment.length * 2) / 2 or 0.25
        distance = "1 meter" if meters == 1 else f"{meters:g} meters"
        verb = choose_phrase(rng, "walk", "go", "move")
        direction = (
            f"{_format_stairs(segment)} for" if segment.climb else "forward" if degrees else "straight ahead for"
        )
        turn = f"turn {_format_side(degrees)} about {abs(degrees)} degrees and " if degrees else ""
        walk = f"{turn}{verb} {direction} {distance}"
        clauses = builder.format_events(builder.select_events(segment, max_landmarks=1))
        sentences.append(", ".join([f"then {walk}" if sentences else walk, *clauses]))
    return join_sentences(sentences)


def format_turn(rng: np.random.Generator, degrees: float, is_first: bool) -> str:
    """Return the phrase for a turn of `degrees`, positive to the left, or "" if the turn is negligible."""
    side = _format_side(degrees)
    if abs(degrees) < _MAX_STRAIGHT_ANGLE:
        return ""
    if abs(degrees) < _MAX_SLIGHT_ANGLE:
        return choose_phrase(rng, f"veer {side}", f"bear {side}", f"turn slightly {side}", f"make a slight {side}")
    if abs(degrees) < _MAX_REGULAR_ANGLE:
        return choose_phrase(
            rng, f"turn {side}", f"turn {side}", f"take a {side}", f"turn to your {side}", f"make a {side}"
        )
    if abs(degrees) < _MAX_SHARP_ANGLE:
        return choose_phrase(rng, f"turn sharply {side}", f"make a sharp {side}", f"take a hard {side}")
    return choose_phrase(rng, "turn around", "turn all the way around") if is_first else f"make a U-turn to the {side}"


def join_sentences(sentences: Sequence[str]) -> str:
    """Capitalize and punctuate sentences, and join them."""
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def _format_side(degrees: float) -> str:
    return "left" if degrees > 0 else "right"


def _format_stairs(segment: RouteSegment) -> str:
    return f"{'up' if segment.climb > 0 else 'down'} the stairs"


def _merge_segments(segments: list[RouteSegment], merge_stairs: bool) -> list[RouteSegment]:
    """Merge consecutive segments whose turn is negligible and, with `merge_stairs`, those of one staircase."""
    merged: list[RouteSegment] = []
    merged_turn = 0.0
    for segment in segments:
        is_negligible = abs(segment.turn + merged_turn) < _MAX_STRAIGHT_ANGLE or (merge_stairs and segment.climb)
        if merged and merged[-1].climb == segment.climb and is_negligible:
            last = merged.pop()
            merged_turn += segment.turn
            tail_length = segment.tail_length + (
                0 if any(isinstance(event, RoomTransition) for event in segment.events) else last.tail_length
            )
            length = last.length + segment.length
            events = last.events + segment.events
            segment = replace(
                segment, turn=last.turn, room=last.room, length=length, events=events, tail_length=tail_length
            )
        else:
            merged_turn = 0.0
        merged.append(segment)
    return merged


class _InstructionBuilder:
    """Builds the sentences of one instruction, mentioning each object once. They are not capitalized or punctuated."""

    def __init__(self, rng: np.random.Generator, detailed: bool) -> None:
        self._rng = rng
        self._detailed = detailed
        self._mentioned: set[tuple[SceneRoom | None, str]] = set()

    def _choose_phrase(self, *options: str) -> str:
        return choose_phrase(self._rng, *options)

    def _is_unmentioned(self, landmark: Landmark) -> bool:
        return (landmark.scene_object.room, landmark.scene_object.category) not in self._mentioned

    def mark_mentioned(self, scene_object: SceneObject) -> None:
        """Exclude an object's category in its room from later use as a landmark."""
        self._mentioned.add((scene_object.room, scene_object.category))

    def _format_object(self, scene_object: SceneObject) -> str:
        self.mark_mentioned(scene_object)
        noun = scene_object.kind if scene_object.kind and self._rng.random() < 0.5 else scene_object.category
        color = scene_object.attributes.get("color", "")
        # Some color annotations are whole phrases, which cannot precede a noun.
        can_use_color = 0 < len(color.split()) <= 2 and color not in noun and " of " not in noun
        return (
            f"the {color} {noun}"
            if can_use_color and self._rng.random() < (0.85 if self._detailed else 0.5)
            else f"the {noun}"
        )

    def _format_landmarks(self, *landmarks: Landmark) -> str:
        parts = []
        for side, group in groupby(landmarks, key=lambda landmark: landmark.side):
            location = self._choose_phrase("in front of you", "ahead of you") if side == "ahead" else f"on your {side}"
            parts.append(f"{' and '.join(self._format_object(landmark.scene_object) for landmark in group)} {location}")
        return " and ".join(parts)

    def _format_distance(self, meters: float) -> str:
        if meters < 1.5:
            return self._choose_phrase("a few steps", "a little way") if meters > 0.75 else "a step or two"
        count = round(meters)
        number = _NUMBER_WORDS[count - 1] if count <= len(_NUMBER_WORDS) else count
        return f"{self._choose_phrase('about', 'around', 'roughly')} {number} meters"

    def select_events(self, segment: RouteSegment, max_landmarks: int) -> list[RoomTransition | Landmark]:
        """Return the events to mention: room transitions, and large nearby landmarks of distinct categories."""
        best: dict[str, Landmark] = {}
        passed = [event for event in segment.events if isinstance(event, Landmark) and self._is_unmentioned(event)]
        for landmark in sorted(
            passed,
            key=lambda landmark: (
                landmark.distance - np.ptp(landmark.scene_object.bounds, axis=0).max() - self._rng.random()
            ),
        ):
            best.setdefault(landmark.scene_object.category, landmark)
        selected = list(best.values())[:max_landmarks]
        return [
            event
            for event in segment.events
            if event in selected
            or (isinstance(event, RoomTransition) and not (segment.climb and event.room.name == "stairs"))
        ]

    def format_events(self, events: list[RoomTransition | Landmark]) -> list[str]:
        """Return phrases for `events` that can follow "walk"."""
        phrases = []
        for is_landmark, group in groupby(events, key=lambda event: isinstance(event, Landmark)):
            if is_landmark:
                passed = cast("list[Landmark]", list(group))
                has_side = self._detailed or self._rng.random() < 0.4
                phrases.append(
                    "past "
                    f"{self._format_landmarks(*passed) if has_side else self._format_object(passed[0].scene_object)}"
                )
            else:
                *crossed, last = cast("list[RoomTransition]", list(group))
                room_names = [entry.room.name for entry in crossed if entry.room.name not in ("", "stairs")]
                names = " and the ".join(dict.fromkeys(room_names))
                phrases.append(
                    f"through the {names} {self._format_destination(last)}" if names else self._format_transition(last)
                )
        return phrases

    def _format_destination(self, entry: RoomTransition) -> str:
        name = "stairwell" if entry.room.name == "stairs" else entry.room.name
        return f"into the {name}" if name and name != entry.previous_room.name else f"into the next {name or 'room'}"

    def _format_transition(self, entry: RoomTransition) -> str:
        if entry.has_doorway and self._rng.random() < (0.7 if self._detailed else 0.25):
            return f"through the {self._choose_phrase('door', 'doorway')} {self._format_destination(entry)}"
        if (
            entry.previous_room.name not in ("", "stairs", entry.room.name, *_PASSAGE_NAMES)
            and self._rng.random() < 0.5
        ):
            return f"out of the {entry.previous_room.name} {self._format_destination(entry)}"
        return self._format_destination(entry)

    def describe_start(self, start: SegmentedRoute) -> list[str]:
        """Return the sentence that describes the start position, if there is anything to describe."""
        parts = []
        if start.room and start.room.name:
            parts.append(format_room_phrase(start.room))
        parts += [f"with {self._format_landmarks(landmark)}" for landmark in start.final_landmarks[:1]]
        return (
            [f"{self._choose_phrase('you start', 'you are standing', 'you begin')} {', '.join(parts)}"] if parts else []
        )

    def describe_segment(
        self, segment: RouteSegment, previous: RouteSegment | None, following: RouteSegment | None
    ) -> list[str]:
        """Return the sentences for one segment."""
        turn = format_turn(self._rng, segment.turn, is_first=previous is None)
        walk = (
            self._describe_climb(segment, previous, following)
            if segment.climb
            else self._describe_walk(segment, following, has_turned=bool(turn))
        )
        prefix = ""
        if previous and previous.climb and not segment.climb:
            prefix = f"at the {'top' if previous.climb > 0 else 'bottom'}{self._choose_phrase('', ' of the stairs')}, "
        elif previous and self._rng.random() < (0.7 if self._detailed else 0.25):
            prefix = (
                self._choose_phrase("now ", "then ", "next, ", "from there, ", "after that, ")
                if self._detailed
                else "then "
            )
        if turn and self._detailed and self._rng.random() < 0.4:
            return [prefix + turn, walk]
        return [f"{prefix}{turn} and {walk}" if turn else prefix + walk]

    def _describe_climb(
        self, segment: RouteSegment, previous: RouteSegment | None, following: RouteSegment | None
    ) -> str:
        if previous and previous.climb == segment.climb:
            return f"{self._choose_phrase('keep going', 'continue', 'carry on')} {_format_stairs(segment)}"
        walk = f"{self._choose_phrase('go', 'walk', 'head')} {_format_stairs(segment)}"
        return walk if following else f"{walk} for {self._format_distance(segment.length)}"

    def _describe_walk(self, segment: RouteSegment, following: RouteSegment | None, has_turned: bool) -> str:
        if self._detailed:
            max_landmarks = 2
        elif segment.length > 2:
            max_landmarks = 1
        else:
            max_landmarks = 0
        events = self.select_events(segment, max_landmarks)
        phrases = self.format_events(events)
        ends_in_doorway = bool(events) and isinstance(events[-1], RoomTransition)
        words = [self._choose_phrase("walk", "walk", "go", "head")]
        if (
            segment.room
            and segment.room.name in _PASSAGE_NAMES
            and segment.length > 3
            and not (events and isinstance(events[0], RoomTransition))
        ):
            words.append(f"{self._choose_phrase('down', 'along')} the {segment.room.name}")
        elif not has_turned or not phrases:
            words.append(self._choose_phrase("straight", "forward", "straight ahead"))
        if following and not ends_in_doorway and segment.end_landmark and self._is_unmentioned(segment.end_landmark):
            until = (
                self._choose_phrase("until you reach", "as far as")
                if segment.end_landmark.side == "ahead"
                else "until you are beside"
            )
            phrases.append(f"{until} {self._format_object(segment.end_landmark.scene_object)}")
        # State the distance if nothing else marks the end of the segment.
        if (
            not phrases
            or segment.tail_length > (3.5 if following else 2 if segment.end_landmark else 1)
            or (self._detailed and self._rng.random() < 0.6)
        ):
            words.append(
                f"for {self._format_distance(segment.length)}"
                if segment.length >= 1.5
                else self._format_distance(segment.length)
            )
        if len(phrases) > 1 and not phrases[-1].startswith(("until", "as far")):
            phrases[-2:] = [f"{phrases[-2]} and {phrases[-1]}"]
        return " ".join([*words, ", ".join(phrases)]).strip()

    def describe_end(self, route: SegmentedRoute) -> list[str]:
        """Return the sentences that describe where to stop."""
        verb = self._choose_phrase("stop", "stop", "wait")
        last = route.segments[-1] if route.segments else None
        room = format_room_phrase(route.room) if route.room and route.room.name else ""
        if not route.final_landmarks:
            return [f"{verb} {room if room and not (last and last.climb) else 'there'}"]
        nearest, *others = route.final_landmarks
        if self._detailed:
            second = [
                landmark for landmark in others if landmark.scene_object.category != nearest.scene_object.category
            ]
            landmark_text = self._format_landmarks(nearest, *second[:1])
            closing = self._choose_phrase(
                "that is your destination", "you have arrived", "this is the end of the route"
            )
            return [f"{verb} {room or 'there'}, with {landmark_text}", closing]
        if nearest.distance > 1:
            preposition = "near"
        else:
            preposition = "in front of" if nearest.side == "ahead" else self._choose_phrase("next to", "by", "beside")
        return [f"{verb} {preposition} {self._format_object(nearest.scene_object)}"]


def format_room_phrase(room: SceneRoom) -> str:
    """Return the prepositional phrase for a named room, such as "in the kitchen"."""
    return _ROOM_PHRASES.get(room.name, f"in the {room.name}")
