"""Loads a vision-language model for training, and saves it in the format that `open_vlm` loads."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from torch import nn

from wayfare.errors import InputError
from wayfare.models.loading import save_network, translate_load_errors
from wayfare.models.lora import LoraConfig, PeftModel, add_adapter, load_adapter, save_adapter
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.families import FAMILIES
from wayfare.models.vlm.loading import load_geometry, load_model, load_processor
from wayfare.models.vlm.random_init import ScratchConfig, create_random_model
from wayfare.models.vlm.scoring import compute_log_probs
from wayfare.models.vlm.tokenization import Embedder, TrainingExample

SCRATCH = "scratch"
_OPTION_NAME = "model.name"


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The initial model, and which of its parts are trained."""

    name: str = VlmConfig.model
    """A Hugging Face name, a model directory, a checkpoint, a training directory (its latest), or scratch."""
    scratch: ScratchConfig = field(default_factory=ScratchConfig)
    lora: LoraConfig = field(default_factory=LoraConfig)
    frozen: tuple[Literal["tower", "text", "geometry"], ...] = ()
    """Parts that are not trained and get no adapters. tower is the vision encoder and its connector."""
    base_dtype: Literal["bfloat16", "float32"] = "bfloat16"
    """With LoRA, the dtype of the frozen base weights."""
    geometry: Literal["auto", "none", "explicit", "implicit", "both"] = "auto"
    """The inputs of the geometry projector. With auto, those that the checkpoint was trained with."""
    geometry_encoder: str = ""
    """A VGGT checkpoint or a transformers vision backbone, which stays frozen."""

    def __post_init__(self) -> None:
        if self.lora.rank and (self.name == SCRATCH or {"tower", "text"} <= set(self.frozen)):
            raise InputError(f"`lora.rank` must be 0 for a scratch or fully frozen model, got {self.lora.rank}.")

    def to_vlm_config(self) -> VlmConfig:
        """Return the inference configuration of the initial model."""
        config = VlmConfig(
            model=self.name,
            device="cpu",
            dtype=self.base_dtype if self.lora.rank else "float32",
            geometry=self.geometry,
            geometry_encoder=self.geometry_encoder,
        )
        return config if self.name == SCRATCH else config.resolve_checkpoint()


class TrainableVlm(nn.Module):
    """A model in FAMILIES with its geometry projector, loaded on the CPU. Trainable parameters are float32.

    With LoRA, a checkpoint's adapter is trained further. Without LoRA, that adapter is merged into the weights.

    Args:
        config: The initial model and its trainable parts.
        texts: The corpus for fitting a scratch model's tokenizer. Otherwise unused.
        device: The training device. The geometry encoder is loaded there, because `to` does not move it.

    Raises:
        InputError: The checkpoint cannot be loaded, has an unsupported architecture, or has other LoRA settings.
    """

    def __init__(self, config: ModelConfig, texts: Iterable[str] = (), device: torch.device | str = "cpu") -> None:
        super().__init__()
        source = config.to_vlm_config()
        if config.name == SCRATCH:
            self.model, self.processor = create_random_model(config.scratch, texts)
        else:
            self.processor = load_processor(source.model, _OPTION_NAME)
            self.model = load_model(replace(source, adapter="") if config.lora.rank else source, _OPTION_NAME)
        if self.model.config.model_type not in FAMILIES:
            raise InputError(f"Training needs a model type in {list(FAMILIES)}, got `model.name` {config.name}.")
        self.geometry = load_geometry(source, self.model, device)
        self.embedder = Embedder(self.model, self.processor, self.geometry)
        family = self.embedder.family
        if torch.device(device).type == "cpu":
            # On a CPU, the fused kernel's backward pass is three times slower in bfloat16.
            family.text_model.set_attn_implementation("eager")
        modules_by_part: dict[str, list[nn.Module]] = {
            "tower": family.vision_encoder,
            "text": [family.text_model],
            "geometry": [self.geometry] if self.geometry else [],
        }
        # Wrapped in a list, so that torch does not register the model as a second submodule.
        self._saved_models = [self.model.requires_grad_(True)]
        if config.lora.rank:
            trainable_modules = [
                module for name in ("tower", "text") if name not in config.frozen for module in modules_by_part[name]
            ]
            self._saved_models = [self._attach_adapter(config.lora, source, trainable_modules)]
        modules_by_part["text"].append(self.model.get_output_embeddings())
        for module in (module for name in config.frozen for module in modules_by_part[name]):
            module.requires_grad_(False)
        vision_parameters = {parameter for module in family.vision_encoder for parameter in module.parameters()}
        self.vision_parameter_names = {
            name for name, parameter in self.named_parameters() if parameter in vision_parameters
        }
        """The names of the vision encoder's parameters."""

    def _attach_adapter(self, lora: LoraConfig, source: VlmConfig, trainable_modules: list[nn.Module]) -> PeftModel:
        if not source.adapter:
            peft_model = add_adapter(self.model, lora, *trainable_modules)
        else:
            with translate_load_errors(_OPTION_NAME, source.adapter):
                peft_model = load_adapter(self.model, source.adapter, trainable=True)
            adapter_config = peft_model.active_peft_config
            if (adapter_config.r, adapter_config.lora_alpha) != (lora.rank, lora.alpha):
                raise InputError(
                    f"{source.adapter} has `rank` {adapter_config.r} and `alpha` {adapter_config.lora_alpha}, but "
                    f"`lora.rank` is {lora.rank} and `lora.alpha` is {lora.alpha}. They must match."
                )
        base_path = Path(source.model)
        peft_model.active_peft_config.base_model_name_or_path = (
            str(base_path.resolve()) if base_path.is_dir() else source.model
        )
        return peft_model

    def forward(
        self, examples: Sequence[TrainingExample], temperature: float = 1.0
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the target tokens' log-probabilities [examples, max_targets] and the mask of valid entries."""
        return compute_log_probs(self.embedder, examples, temperature)

    def get_fsdp_modules(self) -> list[nn.Module]:
        """Return the layers that each forward pass calls exactly once, as FSDP needs."""
        return list(self.embedder.family.text_model.get_submodule("layers").children())

    def create_frozen_copy(self) -> "TrainableVlm":
        """Return a frozen snapshot. Frozen parameters are shared, so under LoRA only the adapters are copied."""
        shared: list[object] = [self.processor, self.geometry and self.geometry.encoder]
        shared += [value for value in self.parameters() if not value.requires_grad]
        return copy.deepcopy(self, {id(value): value for value in shared}).requires_grad_(False).eval()

    def save(self, directory: Path) -> None:
        """Write the model, or under LoRA only its adapter, and the geometry projector.

        Args:
            directory: The destination, which `VlmConfig(model=directory)` then loads.
        """
        (saved_model,) = self._saved_models
        if saved_model is self.model:
            save_network(saved_model, directory)
            self.processor.save_pretrained(directory)
        else:
            save_adapter(saved_model, directory)
        if self.geometry:
            self.geometry.save(directory)
