"""The `vlm` agent."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wayfare.agents.base import AgentOutput, BatchAgent
from wayfare.agents.support import check_task_support
from wayfare.agents.vlm.checkpoint_config import apply_checkpoint_prompts
from wayfare.agents.vlm.config import VlmAgentConfig
from wayfare.agents.vlm.controller import USAGE_KEYS, ControlCoroutine, DecisionHook, VlmController
from wayfare.agents.vlm.followers import MapFollower, NavmeshFollower, PointFollower
from wayfare.agents.vlm.prompts import Prompter
from wayfare.envs.observations import get_slot_observation
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.geometry.projection import Lens
from wayfare.models.vlm import Turn, Vlm, open_vlm
from wayfare.tasks import Task
from wayfare.utils.files import compute_digest

_FOLLOWERS: dict[str, Callable[[Task], PointFollower]] = {"map": MapFollower, "navmesh": NavmeshFollower}


class VlmAgent(BatchAgent):
    """Navigates and asks questions with a vision-language model. A slot that waits for a reply blocks no other slot.

    Args:
        vlm: The model, prompt and follower settings.
        model: An open model, used instead of the one that `vlm` names. The caller closes it.
        checkpoint: A directory written by `wayfare train`. It provides the model and any unset prompt settings.

    Raises:
        InputError: If an argument has the wrong type, or `checkpoint` is invalid or conflicts with `vlm`.
    """

    action_space_types = ("continuous",)
    goal_types = ("instruction", "category", "instance")

    def __init__(
        self, vlm: VlmAgentConfig | None = None, model: Vlm | None = None, checkpoint: str | Path | None = None
    ) -> None:
        config = vlm or VlmAgentConfig()
        if not isinstance(config, VlmAgentConfig) or not isinstance(model, Vlm | None):
            raise InputError("The vlm agent takes no agent options. Use `--vlm.model` and the other `--vlm.` settings.")
        if not model or checkpoint is not None:
            config = apply_checkpoint_prompts(config, checkpoint)
        self._config = config
        self.sensors = ("rgb",) if config.resolve_prompt().mode == "discrete" else ("rgb", "depth")
        if config.follower == "navmesh":
            self.sensors += ("navmesh", "pose")
        self._model = model
        self._owns_model = model is None
        self._coroutines: dict[int, ControlCoroutine] = {}
        self._counts = Counter(dict.fromkeys(USAGE_KEYS, 0))

    def start(self, task: Task) -> None:
        check_task_support(self, task, "vlm")
        self._task = task
        self._prompter = Prompter(task, self._config)
        self._lens = Lens(task) if self._prompter.config.mode == "pixel" else None
        self._model = self._model or open_vlm(self._config, self._prompter.count_max_images())

    def reset(self, slot: int, seed: int) -> None:
        assert self._model
        self._model.evict_cache(slot)
        self._model.set_seed(slot, seed)
        if slot in self._coroutines:
            self._coroutines[slot].close()
        follower = _FOLLOWERS[self._config.follower](self._task) if self._lens else None
        controller = VlmController(
            self._config, self._prompter, self._lens, follower, self._counts, seed, self.create_decision_hook()
        )
        self._coroutines[slot] = controller.run()
        next(self._coroutines[slot])

    def create_decision_hook(self) -> DecisionHook | None:
        """Return the hook for a new episode. A subclass overrides this to replace decisions, as DAgger does."""
        return None

    def act(self, slots: np.ndarray, observations: Observations) -> list[AgentOutput]:
        return self._advance_coroutines(
            {slot: get_slot_observation(observations, index) for index, slot in enumerate(slots.tolist())}
        )

    def resume(self, slot: int, result: str) -> AgentOutput:
        return self._advance_coroutines({slot: result})[0]

    def idle(self) -> None:
        assert self._model
        self._model.flush()

    def identity(self) -> dict[str, Any]:
        assert self._model
        settings = self._config.get_identity() | dataclasses.asdict(self._prompter.config)
        settings["follower"] = self._config.follower
        settings["wording"] = compute_digest(msgspec.json.encode(self._prompter.template))
        # Stored runs have this key only where it is False.
        if settings["dialog"]:
            del settings["dialog"]
        fingerprint = {f"vlm's {label}": value for label, value in self._model.get_fingerprint().items()}
        return {"vlm": settings, "fingerprint": fingerprint}

    def usage(self) -> dict[str, int]:
        return (self._model.get_usage() if self._model else {}) | self._counts

    def close(self) -> None:
        while self._coroutines:
            self._coroutines.popitem()[1].close()
        if self._model and self._owns_model:
            self._model.close()

    def _advance_coroutines(self, inputs: dict[int, Observations | str]) -> list[AgentOutput]:
        """Send each slot its observation or reply. Return its action, or a future of the model's next reply."""
        assert self._model
        outputs: dict[int, AgentOutput] = {}
        chats: dict[int, list[Turn]] = {}
        for slot, value in inputs.items():
            request = self._coroutines[slot].send(value)
            if isinstance(request, list):
                chats[slot] = request
            else:
                outputs[slot] = request
        if chats:
            outputs.update(zip(chats, self._model.reply(list(chats.items())), strict=True))
        return [outputs[slot] for slot in inputs]
