"""A Stable-Baselines3 adapter. SB3 has its own vector interface, and does not support text observations."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from wayfare.envs.config import to_name_tuple
from wayfare.envs.gym import NavigationVectorEnv
from wayfare.envs.types import Info, Observations
from wayfare.errors import InputError
from wayfare.plugins import require_extra

with require_extra("sb3"):
    from stable_baselines3.common.vec_env import VecEnv
    from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices


class Sb3VecEnv(VecEnv):
    """One native batch of `num_envs` slots.

    A slot's info is empty until its episode ends. It then has the episode's metrics, and `is_success`.

    Args:
        num_envs: The number of slots.
        keys: The observations that the policy gets. The default is all but the text.
        arguments: Those of `NavigationVectorEnv`, such as `task`, `data` and `sensors`.
    """

    def __init__(self, num_envs: int, *, keys: Iterable[str] | None = None, **arguments: Any) -> None:
        batch = NavigationVectorEnv(num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **arguments)
        self.batch = batch
        observation_space = cast(spaces.Dict, batch.single_observation_space)
        array_spaces = {key: space for key, space in observation_space.items() if space.is_np_flattenable}
        self._keys = to_name_tuple(keys) or tuple(array_spaces)
        unknown_keys = [key for key in self._keys if key not in array_spaces]
        try:
            if unknown_keys:
                raise InputError(
                    f"keys has {unknown_keys[0]!r}. Choose from {', '.join(array_spaces)}, or add it to `sensors`."
                )
            if isinstance(batch.single_action_space, spaces.Dict):
                raise InputError(
                    f"{batch.task.name} has questions, waypoints or teleports, which Stable-Baselines3 cannot give. "
                    "Choose a task with plain actions, such as pointnav or objectnav."
                )
        except InputError:
            batch.close()
            raise
        super().__init__(
            num_envs, spaces.Dict({key: array_spaces[key] for key in self._keys}), batch.single_action_space
        )

    def reset(self) -> dict[str, np.ndarray]:
        """Start new episodes. The slots share one order, so they take the first slot's seed and options."""
        observations, _ = self.batch.reset(seed=self._seeds[0], options=self._options[0])
        self._reset_seeds()
        self._reset_options()
        return self._select_arrays(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, list[Info]]:
        observations, rewards, terminated, truncated, info = self.batch.step(self._actions)
        ended = terminated | truncated
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        for slot in np.flatnonzero(ended).tolist():
            final = info["final_info"]
            infos[slot] = {name: final[name].item(slot) for name in final if name[0] != "_" and final[f"_{name}"][slot]}
            infos[slot] |= {
                "is_success": bool(infos[slot].get("sr")),
                "terminal_observation": self._select_arrays(info["final_obs"][slot]),
                "TimeLimit.truncated": bool(truncated[slot] and not terminated[slot]),
            }
        return self._select_arrays(observations), rewards.astype(np.float32), ended, infos

    def get_images(self) -> tuple[np.ndarray | None, ...]:
        return self.batch.render() or (None,) * self.num_envs

    def close(self) -> None:
        self.batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        return [getattr(self.batch, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Set an attribute on the vector environment, which all slots share."""
        setattr(self.batch, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: object, indices: VecEnvIndices = None, **keywords: object
    ) -> list[object]:
        """Call a method once on the vector environment, and repeat its result for each slot."""
        result = getattr(self.batch, method_name)(*arguments, **keywords)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _select_arrays(self, observations: Observations) -> dict[str, np.ndarray]:
        """Select the policy's observations, and copy GPU frames to the host, where SB3 stores its buffers."""
        selected = {key: observations[key] for key in self._keys}
        return {key: value.cpu().numpy() if hasattr(value, "cpu") else value for key, value in selected.items()}
