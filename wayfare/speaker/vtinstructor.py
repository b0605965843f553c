"""Finds VTMod's weights in VTInstructor's released checkpoint."""

import re

import safetensors
import torch

from wayfare.errors import InputError
from wayfare.models.loading import find_optional_file, translate_load_errors
from wayfare.models.model_files import get_model_file

_KEY_PREFIX_MAP = {
    r"_vp_encoder\.features\.": "encoder.",
    r".*_vp_adapters\.7\.vp_proj\.": "projection.",
    r".*_vp_adapters\.7\.norm_vp\.": "norm.",
    r".*_vp_adapters\.7\.(?=gate)": "",
}
"""Maps patterns for the key prefixes in VTInstructor's checkpoints to the prefixes in `Vtmod`'s state dict."""


def load_vtinstructor_weights(name: str) -> dict[str, torch.Tensor]:
    """Return a `Vtmod` state dict from a model's safetensors files. It is empty for any other model."""
    weights = {}
    for path in get_model_file(name, "config.json").parent.glob("*.safetensors"):
        with translate_load_errors("model", name), safetensors.safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                for pattern, new_prefix in _KEY_PREFIX_MAP.items():
                    if prefix_match := re.match(pattern, key):
                        weights[new_prefix + key[prefix_match.end() :]] = file.get_tensor(key)
    if not weights and (pickle_path := find_optional_file(name, "vp_encoder.pt")):
        raise InputError(f"{pickle_path} is a pickle, which is not read. Convert it as docs/speaker.md shows.")
    return weights
