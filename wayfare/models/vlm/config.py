"""Configuration of a vision-language model."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from wayfare.checkpoints import CHECKPOINT_MANIFEST_FILE, Checkpoint, list_checkpoints
from wayfare.errors import InputError
from wayfare.models.chat.config import ChatConfig, EndpointConfig, parse_extra_body
from wayfare.models.geometry.config import SETTINGS_FILE, GeometryConfig, resolve_geometry_config
from wayfare.models.lora import ADAPTER_CONFIG_FILE
from wayfare.models.model_files import expand_model_name, fingerprint_model
from wayfare.utils.files import read_json
from wayfare.utils.fingerprints import Fingerprint


@dataclass
class _AdapterConfig:
    base_model_name_or_path: str


@dataclass(frozen=True, kw_only=True)
class VlmConfig(EndpointConfig):
    """A model in this process or, with `base_url`, at an OpenAI-compatible endpoint. Contains no API key.

    Raises:
        InputError: A field is out of range, or does not apply to where the model runs.
    """

    model: str = "Qwen/Qwen2.5-VL-7B-Instruct"
    """A Hugging Face name or directory or, with `base_url`, the model's name at the endpoint."""
    base_url: str = ""
    """An endpoint, such as vLLM's http://localhost:8000/v1. Without one, the model runs in this process."""
    adapter: str = ""
    """A LoRA adapter for the model: a directory or a Hugging Face name."""
    geometry: Literal["auto", "none", "explicit", "implicit", "both"] = "auto"
    """Spatial features added to the frames' tokens: from their poses, from a geometry encoder, or both. With auto,
    those that the checkpoint was trained with."""
    geometry_encoder: str = ""
    """A VGGT checkpoint or a transformers vision backbone. By default the checkpoint's own, or facebook/VGGT-1B."""
    device: str = "auto"
    """Where the model runs: auto, cpu, cuda, cuda:1 and so on."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """With auto, float32 on a CPU and the checkpoint's own on a GPU."""
    max_new_tokens: int = 128
    """The token limit of a reply, reasoning included."""
    on_truncation: Literal["error", "continue"] | None = None
    """What a reply that reaches `max_new_tokens` does. error: its episode is errored and not scored. continue: it is
    counted as the model's own mistake. By default error, except for a checkpoint that Wayfare trained."""
    batch_size: int = 32
    """The maximum number of chats in a batch, or in flight to the endpoint. Halved on GPU out-of-memory errors."""
    cache_gb: float = 12.0
    """Device memory in GB for image features and KV caches, half each. Halved on GPU out-of-memory errors."""
    top_p: float = 1.0
    """The nucleus sampling threshold, in (0, 1], for an in-process model with `temperature` > 0."""
    timeout: float = 120.0
    """The deadline of one attempt at the endpoint, in seconds, from connecting to the last byte."""

    def __post_init__(self) -> None:
        if not self.model:
            raise InputError("`model` must not be empty.")
        for name in ("max_new_tokens", "batch_size"):
            if getattr(self, name) < 1:
                raise InputError(f"`{name}` must be >= 1, got {getattr(self, name)}.")
        if not 0 <= self.cache_gb < math.inf:
            raise InputError(f"`cache_gb` must be finite and >= 0, got {self.cache_gb}.")
        if self.base_url and (self.adapter or self.geometry_encoder or self.geometry not in ("auto", "none")):
            raise InputError("`adapter` and `geometry` require an in-process model. Omit them or `base_url`.")
        if not self.base_url and (self.temperature is None or not 0 <= self.temperature < math.inf):
            raise InputError(f"`temperature` must be finite and >= 0 for an in-process model, got {self.temperature}.")
        if not 0 < self.top_p <= 1:
            raise InputError(f"`top_p` must be in (0, 1], got {self.top_p}.")
        if self.base_url and self.top_p != 1:
            raise InputError(f"`top_p` must be 1 with `base_url`, got {self.top_p}. Set it in `extra_body` instead.")
        if self.extra_body and not self.base_url:
            raise InputError("`extra_body` is sent to an endpoint. Give `base_url`, or omit it.")
        if self.on_truncation not in (None, "error", "continue"):
            raise InputError(f"`on_truncation` must be error or continue, got {self.on_truncation!r}.")
        self.to_chat_config()

    def resolve_checkpoint(self) -> Self:
        """Resolve a training directory to its latest checkpoint, and an adapter to its base model plus `adapter`."""
        adapter = expand_model_name(self.adapter)
        geometry_encoder = expand_model_name(self.geometry_encoder)
        if (adapter, geometry_encoder) != (self.adapter, self.geometry_encoder):
            return replace(self, adapter=adapter, geometry_encoder=geometry_encoder).resolve_checkpoint()
        directory = Path(self.model).expanduser()
        if self.base_url or not directory.is_dir():
            return self
        if list_checkpoints(directory) or (directory / CHECKPOINT_MANIFEST_FILE).is_file():
            directory = Checkpoint.find(directory).folder
        if (directory / "config.json").is_file() or not (directory / ADAPTER_CONFIG_FILE).is_file():
            return self if directory == Path(self.model) else replace(self, model=str(directory))
        if self.adapter:
            raise InputError(f"`model` {directory} is an adapter itself. Pass it as `adapter`, or omit `adapter`.")
        base_model = read_json(directory / ADAPTER_CONFIG_FILE, _AdapterConfig).base_model_name_or_path
        return replace(self, model=base_model, adapter=str(directory))

    def get_checkpoint_digest(self) -> str | None:
        """Return the hash of a resolved checkpoint, or None if Wayfare did not train it."""
        directory = Path(self.adapter or self.model)
        return Checkpoint.find(directory).digest if (directory / CHECKPOINT_MANIFEST_FILE).is_file() else None

    def to_chat_config(self) -> ChatConfig:
        """Return the configuration of the client for `base_url`."""
        endpoint_settings = {field.name: getattr(self, field.name) for field in fields(EndpointConfig)}
        return ChatConfig(
            model=self.model,
            base_url=self.base_url,
            max_tokens=self.max_new_tokens,
            concurrency=self.batch_size,
            cache=False,
            **endpoint_settings,
        )

    def find_projector_directory(self) -> Path | None:
        """Return the adapter's or else the model's directory, if it contains a trained geometry projector."""
        directories = [Path(name) for name in (self.adapter, self.model) if name]
        return next((directory for directory in directories if (directory / SETTINGS_FILE).is_file()), None)

    def get_geometry_config(self) -> GeometryConfig | None:
        """Return the effective geometry configuration, or None if geometry is disabled."""
        return resolve_geometry_config(self.geometry, self.geometry_encoder, self.find_projector_directory())

    def get_identity(self) -> dict[str, Any]:
        """Return the settings that determine replies, as JSON values. Contains no secret and no URL."""
        identity: dict[str, Any] = {"model": self.model, "max_new_tokens": self.max_new_tokens}
        if self.base_url:
            extra_body = parse_extra_body(self.extra_body)
            return identity | {"temperature": self.temperature} | ({"extra_body": extra_body} if extra_body else {})
        resolved_config = self.resolve_checkpoint()
        if resolved_config != self:
            return resolved_config.get_identity()
        identity |= {"adapter": self.adapter, "dtype": self.dtype}
        if self.temperature:
            identity |= {"temperature": self.temperature, "top_p": self.top_p}
        if geometry_config := self.get_geometry_config():
            is_trained = self.find_projector_directory() is not None
            identity["geometry"] = {
                "mode": geometry_config.mode,
                "encoder": geometry_config.encoder,
                "trained": is_trained,
            }
        return identity

    def get_fingerprint(self) -> Fingerprint:
        """Return the content hashes or Hub revisions of a model in this process, its adapter and its encoder."""
        config = self.resolve_checkpoint()
        geometry = config.get_geometry_config()
        return (
            fingerprint_model("model", config.model)
            | fingerprint_model("adapter", config.adapter)
            | fingerprint_model("geometry encoder", geometry.encoder if geometry else "")
        )
