"""Any habitat-lab navigation config as a Gymnasium environment, where habitat-lab is installed beside Wayfare."""

import copy
from collections.abc import KeysView, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from wayfare.envs.config import to_name_tuple
from wayfare.envs.text import UnicodeText
from wayfare.envs.types import Info, Observations, ObservationValue
from wayfare.errors import InputError, WayfareError
from wayfare.sim.habitat.simulator import list_gpu_device_ids
from wayfare.sim.scenes.layout import get_scene_name

type _HabitatObject = Any
"""An object from habitat-lab, which is an optional dependency without type information."""


class HabitatInstruction(str):
    """An instruction string that also supports habitat-lab's keys `text`, `tokens` and `trajectory_id`."""

    fields: Mapping[str, object]

    @classmethod
    def from_dict(cls, fields: Mapping[str, object]) -> "HabitatInstruction":
        """Create an instruction from habitat-lab's dict."""
        instruction = cls(fields["text"])
        instruction.fields = fields
        return instruction

    def __getitem__(self, key: Any) -> Any:
        return self.fields[key] if isinstance(key, str) else super().__getitem__(key)

    def get(self, key: str, default: object = None) -> object:
        return self.fields.get(key, default)

    def keys(self) -> KeysView[str]:
        return self.fields.keys()


class HabitatLabEnv(gymnasium.Env):
    """habitat-lab's own `Env`, in this process, with its sensors, its measures as `info`, and its reward.

    Actions are indices into `action_names`; habitat-lab's names and dicts work too. If any action takes arguments,
    the space is a dict of `action` and `action_args`.

    Args:
        config: A YAML file, a name such as "benchmark/nav/pointnav/pointnav_habitat_test.yaml", or a loaded config.
        overrides: Hydra overrides, such as "habitat.dataset.split=val".
        dataset: A habitat-lab dataset to use in place of the config's.
        render_mode: "rgb_array" for `render` to give the latest RGB frame.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 6}  # type: ignore[misc]

    def __init__(
        self,
        config: _HabitatObject,
        overrides: Sequence[str] = (),
        dataset: _HabitatObject = None,
        render_mode: str | None = None,
    ) -> None:
        try:
            import habitat
        except ImportError as error:
            raise WayfareError(
                f"This environment needs habitat-sim and habitat-lab in this Python ({error}). Install habitat-sim, "
                "then run `pip install -e habitat-lab` in a clone of facebookresearch/habitat-lab."
            ) from None
        self._read_write = habitat.config.read_write
        self.render_mode = render_mode
        self.config = _load_config(habitat, config, to_name_tuple(overrides)).habitat
        self.lab = habitat.Env(self.config, dataset)
        """The `habitat.Env`, for its `sim`, `task` and `current_episode`."""
        self._episodes = list(self.lab.episodes)
        self._frame = None
        self.observation_space: spaces.Dict = spaces.Dict(
            {
                name: UnicodeText() if name == "instruction" else _convert_space(space)
                for name, space in self.lab.observation_space.spaces.items()
            }
        )
        self.action_names = list(self.lab.task.actions)
        self.action_space = spaces.Discrete(len(self.action_names))
        argument_spaces = [getattr(action.action_space, "spaces", {}) for action in self.lab.task.actions.values()]
        arguments = {name: _convert_space(space) for subspaces in argument_spaces for name, space in subspaces.items()}
        if arguments:
            self.action_space = spaces.Dict({"action": self.action_space, "action_args": spaces.Dict(arguments)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, Info]:
        """Start the next episode, or the option `episode_id`, an id or a `scan/id`. A seed restarts the order."""
        super().reset(seed=seed)
        if seed is not None:
            self.lab.seed(seed)
            with self._read_write(self.config):
                self.config.seed = seed
            self.lab.episodes = list(self._episodes)
        if options and "episode_id" in options:
            self.lab.current_episode = self._find_episode(str(options["episode_id"]))
        return self._convert_observation(self.lab.reset()), self._build_info()

    def step(self, action: object) -> tuple[Observations, float, bool, bool, Info]:
        request: dict[str, Any] = dict(action) if isinstance(action, Mapping) else {"action": action}
        action_key = _unwrap_scalar(request.get("action"))
        request["action"] = action_key
        request["action_args"] = {
            name: _unwrap_scalar(value) for name, value in (request.get("action_args") or {}).items()
        }
        if not isinstance(action_key, int | str) or action_key not in (
            *self.action_names,
            *range(len(self.action_names)),
        ):
            raise InputError(f"Action {action!r:.200} is invalid. Give an index or a name from {self.action_names}.")
        if self.lab.episode_over:
            raise gymnasium.error.ResetNeeded("The episode is over. Call reset first.")
        observation = self._convert_observation(self.lab.step(request))
        info = self._build_info()
        task = self.config.task
        success = bool(info.get(task.success_measure or "success"))
        reward = task.slack_reward + info.get(task.reward_measure, 0.0)
        if success:
            reward += task.success_reward
        terminated = not self.lab.task.is_episode_active or bool(success and task.end_on_success)
        return observation, float(reward), terminated, bool(self.lab.episode_over and not terminated), info

    def render(self) -> Any:
        return self._frame if self.render_mode else None

    def close(self) -> None:
        self.lab.close()

    def _find_episode(self, name: str) -> _HabitatObject:
        scan, _, episode_id = name.rpartition("/")
        matches = [
            episode
            for episode in self._episodes
            if str(episode.episode_id) == episode_id and scan in ("", get_scene_name(episode.scene_id))
        ]
        if len(matches) != 1:
            raise InputError(f"{len(matches)} episodes are named {name!r}. Give one of the dataset's, as scan/id.")
        return matches[0]

    def _convert_observation(self, raw: Mapping[str, object]) -> Observations:
        observation = {name: _cast_to_space(raw[name], space) for name, space in self.observation_space.items()}
        self._frame = next((frame for name, frame in observation.items() if name.endswith("rgb")), None)
        return observation

    def _build_info(self) -> Info:
        episode = self.lab.current_episode
        return {"episode_id": str(episode.episode_id), "scene_id": episode.scene_id, **self.lab.get_metrics()}


def _load_config(habitat: ModuleType, config: _HabitatObject, overrides: tuple[str, ...]) -> _HabitatObject:
    if not isinstance(config, str | Path):
        if overrides:
            raise InputError("overrides apply to a config's file. Give the file, or edit the loaded config.")
        config = copy.deepcopy(config)
    else:
        config = habitat.get_config(str(config), list(overrides))
    simulator = config.habitat.simulator.habitat_sim_v0
    # The stock value, CUDA device 0, ends the whole process on a machine that has none.
    if simulator.gpu_device_id == 0 and not any("gpu_device_id" in override for override in overrides):
        with habitat.config.read_write(config):
            simulator.gpu_device_id = list_gpu_device_ids("cpu")[0]
    return config


def _unwrap_scalar(value: Any) -> Any:
    """Unwrap an array of one number. habitat-lab's actions declare such arrays, and then fail on them."""
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def _convert_space(space: _HabitatObject) -> spaces.Space:
    """Convert a legacy Gym space to a Gymnasium space."""
    if isinstance(getattr(space, "spaces", None), Mapping):
        return spaces.Dict({name: _convert_space(subspace) for name, subspace in space.spaces.items()})
    if hasattr(space, "low"):
        return spaces.Box(np.minimum(space.low, space.high), np.maximum(space.low, space.high), dtype=space.dtype)
    if type(space).__name__ == "Discrete":
        return spaces.Discrete(space.n)
    # Questions and other lists of tokens.
    if type(space).__name__ == "ListSpace":
        return spaces.Sequence(_convert_space(space.space))
    raise InputError(f"habitat-lab's space {space} has no Gymnasium form. Take its sensor or action out of the config.")


def _cast_to_space(value: ObservationValue, space: spaces.Space) -> ObservationValue:
    if isinstance(space, UnicodeText):
        return HabitatInstruction.from_dict(value) if isinstance(value, Mapping) else value
    if isinstance(space, spaces.Box) and not hasattr(value, "is_cuda"):
        return np.array(value, space.dtype, ndmin=len(space.shape))
    return tuple(value) if isinstance(space, spaces.Sequence) else value
