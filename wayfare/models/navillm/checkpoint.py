"""Creates, saves and loads NaviLLM checkpoints, without remote code or pickles."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GPTNeoXConfig, PreTrainedModel, PreTrainedTokenizerBase

from wayfare.errors import InputError
from wayfare.models.loading import load_network, translate_load_errors
from wayfare.models.lora import add_adapter, load_adapter
from wayfare.models.navillm.config import HEAD_WIDTH, NavillmModelConfig
from wayfare.models.navillm.encoders import FeatureWidths, FrozenEncoders
from wayfare.models.navillm.network import Navillm
from wayfare.models.tokenization import fit_tokenizer
from wayfare.utils.output_directory import write_json
from wayfare.utils.renamed_keys import migrate_keys
from wayfare.utils.versioning import Migrations, get_current_version, read_versioned

SETTINGS_FILE = "navillm.json"
WEIGHTS_FILE = "navillm.safetensors"
LLM_DIRECTORY = "llm"
_MIGRATIONS: Migrations = {1: lambda payload: migrate_keys(payload, NavillmCheckpointConfig)}
_SEPARATE_PREFIXES = ("backbone.", "visual.geometry.")
"""State-dict prefixes of the modules that are stored in their own files."""


@dataclass(frozen=True, kw_only=True)
class NavillmCheckpointConfig:
    """The content of `navillm.json`."""

    version: int = get_current_version(_MIGRATIONS)
    settings: NavillmModelConfig
    widths: FeatureWidths


def create_model(
    settings: NavillmModelConfig, widths: FeatureWidths, texts: Iterable[str], device: torch.device
) -> Navillm:
    """Create a model on the CPU, with its frozen encoders on `device`. Without `llm`, fit a tokenizer to `texts`."""
    if settings.llm:
        with translate_load_errors("model.llm", settings.llm):
            llm = _load_llm(settings.llm, _select_dtype(device, settings.lora.rank > 0), device)
            tokenizer = _load_tokenizer(settings.llm)
    else:
        tokenizer = fit_tokenizer(texts, settings.vocabulary, pad="<pad>", end="<end>")
        llm = _create_random_llm(settings, len(tokenizer), device)
    peft_model = add_adapter(llm, settings.lora, llm.base_model) if settings.lora.rank else None
    return Navillm(settings, llm, tokenizer, FrozenEncoders(settings, widths, device), peft_model)


def save_model(model: Navillm, directory: Path) -> None:
    """Write a model to `directory`. With LoRA, the base language model's weights are not copied."""
    model.save_llm(directory / LLM_DIRECTORY)
    model.prompts.tokenizer.save_pretrained(directory / LLM_DIRECTORY)
    model.visual.geometry.save(directory)
    save_file(_get_head_weights(model), directory / WEIGHTS_FILE)
    write_json(directory / SETTINGS_FILE, NavillmCheckpointConfig(settings=model.settings, widths=model.eyes.widths))


def read_checkpoint_config(directory: Path) -> NavillmCheckpointConfig:
    """Return the configuration of the checkpoint in `directory`."""
    path = directory / SETTINGS_FILE
    if not path.is_file():
        raise InputError(f"{directory} has no {SETTINGS_FILE}. Give a checkpoint of the `navillm` trainer.")
    return read_versioned(path, NavillmCheckpointConfig, _MIGRATIONS)


def load_model(directory: Path, device: torch.device, trainable: bool = False) -> Navillm:
    """Load a checkpoint on the CPU, with its frozen encoders on `device`. The caller moves the model."""
    checkpoint_config = read_checkpoint_config(directory)
    llm_directory = str(directory / LLM_DIRECTORY)
    settings = checkpoint_config.settings
    has_adapter = checkpoint_config.settings.lora.rank > 0
    with translate_load_errors("checkpoint", str(directory)):
        llm = _load_llm(
            settings.llm if has_adapter else llm_directory, _select_dtype(device, has_adapter or not trainable), device
        )
        peft_model = load_adapter(llm, llm_directory, trainable) if has_adapter else None
        tokenizer = _load_tokenizer(llm_directory)
    model = Navillm(settings, llm, tokenizer, FrozenEncoders(settings, checkpoint_config.widths, device), peft_model)
    model.visual.geometry.load(directory)
    try:
        weights = load_file(directory / WEIGHTS_FILE)
        model.load_state_dict({name: weights[name] for name in _get_head_weights(model)}, strict=False)
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"{directory / WEIGHTS_FILE} cannot be used: {reason}. Copy the checkpoint again.") from None
    return model.eval()


def _get_head_weights(model: Navillm) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(_SEPARATE_PREFIXES)}


def _select_dtype(device: torch.device, is_frozen: bool) -> torch.dtype:
    return torch.bfloat16 if is_frozen and device.type == "cuda" else torch.float32


def _select_attention(device: torch.device) -> str | None:
    """Return the attention implementation. With a mask on a CPU, eager trains twice as fast as the fused kernel."""
    return "eager" if device.type == "cpu" else None


def _load_llm(name: str, dtype: torch.dtype, device: torch.device) -> PreTrainedModel:
    return load_network(AutoModelForCausalLM, name, "cpu", dtype, attn_implementation=_select_attention(device))


def _load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if tokenizer.eos_token_id is None:
        raise ValueError("its tokenizer has no EOS token.")
    return tokenizer


def _create_random_llm(settings: NavillmModelConfig, vocab_size: int, device: torch.device) -> PreTrainedModel:
    """Create a GPT-NeoX, which has rotary positions and is 1.5 times as fast as Llama at this size."""
    width = settings.llm_width
    config = GPTNeoXConfig(
        vocab_size=vocab_size,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=settings.llm_layers,
        num_attention_heads=width // HEAD_WIDTH,
        hidden_act="relu",
        use_parallel_residual=False,
        rope_parameters={"rope_type": "default", "rope_theta": 200.0, "partial_rotary_factor": 0.5},
        initializer_range=0.5 * width**-0.5,
        bos_token_id=None,
        eos_token_id=1,
    )
    llm = AutoModelForCausalLM.from_config(config, attn_implementation=_select_attention(device))
    torch.nn.init.normal_(llm.get_input_embeddings().weight, std=0.5)
    return llm
