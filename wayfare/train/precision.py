"""Selects the autocast precision of a training run."""

import torch

from wayfare.train.config import TrainConfig
from wayfare.train.metrics_logger import TRAINING_MANIFEST_FILE
from wayfare.utils.files import read_json

_CPU_BFLOAT16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")
"""Keys of `torch.cpu.get_capabilities`, on x86 and Arm."""


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in _CPU_BFLOAT16_FEATURES)


def resolve_precision(config: TrainConfig, device: torch.device) -> str:
    """Return `config.precision`, or else that of the run being resumed, or else the faster one on `device`."""
    if config.precision is not None:
        return config.precision
    manifest_path = config.out / TRAINING_MANIFEST_FILE
    if not config.overwrite and manifest_path.is_file():
        match read_json(manifest_path, dict[str, object]):
            case {"settings": {"precision": "bfloat16" | "float32" as stored_precision}}:
                return stored_precision
    return "bfloat16" if has_native_bfloat16(device) else "float32"
