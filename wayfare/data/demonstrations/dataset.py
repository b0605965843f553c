"""A torch dataset of demonstration steps. Frames are rendered in the data loader's workers."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wayfare.data.demonstrations.trajectories import Trajectory
from wayfare.data.samplers import DEFAULT_NUM_STREAMS, SampleOrder
from wayfare.errors import InputError
from wayfare.plugins import require_extra
from wayfare.sim import Sensor

with require_extra("train"):
    from torch.utils.data import Dataset


class FrameDataset(Dataset[dict[str, Any]]):
    """One sample per step, as a dict that torch's default collation can batch.

    A sample has each sensor's frame [H, W, C] by name, the `action`, the `instruction`, and the indices `trajectory`
    and `step`, which give access to the dialog and the history.

    Args:
        trajectories: The result of `read_demonstrations`.
        sensors: The sensors to render, or their names in the task.
        look_down: A tilt in degrees. If set, a sample also has the tilted frame `rgb_down`, its `pixel_goal` [2], and
            `ahead`, the number of steps to that goal. Both labels are -1 if the step has no goal.
    """

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        sensors: Sequence[Sensor | str] = ("rgb",),
        look_down: float | None = None,
    ) -> None:
        self.trajectories = trajectories
        self._sensors = sensors
        self._look_down = look_down
        self._start_offsets = np.cumsum([0, *map(len, trajectories)])

    def __len__(self) -> int:
        return int(self._start_offsets[-1])

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        trajectory_index = int(self._start_offsets.searchsorted(index, "right")) - 1
        trajectory = self.trajectories[trajectory_index]
        step = index - int(self._start_offsets[trajectory_index])
        sample = {name: frames[0] for name, frames in trajectory.frames([step], self._sensors).items()}
        if self._look_down is not None:
            pixels, ahead = trajectory.pixel_goals([step], self._look_down)
            tilted_frames = trajectory.frames([step], look_down=self._look_down)["rgb"]
            sample |= {"rgb_down": tilted_frames[0], "pixel_goal": pixels[0], "ahead": int(ahead[0])}
        action = int(trajectory.actions[step])
        return sample | {
            "action": action,
            "instruction": trajectory.instruction,
            "trajectory": trajectory_index,
            "step": step,
        }

    def batches(
        self,
        size: int,
        seed: int = 0,
        start: int = 0,
        rank: int = 0,
        world_size: int = 1,
        num_streams: int = DEFAULT_NUM_STREAMS,
    ) -> Iterator[list[int]]:
        """Create an infinite `batch_sampler` in a `SampleOrder`.

        Args:
            size: The batch size per process.
            seed: Seeds the order.
            start: The index of the first batch, for resuming.
            rank: This process's rank.
            world_size: The number of processes. Their batches concatenate to one of `size * world_size` samples.
            num_streams: The number of scene chunks that are interleaved.

        Returns:
            An iterator over lists of sample indices.

        Raises:
            InputError: If `size`, `start` or `rank` is out of range.
        """
        if size < 1:
            raise InputError(f"`size` must be >= 1, got {size}.")
        if start < 0:
            raise InputError(f"`start` must be >= 0, got {start}.")
        if not 0 <= rank < world_size:
            raise InputError(f"`rank` must be in [0, world_size = {world_size}), got {rank}.")
        scans = np.unique([trajectory.scan for trajectory in self.trajectories], return_inverse=True)[1]
        order = SampleOrder(scans.repeat(np.diff(self._start_offsets)), seed, num_streams)
        return (order.take((batch * world_size + rank) * size, size) for batch in itertools.count(start))
