"""The base class of continuous and graph environments. A slot is an index into the batch, and runs one episode."""

import contextlib
import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Literal, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from wayfare.envs.chunks import unpack_chunk
from wayfare.envs.config import EnvConfig
from wayfare.envs.corruption import Corruption
from wayfare.envs.noise_config import NoiseConfig
from wayfare.envs.sensor_suite import SensorSuite
from wayfare.envs.slot_state import SlotState
from wayfare.envs.types import ActionBatch, ActionInput, ImageBatch, Observations, Status
from wayfare.errors import InputError
from wayfare.npc import Oracle
from wayfare.npc.query import OracleReply
from wayfare.sim import Sensor
from wayfare.sim.builders import create_scene_cache
from wayfare.sim.config import SimulatorConfig
from wayfare.tasks import Dataset, Episode, Record, Task

MAX_SLOTS = 65536


class BaseDialog(ABC):
    """The dialog state of every slot, as the rollout loop and the observations use it."""

    def __init__(self, slots: int, oracle: Oracle | None = None) -> None:
        self.oracle = oracle
        self.answers: list[str] = [""] * slots
        """Each slot's last answer."""
        self.pending_replies: dict[int, Future[OracleReply]] = {}
        """The oracle's replies that have not been received yet, by slot."""

    @abstractmethod
    def receive_reply(self, slot: int) -> None:
        """Block until a slot's pending reply, if any, arrives."""


class NullDialog(BaseDialog):
    """The dialog state of a task without dialog."""

    def receive_reply(self, slot: int) -> None:
        """Do nothing: no reply is ever pending."""


class BaseEnvironment(ABC):
    """A batch of episodes of one task. A slot's outcome depends only on its episode, its seed and its actions."""

    sensor_suite: SensorSuite
    dialog: BaseDialog
    status: Status
    """The fields of `STATUS`, one row per slot, updated in place. Agents must not see these."""

    def __init__(self, task: Task, dataset: Dataset, slots: int, engine: SimulatorConfig) -> None:
        if not 1 <= slots <= MAX_SLOTS:
            raise InputError(f"slots must be in [1, {MAX_SLOTS}], got {slots}.")
        self.task = task
        self.slots = slots
        self.dataset = dataset
        self.scene_paths = dataset.scene_paths
        self.scene_cache = create_scene_cache(engine, task.body)
        corruption_name = engine.corruption if isinstance(engine, EnvConfig) else None
        self.corruption = Corruption.from_name(corruption_name) if corruption_name else None
        self.noise = engine.noise if isinstance(engine, EnvConfig) else NoiseConfig()
        self.episodes: list[Episode] = [None] * slots  # type: ignore[list-item]
        """Each slot's latest episode."""
        self.noise = engine.noise if isinstance(engine, EnvConfig) else NoiseConfig()
        self._backend = engine.backend
        self._seeds = [0] * slots
        self._started_slots: set[int] = set()
        self._exit_stack = contextlib.ExitStack()

    @abstractmethod
    def reset(self, slots: ArrayLike, episodes: Sequence[Episode], seeds: Sequence[int] | None = None) -> None:
        """Start an episode in each of the given slots. One episode may run in several slots.

        Args:
            slots: Slot indices, [N].
            episodes: One episode per slot.
            seeds: One seed per slot. The default is 0.

        Raises:
            InputError: The lengths differ, an index is out of range, or an episode's scene is not in the dataset.
        """

    @abstractmethod
    def step(self, slots: ArrayLike, actions: ActionBatch) -> np.ndarray:
        """Execute one action, or one chunk of actions, in each of the given slots.

        A chunk gives the same record and the same `status` as its actions in separate calls.

        Args:
            slots: Indices of distinct running slots, [N].
            actions: One action or chunk per slot. A chunk is a `Chunk` or a list of actions.

        Returns:
            The indices of the slots whose episodes ended.

        Raises:
            InputError: A slot or an action is invalid. No slot is then stepped.
        """

    def iter_chunk_steps(self, slots: ArrayLike, actions: ActionBatch) -> Iterator[np.ndarray]:
        """Like `step`, but yield the slots that were stepped after each action, so that `status` can be read."""
        slots = np.array(slots, np.int64)
        self._check_shapes(slots, (len(actions),))
        self._check_running(slots)
        remaining = []
        for slot, action in zip(slots.tolist(), actions, strict=True):
            chunk_actions, stop_on_collision = unpack_chunk(action, self.episodes[slot].key)
            self._validate_chunk(slot, chunk_actions)
            remaining.append((slot, chunk_actions, stop_on_collision))
        running = self.status["running"]
        collided = self.status["collided"]
        for index in itertools.count():
            if not remaining:
                return
            stepped_slots = np.array([slot for slot, _, _ in remaining])
            self.step(stepped_slots, [chunk_actions[index] for _, chunk_actions, _ in remaining])
            yield stepped_slots
            remaining = [
                (slot, chunk_actions, stop_on_collision)
                for slot, chunk_actions, stop_on_collision in remaining
                if index + 1 < len(chunk_actions)
                and running[slot]
                and not (stop_on_collision and collided[slot])
                and not (slot in self.dialog.pending_replies and self._has_reply_failed(slot))
            ]

    @abstractmethod
    def observe(self, slots: ArrayLike) -> Observations:
        """Return the observations of the given slots, batched by key. The arrays are newly allocated."""

    @abstractmethod
    def expert(self, slots: ArrayLike) -> np.ndarray:
        """Return the expert's action for each slot, int64 [N], or NO_ACTION where the goal is unreachable."""

    @abstractmethod
    def record(self, slot: int, error: str = "") -> Record:
        """Return the record of a slot's episode.

        Args:
            slot: The slot index.
            error: If not empty, the episode is ended with this error and is not scored.

        Raises:
            InputError: The episode has not finished, and `error` is empty.
        """

    @abstractmethod
    def pose(self, slot: int) -> np.ndarray:
        """Return float32 [5]: the agent's base position (x, y, z) in meters, then its yaw and pitch in radians."""

    @abstractmethod
    def render_spare_camera(self, slots: np.ndarray, sensor: Sensor) -> ImageBatch:
        """Render one uncorrupted forward-facing frame per slot, from one of the `spare_cameras`."""

    @abstractmethod
    def get_scene_identity(self, scene: str) -> dict[str, str]:
        """Return the `digest` and `origin` of a scene's navmesh or graph, and hashes of other relevant files."""

    @abstractmethod
    def get_observation_space(self) -> spaces.Dict:
        """Return the space of one slot's observation."""

    @abstractmethod
    def get_action_space(self) -> spaces.Space:
        """Return the space of one slot's action."""

    def get_state(self, slots: ArrayLike) -> list[SlotState]:
        """Return a snapshot of each slot, for `set_state`. This blocks until their pending oracle replies arrive.

        Raises:
            InputError: A slot has no episode.
        """
        states = []
        for slot in self._require_started(np.array(slots, np.int64, ndmin=1)).tolist():
            self.dialog.receive_reply(slot)
            episode = self.episodes[slot]
            state = SlotState(
                task=self.task,
                backend=self._backend,
                scene_digest=self._get_scene_digest(episode),
                episode=episode,
                seed=self._seeds[slot],
                status={name: np.array(column[slot]) for name, column in self.status.items()},
                payload=self._save_slot(slot),
            )
            states.append(state)
        return states

    def set_state(
        self, slots: ArrayLike, states: SlotState | Sequence[SlotState], seeds: Sequence[int] | None = None
    ) -> None:
        """Replace the episodes of the given slots with snapshots. The same actions then give the same results.

        Args:
            slots: Slot indices, [N]. They need not have been reset.
            states: Results of `get_state`, from any slots: one per slot, or one for all.
            seeds: One new seed per slot, for other noise from here on. The default is each state's seed.

        Raises:
            InputError: A state is from another task, backend or scene, or the lengths differ. No slot then changes.
        """
        slots = np.array(slots, np.int64, ndmin=1)
        states = list(states) if isinstance(states, Sequence) else [states]
        if len(states) not in (1, slots.size):
            raise InputError(f"states must have one state, or one per slot ({slots.size}), got {len(states)}.")
        for state in states:
            self._check_state(state)
        if len(states) == 1:
            states *= slots.size
        self._validate_reset(slots, [state.episode for state in states], seeds)
        for index, (slot, state) in enumerate(zip(slots.tolist(), states, strict=True)):
            self._assign_episode(slot, state.episode, state.seed if seeds is None else seeds[index])
            self._restore_slot(slot, state.payload)
            for name, column in self.status.items():
                column[slot] = state.status[name]

    def get_seeds(self, slots: np.ndarray) -> list[int]:
        """Return the episode seed of each of the given slots."""
        return [self._seeds[slot] for slot in slots.tolist()]

    def check_episodes(self) -> list[str]:
        """Check all of the dataset's episodes against their scenes. Those on graphs were checked when they were loaded.

        Returns:
            One sentence for each finding that lowers scores in Habitat too, such as goals that cannot be reached.

        Raises:
            InputError: If the episodes do not belong to these scenes or to this body.
        """
        return []

    def mask_invalid_actions(self, slots: np.ndarray, actions: ActionBatch) -> ActionBatch:
        """Convert actions from the action space to valid ones for `step`. Gymnasium permits any action at any time."""
        return actions

    def close(self) -> None:
        """Release processes and files."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _validate_chunk(self, slot: int, actions: list[ActionInput]) -> None:
        """Raise InputError unless a running slot can execute all of `actions` in order."""

    @abstractmethod
    def _get_scene_digest(self, episode: Episode) -> str:
        """Return the hash of an episode's navmesh or graph."""

    @abstractmethod
    def _save_slot(self, slot: int) -> object:
        """Return a copy of a slot's state, other than its episode, seed and status."""

    @abstractmethod
    def _restore_slot(self, slot: int, payload: object) -> None:
        """Copy a result of `_save_slot` into a slot whose episode has been assigned."""

    def _check_state(self, state: object) -> None:
        if not isinstance(state, SlotState):
            raise InputError(f"states must be results of get_state, got {state!r:.80}.")
        if state.task is not self.task and state.task != self.task:
            names = [field.name for field in dataclasses.fields(Task)]
            changed_fields = [name for name in names if getattr(state.task, name) != getattr(self.task, name)]
            raise InputError(
                f"{state} is from another task: its {state.task.name} differs from this environment's "
                f"{self.task.name} in {', '.join(changed_fields)}. Restore it in an environment with the same task."
            )
        if state.backend != self._backend:
            raise InputError(f"{state} is from backend {state.backend}, and this environment uses {self._backend}.")
        if state.episode.scene not in self.scene_paths:
            raise InputError(
                f"{state} is from scene {state.episode.scan}, which this environment's dataset lacks. "
                "Load a dataset that has it."
            )
        if state.scene_digest != self._get_scene_digest(state.episode):
            raise InputError(
                f"{state} is from another version of scene {state.episode.scan}: the navmesh or graph differs. "
                "Restore it in an environment with the same files."
            )

    def _step_chunks(self, slots: np.ndarray, actions: ActionBatch) -> np.ndarray:
        for _ in self.iter_chunk_steps(slots, actions):
            pass
        return slots[~self.status["running"][slots]]

    def _has_reply_failed(self, slot: int) -> bool:
        """Wait for a slot's pending reply. A failed one stays pending, and fails its episode like any other."""
        return self.dialog.pending_replies[slot].exception() is not None

    def _validate_reset(self, slots: ArrayLike, episodes: Sequence[Episode], seeds: Sequence[int] | None) -> np.ndarray:
        """Check the arguments of `reset`, before any slot changes."""
        slots = np.array(slots, np.int64)
        if slots.shape != (len(episodes),):
            raise InputError(f"slots must have one index per episode ({len(episodes)}), got {slots.tolist()}.")
        if not all(0 <= slot < self.slots for slot in slots.tolist()):
            raise InputError(f"slots must be in [0, {self.slots - 1}], got {slots.tolist()}.")
        if seeds is not None and len(seeds) != len(episodes):
            raise InputError(f"seeds must have one value per episode ({len(episodes)}), got {len(seeds)}.")
        for episode in episodes:
            if episode.scene not in self.scene_paths:
                raise InputError(f"Episode {episode.key} is in a scene that the dataset lacks. Load one that has it.")
        return slots

    def _assign_episode(self, slot: int, episode: Episode, seed: int) -> None:
        self.episodes[slot] = episode
        self._seeds[slot] = seed
        self._started_slots.add(slot)

    def _require_started(self, slots: np.ndarray) -> np.ndarray:
        if not self._started_slots.issuperset(slots.tolist()):
            raise InputError(f"Slot {min(set(slots.tolist()) - self._started_slots)} has no episode. Reset it first.")
        return slots

    def _check_shapes(self, slots: np.ndarray, shape: tuple[int, ...]) -> None:
        if shape != slots.shape or slots.ndim != 1:
            raise InputError(f"actions must have shape [{slots.size}], one per slot, got {list(shape)}.")

    def _check_running(self, slots: np.ndarray) -> None:
        running = self.status["running"]
        seen_slots = set()
        for slot in self._require_started(slots).tolist():
            if not running[slot] or slot in seen_slots:
                raise InputError(f"The episode in slot {slot} is over, or is stepped twice at once. Reset it first.")
            seen_slots.add(slot)

    def _finish_episode(self, slot: int, error: str) -> Literal["errored", "stopped", "out_of_steps"]:
        """End a slot's episode, and return its record's `status`."""
        if slot not in self._started_slots or (self.status["running"][slot] and not error):
            raise InputError(f"Slot {slot} has no finished episode. Step it until it ends.")
        self.status["running"][slot] = False
        if error:
            return "errored"
        return "stopped" if self.status["terminated"][slot] else "out_of_steps"

    def _check_corruption(self, observes_rgb: bool) -> None:
        if self.corruption and not observes_rgb:
            raise InputError(
                "The agent sees no RGB frames, so there is nothing to corrupt. Choose an agent that observes `rgb`."
            )
