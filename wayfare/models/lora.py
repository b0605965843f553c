"""LoRA adapters for any transformers model, through peft.

peft changes a model's layers in place, so call the model as before. What it returns is for `save_adapter`, and has
`merge_and_unload`.
"""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayfare.errors import InputError
from wayfare.models.model_files import get_model_file
from wayfare.plugins import require_extra

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel

type PeftModel = Any
"""A `peft.PeftModel`. peft is optional, and forwards attribute access to the wrapped model."""

ADAPTER_CONFIG_FILE = "adapter_config.json"


@dataclass(frozen=True, kw_only=True)
class LoraConfig:
    """Train low-rank adapters in place of the weights."""

    rank: int = 0
    """The adapter rank. 0 disables LoRA, and trains the full weights."""
    alpha: float = 32.0
    """An adapter's output is scaled by alpha / rank."""
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.rank < 0:
            raise InputError(f"LoRA `rank` must be >= 0, got {self.rank}.")
        if not 0 < self.alpha < math.inf:
            raise InputError(f"LoRA `alpha` must be finite and > 0, got {self.alpha}.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"LoRA `dropout` must be in [0, 1), got {self.dropout}.")


def add_adapter(model: "PreTrainedModel", config: LoraConfig, *parts: "torch.nn.Module") -> PeftModel:
    """Freeze `model`, and add a float32 adapter to each linear layer in `parts`."""
    with require_extra("models"):
        import peft
        from torch import nn
        from transformers.pytorch_utils import Conv1D

    target_layers = {layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear | Conv1D)}
    names = [name for name, layer in model.named_modules() if layer in target_layers]
    peft_config = peft.LoraConfig(
        r=config.rank, lora_alpha=config.alpha, lora_dropout=config.dropout, target_modules=names
    )
    # GPT-2's layers hold their weights transposed.
    peft_config.fan_in_fan_out = all(isinstance(layer, Conv1D) for layer in target_layers)
    return _sort_target_modules(peft.get_peft_model(model, peft_config))


def load_adapter(model: "PreTrainedModel", adapter: str, trainable: bool = False) -> PeftModel:
    """Attach a saved adapter, a directory or a Hugging Face name, to `model`. The caller translates load errors."""
    with require_extra("models"):
        import peft

    with warnings.catch_warnings():
        # Without this file peft would look for a pickle, and it only warns of an adapter made for other layers.
        get_model_file(adapter, "adapter_model.safetensors")
        warnings.filterwarnings("error", ".*missing adapter keys")
        try:
            # Otherwise peft reads it onto a GPU, wherever the model is.
            return _sort_target_modules(
                peft.PeftModel.from_pretrained(model, adapter, is_trainable=trainable, torch_device="cpu")
            )
        except UserWarning:
            raise ValueError(f"it was not made for the layers of {model.name_or_path}.") from None


def save_adapter(peft_model: PeftModel, directory: Path) -> None:
    """Write an adapter's weights and its config, which names the base model."""
    # With the default of "auto", peft would query the Hub for the base model at every checkpoint.
    peft_model.save_pretrained(directory, save_embedding_layers=False)
    (directory / "README.md").unlink(missing_ok=True)


def _sort_target_modules(peft_model: PeftModel) -> PeftModel:
    """Sort `target_modules`, which peft stores as a set, so that the saved config is deterministic."""
    peft_config = peft_model.active_peft_config
    if isinstance(getattr(peft_config, "target_modules", None), set):
        peft_config.target_modules = sorted(peft_config.target_modules)
    return peft_model
