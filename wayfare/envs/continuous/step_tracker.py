"""Per-step bookkeeping of the continuous environment, compiled so that a step costs microseconds even for one slot."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wayfare.actions import ASK, STOP, TELEPORT
from wayfare.envs.status import STATUS
from wayfare.errors import InputError
from wayfare.sim.angles import wrap_angle
from wayfare.sim.jit import as_index, create_struct_reader, define_struct, helper, kernel
from wayfare.sim.simulator import get_state
from wayfare.tasks import Task

type _Struct = Any
"""A view of one struct in compiled code. Its fields are attributes, which no static type describes."""

_NUM_ACTION_IDS = TELEPORT + 1

STEP = define_struct(pose=("f4", 5), distance="f4", action="i1", collided="?")
"""One row of a trajectory: an action and the state after it. Row 0 is the start state."""
_HEADER = define_struct(
    states="i8",
    statuses="i8",
    trajectories="i8",
    slots="i8",
    max_steps="i8",
    max_actions="i8",
    success_distance="f8",
    allowed=("u1", _NUM_ACTION_IDS),
    counted=("u1", _NUM_ACTION_IDS),
)
_get_header = create_struct_reader(_HEADER)
_get_status = create_struct_reader(STATUS)
_get_step = create_struct_reader(STEP)


class StepTracker:
    """Tracks a simulator's `states`, and holds a STATUS and a trajectory of STEP rows for each slot."""

    def __init__(self, task: Task, states: np.ndarray) -> None:
        self.statuses = np.zeros(len(states), STATUS)
        try:
            self.trajectories = np.zeros((len(states), task.action_limit + 1), STEP)
        except MemoryError:
            raise InputError(
                f"{len(states):,} slots of {task.action_limit:,} actions do not fit in memory. "
                "Lower --slots or --max-steps."
            ) from None
        addresses = [array.ctypes.data for array in (states, self.statuses, self.trajectories)]
        limits = len(states), task.max_steps, task.action_limit, task.success_distance
        allowed = [action in task.actions for action in range(_NUM_ACTION_IDS)]
        counted = [task.is_step(action) for action in range(_NUM_ACTION_IDS)]
        # The kernels reach these two through raw addresses, so references keep them allocated.
        self._states = states
        self._header = np.array([(*addresses, *limits, allowed, counted)], _HEADER)
        self.address: int = self._header.ctypes.data


@helper
def compute_relative_offset(origin: Sequence[float], yaw: float, point: Sequence[float]) -> tuple[float, float]:
    """Return the horizontal (forward, right) offset in meters to `point`, from `origin` facing `yaw`."""
    x = point[0] - origin[0]
    z = point[2] - origin[2]
    return -x * math.sin(yaw) - z * math.cos(yaw), x * math.cos(yaw) - z * math.sin(yaw)


@helper
def _write_row(header: _Struct, slot: int, action: int) -> None:
    state = get_state(header.states, slot)
    status = _get_status(header.statuses, slot)
    first_row = slot * (header.max_actions + 1)
    start = _get_step(header.trajectories, first_row).pose
    row = _get_step(header.trajectories, first_row + status.actions)
    for axis in range(3):
        row.pose[axis] = state.position[axis]
    row.pose[3] = state.yaw
    row.pose[4] = state.pitch
    row.action = action
    row.distance = state.distance
    row.collided = state.collided
    status.distance = state.distance
    status.collided = state.collided
    status.gps[0], status.gps[1] = compute_relative_offset(start, start[3], row.pose)
    status.compass[0] = wrap_angle(state.yaw - start[3])
    status.heading[0] = state.yaw
    ahead, right = compute_relative_offset(row.pose, state.yaw, status.goal)
    status.pointgoal_with_gps_compass[0] = math.hypot(ahead, right)
    status.pointgoal_with_gps_compass[1] = math.atan2(-right, ahead)


@kernel
def begin_episode(address: int, slot: int, x: float, y: float, z: float) -> None:
    """Start a slot's trajectory at the simulator's state, with its point goal at (x, y, z)."""
    header = _get_header(address, 0)
    status = _get_status(header.statuses, slot)
    status.goal[0] = x
    status.goal[1] = y
    status.goal[2] = z
    status.running = True
    status.terminated = False
    status.truncated = False
    status.success = False
    status.steps = 0
    status.actions = 0
    status.progress = 0
    _write_row(header, slot, as_index(STOP))


@kernel
def find_invalid_action(address: int, slots: np.ndarray, actions: np.ndarray, ids_only: bool) -> int:
    """Return the index of the first slot that is repeated, not running or has a disallowed action, or else -1.

    With `ids_only`, actions that take an argument are disallowed.
    """
    header = _get_header(address, 0)
    invalid_index = -1
    for index in range(len(slots)):
        slot = slots[index]
        action = actions[index]
        allowed = 0 <= action < (ASK if ids_only else _NUM_ACTION_IDS) and header.allowed[action] > 0
        if not (allowed and 0 <= slot < header.slots and _get_status(header.statuses, slot).running):
            invalid_index = index
            break
        # Clearing the flag temporarily makes a repeated slot fail the test above.
        _get_status(header.statuses, slot).running = False
    for index in range(len(slots) if invalid_index < 0 else invalid_index):
        _get_status(header.statuses, slots[index]).running = True
    return invalid_index


@kernel
def record_actions(address: int, slots: np.ndarray, actions: np.ndarray) -> int:
    """Record the actions that the simulator has executed, and return the number of episodes that ended."""
    header = _get_header(address, 0)
    ended_count = 0
    for index in range(len(slots)):
        status = _get_status(header.statuses, slots[index])
        action = actions[index]
        previous_distance = status.distance
        status.actions += 1
        status.steps += header.counted[action]
        _write_row(header, slots[index], action)
        status.progress = previous_distance - status.distance if max(previous_distance, status.distance) < np.inf else 0
        status.terminated = action == STOP
        status.success = status.terminated and status.distance < header.success_distance
        status.truncated = action != STOP and (status.steps >= header.max_steps or status.actions >= header.max_actions)
        status.running = not (status.terminated or status.truncated)
        if not status.running:
            ended_count += 1
    return ended_count
