"""Checks a scene's episodes against its navmesh, once, in time that is linear in their starts and view points."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wayfare.errors import InputError
from wayfare.sim import NavMesh
from wayfare.sim.scene_cache import SceneCache
from wayfare.tasks import Episode

MAX_HEIGHT_OFFSET = 0.5
"""Metres above or below the navmesh within which Habitat calls a point navigable."""
_LEVEL_MARGIN = 0.05
"""One navmesh cell."""
_PROBE_OFFSET = np.array([2e-3, 0, 0], np.float32)


def find_off_navmesh(navmesh: NavMesh, positions: np.ndarray) -> np.ndarray:
    """Return bool [N]: which of [N, 3] foot positions are inside an obstacle, outside the scene or off the floor.

    A navmesh ends one radius short of every wall, and bakes differ by a cell, so that much is tolerated.
    """
    offsets = np.abs(navmesh.snap(positions) - positions)
    is_level = offsets[:, 1] <= MAX_HEIGHT_OFFSET
    return ~(is_level & (np.hypot(offsets[:, 0], offsets[:, 2]) <= navmesh.settings.agent_radius + _LEVEL_MARGIN))


def measure_closest_approach(navmesh: NavMesh, goals: np.ndarray) -> np.ndarray:
    """Return float32 [K]: the least geodesic distance that a body can have to each of [K, 3] goals, or inf.

    Habitat's distance includes the height of a goal above or below the navmesh.
    """
    snapped = navmesh.snap(goals)
    distances = np.full(len(goals), np.inf, np.float32)
    is_snapped = ~np.isnan(snapped[:, 0])
    if is_snapped.any():
        # Exactly at a goal's projection Habitat returns 0, but no step ends there.
        distances[is_snapped] = navmesh.distance(snapped[is_snapped] + _PROBE_OFFSET, goals[is_snapped])
    return distances


def check_starts(library: SceneCache, scene: Path, episodes: Sequence[Episode]) -> list[str]:
    """Return the keys of the episodes that start off this body's navmesh, but on the one that the scene ships with.

    Published episodes were sampled for the shipped navmesh, and Habitat runs them with larger bodies too.

    Raises:
        InputError: If a start is on neither navmesh.
    """
    navmesh = library.get_navmesh(scene)
    starts = np.array([episode.start_position for episode in episodes], np.float32)
    indices = np.flatnonzero(find_off_navmesh(navmesh, starts))
    shipped = library.get_scene(scene).files.navmesh
    invalid = indices
    if len(indices) and shipped.is_file():
        invalid = indices[find_off_navmesh(NavMesh.load(shipped), starts[indices])]
    if len(invalid):
        episode = episodes[invalid.item(0)]
        distance = np.linalg.norm(navmesh.snap(episode.start_position) - starts[invalid[0]])
        location = "over 2 m" if np.isnan(distance) else f"{distance:.2f} m"
        raise InputError(
            f"{len(invalid):,} of {len(episodes):,} episodes in {scene} start off the navmesh. The `start_position` of "
            f"episode {episode.key}, {list(episode.start_position)}, is {location} from it. Give the position of the "
            "feet with +Y up, and check that the episodes were made for this scene, its version and this body."
        )
    return [episodes[index].key for index in indices.tolist()]


def find_unwinnable(navmesh: NavMesh, episodes: Sequence[Episode], success_distance: float) -> dict[str, float]:
    """Return the episodes that have a path to a view point, but cannot come within `success_distance` of any.

    Returns:
        By episode key, the closest possible approach in meters. Episodes with no path count as `unreachable` instead.
    """
    episodes = [episode for episode in episodes if episode.targets]
    if not episodes:
        return {}
    start_islands = navmesh.island([episode.start_position for episode in episodes])
    # Episodes that seek the same objects share one list of view points.
    approaches_by_goals: dict[int, np.ndarray] = {}
    unwinnable = {}
    for episode, island in zip(episodes, start_islands.tolist(), strict=True):
        if id(episode.goals) not in approaches_by_goals:
            goals = np.array(episode.goals, np.float32)
            # The extra last entry takes island -1: goals that snap nowhere, whose approach is inf.
            by_island = np.full(navmesh.island_count + 1, np.inf)
            np.minimum.at(by_island, navmesh.island(goals), measure_closest_approach(navmesh, goals))
            approaches_by_goals[id(episode.goals)] = by_island
        approach = approaches_by_goals[id(episode.goals)][island]
        if success_distance <= approach < np.inf:
            unwinnable[episode.key] = float(approach)
    return unwinnable


class EpisodeChecker:
    """Checks each scene's episodes when the scene is first used, and sums up the findings.

    Args:
        library: Opens the navmeshes.
        scene_paths: By `Episode.scene`.
        episodes: All of the dataset's.
        success_distance: The task's, in meters.
    """

    def __init__(
        self, library: SceneCache, scene_paths: dict[str, Path], episodes: Sequence[Episode], success_distance: float
    ) -> None:
        self._library = library
        self._scene_paths = scene_paths
        self._success_distance = success_distance
        self._episode_count = len(episodes)
        self._unchecked: dict[str, list[Episode]] = {}
        for episode in episodes:
            self._unchecked.setdefault(episode.scene, []).append(episode)
        self._displaced_keys: list[str] = []
        self._unwinnable: dict[str, float] = {}

    def check_scene(self, scene: str) -> None:
        """Check the episodes in one scene, unless that has been done.

        Raises:
            InputError: If a start is off the navmesh, or most of the dataset's episodes cannot be won.
        """
        if scene in self._unchecked:
            path = self._scene_paths[scene]
            episodes = self._unchecked[scene]
            self._displaced_keys += check_starts(self._library, path, episodes)
            self._unwinnable |= find_unwinnable(self._library.get_navmesh(path), episodes, self._success_distance)
            del self._unchecked[scene]
        if 2 * len(self._unwinnable) > self._episode_count:
            raise InputError(
                f"{self._describe_unwinnable()} The view points were made for another navmesh. For HM3D ObjectNav v2 "
                "and OVON use --task objectnav-hm3d-v2 or ovon; for other data set the body's cell_height."
            )

    def check_all(self) -> list[str]:
        """Check every scene, and return one sentence for each kind of finding that Habitat would run as it is."""
        for scene in self._scene_paths:
            self.check_scene(scene)
        findings = []
        if self._displaced_keys:
            findings.append(
                f"{len(self._displaced_keys):,} episodes, such as {min(self._displaced_keys)}, start where this body "
                "does not fit. As in Habitat, the first action moves it to the nearest navigable point."
            )
        if self._unwinnable:
            findings.append(f"{self._describe_unwinnable()} They count as failures, as in Habitat.")
        return findings

    def _describe_unwinnable(self) -> str:
        key = min(self._unwinnable)
        return (
            f"{len(self._unwinnable):,} of {self._episode_count:,} episodes cannot be won: every view point is further "
            f"from the navmesh than the success distance of {self._success_distance} m "
            f"({self._unwinnable[key]:.2f} m in episode {key})."
        )
