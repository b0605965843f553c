"""Spatial features for a language model's frames, from a frozen encoder or known poses, through trained projectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np
import orjson
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from wayfare.errors import InputError
from wayfare.models.geometry.config import SETTINGS_FILE, WEIGHTS_FILE, GeometryConfig, read_geometry_config
from wayfare.models.geometry.encoders import FrameFeatureEncoder, open_encoder
from wayfare.models.resizing import Pixels
from wayfare.utils.files import write_atomically

_OFFSET_WIDTH = 5


class PosedFrame(Protocol):
    """A frame that is hashed by identity, such as a `Picture`."""

    pixels: Pixels
    """uint8 [H, W, 3], an array or a tensor."""
    pose: tuple[float, float, float] | None
    """Meters forward and left of any fixed origin, and radians to the left. A video's frames have none."""


class GeometryProjector(nn.Module):
    """Projects each frame's geometry to one vector that is added to its tokens. The output is zero before training.

    Only the projectors are parameters: the frozen encoder is neither trained nor saved. A caller that only projects
    precomputed features may pass its own `encoder` and `offset_width`.
    """

    def __init__(
        self,
        settings: GeometryConfig,
        width: int,
        device: torch.device | str = "cpu",
        encoder: FrameFeatureEncoder | None = None,
        offset_width: int = _OFFSET_WIDTH,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.width = width
        self.encoder = (
            None if settings.mode == "explicit" else encoder or open_encoder(settings.encoder, torch.device(device))
        )
        self.implicit: nn.Module | None = None
        if self.encoder:
            self.implicit = _build_projector(self.encoder.width, width, nn.LayerNorm(self.encoder.width))
        # No normalization, because it would remove the scale of distances.
        self.explicit = None if settings.mode == "implicit" else _build_projector(offset_width, width, nn.Identity())
        self._feature_cache: WeakKeyDictionary[PosedFrame, torch.Tensor] = WeakKeyDictionary()
        self.to(device)

    @property
    def is_relative(self) -> bool:
        """Whether a frame's vector depends on the other frames in its context."""
        return self.explicit is not None or bool(self.encoder and self.encoder.is_multi_view)

    def encode_frames(self, frames: Sequence[PosedFrame]) -> torch.Tensor:
        """Return the frozen encoder's features [frames, encoder.width]. Single-view features are cached per frame.

        The last frame must be the current one: with a multi-view encoder, future frames would leak into the others.
        """
        assert self.encoder, "explicit geometry has no encoder"
        if self.encoder.is_multi_view:
            return self.encoder([frame.pixels for frame in frames])
        uncached_frames = [frame for frame in dict.fromkeys(frames) if frame not in self._feature_cache]
        if uncached_frames:
            self._feature_cache.update(
                zip(uncached_frames, self.encoder([frame.pixels for frame in uncached_frames]), strict=True)
            )
        return torch.stack([self._feature_cache[frame] for frame in frames])

    def project_features(self, features: torch.Tensor | None, offsets: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Project encoder `features` and pose `offsets` to [frames, width]. None or a NaN row contributes zero."""
        reference_parameter = next(self.parameters())
        embeddings = reference_parameter.new_zeros(len(offsets), self.width)
        if self.implicit is not None and features is not None:
            features = features.to(reference_parameter)
            embeddings = embeddings + self.implicit(features.nan_to_num()) * features[:, :1].isfinite()
        if self.explicit is not None:
            offset_tensor = torch.as_tensor(offsets).to(reference_parameter)
            embeddings = embeddings + self.explicit(offset_tensor.nan_to_num()) * offset_tensor.isfinite().all(
                -1, keepdim=True
            )
        return embeddings

    def save(self, directory: Path) -> None:
        """Write the projector weights and configuration to a model's or an adapter's directory."""
        write_atomically(directory / WEIGHTS_FILE, safetensors.torch.save(self.state_dict()))
        write_atomically(directory / SETTINGS_FILE, orjson.dumps(self.settings))

    def load(self, directory: Path) -> None:
        """Load the weights of the projectors that `settings.mode` uses."""
        trained_config = read_geometry_config(directory)
        try:
            weights = safetensors.torch.load_file(directory / WEIGHTS_FILE)
            self.load_state_dict({name: weights[name] for name in self.state_dict()})
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{directory / WEIGHTS_FILE} cannot be read: {error}. Copy the checkpoint again."
            ) from None
        except (KeyError, RuntimeError):
            raise InputError(
                f"{directory / WEIGHTS_FILE} does not fit this model and geometry. It has {trained_config}."
            ) from None


def compute_pose_offsets(poses: Sequence[tuple[float, float, float] | None]) -> np.ndarray:
    """Return each pose relative to the last: [poses, 5], with NaN where either is unknown.

    The columns are forward, left and distance, scaled so that distance is log(1 + meters), then sin and cos of heading.
    """
    forward, left, heading = np.array([(np.nan,) * 3 if pose is None else pose for pose in poses], float).T
    forward = forward - forward[-1]
    left = left - left[-1]
    log_distance = np.log1p(np.hypot(forward, left))
    bearing = np.arctan2(left, forward) - heading[-1]
    relative_heading = heading - heading[-1]
    return np.stack(
        [
            log_distance * np.cos(bearing),
            log_distance * np.sin(bearing),
            log_distance,
            np.sin(relative_heading),
            np.cos(relative_heading),
        ],
        axis=1,
    )


def _build_projector(in_features: int, width: int, norm: nn.Module) -> nn.Sequential:
    output_layer = nn.Linear(width, width)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(norm, nn.Linear(in_features, width), nn.GELU(), output_layer)
