"""The continuous environment: agents move on navmeshes, and any subset of slots can be reset or stepped."""

import contextlib
import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from wayfare.actions import ASK, TELEPORT, Ask, Teleport
from wayfare.envs.base import BaseEnvironment
from wayfare.envs.chunks import contains_chunk
from wayfare.envs.config import to_name_tuple
from wayfare.envs.continuous import step_tracker
from wayfare.envs.continuous.action_parsing import ActionArguments, describe_invalid_action, parse_actions
from wayfare.envs.continuous.dialog import DialogManager, get_oracle_sensor
from wayfare.envs.continuous.expert import NavMeshExpert
from wayfare.envs.continuous.move_executor import MoveLog, execute_moves, step_with_noise
from wayfare.envs.continuous.scene_checks import EpisodeChecker
from wayfare.envs.frame_limits import check_frame_memory
from wayfare.envs.noise_actuation import ActuationNoise
from wayfare.envs.observations import build_observation_space, resolve_sensors, to_numpy
from wayfare.envs.postprocessing import create_postprocessor
from wayfare.envs.spaces import build_action_space
from wayfare.envs.status import get_status_columns
from wayfare.envs.types import ActionBatch, ActionInput, ImageBatch, Observations
from wayfare.errors import InputError
from wayfare.npc import Oracle, OracleConfig
from wayfare.npc.query import OracleQuery
from wayfare.sim import NavMesh, Sensor
from wayfare.sim.builders import create_simulator
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.navmesh.format import MAX_COORDINATE
from wayfare.sim.sensors import validate_base_poses
from wayfare.sim.simulator import EpisodeStart, Simulator
from wayfare.tasks import Dataset, Episode, Record, Task
from wayfare.tasks.episodes import Point
from wayfare.tasks.metrics import compute_metrics
from wayfare.tasks.records import RecordedDialogTurn

_NO_SLOTS = np.zeros(0, np.int64)


class _SlotPayload(NamedTuple):
    """The part of a `SlotState` that is specific to continuous environments."""

    agent: object
    simulator_state: np.ndarray
    trajectory: np.ndarray
    moves: MoveLog
    dialog: tuple[RecordedDialogTurn, ...]
    expert_route: Any


class Environment(BaseEnvironment):
    """A batch of episodes in which agents move on navmeshes.

    Args:
        task: The task definition.
        dataset: The episodes that may be run, and their scene files.
        slots: The number of episodes that can run in parallel.
        sensors: Observations in addition to the standard keys. Only these are rendered.
        engine: The simulator config. If it is an `EnvConfig`, its `corruption` and `noise` apply too.
        spare_cameras: Cameras that are not observed, but can be rendered on request.
        oracle: The oracle config, for a task with dialog. The default is the rule-based oracle.

    Raises:
        InputError: The task is on a graph, a sensor is unknown, or a scene file is missing.
    """

    def __init__(
        self,
        task: Task,
        dataset: Dataset,
        slots: int = 1,
        sensors: Iterable[str] = ("rgb", "depth"),
        engine: SimulatorConfig | None = None,
        spare_cameras: Sequence[Sensor] = (),
        oracle: OracleConfig | None = None,
    ) -> None:
        engine = engine or SimulatorConfig()
        super().__init__(task, dataset, slots, engine)
        if task.on_graph:
            raise InputError(f"{task.name} is on viewpoint graphs, and this needs a navmesh. Choose another task.")
        self.sensor_suite = resolve_sensors(task, to_name_tuple(sensors))
        self._check_corruption(any(sensor.output == "rgb" for sensor in self.sensor_suite.cameras))
        if TELEPORT in task.actions:
            privileges = tuple(sorted((*self.sensor_suite.privileges, "teleport")))
            self.sensor_suite = self.sensor_suite._replace(privileges=privileges)
        self._actuation_noise = ActuationNoise(self.noise, task.body) if self.noise.actuation else None
        # Callers may observe a few slots at a time, so a batch is checked when one of its size is first rendered.
        self._checked_batch_size = 0 if str(engine.device) == "cpu" else slots
        self._checker = EpisodeChecker(self.scene_cache, self.scene_paths, dataset.episodes, task.success_distance)
        self._postprocessor = create_postprocessor(self)
        self._render_cameras = self._postprocessor.cameras if self._postprocessor else self.sensor_suite.cameras
        cameras = tuple(dict.fromkeys((*self._render_cameras, *self.sensor_suite.cameras, *spare_cameras)))
        self._require_scenes({sensor.output for sensor in cameras})
        with contextlib.ExitStack() as exit_stack:
            self.dialog: DialogManager = DialogManager(
                slots, Oracle(oracle) if ASK in task.actions else None, task.dialog_budget
            )
            if self.dialog.oracle:
                exit_stack.callback(self.dialog.oracle.close)
                self.dialog.check_summaries(dataset)
                cameras = (*cameras, get_oracle_sensor(task))
            self.simulator = create_simulator(engine, slots, self.scene_cache, cameras)
            exit_stack.callback(self.simulator.close)
            self._exit_stack = exit_stack.pop_all()
        self._step_tracker = step_tracker.StepTracker(task, self.simulator.states)
        self.status = get_status_columns(self._step_tracker.statuses)
        self._move_logs = [MoveLog() for _ in range(slots)]
        # A weak reference avoids a cycle, so that an unreferenced environment releases its scenes immediately.
        self._expert = NavMeshExpert(weakref.proxy(self))

    def reset(self, slots: ArrayLike, episodes: Sequence[Episode], seeds: Sequence[int] | None = None) -> None:
        slots = self._validate_reset(slots, episodes, seeds)
        for episode in episodes:
            self._checker.check_scene(episode.scene)
        self.simulator.reset(slots, [self._build_episode_start(episode) for episode in episodes])
        for index, (slot, episode) in enumerate(zip(slots.tolist(), episodes, strict=True)):
            self._assign_episode(slot, episode, 0 if seeds is None else seeds[index])
            self._move_logs[slot] = MoveLog()
            self.dialog.reset_slot(slot)
            self._expert.reset_slot(slot)
            x, y, z = episode.goals[0] if episode.goals else episode.start_position
            step_tracker.begin_episode(self._step_tracker.address, slot, float(x), float(y), float(z))

    def step(self, slots: ArrayLike, actions: ActionBatch) -> np.ndarray:
        """Execute one action or chunk per slot. See `BaseEnvironment.step`."""
        slots = np.array(slots, np.int64)
        action_ids, arguments = parse_actions(actions, self.task)
        if not self._are_valid(slots, action_ids, arguments):
            # A chunk parses as an invalid action, so a plain step need not look for one. This path reports errors too.
            if not contains_chunk(actions):
                self._check_shapes(slots, action_ids.shape)
            return self._step_chunks(slots, actions)
        if self.dialog.pending_replies:
            self._receive_replies(slots)
        if arguments:
            for index, action in arguments.items():
                self._check_teleport(slots.item(index), action)
        if self._actuation_noise is None:
            self.simulator.step(slots, action_ids)
        else:
            step_with_noise(
                self.simulator, self._actuation_noise, slots, action_ids, self._seeds, self.status["actions"]
            )
        if arguments:
            self._execute_moves(slots, arguments)
        ended_count = step_tracker.record_actions(self._step_tracker.address, slots, action_ids)
        if arguments:
            self._submit_questions(slots, arguments)
        return slots[~self.status["running"][slots]] if ended_count else _NO_SLOTS

    def observe(self, slots: ArrayLike) -> Observations:
        """Return the observations of the given slots. This blocks until their pending oracle replies arrive."""
        slots = self._require_started(np.asarray(slots, np.int64))
        if self.dialog.pending_replies:
            self._receive_replies(slots)
        cameras = self._render_cameras
        if len(slots) > self._checked_batch_size:
            check_frame_memory(cameras, len(slots))
            self._checked_batch_size = len(slots)
        observations = self.simulator.observe(slots, cameras) if cameras else {}
        for name, observer in self.sensor_suite.terms.items():
            observations[name] = observer.read(self, slots)
        if self._postprocessor:
            self._postprocessor.apply(self, slots, observations)
        return observations

    def observe_at(self, slots: ArrayLike, poses: ArrayLike) -> Observations:
        """Render the observed cameras from any poses, without noise or corruption. No agent moves.

        Args:
            slots: Slot indices [N], which select the scenes and may repeat.
            poses: [N, 5], like `pose`: the base's x, y, z in meters, then yaw and pitch in radians. They need not be
                on the navmesh.

        Returns:
            Frames by sensor name, in the formats of `observe`.

        Raises:
            InputError: No camera is observed, a slot has no episode, or `poses` has another shape or is not finite.
        """
        slots = self._require_started(np.asarray(slots, np.int64).reshape(-1))
        cameras = self.sensor_suite.cameras
        if not cameras:
            raise InputError("observe_at requires a camera among the environment's `sensors`, such as rgb or depth.")
        check_frame_memory(cameras, len(slots))
        frames = self.simulator.observe_at(slots, validate_base_poses(poses, len(slots)), cameras)
        if self._postprocessor:
            self._postprocessor.convert_categories(self, slots, frames)
        return frames

    def expert(self, slots: ArrayLike) -> np.ndarray:
        return self._expert.get_actions(self._require_started(np.array(slots, np.int64)))

    def find_nearest_goal(self, slot: int) -> Point:
        """Return the goal with the smallest geodesic distance from the slot's position."""
        goals = self.episodes[slot].goals
        position = self.pose(slot)[:3]
        if len(goals) == 1:
            return goals[0]
        # The distance is known already, so the search can stop at the first goal that gives it.
        points = np.array(goals, np.float32)
        max_distance = self.status["distance"][slot] + 1e-3
        distances = np.full(len(goals), np.inf)
        for indices in np.array_split(np.square(points - position).sum(1).argsort(kind="stable"), len(goals) // 64 + 1):
            distances[indices] = self.navmesh(slot).distance(position, points[indices])
            if distances.min() < max_distance:
                break
        return goals[distances.argmin()]

    def navmesh(self, slot: int) -> NavMesh:
        """Return the navmesh of the slot's scene."""
        return self.scene_cache.get_navmesh(self.scene_paths[self.episodes[slot].scene])

    def get_trajectory(self, slot: int) -> np.ndarray:
        """Return a view of the `STEP` rows of the slot's episode so far."""
        return self._step_tracker.trajectories[slot, : self.status["actions"][slot] + 1]

    def record(self, slot: int, error: str = "") -> Record:
        status = self._finish_episode(slot, error)
        trajectory = self.get_trajectory(slot)
        trajectory["distance"][-1] = self.simulator.compute_final_distance(slot)
        record = Record(
            episode=self.episodes[slot],
            seed=self._seeds[slot],
            status=status,
            actions=trajectory["action"][1:].copy(),
            poses=trajectory["pose"].copy(),
            distances=trajectory["distance"].copy(),
            collided=trajectory["collided"][1:].copy(),
            dialog=self.dialog.turns[slot],
            waypoints=self._move_logs[slot].waypoints,
            velocities=self._move_logs[slot].velocities,
            teleports=self._move_logs[slot].teleports,
            scene_digests={"navmesh": self.navmesh(slot).digest},
            error=error,
        )
        if self.sensor_suite.cameras:
            scene = self.scene_cache.get_scene(self.scene_paths[record.episode.scene])
            if scene.files.mesh.is_file():
                record.scene_digests["mesh"] = scene.digest
        if error:
            self.dialog.reset_slot(slot)
        else:
            record.metrics = compute_metrics(self.task, record)
        return record

    def pose(self, slot: int) -> np.ndarray:
        return self.get_trajectory(slot)["pose"][-1]

    def render_spare_camera(self, slots: np.ndarray, sensor: Sensor) -> ImageBatch:
        return self.simulator.observe(self._require_started(slots), [sensor])[sensor.name]

    def get_scene_identity(self, scene: str) -> dict[str, str]:
        path = self.scene_paths[scene]
        # Checking now, while the navmesh is open, spares `check_episodes` from opening it again.
        self._checker.check_scene(scene)
        return {"digest": self.scene_cache.get_navmesh(path).digest, "origin": self.scene_cache.navmesh_origins[path]}

    def check_episodes(self) -> list[str]:
        return self._checker.check_all()

    def get_observation_space(self) -> spaces.Dict:
        return build_observation_space(self.sensor_suite)

    def get_action_space(self) -> spaces.Space:
        return build_action_space(self.task)

    def _build_episode_start(self, episode: Episode) -> EpisodeStart:
        scene_path = self.scene_paths[episode.scene]
        return EpisodeStart(scene_path, episode.start_position, episode.start_rotation, episode.goals, episode.key)

    def _get_scene_digest(self, episode: Episode) -> str:
        return self.scene_cache.get_navmesh(self.scene_paths[episode.scene]).digest

    def _save_slot(self, slot: int) -> _SlotPayload:
        return _SlotPayload(
            agent=self.simulator.save_agents(np.array([slot]))[0],
            simulator_state=self.simulator.states[[slot]],
            trajectory=self.get_trajectory(slot).copy(),
            moves=self._move_logs[slot].copy(),
            dialog=tuple(self.dialog.turns[slot]),
            expert_route=self._expert.save_slot(slot),
        )

    def _restore_slot(self, slot: int, payload: object) -> None:
        assert isinstance(payload, _SlotPayload)
        start = self._build_episode_start(self.episodes[slot])
        self.simulator.restore_agents(np.array([slot]), [start], [payload.agent])
        self.simulator.states[slot] = payload.simulator_state[0]
        self._step_tracker.trajectories[slot, : len(payload.trajectory)] = payload.trajectory
        self._move_logs[slot] = payload.moves.copy()
        self.dialog.restore_slot(slot, payload.dialog)
        self._expert.restore_slot(slot, payload.expert_route)

    def _receive_replies(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self.dialog.receive_reply(slot)

    def _require_scenes(self, outputs: set[str]) -> None:
        missing_files = [
            file for path in self.scene_paths.values() if (file := self.scene_cache.find_missing_file(path, outputs))
        ]
        if missing_files:
            body = self.task.body
            purpose = (
                "to draw from"
                if outputs
                else f"to bake from, having no navmesh for a body {body.height} m tall of radius {body.radius} m"
                + (f", with cell_height {body.cell_height}" if body.cell_height else "")
            )
            raise InputError(
                f"{len(missing_files)} of {len(self.scene_paths)} scenes lack a mesh {purpose}:\n"
                + "".join(f"  {file}\n" for file in missing_files)
                + "Add the files, or choose other scenes."
            )

    def _are_valid(self, slots: np.ndarray, action_ids: np.ndarray, arguments: ActionArguments) -> bool:
        if action_ids.shape != slots.shape or slots.ndim != 1:
            return False
        return step_tracker.find_invalid_action(self._step_tracker.address, slots, action_ids, not arguments) < 0

    def _validate_chunk(self, slot: int, actions: list[ActionInput]) -> None:
        action_ids, arguments = parse_actions(actions, self.task)
        for action, action_id in zip(actions, action_ids.tolist(), strict=True):
            if action_id not in self.task.actions:
                raise InputError(
                    f"Action {action.item() if isinstance(action, np.generic) else action!r:.200} in episode "
                    f"{self.episodes[slot].key} is invalid. {describe_invalid_action(action, self.task)}"
                )
        for argument in arguments.values():
            self._check_teleport(slot, argument)

    def _check_teleport(self, slot: int, action: object) -> None:
        if not isinstance(action, Teleport):
            return
        if max(map(abs, action.position)) > MAX_COORDINATE or not self.navmesh(slot).is_navigable(action.position):
            episode = self.episodes[slot]
            raise InputError(
                f"Teleport position {action.position} in episode {episode.key} is off the navmesh of {episode.scan}. "
                "Give a navigable base position in the world frame, such as a result of NavMesh.snap."
            )

    def _execute_moves(self, slots: np.ndarray, arguments: ActionArguments) -> None:
        moves = {slots.item(index): action for index, action in arguments.items() if not isinstance(action, Ask)}
        execute_moves(self.simulator, moves, self.status["actions"], self._move_logs)

    def _submit_questions(self, slots: np.ndarray, arguments: ActionArguments) -> None:
        for index, action in arguments.items():
            slot = slots.item(index)
            if isinstance(action, Ask) and self.status["running"][slot]:
                action_index = int(self.status["actions"][slot]) - 1
                self.dialog.ask(slot, action_index, action.question, self._build_oracle_query)

    def _build_oracle_query(self, slot: int, turn_index: int) -> OracleQuery:
        episode = self.episodes[slot]
        sensor = get_oracle_sensor(self.task)
        return OracleQuery(
            episode=episode,
            summary=self.dataset.summary_folders[episode.scan],
            navmesh=self.navmesh(slot),
            pose=self.pose(slot).copy(),
            distance=float(self.status["distance"][slot]),
            camera=sensor.camera,
            camera_height=sensor.height,
            camera_pose=sensor.compute_camera_poses(self.pose(slot)),
            depth=functools.partial(_render_depth, self.simulator, slot, sensor),
            seed=(self._seeds[slot] * 1009 + turn_index) % (1 << 63),
        )


def _render_depth(simulator: Simulator, slot: int, sensor: Sensor) -> np.ndarray:
    return to_numpy(simulator.observe(np.array([slot]), [sensor])[sensor.name][0, ..., 0])
