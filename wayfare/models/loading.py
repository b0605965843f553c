"""Loads and saves transformers checkpoints, without remote code or pickles. Importing it does not import torch."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayfare.errors import InputError
from wayfare.models.model_files import get_model_file
from wayfare.utils.files import read_json

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel


@contextlib.contextmanager
def translate_load_errors(option: str, checkpoint: str) -> Iterator[None]:
    """Convert any exception in the block to an InputError that names `option` and `checkpoint`."""
    try:
        yield
    except InputError:
        raise
    # A damaged file can raise anything, and tokenizers raises a bare Exception.
    except Exception as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"The {option} {checkpoint} cannot be loaded: {reason}. "
            f"Give `{option}` a complete checkpoint with safetensors weights: a Hugging Face name or a directory."
        ) from None


def resolve_device(name: str) -> "torch.device":
    """Return the torch device for cpu, cuda, cuda:1 and so on. auto is a GPU if there is one."""
    import torch

    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    except RuntimeError:
        raise InputError(f"`device` must be auto, cpu, cuda or cuda:N, got {name!r}.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        gpu_count = torch.cuda.device_count()
        raise InputError(f"The device is {name}, but torch sees {gpu_count} GPUs. Use cpu, or a CUDA build of torch.")
    return device


def load_network(
    model_class: type, checkpoint: str, device: str, dtype: "str | torch.dtype" = "float32", **options: object
) -> "PreTrainedModel":
    """Load a transformers model in eval mode. The caller translates load errors.

    A `dtype` of auto is float32 on a CPU, and the checkpoint's dtype on a GPU.

    Raises:
        ValueError: The checkpoint lacks some of the model's weights.
    """
    torch_device = resolve_device(device)
    # transformers ignores a corrupt generation config, and would then decode with other EOS tokens.
    path = Path(checkpoint, "generation_config.json")
    if path.is_file():
        read_json(path, dict[str, Any])
    model, loading_info = model_class.from_pretrained(  # type: ignore[attr-defined]  # Auto classes share no base with models.
        checkpoint,
        dtype="float32" if dtype == "auto" and torch_device.type == "cpu" else dtype,
        use_safetensors=True,
        trust_remote_code=False,
        # Where `kernels` is installed, transformers would fetch compiled code from the Hub, and run it on a GPU.
        use_kernels=False,
        output_loading_info=True,
        **options,
    )
    if missing_keys := loading_info["missing_keys"]:
        name = type(model).__name__
        raise ValueError(f"{len(missing_keys)} weights of a {name} would be left random, such as {min(missing_keys)}.")
    return model.to(torch_device).eval()


def save_network(model: "PreTrainedModel", directory: Path) -> None:
    """Write a transformers model, suppressing its progress bar, which would corrupt the trainer's."""
    with contextlib.redirect_stderr(io.StringIO()):
        model.save_pretrained(directory)


def find_optional_file(checkpoint: str, name: str) -> Path | None:
    """Return a file of a directory or of a model on the Hugging Face Hub, or None if it has none or is offline."""
    try:
        return get_model_file(checkpoint, name)
    except FileNotFoundError:
        return None


def get_weight_stamps(directory: str | Path) -> list[str]:
    """Return the name, size and modification time of each weight file. Empty for a Hub name."""
    files = sorted(Path(directory).glob("*.safetensors"))
    return [f"{path.name} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in files]
