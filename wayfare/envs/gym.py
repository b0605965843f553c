"""Gymnasium adapters: a single environment, and a vector environment that steps all slots together."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike

from wayfare.envs.builders import build_dataset, build_task
from wayfare.envs.chunks import contains_chunk
from wayfare.envs.config import EnvConfig
from wayfare.envs.episode_iterator import iter_shuffled_episodes
from wayfare.envs.factory import open_environment
from wayfare.envs.observations import get_slot_observation, to_numpy
from wayfare.envs.rewards import Reward, RewardFunction
from wayfare.envs.slot_state import SlotState
from wayfare.envs.spaces import batch_space_lazily, decode_velocity_commands, unpack_actions
from wayfare.envs.types import ActionBatch, Info, Observations
from wayfare.errors import InputError
from wayfare.tasks import Episode

_METADATA = {"render_modes": ["rgb_array"], "render_fps": 6}
_NO_SLOTS = np.zeros(0, np.int64)


class _GymAdapter:
    """Slots that take their episodes from one shared iterator. `NavigationEnv` documents the arguments."""

    np_random: np.random.Generator
    spec: EnvSpec | None

    def __init__(
        self,
        slots: int,
        /,
        *,
        sensors: Iterable[str] | None = None,
        reward: RewardFunction | None = None,
        shuffle: bool = True,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be None or 'rgb_array', got {render_mode!r}.")
        if settings.get("max_steps") is None and max_episode_steps != -1:
            settings["max_steps"] = max_episode_steps
        config = EnvConfig(**settings)
        self.task = build_task(config)
        self._render_sensors = [sensor for sensor in self.task.sensors if sensor.output == "rgb" and render_mode][:1]
        if render_mode and not self._render_sensors:
            raise InputError(f"{self.task.name} has no RGB camera to render. Add one, or omit render_mode.")
        self.dataset = build_dataset(config, self.task)
        self.core = open_environment(self.task, self.dataset, slots, sensors, config, self._render_sensors)
        """The underlying environment, for its `episodes`, `expert` and `record`."""
        try:
            self._spaces = self.core.get_observation_space(), self.core.get_action_space()
        except InputError:
            self.core.close()
            raise
        has_box_actions = isinstance(self._spaces[1], gymnasium.spaces.Box)
        self._velocity_control = self.task.velocity_control if has_box_actions else None
        self.render_mode = render_mode
        self._reward = reward or Reward()
        self._shuffle = shuffle
        self._all_slots = np.arange(slots)
        self._episode_iterator: Iterator[Episode] | None = None
        self._arguments: dict[str, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the constructor arguments, like `EzPickle`, but refuse if that would lose a running episode."""
        if self._episode_iterator is not None:
            raise TypeError("An environment cannot be copied or pickled once it has been reset. Create another.")
        return functools.partial(type(self), **self._arguments), (), {"spec": self.spec}

    def _reset_slots(self, slots: np.ndarray, is_seeded: bool, names: Sequence[object] | None) -> None:
        requested_episodes = None if names is None else [self._find_episode(str(name)) for name in names]
        if requested_episodes is not None and len(requested_episodes) != len(slots):
            raise InputError(f"episode_ids must have one id per slot ({len(slots)}), got {len(requested_episodes)}.")
        if is_seeded or self._episode_iterator is None:
            self._restart_episode_order()
        self._start_episodes(slots, requested_episodes)

    def _restart_episode_order(self) -> None:
        episodes = self.dataset.episodes
        self._episode_iterator = (
            iter_shuffled_episodes(episodes, self.np_random) if self._shuffle else itertools.cycle(episodes)
        )

    def _start_episodes(self, slots: np.ndarray, episodes: list[Episode] | None = None) -> None:
        episodes = episodes or list(itertools.islice(self._episode_iterator or (), len(slots)))
        self.core.reset(slots, episodes, [int(self.np_random.integers(1 << 31)) for _ in episodes])

    def _step_slots(self, slots: np.ndarray, actions: ActionBatch) -> tuple[np.ndarray, np.ndarray]:
        """Step `slots`. Return those that ended, and every slot's reward, which for a chunk is a sum."""
        core = self.core
        if self._velocity_control:
            actions = decode_velocity_commands(actions, self._velocity_control)
        if not contains_chunk(actions):
            ended = core.step(slots, core.mask_invalid_actions(slots, actions))
            # A copy, since a custom reward function may return a status column.
            return ended, np.array(self._reward(core.status), float)
        rewards = np.zeros(core.slots)
        for stepped_slots in core.iter_chunk_steps(slots, actions):
            rewards[stepped_slots] += np.asarray(self._reward(core.status), float)[stepped_slots]
        return slots[~core.status["running"][slots]], rewards

    @functools.cached_property
    def _episodes_by_name(self) -> dict[str, list[Episode]]:
        episodes_by_name = defaultdict(list)
        for episode in self.dataset.episodes:
            episodes_by_name[episode.id].append(episode)
            episodes_by_name[episode.key].append(episode)
        return episodes_by_name

    def _find_episode(self, name: str) -> Episode:
        matches = self._episodes_by_name.get(name, [])
        if len(matches) != 1:
            raise InputError(f"{len(matches)} episodes are named {name!r}. Give one of the dataset's, as scan/id.")
        return matches[0]

    def _render_frames(self) -> np.ndarray:
        if self._episode_iterator is None:
            raise gymnasium.error.ResetNeeded("Call reset before render.")
        return to_numpy(self.core.render_spare_camera(self._all_slots, self._render_sensors[0]))


class NavigationEnv(_GymAdapter, gymnasium.Env):
    """One episode at a time.

    Args:
        sensors: What to observe besides the standard keys. The default is `open_environment`'s.
        reward: A `Reward`, or any function of `Environment.status`.
        shuffle: Take episodes in a seeded order, and not the file's.
        render_mode: "rgb_array" for `render` to give the first RGB camera's frames.
        max_episode_steps: Gymnasium's name for `max_steps`.
        settings: The fields of `EnvConfig`. `task` may be a `Task`.
    """

    metadata = _METADATA

    def __init__(self, **arguments: Any) -> None:
        super().__init__(1, **arguments)
        self._arguments = arguments
        self.observation_space, self.action_space = self._spaces

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, Info]:
        """Start the next episode, or the one whose id or `scan/id` is the option `episode_id`.

        A seed restarts the order.
        """
        super().reset(seed=seed)
        options = options or {}
        if "episode_ids" in options:
            raise InputError("`episode_ids` is an option of the native vector environment. Give one `episode_id`.")
        self._reset_slots(
            self._all_slots, seed is not None, [options["episode_id"]] if "episode_id" in options else None
        )
        return get_slot_observation(self.core.observe(self._all_slots), 0), self._build_info()

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, Info]:
        """Take an action or a chunk, whose reward is a sum. When the episode ends, `info` has its metrics."""
        core = self.core
        slot = self._all_slots
        status = self.core.status
        if self._episode_iterator is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if isinstance(action, dict) and "action_args" not in action and len(action) > 1:
            actions = unpack_actions({name: [value] for name, value in action.items()}, self.task)
        else:
            actions = [action]
        ended, rewards = self._step_slots(slot, actions)
        info = self._build_info()
        if len(ended):
            info |= core.record(0).metrics
        return (
            get_slot_observation(core.observe(slot), 0),
            rewards.item(0),
            status["terminated"].item(),
            status["truncated"].item(),
            info,
        )

    def get_state(self) -> SlotState:
        """Return a snapshot of the current episode. The order of later episodes is not part of it."""
        return self.core.get_state(self._all_slots)[0]

    def set_state(self, state: SlotState, *, seed: int | None = None) -> tuple[Observations, Info]:
        """Continue from a snapshot, and return what `reset` does. A `seed` gives other noise from here on."""
        self.core.set_state(self._all_slots, state, None if seed is None else [seed])
        if self._episode_iterator is None:
            self._restart_episode_order()
        return get_slot_observation(self.core.observe(self._all_slots), 0), self._build_info()

    def render(self) -> Any:
        """Return the RGB frame, uint8 [H, W, 3]."""
        return self._render_frames()[0] if self.render_mode else None

    def close(self) -> None:
        self.core.close()

    def _build_info(self) -> Info:
        episode = self.core.episodes[0]
        status = self.core.status
        return {
            "episode_id": episode.id,
            "scene_id": episode.scan,
            "distance_to_goal": status["distance"].item(),
            "collided": status["collided"].item(),
        }


class NavigationVectorEnv(_GymAdapter, VectorEnv):
    """`num_envs` slots that step together, with any Gymnasium autoreset mode. It takes `NavigationEnv`'s arguments."""

    metadata = _METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self, num_envs: int = 1, *, autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP, **arguments: Any
    ) -> None:
        self._autoreset_mode = AutoresetMode(autoreset_mode)
        super().__init__(num_envs, **arguments)
        self._arguments = arguments | {"num_envs": num_envs, "autoreset_mode": autoreset_mode}
        self.num_envs = num_envs
        self.metadata = _METADATA | {"autoreset_mode": self._autoreset_mode}
        self.single_observation_space, self.single_action_space = self._spaces
        self.observation_space = batch_space_lazily(self.single_observation_space, num_envs)
        self.action_space = batch_space_lazily(self.single_action_space, num_envs)
        self._full_mask = np.ones(num_envs, bool)
        self._ended_slots = _NO_SLOTS
        self._episode_ids = np.empty(num_envs, object)
        self._scans = np.empty(num_envs, object)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Info]:
        """Start new episodes. A seed restarts the order, which the slots share: a list of seeds is mixed into one.

        Options: `reset_mask` picks the slots. `episode_ids` gives each of those an id or a `scan/id`, and `episode_id`
        gives them all one.
        """
        options = options or {}
        mask = options.get("reset_mask")
        slots = self._all_slots if mask is None else self._parse_reset_mask(np.asarray(mask))
        if isinstance(seed, Sequence):
            seeds = [slot_seed for slot_seed in seed if slot_seed is not None]
            seed = int(np.random.SeedSequence(seeds).generate_state(1)[0]) if seeds else None
        super().reset(seed=seed)
        names = options.get("episode_ids", [options["episode_id"]] * len(slots) if "episode_id" in options else None)
        self._reset_slots(slots, seed is not None, names)
        self._ended_slots = np.setdiff1d(self._ended_slots, slots)
        return self.core.observe(self._all_slots), self._build_info()

    def step(self, actions: Any) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step every slot. Where an episode ends, `info` has its metrics, with Gymnasium's `_name` masks."""
        core = self.core
        status = self.core.status
        autoreset_slots = self._ended_slots
        if self._episode_iterator is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        if isinstance(actions, dict):
            actions = unpack_actions(actions, self.task)
        if len(autoreset_slots) and len(actions) == self.num_envs:
            running = status["running"].nonzero()[0]
            running_actions = (
                [actions[slot] for slot in running] if isinstance(actions, list | tuple) else actions[running]
            )
            ended, rewards = self._step_slots(running, running_actions)
            rewards[autoreset_slots] = 0
            self._start_episodes(autoreset_slots)
        else:
            ended, rewards = self._step_slots(self._all_slots, actions)
        terminated = status["terminated"].copy()
        truncated = status["truncated"].copy()
        info = self._build_info()
        if len(ended):
            info = self._add_final_info(ended, info)
        self._ended_slots = ended if self._autoreset_mode is AutoresetMode.NEXT_STEP else _NO_SLOTS
        return core.observe(self._all_slots), rewards, terminated, truncated, info

    def get_state(self, slots: ArrayLike | None = None) -> list[SlotState]:
        """Return a snapshot of each of `slots`, by default all. The order of later episodes is not part of it."""
        return self.core.get_state(self._all_slots if slots is None else slots)

    def set_state(
        self, slots: ArrayLike, states: SlotState | Sequence[SlotState], seeds: Sequence[int] | None = None
    ) -> tuple[Observations, Info]:
        """Restore `slots` as `BaseEnvironment.set_state` does, and return every slot's observation and info.

        A slot whose restored episode has ended is reset by the next `step`, unless autoreset is disabled.
        """
        if self._episode_iterator is None:
            raise gymnasium.error.ResetNeeded("Call reset before set_state.")
        self.core.set_state(slots, states, seeds)
        self._update_episode_names(self._all_slots)
        if self._autoreset_mode is not AutoresetMode.DISABLED:
            self._ended_slots = self._all_slots[~self.core.status["running"]]
        return self.core.observe(self._all_slots), self._build_info()

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return each slot's RGB frame, uint8 [H, W, 3]."""
        return tuple(self._render_frames()) if self.render_mode else None

    def close_extras(self, **_: object) -> None:
        self.core.close()

    def _parse_reset_mask(self, mask: np.ndarray) -> np.ndarray:
        if mask.shape != (self.num_envs,) or not np.isin(mask, (0, 1)).all():
            raise InputError(f"reset_mask must be {self.num_envs} booleans, one per slot, got {mask!r:.200}.")
        if self._episode_iterator is None and not mask.all():
            raise gymnasium.error.ResetNeeded("Reset every slot once, before giving a reset_mask.")
        return mask.nonzero()[0]

    def _start_episodes(self, slots: np.ndarray, episodes: list[Episode] | None = None) -> None:
        super()._start_episodes(slots, episodes)
        self._update_episode_names(slots)

    def _update_episode_names(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._episode_ids[slot] = self.core.episodes[slot].id
            self._scans[slot] = self.core.episodes[slot].scan

    def _build_info(self) -> Info:
        status = self.core.status
        copy_full_mask = self._full_mask.copy
        return {
            "episode_id": self._episode_ids.copy(),
            "_episode_id": copy_full_mask(),
            "scene_id": self._scans.copy(),
            "_scene_id": copy_full_mask(),
            "distance_to_goal": status["distance"].astype(float),
            "_distance_to_goal": copy_full_mask(),
            "collided": status["collided"].copy(),
            "_collided": copy_full_mask(),
        }

    def _add_final_info(self, ended: np.ndarray, info: Info) -> Info:
        count = self.num_envs
        for slot in ended.tolist():
            for name, value in self.core.record(slot).metrics.items():
                if name not in info:
                    info[name], info[f"_{name}"] = np.zeros(count, type(value)), np.zeros(count, bool)
                info[name][slot] = value
                info[f"_{name}"][slot] = True
        if self._autoreset_mode is not AutoresetMode.SAME_STEP:
            return info
        mask = ~self.core.status["running"]
        final_observations = np.full(count, None)
        observations = self.core.observe(ended)
        final_observations[ended] = [get_slot_observation(observations, index) for index in range(len(ended))]
        final_info = {name: values & mask if name.startswith("_") else values for name, values in info.items()}
        self._start_episodes(ended)
        return self._build_info() | {
            "final_obs": final_observations,
            "_final_obs": mask,
            "final_info": final_info,
            "_final_info": mask.copy(),
        }
