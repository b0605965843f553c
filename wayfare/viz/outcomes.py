"""Classifies an episode's outcome, and the cause of a failure, from its record."""

import math

import numpy as np

from wayfare.tasks import Record, Task

SUCCESS = "Success"
UNSCORED = "Not scored"
FAILURE_REASONS = {
    "No path": "The navmesh has no path from the start to the goal.",
    "Wrong instance": "Stopped within 1.5 m of another object of the category, and nearer to it than to a target.",
    "Stuck": "Stayed within 0.5 m for its last 30 actions, and collided in 10 of them or never called stop.",
    "Passed the goal": "Was close enough to succeed, or within the radius of OS, and ended outside it. "
    "In REVERIE: visited a viewpoint from which the target is visible, and ended at one from which it is not.",
    "Wrong floor": "Ended over 1.5 m above or below the goal.",
    "Out of steps": "Used every step, whether or not the last was a stop.",
    "Target never visible": "REVERIE: stopped without visiting any viewpoint from which the target is visible.",
    "Stopped short": "Stopped within the radius of OS, but not close enough to succeed.",
    "Never near": "Stopped without ever coming within the radius of OS.",
}
"""Causes of failure with their rules. A failure is assigned the first that applies."""

_WRONG_INSTANCE_DISTANCE = 1.5
_WRONG_FLOOR_HEIGHT = 1.5
_STUCK_ACTION_COUNT = 30
_STUCK_RADIUS = 0.5
_STUCK_COLLISION_COUNT = 10


def get_success_radius(task: Task) -> float | None:
    """Return the success distance in meters, or None for REVERIE, where success is seeing the target object."""
    return None if task.on_graph and task.graph_rules.succeeds_at_ends else task.success_distance


def classify_outcome(task: Task, record: Record, targets: np.ndarray, distractors: np.ndarray) -> str:
    """Return `SUCCESS`, `UNSCORED` or a key of `FAILURE_REASONS`. `targets` and `distractors` are boxes [N, 2, 3]."""
    if "sr" not in record.metrics:
        return UNSCORED
    if record.metrics["sr"]:
        return SUCCESS
    end_position = record.poses[-1, :3]
    has_stopped = record.status == "stopped"
    if record.distances.min() == math.inf:
        return "No path"
    if has_stopped and len(distractors):
        target_distance = _compute_box_distance(end_position, targets)
        if _compute_box_distance(end_position, distractors) < min(_WRONG_INSTANCE_DISTANCE, target_distance):
            return "Wrong instance"
    if _is_stuck(record):
        return "Stuck"
    if _has_passed_goal(task, record):
        return "Passed the goal"
    if min(abs(goal[1] - end_position[1]) for goal in record.episode.goals) > _WRONG_FLOOR_HEIGHT:
        return "Wrong floor"
    if not has_stopped or record.metrics.get("steps", 0) >= task.max_steps:
        return "Out of steps"
    if get_success_radius(task) is None:
        return "Target never visible"
    return "Stopped short" if record.distances[-1] < task.oracle_distance else "Never near"


def _has_passed_goal(task: Task, record: Record) -> bool:
    if get_success_radius(task) is None:
        return bool(record.metrics.get("os"))
    min_distance = record.distances.min()
    final_distance = record.distances[-1]
    return any(min_distance < radius <= final_distance for radius in (task.success_distance, task.oracle_distance))


def _compute_box_distance(base_position: np.ndarray, boxes: np.ndarray) -> float:
    """Return the horizontal distance to the nearest box that overlaps the floor of `base_position` in height."""
    boxes = boxes[(boxes[:, 1, 1] > base_position[1] - 0.3) & (boxes[:, 0, 1] < base_position[1] + 2.2)]
    offsets = np.clip(base_position, boxes[:, 0], boxes[:, 1]) - base_position
    return float(np.hypot(offsets[:, 0], offsets[:, 2]).min(initial=math.inf))


def _is_stuck(record: Record) -> bool:
    if len(record.actions) < _STUCK_ACTION_COUNT:
        return False
    positions = record.poses[-_STUCK_ACTION_COUNT - 1 :, :3]
    is_stationary = np.square(positions - positions[-1]).sum(1).max() < _STUCK_RADIUS**2
    collision_count = np.count_nonzero(record.collided[-_STUCK_ACTION_COUNT:])
    return bool(is_stationary and (record.status != "stopped" or collision_count >= _STUCK_COLLISION_COUNT))
