"""Distributes rendering over Habitat workers, loading each scene in as few workers as load balancing allows."""

import math
import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import asdict
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wayfare.sim.camera import Sensor
from wayfare.sim.habitat.process import HEADER_BYTES, HabitatWorker
from wayfare.sim.habitat.stage_config import write_stage_config
from wayfare.sim.scene_cache import MAX_IDLE_SCENES, SceneCache

_BUFFER_COUNT = 2
"""Double buffering: a worker renders into one buffer while the other is copied out."""
_SMALL_BATCH_SIZE = 8
"""Up to this many slots per worker, each sensor is a separate job, so that a slow view does not stall the batch."""
_FRAME_FORMATS = {"rgb": (3, "uint8"), "depth": (1, "float32"), "semantic": (1, "int32")}


class SharedMemoryLayout(NamedTuple):
    """A worker's shared memory: its size in bytes, and each frame's (shape, dtype, offset) by buffer and sensor."""

    size: int
    buffers: list[list[tuple[tuple[int, int, int], str, int]]]


def plan_shared_memory(sensors: Sequence[Sensor]) -> SharedMemoryLayout:
    """Return the shared memory layout for `sensors`. Its size is independent of the number of slots."""
    size = HEADER_BYTES
    buffers = []
    for _ in range(_BUFFER_COUNT):
        frame_specs = []
        for sensor in sensors:
            channels, dtype = _FRAME_FORMATS[sensor.output]
            shape = int(sensor.camera.height), int(sensor.camera.width), channels
            frame_specs.append((shape, dtype, size))
            size += math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / HEADER_BYTES) * HEADER_BYTES
        buffers.append(frame_specs)
    return SharedMemoryLayout(size, buffers)


class RenderWorkerState:
    """The parent's view of one render worker: its buffers, assigned scenes and pending requests."""

    def __init__(self, worker: HabitatWorker, layout: SharedMemoryLayout) -> None:
        self.worker = worker
        self.buffers = [
            [np.ndarray(shape, dtype, worker.shared_memory, offset) for shape, dtype, offset in frame_specs]
            for frame_specs in layout.buffers
        ]
        self.scenes: dict[Path, str] = {}
        """The stage config path of each assigned scene, least recently used first."""
        self.pending_requests: deque[tuple[int, list[int], int]] = deque()
        """The (batch index, sensor indices, buffer index) of each request that awaits a reply."""
        self.request_count = 0
        self.last_activity_time = 0.0


class RenderPool:
    """Renders poses on a pool of workers, whose shared memory must have the size of the layout for `sensors`."""

    def __init__(
        self, workers: list[HabitatWorker], scene_cache: SceneCache, sensors: Sequence[Sensor], device: int
    ) -> None:
        self._scene_cache = scene_cache
        self._sensors = list(sensors)
        layout = plan_shared_memory(sensors)
        self._worker_states = [RenderWorkerState(worker, layout) for worker in workers]
        specs = [asdict(sensor) for sensor in sensors]
        for worker in workers:
            worker.send("create_context", specs, layout.buffers, device)
        for worker in workers:
            worker.receive()
        self.renderer = "".join(re.findall(r"^Renderer: (.*)", workers[0].read_log_tail(), re.MULTILINE))
        """The OpenGL renderer string, from Magnum's log."""

    def assign_scenes(self, slot_scenes: Sequence[Path]) -> None:
        """Assign workers to each scene in proportion to its slot count, and close the least recently used scenes."""
        counts = Counter(slot_scenes)
        scene_workers = {scene: [state for state in self._worker_states if scene in state.scenes] for scene in counts}

        def compute_load(state: RenderWorkerState) -> float:
            return sum(counts[scene] / len(scene_workers[scene]) for scene in state.scenes if scene in counts)

        for scene, count in counts.most_common():
            # Rounding up would load a scene in an extra worker for only one or two slots.
            while len(scene_workers[scene]) < max(1, round(count * len(self._worker_states) / len(slot_scenes))):
                state = min(
                    (candidate for candidate in self._worker_states if scene not in candidate.scenes), key=compute_load
                )
                state.scenes[scene] = write_stage_config(
                    self._scene_cache.get_scene(scene).files,
                    state.worker.scratch_directory,
                    has_semantic_sensor=any(sensor.output == "semantic" for sensor in self._sensors),
                )
                scene_workers[scene].append(state)
            for state in scene_workers[scene]:
                state.scenes[scene] = state.scenes.pop(scene)
        for state in self._worker_states:
            idle_scenes = [scene for scene in state.scenes if scene not in counts]
            for scene in idle_scenes[: -math.ceil(MAX_IDLE_SCENES / len(self._worker_states))]:
                state.worker.call("close_scene", state.scenes.pop(scene))

    def render(
        self, slots: list[int], scenes: list[Path], poses: list[list[float]], sensors: Sequence[Sensor]
    ) -> dict[str, np.ndarray]:
        """Return newly allocated frames by sensor name. An idle worker takes the next job for one of its scenes."""
        sensor_indices = [self._sensors.index(sensor) for sensor in sensors]
        templates = self._worker_states[0].buffers[0]
        frames = {
            sensor_index: np.empty((len(slots), *templates[sensor_index].shape), templates[sensor_index].dtype)
            for sensor_index in sensor_indices
        }
        pending_jobs: dict[Path, list[tuple[int, list[int]]]] = defaultdict(list)
        sensor_groups = (
            [[sensor_index] for sensor_index in sensor_indices]
            if len(slots) <= _SMALL_BATCH_SIZE * len(self._worker_states)
            else [sensor_indices]
        )
        for index, scene in enumerate(scenes):
            pending_jobs[scene] += [(index, sensor_group) for sensor_group in sensor_groups]
        worker_counts = {scene: sum(scene in state.scenes for state in self._worker_states) for scene in pending_jobs}
        # Each worker starts with the scenes that the fewest other workers have loaded.
        ordered_scenes = sorted(pending_jobs, key=worker_counts.__getitem__)
        queues = {
            state: deque(scene for scene in ordered_scenes if scene in state.scenes) for state in self._worker_states
        }

        def submit_next_job(state: RenderWorkerState) -> None:
            queue = queues[state]
            while queue and not pending_jobs[queue[0]]:
                queue.popleft()
            if queue:
                index, sensor_group = pending_jobs[queue[0]].pop()
                buffer = state.request_count % _BUFFER_COUNT
                state.worker.send("render", slots[index], state.scenes[queue[0]], poses[index], sensor_group, buffer)
                state.pending_requests.append((index, sensor_group, buffer))
                state.request_count += 1
            state.last_activity_time = time.monotonic()

        for state in sorted(self._worker_states, key=lambda state: len(queues[state])) * _BUFFER_COUNT:
            submit_next_job(state)
        while busy := [state for state in self._worker_states if state.pending_requests]:
            for state in _wait_for_replies(busy):
                index, sensor_group, buffer = state.pending_requests.popleft()
                for sensor_index in sensor_group:
                    frames[sensor_index][index] = state.buffers[buffer][sensor_index]
                submit_next_job(state)
        return {self._sensors[sensor_index].name: batch for sensor_index, batch in frames.items()}


def _wait_for_replies(busy: list[RenderWorkerState]) -> list[RenderWorkerState]:
    """Block until at least one worker replies, consume the replies, and return those workers' states."""
    oldest = min(busy, key=lambda state: state.last_activity_time)
    timeout = oldest.last_activity_time + oldest.worker.timeout - time.monotonic()
    ready = wait([state.worker.connection for state in busy], max(0, timeout))
    if not ready:
        raise oldest.worker.abort_on_timeout()
    ready_states = [state for state in busy if state.worker.connection in ready]
    for state in ready_states:
        state.worker.receive()
    return ready_states
