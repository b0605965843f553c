"""The base class of the `vlm` agent's trainers: the model, the agent config, validation and export."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch

from wayfare.agents.support import check_task_support
from wayfare.agents.vlm import Prompter, VlmAgentConfig
from wayfare.agents.vlm.agent import VlmAgent
from wayfare.agents.vlm.checkpoint_config import apply_checkpoint_prompts, save_prompts
from wayfare.agents.vlm.controller import REPLY_ERROR_KEYS
from wayfare.agents.vlm.templates import DEFAULT_TEMPLATE_PATH
from wayfare.envs.builders import build_task
from wayfare.models.vlm.sync_engine import SyncVlm
from wayfare.models.vlm.trainable import SCRATCH, TrainableVlm
from wayfare.train.base import Trainer
from wayfare.train.distributed import DistributedContext
from wayfare.train.validation import Validator, get_task_settings
from wayfare.train.vlm.config import VlmTrainConfig
from wayfare.train.vlm.inputs import fingerprint_initial_vlm
from wayfare.utils.files import compute_digest, read_bytes
from wayfare.utils.fingerprints import Fingerprint
from wayfare.utils.versioning import Payload

_VERSION_1_PROMPT_DEFAULTS = {
    "mode": "pixel",
    "history": 8,
    "frame_size": 384,
    "look_down": 30.0,
    "dialog": True,
    "max_moves": 8,
}


class VlmTrainer[ConfigT: VlmTrainConfig, BatchT](Trainer[ConfigT, BatchT]):
    """A subclass's constructor must validate its own fields, and then call `open_model`."""

    agent = "vlm"
    model: TrainableVlm

    def __init__(self, config: ConfigT, team: DistributedContext) -> None:
        super().__init__(config, team)
        self.task = build_task(config.env)
        check_task_support(VlmAgent, self.task, self.agent)
        # Omit the name for a random model, so that a directory that is also named "scratch" is not read.
        model_options: Payload = {} if config.model.name == SCRATCH else {"model": config.model.name}
        model_options |= {"max_new_tokens": config.max_new_tokens, "batch_size": config.slots}
        self.agent_config = apply_checkpoint_prompts(VlmAgentConfig(**vars(config.prompt), **model_options))
        """The agent's config, with unset prompt fields taken from the initial checkpoint."""
        self._inherited_prompt = apply_checkpoint_prompts(VlmAgentConfig(**model_options))
        self.prompter = Prompter(self.task, self.agent_config)
        self._template_bytes = read_bytes(Path(self.agent_config.template or DEFAULT_TEMPLATE_PATH).expanduser())
        self._validator = Validator(config.validation, config.env, team.device)

    def open_model(self, texts: Iterable[str] = ()) -> None:
        """Load the model. For `scratch`, create a random one with a tokenizer that is fitted to `texts`."""
        self.model = TrainableVlm(self.config.model, texts, self.team.device)

    def create_sync_vlm(self, temperature: float = 0.0, keeps_replies: bool = False) -> SyncVlm:
        """Return an inference interface that shares the current weights. Use it within `team.inference()`."""
        return SyncVlm(
            self.model.embedder, dataclasses.replace(self.agent_config, temperature=temperature), keeps_replies
        )

    def use_inference_precision(self) -> contextlib.AbstractContextManager[object]:
        """Return the autocast context for rollouts. On a CPU there is none: each batch shape would compile a kernel."""
        return contextlib.nullcontext() if self.team.device.type == "cpu" else self.team.autocast()

    def identity(self) -> Payload:
        return {
            "wording": compute_digest(self._template_bytes),
            "first_weights": self.agent_config.get_checkpoint_digest(),
        }

    def fingerprint_inputs(self) -> Fingerprint:
        return fingerprint_initial_vlm(self.config.model, self.model) | self._validator.fingerprint_inputs()

    def migrate_settings(self, settings: Payload) -> None:
        # In version 1 a default value meant "unset", and the initial checkpoint's value replaced it.
        stored_prompt = settings.get("prompt", {})
        for name, default in _VERSION_1_PROMPT_DEFAULTS.items():
            is_unset = getattr(self.config.prompt, name) is None
            overrides_checkpoint = getattr(self.agent_config, name) != getattr(self._inherited_prompt, name)
            if stored_prompt.get(name) == default and (is_unset or overrides_checkpoint):
                stored_prompt[name] = None

    def rate_scale(self, name: str) -> float:
        return self.config.vision_lr_scale if name in self.model.vision_parameter_names else 1.0

    def shards(self) -> Sequence[torch.nn.Module]:
        return self.model.get_fsdp_modules()

    def evaluate(self) -> Mapping[str, float]:
        with (
            contextlib.closing(VlmAgent(self.agent_config, self.create_sync_vlm())) as agent,
            self.use_inference_precision(),
        ):
            scores = self._validator.evaluate_agent(agent)
            usage = agent.usage()
        if not scores:
            return {}
        return scores | {"well_formed": 1 - sum(usage[name] for name in REPLY_ERROR_KEYS) / usage["calls"]}

    def export(self, folder: Path) -> None:
        self.model.save(folder)
        save_prompts(folder, self.agent_config, self._template_bytes)

    def settings(self) -> Payload:
        return get_task_settings(self.config.env)
