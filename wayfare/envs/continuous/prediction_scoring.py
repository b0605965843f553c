"""Scores externally predicted paths on an environment's navmeshes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from wayfare.actions import FORWARD, LEFT, RIGHT, STOP, WAYPOINT
from wayfare.envs.continuous.env import Environment
from wayfare.envs.continuous.scene_checks import find_off_navmesh
from wayfare.errors import InputError
from wayfare.sim import NavMesh
from wayfare.sim.angles import to_spherical, wrap_angle
from wayfare.sim.simulator import EpisodeStart
from wayfare.tasks import Episode, Record
from wayfare.tasks.metrics import compute_metrics
from wayfare.tasks.predictions import PredictedPath, ScoredPredictions, read_predicted_paths

_MAX_STEP_RATIO = 1.5
"""A move counts as one step if its horizontal length is at most this many step sizes."""
_POSITION_TOLERANCE = 1e-3
_YAW_TOLERANCE = 1e-3
_MAX_SHORTFALL = 0.02
"""Metres by which the move filter may miss a position that was rounded."""
_MAX_CLIMB = 0.5
"""Metres that one step may rise or fall."""


def score_continuous_predictions(content: bytes, path: Path, env: Environment) -> ScoredPredictions:
    """Return the scored record of each of an environment's episodes."""
    episodes = env.dataset.episodes
    task = env.task
    env.check_episodes()
    predictions, ignored = read_predicted_paths(content, path, episodes)
    pairs = sorted(zip(episodes, predictions, strict=True), key=lambda pair: pair[0].scene)
    records = []
    crossing_keys = []
    for episode, prediction in pairs:
        source = f"{path}: episode {episode.key}"
        poses, crossings = _check_walls(env, episode, _build_poses(episode, prediction, task.body.step, source), source)
        records.append(_build_record(env, episode, poses, crossings, prediction.stopped, source))
        if crossings.any():
            crossing_keys.append(episode.key)
    deviations = []
    jumping_count = sum(1 for record in records if WAYPOINT in record.actions)
    if jumping_count and WAYPOINT not in task.actions:
        deviations.append(
            f"{jumping_count:,} predictions have moves longer than a step, which count as the walks round."
        )
    if crossing_keys:
        deviations.append(
            f"{len(crossing_keys):,} predictions, such as {crossing_keys[0]}, have steps that Wayfare's bake does not "
            "allow. Their positions were moved onto it, and the steps count as the walks round."
        )
    too_long_count = sum(1 for record in records if len(record.actions) > task.action_limit)
    if too_long_count:
        deviations.append(f"{too_long_count:,} predictions have more than the task's {task.action_limit:,} actions.")
    return ScoredPredictions(records, ignored, env.dataset, deviations)


def _check_walls(env: Environment, episode: Episode, poses: np.ndarray, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Refuse a path that no body could have walked.

    A navmesh that Wayfare baked may differ from the one that was walked on, so there such a path is corrected instead.

    Returns:
        The poses [T + 1, 5], and bool [T]: the moves that must be replaced by a geodesic detour.
    """
    scene = env.scene_paths[episode.scene]
    navmesh = env.scene_cache.get_navmesh(scene)
    step = env.task.body.step
    positions = poses[:, :3]
    snapped = navmesh.snap(positions)
    is_off = find_off_navmesh(navmesh, positions) & (
        np.linalg.norm(positions - positions[0], axis=1) > _POSITION_TOLERANCE
    )
    is_exact = env.scene_cache.navmesh_origins[scene] != "wayfare"
    for index in np.flatnonzero(is_off if is_exact else np.isnan(snapped[:, 0]))[:1]:
        raise InputError(
            f"{source} leaves the navmesh at {_format_point(positions[index])}, so it passes through a wall or an "
            "obstacle. Give the positions of the feet as the simulator reported them, and check the task's body."
        )
    crossings = _find_crossings(navmesh, snapped, step) & ~_is_jump(np.diff(positions, axis=0), step)
    for index in np.flatnonzero(crossings & is_exact)[:1]:
        raise InputError(
            f"{source} crosses a wall between {_format_point(positions[index])} and "
            f"{_format_point(positions[index + 1])}. Give the positions as the simulator reported them."
        )
    corrected = poses.copy()
    corrected[is_off, :3] = snapped[is_off]
    return corrected, crossings | is_off[1:]


def _find_crossings(navmesh: NavMesh, positions: np.ndarray, step: float) -> np.ndarray:
    """Return bool [T]: which moves between [T + 1, 3] navigable positions have a wall in between."""
    if len(positions) < 2:
        return np.zeros(0, bool)
    starts = positions[:-1]
    ends = positions[1:]
    is_detour = navmesh.distance(starts, ends) > np.linalg.norm(ends - starts, axis=1) + step
    # Habitat's search sometimes goes the long way between points that one step joins.
    return is_detour & (np.linalg.norm(navmesh.step(starts, ends) - ends, axis=1) > _MAX_SHORTFALL)


def _format_point(position: np.ndarray) -> list[float]:
    return [round(value, 2) for value in position.tolist()]


def _build_record(
    env: Environment, episode: Episode, poses: np.ndarray, crossings: np.ndarray, stopped: bool, source: str
) -> Record:
    navmesh = env.scene_cache.get_navmesh(env.scene_paths[episode.scene])
    step = env.task.body.step
    if stopped and (len(poses) < 2 or np.abs(poses[-1] - poses[-2]).max() > _POSITION_TOLERANCE):
        poses = poses[[*range(len(poses)), -1]]
        crossings = np.append(crossings, False)
    poses, jumps = _insert_detours(poses, crossings, navmesh, step, source)
    moves = to_spherical(np.diff(poses[:, :3], axis=0))
    turns = wrap_angle(np.diff(poses[:, 3]))
    is_turn = (moves[:, 2] < _POSITION_TOLERANCE) & (np.abs(turns) > _YAW_TOLERANCE)
    actions = np.where(jumps, WAYPOINT, np.where(is_turn, np.where(turns > 0, LEFT, RIGHT), FORWARD)).astype(np.int8)
    if stopped:
        actions[-1] = STOP
    record = Record(
        episode=episode,
        seed=0,
        status="stopped" if stopped else "out_of_steps",
        actions=actions,
        poses=poses,
        distances=_compute_goal_distances(env, episode, poses[:, :3], navmesh),
        collided=np.zeros(len(actions), bool),
        waypoints={
            index: (moves[index, 2].item(), wrap_angle(moves[index, 0] - poses[index, 3]).item())
            for index in jumps.nonzero()[0].tolist()
        },
        scene_digests={"navmesh": navmesh.digest},
    )
    # The formats hold no questions, so question counts are omitted rather than reported as 0.
    record.metrics = {
        name: value for name, value in compute_metrics(env.task, record).items() if not name.startswith("questions")
    }
    return record


def _is_jump(offsets: np.ndarray, step: float) -> np.ndarray:
    return (np.hypot(offsets[..., 0], offsets[..., 2]) > _MAX_STEP_RATIO * step) | (
        np.abs(offsets[..., 1]) > _MAX_CLIMB + step
    )


def _build_poses(episode: Episode, prediction: PredictedPath, step: float, source: str) -> np.ndarray:
    """Return poses, float32 [T + 1, 5], beginning at the episode's start. Some files omit the start pose."""
    positions = prediction.positions
    yaws = prediction.yaws
    start = np.array(episode.start_position)
    first_yaw = episode.start_yaw
    if _is_jump(positions[0] - start, step):
        raise InputError(f"{source} does not begin at its start, {start.round(3).tolist()}. Check the split and axes.")
    if yaws is None:
        yaws = to_spherical(np.diff(positions, axis=0, prepend=start[None]))[:, 0]
        yaws[0] = first_yaw
    poses = np.column_stack([positions, yaws, 0 * yaws])
    if math.dist(positions[0], start) > _POSITION_TOLERANCE:
        poses = np.vstack([(*start, first_yaw, 0), poses])
    poses[:, 3] = wrap_angle(poses[:, 3])
    return poses.astype(np.float32)


def _insert_detours(
    poses: np.ndarray, crossings: np.ndarray, navmesh: NavMesh, step: float, source: str
) -> tuple[np.ndarray, np.ndarray]:
    """Replace jumps and `crossings` with geodesic paths, so that none shortens the path. Also return their mask."""
    offsets = np.diff(poses[:, :3], axis=0)
    jumps = _is_jump(offsets, step) | crossings
    for index in jumps.nonzero()[0][::-1].tolist():
        before, after = poses[index : index + 2, :3]
        corners = navmesh.path(before, after)
        if not len(corners):
            raise InputError(
                f"{source} jumps from {before.round(2).tolist()} to {after.round(2).tolist()}, which no floor joins. "
                "List every position on the way."
            )
        if navmesh.distance(before, after) > np.linalg.norm(offsets[index]) + step:
            corner_poses = np.hstack([corners[1:-1], np.tile(poses[index + 1, 3:], (len(corners) - 2, 1))])
            poses = np.insert(poses, index + 1, corner_poses, 0)
            jumps = np.insert(jumps, index, [True] * len(corner_poses))
    return poses, jumps


def _compute_goal_distances(env: Environment, episode: Episode, positions: np.ndarray, navmesh: NavMesh) -> np.ndarray:
    """Return the geodesic distance from each position to the nearest goal."""
    unique_positions, inverse_indices = np.unique(positions, axis=0, return_inverse=True)
    if len(episode.goals) == 1:
        return navmesh.distance(unique_positions, episode.goals[0])[inverse_indices.ravel()]
    distances = []
    slot = np.zeros(1, np.int64)
    goals: Any = np.array(episode.goals, np.float32)
    for position in unique_positions:
        env.simulator.reset(
            slot, [EpisodeStart(env.scene_paths[episode.scene], position, episode.start_rotation, goals)]
        )
        distances.append(env.simulator.states["distance"].item(0))
    return np.array(distances, np.float32)[inverse_indices.ravel()]
