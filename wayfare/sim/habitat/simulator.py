"""The `Simulator` that delegates motion and rendering to habitat-sim worker processes."""

import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wayfare.errors import InputError, WayfareError
from wayfare.sim.camera import Sensor
from wayfare.sim.habitat.process import (
    HabitatError,
    HabitatInterpreter,
    HabitatWorker,
    WorkerCrashError,
)
from wayfare.sim.habitat.render_pool import RenderPool, plan_shared_memory
from wayfare.sim.renderer.cpu import get_thread_count
from wayfare.sim.scene_cache import SceneCache
from wayfare.sim.simulator import EpisodeStart, Simulator

MAX_WORKERS = 256
_MAX_DEFAULT_WORKERS = 4
_ANY_EGL_DEVICE = -1


class HabitatSimulator(Simulator):
    """The simulator on habitat-sim. A slot's motion runs in a fixed worker; any worker with its scene renders it.

    Any exception or interrupt during a request closes the simulator, because replies may be outstanding.
    """

    def __init__(
        self,
        slots: int,
        scene_cache: SceneCache,
        sensors: Sequence[Sensor],
        device: str,
        interpreter: HabitatInterpreter,
        workers: int | None = None,
    ) -> None:
        super().__init__(slots, scene_cache.body, sensors)
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"habitat_workers must be in [1, {MAX_WORKERS}], got {workers}.")
        self._scene_cache = scene_cache
        self._device = device
        self._starts: dict[int, EpisodeStart] = {}
        self._workers: list[HabitatWorker] = []
        worker_count = min(slots, workers or min(get_thread_count(), _MAX_DEFAULT_WORKERS))
        first_error = None
        for gpu in list_gpu_device_ids(device) if sensors else [_ANY_EGL_DEVICE]:
            # habitat-sim exits the process if it cannot open a device, so each attempt needs new workers.
            self._start_workers(interpreter, worker_count)
            try:
                with self._close_on_error():
                    self._render_pool = RenderPool(self._workers, scene_cache, sensors, gpu) if sensors else None
                return
            except WorkerCrashError as error:
                first_error = first_error or error
        raise HabitatError(
            f"Habitat cannot open OpenGL for device {device}. It needs its `headless` build, and NVIDIA's EGL driver "
            f"or Mesa's (`apt install libegl1 libegl-mesa0 libopengl0 libgl1-mesa-dri`).\n{first_error}"
        )

    @property
    def renderer(self) -> str:
        """The OpenGL renderer string, or "" if there are no sensors."""
        return self._render_pool.renderer if self._render_pool else ""

    def reset(self, slots: np.ndarray, starts: Sequence[EpisodeStart]) -> None:
        rows = [
            (
                self._scene_cache.get_navmesh(start.scene).content,
                _to_float_list(start.position),
                _to_float_list(start.rotation),
                _to_float_list(start.goals),
            )
            for start in starts
        ]
        self._starts.update(zip(slots.tolist(), starts, strict=True))
        self._update_states(slots, rows, "reset", asdict(self.body))
        if self._render_pool:
            with self._close_on_error():
                self._render_pool.assign_scenes([start.scene for start in self._starts.values()])

    def step(self, slots: np.ndarray, actions: np.ndarray) -> None:
        self._update_states(slots, zip(actions.tolist()), "call_agents", "step")

    def move_to_waypoints(self, slots: np.ndarray, waypoints: np.ndarray) -> None:
        self._update_states(slots, waypoints.tolist(), "call_agents", "move_to_waypoint")

    def move_relative(self, slots: np.ndarray, motions: np.ndarray) -> None:
        """Translate and then turn. `motions` is [N, 3]: meters forward, meters to the right, radians to the left."""
        self._update_states(slots, motions.tolist(), "call_agents", "move_relative")

    def teleport(self, slots: np.ndarray, poses: np.ndarray) -> None:
        """Set the agents' x, y, z and yaw to `poses` [N, 4], without snapping."""
        self._update_states(slots, poses.tolist(), "call_agents", "teleport")

    def save_agents(self, slots: np.ndarray) -> list[object]:
        """Return one snapshot of built-in types per slot, for `restore_agents`."""
        snapshots = self._request_per_slot(slots, [()] * len(slots), "call_agents", "save_snapshot")
        return [snapshots[slot] for slot in slots.tolist()]

    def restore_agents(self, slots: np.ndarray, starts: Sequence[EpisodeStart], snapshots: Sequence[Any]) -> None:
        """Reset `slots` to `starts`, and apply `snapshots` from `save_agents`."""
        self.reset(slots, starts)
        self._update_states(slots, snapshots, "call_agents", "restore_snapshot")

    def get_follower_actions(self, slots: np.ndarray, goals: np.ndarray, radius: float) -> np.ndarray:
        actions = self._request_per_slot(
            slots, [(goal, float(radius)) for goal in goals.tolist()], "call_agents", "get_follower_action"
        )
        return np.array([actions[slot] for slot in slots.tolist()], np.int64)

    def observe(self, slots: np.ndarray, sensors: Sequence[Sensor] | None = None) -> dict[str, Any]:
        sensors = self.sensors if sensors is None else sensors
        if not sensors:
            return {}
        states = self.states[slots]
        return self.observe_at(slots, np.column_stack([states["position"], states["yaw"], states["pitch"]]), sensors)

    def observe_at(self, slots: np.ndarray, poses: np.ndarray, sensors: Sequence[Sensor]) -> dict[str, Any]:
        scenes = [self._starts[slot].scene for slot in slots.tolist()]
        with self._close_on_error():
            assert self._render_pool
            frames = self._render_pool.render(slots.tolist(), scenes, poses.tolist(), sensors)
        if self._device == "cpu":
            return frames
        import torch

        return {name: torch.from_numpy(batch).to(self._device) for name, batch in frames.items()}

    def close(self) -> None:
        self._render_pool = None
        while self._workers:
            self._workers.pop().close()

    def _start_workers(self, interpreter: HabitatInterpreter, worker_count: int) -> None:
        shared_bytes = plan_shared_memory(self.sensors).size
        starts = self._starts
        with contextlib.ExitStack() as exit_stack:
            workers = [
                exit_stack.enter_context(
                    HabitatWorker(interpreter, shared_bytes, lambda slot: _describe_slot(starts, slot))
                )
                for _ in range(worker_count)
            ]
            for worker in workers:
                worker.wait_until_ready()
            exit_stack.pop_all()
        self._workers = workers

    @contextlib.contextmanager
    def _close_on_error(self) -> Iterator[None]:
        if not self._workers:
            raise HabitatError("This Habitat simulator is closed. Create a new environment.")
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _request_per_slot(
        self, slots: np.ndarray, rows: Iterable[Sequence[object]], method: str, argument: object
    ) -> dict[int, Any]:
        """Call `method(argument, rows)` in each worker with the rows of its slots, and return the replies by slot."""
        with self._close_on_error():
            rows_by_worker: dict[HabitatWorker, list[tuple]] = defaultdict(list)
            for slot, row in zip(slots.tolist(), rows, strict=True):
                rows_by_worker[self._workers[slot % len(self._workers)]].append((slot, *row))
            for worker, worker_rows in rows_by_worker.items():
                worker.send(method, argument, worker_rows)
            return {
                row[0]: reply
                for worker, worker_rows in rows_by_worker.items()
                for row, reply in zip(worker_rows, worker.receive(), strict=True)
            }

    def _update_states(
        self, slots: np.ndarray, rows: Iterable[Sequence[object]], method: str, argument: object
    ) -> None:
        for slot, state in self._request_per_slot(slots, rows, method, argument).items():
            self.states[slot] = tuple(state)


def _to_float_list(values: ArrayLike) -> list:
    return np.asarray(values, float).tolist()


def _describe_slot(starts: dict[int, EpisodeStart], slot: int) -> str:
    if slot in starts:
        return f" in scene {starts[slot].scene}, episode {starts[slot].episode}"
    examples = [f"{start.episode} in {start.scene}" for start in list(starts.values())[:3]]
    return f" between steps, with episodes such as {'; '.join(examples)}" if examples else " while starting"


def list_gpu_device_ids(device: str) -> list[int]:
    """Return the values of Habitat's `gpu_device_id` to try for `device`, in order of preference."""
    if device == "cpu":
        has_gpu = sys.platform != "linux" or Path("/dev/nvidiactl").exists()
        return [0, _ANY_EGL_DEVICE] if has_gpu else [_ANY_EGL_DEVICE, 0]
    match = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not match:
        raise InputError(f"device must be cpu, cuda or cuda:N, got {device!r}.")
    try:
        import torch
    except ImportError:
        raise WayfareError(f"Frames on {device} are torch tensors. Run `pip install torch`.") from None
    gpu_index = int(match[1] or 0)
    if gpu_index >= torch.cuda.device_count():
        raise InputError(f"device is {device}, but torch sees {torch.cuda.device_count()} GPUs. Use cpu.")
    return [gpu_index, _ANY_EGL_DEVICE]
