"""Samples episode positions for one task in one scene, and validates episodes by running the expert."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import FORWARD, LEFT, NO_ACTION, RIGHT, STOP
from wayfare.data.generation.episodes.view_points import ViewPoints, find_view_points
from wayfare.data.generation.rounding import round_for_storage
from wayfare.envs import Environment
from wayfare.language.scene_facts import SceneFacts
from wayfare.sim import NavMesh, Scene
from wayfare.tasks import Dataset, Episode, Task
from wayfare.tasks.episodes import Point

_SAMPLES_PER_ISLAND = 250
_SLOT_COUNT = 64
_VIEW_POINT_STRIDE = 32
_MIN_CLEARANCE = 0.2
"""Minimum distance in meters from a start or goal to the navmesh boundary, unless no sample satisfies it."""
_MIN_ISLAND_FRACTION = 0.3
"""Minimum island area relative to the largest. Smaller islands are surfaces such as tables and beds."""
_MAX_ATTEMPTS_PER_EPISODE = 20
"""Candidates sampled per requested episode before the scene is considered exhausted."""


class ValidatedEpisode(NamedTuple):
    """An episode that the expert completed, with its ground-truth trajectory."""

    episode: Episode
    actions: list[int]
    locations: list[Point]
    """The start, and the position after each forward step."""
    distance: float
    """Geodesic distance in meters from the start to the nearest goal."""


def yaws_to_quaternions(yaws: ArrayLike) -> Any:
    """Convert yaws in radians to rounded quaternions (x, y, z, w)."""
    half_angles = np.asarray(yaws) / 2
    return round_for_storage(
        np.stack([0 * half_angles, np.sin(half_angles), 0 * half_angles, np.cos(half_angles)], -1), 6
    )


def get_start_yaw(episode: Episode) -> float:
    """Return an episode's initial yaw in radians."""
    return 2 * math.atan2(episode.start_rotation[1], episode.start_rotation[3])


def find_main_islands(navmesh: NavMesh) -> np.ndarray:
    """Return the indices of the navmesh islands that are large enough to be floors."""
    areas = navmesh.island_areas
    return np.flatnonzero(areas >= _MIN_ISLAND_FRACTION * areas.max())


class EpisodeValidator:
    """Samples and validates the episodes of one task in one scene."""

    def __init__(self, task: Task, scene: Scene, facts: SceneFacts, mesh: Path, scene_id: str) -> None:
        self.task = task
        self.scene = scene
        self.facts = facts
        self._scene_id = scene_id
        # The expert asks no questions, so the oracle is disabled.
        task_without_dialog = replace(task, actions=(STOP, FORWARD, LEFT, RIGHT), dialog_budget=None)
        self._environment = Environment(
            task_without_dialog, Dataset(episodes=[], scene_paths={scene_id: mesh}), _SLOT_COUNT, sensors=()
        )
        self.navmesh = self._environment.scene_cache.get_navmesh(mesh)
        self._islands = find_main_islands(self.navmesh)
        self._view_points: dict[int, ViewPoints] = {}

    def sample_positions(self, rng: np.random.Generator) -> np.ndarray:
        """Sample start and goal positions [N, 3] uniformly on each main island, away from obstacles."""
        points = np.concatenate([self.navmesh.sample(_SAMPLES_PER_ISLAND, rng, island) for island in self._islands])
        # InternNav runs RxR episodes with the default body, so positions must be navigable for it too.
        default_navmesh = self.scene.navmesh
        is_navigable = default_navmesh.is_navigable(points) & np.isin(
            default_navmesh.island(points), find_main_islands(default_navmesh)
        )
        has_clearance = is_navigable & (self.navmesh.clearance(points, 2 * _MIN_CLEARANCE) >= _MIN_CLEARANCE)
        return points[has_clearance if has_clearance.any() else is_navigable]

    def get_view_points(self, index: int) -> ViewPoints:
        """Return the cached view points of `scene.house.objects[index]`."""
        if index not in self._view_points:
            scene_object = self.scene.house.objects[index]
            height = self.task.sensors[0].height
            self._view_points[index] = find_view_points(self.scene, self.navmesh, self._islands, scene_object, height)
        return self._view_points[index]

    def create_episode(self, start: np.ndarray, goals: ArrayLike, rng: np.random.Generator, **fields: Any) -> Episode:
        """Create an episode with a random initial yaw and an empty id. `fields` are other `Episode` fields."""
        return Episode(
            id="",
            scan=self.scene.name,
            scene=self._scene_id,
            start_position=round_for_storage(start),
            start_rotation=yaws_to_quaternions(rng.uniform(-math.pi, math.pi)),
            goals=round_for_storage(goals),
            **fields,
        )

    def is_goal_in_range(self, start: np.ndarray, goals: np.ndarray, min_distance: float, max_distance: float) -> bool:
        """Return whether the geodesic distance to the nearest of `goals` [K, 3] is in the given range."""
        # Only goals within the minimum Euclidean distance can be too close, and one in range is sufficient.
        is_queried = np.linalg.norm(goals - start, axis=1) < min_distance
        is_queried[::_VIEW_POINT_STRIDE] = True
        return bool(min_distance <= self.navmesh.distance(start, goals[is_queried]).min() <= max_distance)

    def validate_episodes(self, episodes: Sequence[Episode]) -> list[ValidatedEpisode]:
        """Run the expert, and return the episodes in which it stops successfully at the goal."""
        environment = self._environment
        slots = running = np.arange(len(episodes))
        has_failed = np.zeros(len(episodes), bool)
        environment.reset(slots, episodes)
        while len(running):
            actions = environment.expert(running)
            has_failed[running] = actions == NO_ACTION
            environment.step(running, np.where(actions == NO_ACTION, STOP, actions))
            running = running[environment.status["running"][running]]
        valid_slots = np.flatnonzero(environment.status["success"][slots] & ~has_failed).tolist()
        return [_build_validated_episode(episodes[slot], environment.get_trajectory(slot)) for slot in valid_slots]


def _build_validated_episode(episode: Episode, trajectory: np.ndarray) -> ValidatedEpisode:
    has_moved = trajectory["action"] == FORWARD
    has_moved[0] = True
    return ValidatedEpisode(
        episode,
        trajectory["action"][1:].tolist(),
        round_for_storage(trajectory["pose"][has_moved, :3]),
        round_for_storage(trajectory["distance"][0]),
    )


def collect_valid_episodes(
    candidates: Iterator[Episode | None], validate: Callable[[Sequence[Episode]], list[ValidatedEpisode]], count: int
) -> tuple[list[ValidatedEpisode], int]:
    """Validate `candidates` until `count` pass or the attempt limit is reached. None is a rejected sample.

    Returns:
        The valid episodes, and the number of candidates that failed validation.
    """
    episodes = filter(None, itertools.islice(candidates, _MAX_ATTEMPTS_PER_EPISODE * (count + 5)))
    valid_episodes: list[ValidatedEpisode] = []
    attempt_count = 0
    while batch := list(itertools.islice(episodes, min(count - len(valid_episodes), _SLOT_COUNT))):
        valid_episodes += validate(batch)
        attempt_count += len(batch)
    return valid_episodes, attempt_count - len(valid_episodes)
