"""The `navillm` agent, which selects the candidate viewpoint and the object with the highest scores."""

from pathlib import Path

import numpy as np

from wayfare.agents.base import BatchAgent
from wayfare.checkpoints import Checkpoint
from wayfare.envs.types import Observations
from wayfare.errors import InputError
from wayfare.models.loading import resolve_device
from wayfare.plugins import require_extra
from wayfare.tasks import Task

with require_extra("models"):
    import torch

    from wayfare.agents.navillm.history import NavigationHistory, append_observations, get_required_sensors
    from wayfare.models.navillm import checkpoint as storage
    from wayfare.models.navillm.network import Navillm


class NavillmAgent(BatchAgent):
    """Runs a NaviLLM model on viewpoint graphs.

    Args:
        checkpoint: A checkpoint or training directory of the `navillm` trainer.
        device: The torch device for `checkpoint`, or "auto".
        model: A model in memory, used instead of `checkpoint`.
    """

    action_space_types = ("graph",)

    def __init__(
        self, checkpoint: str | Path | None = None, device: str = "auto", model: Navillm | None = None
    ) -> None:
        if model is None:
            if checkpoint is None:
                raise InputError("navillm has no weights of its own. Give --checkpoint, from `wayfare train`.")
            torch_device = resolve_device(device)
            model = storage.load_model(Checkpoint.find(checkpoint).folder, torch_device).to(torch_device)
        self.model = model
        self.sensors = get_required_sensors(model.settings, model.eyes.widths.object > 0)
        self._histories: dict[int, NavigationHistory] = {}

    def start(self, task: Task) -> None:
        self._task = task

    def reset(self, slot: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._histories[slot] = NavigationHistory(self._task, self.model.settings, self.model.eyes, rng)

    @torch.no_grad()
    def act(self, slots: np.ndarray, observations: Observations) -> list[int]:
        histories = [self._histories[slot] for slot in slots.tolist()]
        append_observations(histories, observations, self.model.settings, self.model.eyes)
        choices = self.model([history.sample for history in histories], is_acting=True).actions.argmax(1).tolist()
        for history, choice in zip(histories, choices, strict=True):
            # As upstream, the last allowed step is forced to be a stop (choice 0), which may select an object.
            is_last_step = len(history.sample.steps) >= self._task.max_steps
            history.sample.steps[-1].chosen = 0 if is_last_step else choice
        actions = {history: history.actions[history.sample.steps[-1].chosen] for history in histories}
        grounding = [history for history in histories if not actions[history] and len(history.object_actions) > 1]
        if grounding:
            for history in grounding:
                history.sample.objects = history.objects
            # Choice 0, "no object", never scores, so it is excluded.
            outputs = self.model([history.sample for history in grounding], is_acting=True)
            object_choices = outputs.objects[:, 1:].argmax(1).tolist()
            actions |= {
                history: history.object_actions[1 + choice]
                for history, choice in zip(grounding, object_choices, strict=True)
            }
        return list(actions.values())
