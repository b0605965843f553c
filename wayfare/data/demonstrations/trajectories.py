"""The training view of an episode, independent of how it is stored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wayfare.actions import ASK, LOOK_DOWN, LOOK_UP
from wayfare.agents.vlm import DialogTurn, Lens
from wayfare.data.demonstrations.labels import PixelGoals, find_candidate_steps, find_farthest_visible
from wayfare.data.footage import Footage
from wayfare.envs.types import ImageBatch
from wayfare.sim import Sensor
from wayfare.sim.sensors import render_sensors
from wayfare.tasks import Record, Task

if TYPE_CHECKING:
    import torch

StepIndices = ArrayLike | slice

_DEPTH_BATCH_SIZE = 8


@dataclass(kw_only=True, eq=False)
class Trajectory(ABC):
    """T steps, each a move or the final STOP. Looks are removed, and a question belongs to the following step."""

    key: str
    scan: str
    instruction: str
    task: Task
    """The embodiment that produced the trajectory, and the cameras that `frames` and `pixel_goals` use."""
    actions: np.ndarray
    """int8 [T]"""
    poses: np.ndarray
    """float32 [T, 5]: the base's x, y, z, yaw and a pitch of 0, before each action."""
    dialog: list[DialogTurn]
    """In chronological order."""
    record: Record | None = None

    def __len__(self) -> int:
        return len(self.actions)

    @abstractmethod
    def frames(
        self,
        steps: StepIndices = slice(None),
        sensors: Sequence[Sensor | str] = ("rgb",),
        look_down: float = 0,
        device: "str | torch.device" = "cpu",
    ) -> dict[str, ImageBatch]:
        """Render or read the frames at some steps.

        Args:
            steps: N step indices, or a slice.
            sensors: Sensors, or their names in `task`.
            look_down: The cameras' downward tilt in degrees.
            device: The device of the result.

        Returns:
            [N, H, W, C] frames by sensor name, as an environment observes them: arrays, or tensors on CUDA.

        Raises:
            InputError: If a sensor is unavailable, or the mesh or a stored image is missing or has changed.
        """

    @abstractmethod
    def pixel_goals(self, steps: StepIndices = slice(None), look_down: float = 30) -> PixelGoals:
        """Return the pixel-goal labels at some steps.

        Args:
            steps: N step indices, or a slice.
            look_down: The downward tilt in degrees of the color camera that the pixels refer to.

        Returns:
            The labels, with -1 for each step that has no visible goal.

        Raises:
            InputError: If stored labels do not exist for that camera and tilt.
        """

    def _resolve_indices(self, steps: StepIndices) -> np.ndarray:
        return np.arange(len(self))[steps if isinstance(steps, slice) else np.asarray(steps, int)].reshape(-1)


@dataclass(kw_only=True, eq=False)
class RenderedTrajectory(Trajectory):
    """A trajectory from a record. Frames and pixel goals are computed on demand."""

    record: Record
    footage: Footage

    def frames(
        self,
        steps: StepIndices = slice(None),
        sensors: Sequence[Sensor | str] = ("rgb",),
        look_down: float = 0,
        device: "str | torch.device" = "cpu",
    ) -> dict[str, ImageBatch]:
        resolved_sensors = [self.footage.get_sensor(sensor) for sensor in sensors]
        scene = self.footage.get_scene(self.record, {sensor.output for sensor in resolved_sensors})
        return render_sensors(
            scene,
            self.poses[self._resolve_indices(steps)] - [0, 0, 0, 0, math.radians(look_down)],
            resolved_sensors,
            device,
        )

    def pixel_goals(self, steps: StepIndices = slice(None), look_down: float = 30) -> PixelGoals:
        steps = self._resolve_indices(steps)
        lens = Lens(self.task)
        goals = PixelGoals.create_empty(len(steps))
        candidate_steps = [find_candidate_steps(self.poses, self.actions, step) for step in steps]
        rows = [row for row, candidates in enumerate(candidate_steps) if len(candidates)]
        for batch_start in range(0, len(rows), _DEPTH_BATCH_SIZE):
            batch = rows[batch_start : batch_start + _DEPTH_BATCH_SIZE]
            for row, depth in zip(batch, self.frames(steps[batch], ["depth"], look_down)["depth"], strict=True):
                pose = self.poses[steps[row]]
                positions = self.poses[candidate_steps[row], :3]
                goal = find_farthest_visible(lens, depth, pose, -math.radians(look_down), positions)
                if goal:
                    index, pixel = goal
                    goals.pixels[row] = pixel
                    goals.ahead[row] = candidate_steps[row][index] - steps[row]
        return goals


def build_trajectories(records: Iterable[Record], footage: Footage) -> list[Trajectory]:
    """Return a trajectory for each record, whether or not it succeeded."""
    return [_build_trajectory(record, footage) for record in records]


def _build_trajectory(record: Record, footage: Footage) -> Trajectory:
    actions = record.actions
    episode = record.episode
    move_indices = np.flatnonzero((actions != LOOK_UP) & (actions != LOOK_DOWN) & (actions != ASK))
    poses = record.poses[move_indices]
    poses[:, 4] = 0
    dialog = [
        DialogTurn(int(move_indices.searchsorted(turn.index)), turn.question, turn.answer) for turn in record.dialog
    ]
    return RenderedTrajectory(
        key=episode.key,
        scan=episode.scan,
        instruction=episode.instruction,
        task=footage.task,
        actions=actions[move_indices],
        poses=poses,
        dialog=[turn for turn in dialog if turn.step < len(move_indices)],
        record=record,
        footage=footage,
    )
