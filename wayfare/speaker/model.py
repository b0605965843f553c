"""The speaker model: a vision-language model with VTMod and an input format, and its checkpoint files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from transformers import PreTrainedModel

from wayfare.errors import InputError
from wayfare.models.loading import find_optional_file, translate_load_errors
from wayfare.models.model_files import get_model_file
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.families import FAMILIES
from wayfare.models.vlm.loading import load_model, load_processor
from wayfare.models.vlm.sampling import sample
from wayfare.models.vlm.tokenization import Embedder, Prompt
from wayfare.speaker.config import InstructionStyle, SpeakerConfig, VtmodConfig
from wayfare.speaker.keyframes import build_keyframes
from wayfare.speaker.prompts import build_chat, get_prompt_rules
from wayfare.speaker.routes import SpeakerRoute
from wayfare.speaker.vtinstructor import load_vtinstructor_weights
from wayfare.speaker.vtmod import Vtmod
from wayfare.utils.output_directory import write_json
from wayfare.utils.renamed_keys import migrate_keys
from wayfare.utils.versioning import Migrations, get_current_version, read_versioned

_MIGRATIONS: Migrations = {1: lambda payload: migrate_keys(payload, SpeakerCheckpointConfig)}
SPEAKER_VERSION = get_current_version(_MIGRATIONS)
CONFIG_FILE = "speaker.json"
VTMOD_WEIGHTS_FILE = "vtmod.safetensors"


@dataclass(frozen=True, kw_only=True)
class SpeakerCheckpointConfig:
    """The content of `speaker.json`."""

    version: int = SPEAKER_VERSION
    config: SpeakerConfig
    styles: tuple[InstructionStyle, ...]
    """The instruction styles that the speaker was trained on."""
    row_order: bool = False
    """Whether the weights derive from VTInstructor's release, which injects features in row-major order."""


class Speaker:
    """Generates instructions. The constructor attaches `vtmod` to the embedder's vision encoder."""

    def __init__(self, embedder: Embedder, checkpoint_config: SpeakerCheckpointConfig, vtmod: Vtmod | None) -> None:
        self.embedder = embedder
        self.checkpoint_config = checkpoint_config
        self.vtmod = vtmod
        if vtmod:
            vtmod.attach(embedder.family)

    def build_prompt(
        self, route: SpeakerRoute, style: InstructionStyle, cache: bool = False, rules: str | None = None
    ) -> Prompt:
        """Render a route's keyframes and tokenize its prompt. `rules` replaces the prompt's opening text."""
        config = self.checkpoint_config.config
        return self.embedder.tokenize(
            build_chat(build_keyframes(route, config, cache), config, rules or get_prompt_rules(config, style))
        )

    def generate_instructions(
        self, prompts: Sequence[Prompt], seeds: Sequence[int] | None = None, **sampling_options: Any
    ) -> list[list[str]]:
        """Generate instructions for all prompts in one batch. `sampling_options` are keywords of `sample`."""
        return [
            list(map(self.decode_tokens, replies))
            for replies in sample(self.embedder, prompts, seeds, **sampling_options)
        ]

    def decode_tokens(self, tokens: Sequence[int]) -> str:
        """Decode a reply's tokens to a single line."""
        return " ".join(self.embedder.processor.tokenizer.decode(tokens, skip_special_tokens=True).split())

    def save(self, directory: Path) -> None:
        """Write the checkpoint config and VTMod's weights. The vision-language model is saved separately."""
        write_json(directory / CONFIG_FILE, self.checkpoint_config)
        if self.vtmod:
            weights = {name: tensor.detach().cpu().contiguous() for name, tensor in self.vtmod.state_dict().items()}
            safetensors.torch.save_file(weights, directory / VTMOD_WEIGHTS_FILE)


def load_speaker(name: str, device: str = "auto") -> Speaker:
    """Load a trained speaker, VTInstructor's release, or a plain model in FAMILIES, which runs without VTMod."""
    source = VlmConfig(model=name, device=device).resolve_checkpoint()
    processor = load_processor(source.model, "model")
    model = load_model(source, "model")
    if model.config.model_type not in FAMILIES:
        raise InputError(f"A speaker needs a model type in {list(FAMILIES)}, but {name} is {model.config.model_type}.")
    untrained = (
        SpeakerCheckpointConfig(config=SpeakerConfig(vtmod=VtmodConfig(enabled=False)), styles=("r2r", "rxr")),
        None,
    )
    checkpoint_config, vtmod = load_speaker_components(source, model) or untrained
    return Speaker(Embedder(model, processor), checkpoint_config, vtmod and vtmod.to(model.device).eval())


def get_weights_fingerprint(source: VlmConfig) -> str:
    """Return an identifier of the weights: a checkpoint's hash, or else the adapter's or model's name."""
    return source.get_checkpoint_digest() or source.adapter or source.model


def load_speaker_components(
    source: VlmConfig, model: PreTrainedModel
) -> tuple[SpeakerCheckpointConfig, Vtmod | None] | None:
    """Read the checkpoint config and VTMod of a resolved model. Return None if it is not a trained speaker."""
    name = source.adapter or source.model
    path = find_optional_file(name, CONFIG_FILE)
    if not path:
        return None if source.adapter else _load_vtinstructor_components(name, model)
    checkpoint_config = read_versioned(path, SpeakerCheckpointConfig, _MIGRATIONS)
    if not checkpoint_config.config.vtmod.enabled:
        return checkpoint_config, None
    vtmod = Vtmod(checkpoint_config.config.vtmod, model, checkpoint_config.row_order)
    with translate_load_errors("model", name):
        vtmod.load_state_dict(safetensors.torch.load_file(get_model_file(name, VTMOD_WEIGHTS_FILE)))
    return checkpoint_config, vtmod


def _load_vtinstructor_components(name: str, model: PreTrainedModel) -> tuple[SpeakerCheckpointConfig, Vtmod] | None:
    weights = load_vtinstructor_weights(name)
    if not weights:
        return None
    checkpoint_config = SpeakerCheckpointConfig(config=SpeakerConfig(), styles=("r2r", "rxr"), row_order=True)
    vtmod = Vtmod(checkpoint_config.config.vtmod, model, checkpoint_config.row_order)
    with translate_load_errors("model", name):
        vtmod.load_state_dict(weights)
    return checkpoint_config, vtmod
