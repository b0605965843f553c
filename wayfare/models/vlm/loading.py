"""Loads a vision-language checkpoint, adapter and geometry projector, without remote code or pickles."""

from pathlib import Path
from typing import cast

import torch
import transformers
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedConfig, PreTrainedModel, ProcessorMixin

from wayfare.errors import InputError
from wayfare.models.generation import get_embedding_size
from wayfare.models.geometry.config import SETTINGS_FILE
from wayfare.models.geometry.projector import GeometryProjector
from wayfare.models.loading import find_optional_file, load_network, translate_load_errors
from wayfare.models.lora import load_adapter
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.families import FAMILIES


def strip_video_processor(processor_class: type[ProcessorMixin]) -> type[ProcessorMixin]:
    """Return a processor class that has no video processor, which would need torchvision."""
    attributes = [name for name in processor_class.get_attributes() if name != "video_processor"]
    return type(processor_class.__name__, (processor_class,), {"get_attributes": classmethod(lambda _: attributes)})


def load_config(name: str) -> PreTrainedConfig:
    """Load a model's config. The caller translates load errors.

    Raises:
        InputError: The checkpoint is InternNav's dual system.
    """
    config_dict, _ = PreTrainedConfig.get_config_dict(name)
    if config_dict.get("model_type") == "internvla_n1":
        raise InputError(
            f"{name} is an InternVLA-N1 dual-system checkpoint (`model_type` internvla_n1), whose System 1 policy "
            "Wayfare does not run. Give a System 2 checkpoint, whose `model_type` is qwen2_5_vl, such as "
            "InternVLA-N1-System2."
        )
    return AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_processor(name: str, option: str = "vlm.model") -> ProcessorMixin:
    """Load a model's tokenizer, image processor and chat template. Errors name the command's `option`."""
    with translate_load_errors(option, name):
        config = load_config(name)
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise ValueError(f"it is a {config.model_type} model, not an image-text-to-text model.")
        if type(config) not in transformers.PROCESSOR_MAPPING:
            raise ValueError(f"transformers has no processor for a {config.model_type} model.")
        processor_class = strip_video_processor(
            cast(type[ProcessorMixin], transformers.PROCESSOR_MAPPING[type(config)])
        )
        processor = processor_class.from_pretrained(name, trust_remote_code=False)
        processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
        if not processor.chat_template:
            raise ValueError("it has no chat template, so it is not instruction-tuned.")
    # SmolVLM would upscale each frame and split it into up to 17 tiles, and nine frames would exceed its context.
    if hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False
    return processor


def load_model(config: VlmConfig, option: str = "vlm.model") -> PreTrainedModel:
    """Load a model onto its device, with its adapter merged in. Errors name the command's `option`."""
    with translate_load_errors(option, config.model):
        load_config(config.model)
        model = load_network(AutoModelForImageTextToText, config.model, config.device, config.dtype)
    if not config.adapter:
        return model
    # Only `wayfare eval` has a separate option for the adapter.
    with translate_load_errors(option.replace("vlm.model", "vlm.adapter"), config.adapter):
        return load_adapter(model, config.adapter).merge_and_unload().eval()


def load_geometry(
    config: VlmConfig, model: PreTrainedModel, device: torch.device | str | None = None
) -> GeometryProjector | None:
    """Load the geometry encoder and the checkpoint's projector. An untrained projector outputs zeros."""
    # A randomly initialized model has an empty name.
    for name in filter(None, (config.adapter, model.name_or_path)):
        if not Path(name).is_dir() and find_optional_file(name, SETTINGS_FILE):
            raise InputError(f"{name} was trained with geometry. Download it, and pass the local directory.")
    geometry_config = config.get_geometry_config()
    if not geometry_config:
        return None
    if model.config.model_type not in FAMILIES:
        raise InputError(f"`geometry` needs a model type in {list(FAMILIES)}, got {config.model}. Omit `geometry`.")
    geometry = GeometryProjector(geometry_config, get_embedding_size(model), device or model.device)
    if directory := config.find_projector_directory():
        geometry.load(directory)
    return geometry.eval()
