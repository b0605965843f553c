"""Generates R2R-CE episodes, which follow shortest paths, and RxR-CE episodes, which include a detour."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from wayfare.data.generation.episodes.shard import EpisodeShard
from wayfare.data.generation.episodes.validation import (
    EpisodeValidator,
    ValidatedEpisode,
    collect_valid_episodes,
    get_start_yaw,
)
from wayfare.data.generation.episodes.vocabulary import encode_instruction
from wayfare.data.generation.rounding import round_for_storage
from wayfare.language.instruction_templates import route_instructions
from wayfare.sim.polylines import compute_arc_lengths, interpolate_points
from wayfare.tasks import Episode
from wayfare.utils.versioning import Payload

INSTRUCTIONS_PER_ROUTE = 3
"""The number of instructions per R2R route."""
_R2R_LENGTHS = (5.0, 9.0, 20.0)
_RXR_LENGTHS = (10.0, 16.0, 30.0)
"""(minimum, mean, maximum) sampled length in meters, tuned to match the real datasets' mean lengths."""
_LENGTH_TOLERANCE = 0.5
_FLOOR_CHANGE_THRESHOLD = 1.5
_STAIRS_PROBABILITY = 0.25
"""Probability that a route starts near a staircase and ends on another floor."""
_STAIRS_SAMPLE_COUNT = 10
"""Such a route starts at one of this many samples nearest to the staircase."""
_MIN_GEODESIC_DISTANCE = 5.0
"""Minimum start-to-goal distance in RxR, well beyond the 3 m success radius."""
_MIN_DETOUR_RATIO = 1.2
_MIN_SEGMENT_LENGTH = 3.0
_MAX_WAYPOINT_ATTEMPTS = 6
_CORNER_CUT_LENGTH = 1.0
"""Meters that the expert saves by turning before it reaches the waypoint."""
_BACKTRACK_DISTANCE = 1.5
_BACKTRACK_PROBABILITY = 0.1
"""Probability that a route may backtrack. Otherwise a house without loops would have no RxR routes."""
_MAX_NODE_SPACING = 2.5
_MAX_PATH_DEVIATION = 0.25
"""Maximum distance in meters from the trajectory to its reference path."""


def make_r2r(validator: EpisodeValidator, rng: np.random.Generator, ids: range) -> EpisodeShard:
    """Generate routes that end in another room, with one episode per instruction."""
    valid_episodes, dropped = collect_valid_episodes(
        _sample_direct_routes(validator, rng), validator.validate_episodes, len(ids)
    )
    shard = EpisodeShard(route_count=len(valid_episodes), dropped_count=dropped)
    for trajectory_id, validated in zip(ids, valid_episodes, strict=False):
        fields = _build_route_fields(validator, _add_reference_path(validated), trajectory_id)
        texts = iter_unique(
            itertools.islice(_iter_instructions(validator, validated, rng, "r2r"), 20 * INSTRUCTIONS_PER_ROUTE)
        )
        for episode_id, text in enumerate(
            itertools.islice(texts, INSTRUCTIONS_PER_ROUTE), (trajectory_id - 1) * INSTRUCTIONS_PER_ROUTE + 1
        ):
            instruction = {"instruction_text": text, "instruction_tokens": encode_instruction(text)}
            shard.add_episode(episode_id, validated, fields | {"instruction": instruction})
    return shard


def make_rxr(validator: EpisodeValidator, rng: np.random.Generator, ids: range) -> EpisodeShard:
    """Generate routes through a waypoint in a third room, with English guide instructions."""
    valid_episodes, dropped = collect_valid_episodes(
        _sample_detour_routes(validator, rng), functools.partial(_validate_detour_routes, validator), len(ids)
    )
    shard = EpisodeShard(route_count=len(valid_episodes), dropped_count=dropped)
    for episode_id, validated in zip(map(str, ids), valid_episodes, strict=False):
        instruction = {
            "instruction_id": episode_id,
            "instruction_text": next(_iter_instructions(validator, validated, rng, "rxr")),
            "language": "en-US",
        }
        shard.add_episode(
            episode_id,
            validated,
            _build_route_fields(validator, validated.episode, episode_id) | {"instruction": instruction},
            role="guide",
        )
    return shard


def _build_route_fields(validator: EpisodeValidator, route: Episode, trajectory_id: int | str) -> Payload:
    goal = {"position": route.goals[0], "radius": validator.task.success_distance}
    return {"trajectory_id": trajectory_id, "goals": [goal], "reference_path": route.reference_path}


def iter_unique(texts: Iterator[str]) -> Iterator[str]:
    """Yield the first occurrence of each text."""
    seen = set()
    for text in texts:
        if text not in seen:
            seen.add(text)
            yield text


def _iter_instructions(
    validator: EpisodeValidator, validated: ValidatedEpisode, rng: np.random.Generator, style: Literal["r2r", "rxr"]
) -> Iterator[str]:
    return route_instructions(
        validated.locations, get_start_yaw(validated.episode), validator.facts, validator.navmesh, rng, style
    )


def _sample_length(rng: np.random.Generator, min_length: float, mean_length: float, max_length: float) -> float:
    """Sample a route length from a beta distribution with the given range and mean."""
    return min_length + (max_length - min_length) * rng.beta(
        2, 2 * (max_length - mean_length) / (mean_length - min_length)
    )


def _sample_positions_with_rooms(
    validator: EpisodeValidator, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample positions [N, 3] outside stairs, with room indices. With under 3 rooms, all indices differ."""
    positions = validator.sample_positions(rng)
    if len(validator.facts.rooms) < 3:
        return positions, np.arange(len(positions))
    room_indices = {room: index for index, room in enumerate(validator.facts.rooms) if room.name != "stairs"}
    rooms = np.array([room_indices.get(room, -1) if room else -1 for room in validator.facts.find_rooms(positions)])
    return positions[rooms >= 0], rooms[rooms >= 0]


def _sample_start(
    validator: EpisodeValidator, positions: np.ndarray, rng: np.random.Generator
) -> tuple[int, np.ndarray]:
    """Return a start index and a mask of allowed goals. Routes that take stairs are oversampled."""
    uniform_index = int(rng.integers(len(positions)))
    other_floor_indices = np.flatnonzero(
        np.abs(positions[:, 1] - positions[uniform_index, 1]) > _FLOOR_CHANGE_THRESHOLD
    )
    if not len(other_floor_indices) or rng.random() > _STAIRS_PROBABILITY:
        return uniform_index, np.ones(len(positions), bool)
    near_stairs_indices = other_floor_indices[
        validator.navmesh.distance(positions[uniform_index], positions[other_floor_indices]).argsort(kind="stable")[
            :_STAIRS_SAMPLE_COUNT
        ]
    ]
    start = int(rng.choice(near_stairs_indices))
    return start, np.abs(positions[:, 1] - positions[start, 1]) > _FLOOR_CHANGE_THRESHOLD


def _sample_direct_routes(validator: EpisodeValidator, rng: np.random.Generator) -> Iterator[Episode | None]:
    positions, rooms = _sample_positions_with_rooms(validator, rng)
    min_length, _, max_length = _R2R_LENGTHS
    while len(positions):
        start, allowed = _sample_start(validator, positions, rng)
        lengths = validator.navmesh.distance(positions[start], positions)
        # The margin covers the rounding of stored positions.
        allowed &= (rooms != rooms[start]) & (lengths > min_length + 0.01) & (lengths < max_length - 0.01)
        allowed &= np.abs(lengths - _sample_length(rng, *_R2R_LENGTHS)) < _LENGTH_TOLERANCE
        yield (
            validator.create_episode(positions[start], [rng.choice(positions[allowed])], rng) if allowed.any() else None
        )


def _sample_detour_routes(validator: EpisodeValidator, rng: np.random.Generator) -> Iterator[Episode | None]:
    positions, rooms = _sample_positions_with_rooms(validator, rng)
    while len(positions):
        start, is_allowed_goal = _sample_start(validator, positions, rng)
        target_length = _sample_length(rng, *_RXR_LENGTHS)
        start_distances = validator.navmesh.distance(positions[start], positions)
        is_other_room = rooms != rooms[start]
        goal_indices = np.flatnonzero(
            is_allowed_goal
            & is_other_room
            & (start_distances >= _MIN_GEODESIC_DISTANCE)
            & (start_distances * _MIN_DETOUR_RATIO <= target_length)
        )
        waypoint_indices = np.flatnonzero(
            is_other_room
            & (start_distances > _MIN_SEGMENT_LENGTH)
            & (start_distances < target_length - _MIN_SEGMENT_LENGTH)
        )
        for waypoint_index in rng.permutation(waypoint_indices)[:_MAX_WAYPOINT_ATTEMPTS]:
            goals = positions[goal_indices[rooms[goal_indices] != rooms[waypoint_index]]]
            waypoint_distances = validator.navmesh.distance(positions[waypoint_index], goals)
            allowed = (
                np.abs(start_distances[waypoint_index] + waypoint_distances - _CORNER_CUT_LENGTH - target_length)
                < _LENGTH_TOLERANCE
            )
            if allowed.any() and rng.random() > _BACKTRACK_PROBABILITY:
                corners = validator.navmesh.path(positions[start], positions[waypoint_index])
                approach_point = interpolate_points(corners, compute_arc_lengths(corners)[-1] - _BACKTRACK_DISTANCE)
                allowed[allowed] = (
                    validator.navmesh.distance(approach_point, goals[allowed])
                    > waypoint_distances[allowed] - _BACKTRACK_DISTANCE / 2
                )
            if allowed.any():
                route_points = round_for_storage(
                    [positions[start], positions[waypoint_index], rng.choice(goals[allowed])]
                )
                yield validator.create_episode(route_points[0], route_points[2:], rng, reference_path=route_points)
                break
        else:
            yield None


def _validate_detour_routes(validator: EpisodeValidator, routes: Sequence[Episode]) -> list[ValidatedEpisode]:
    """Run the expert through the waypoint to build the reference path, and then validate it on that path."""
    return validator.validate_episodes(
        [_add_reference_path(validated) for validated in validator.validate_episodes(routes)]
    )


def _add_reference_path(validated: ValidatedEpisode) -> Episode:
    """Return the episode with a reference path about as sparse as Matterport3D's viewpoints."""
    route = validated.episode
    points = np.array([route.start_position, *validated.locations[1:-1], route.goals[0]])
    return replace(route, reference_path=round_for_storage(points[[0, *_simplify_path(points, 0, len(points) - 1)]]))


def _simplify_path(points: np.ndarray, first: int, last: int) -> list[int]:
    """Return the indices in (`first`, `last`] that Douglas-Peucker simplification keeps."""
    chord = points[last] - points[first]
    offsets = points[first : last + 1] - points[first]
    fractions = (offsets @ chord / max(chord @ chord, 1e-9)).clip(0, 1)
    deviations = np.linalg.norm(offsets - np.outer(fractions, chord), axis=1)
    if last - first < 2 or (deviations.max() <= _MAX_PATH_DEVIATION and np.linalg.norm(chord) <= _MAX_NODE_SPACING):
        return [last]
    split_index = first + int(deviations.argmax()) if deviations.max() > _MAX_PATH_DEVIATION else (first + last) // 2
    return _simplify_path(points, first, split_index) + _simplify_path(points, split_index, last)
