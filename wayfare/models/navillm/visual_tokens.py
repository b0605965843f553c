"""The trainable modules that convert frozen features to the language model's visual tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from wayfare.models.geometry.projector import GeometryProjector
from wayfare.models.navillm.config import HEAD_WIDTH, MAX_CHOICES, NavillmModelConfig
from wayfare.models.navillm.samples import DIRECTION_WIDTH, NavillmSample, NavillmStep, ObjectCandidates
from wayfare.models.padding import apply_padded

_MAX_HEADS = 16
_VIEW_FIELDS = ("features", "view_directions", "is_open")


class _MaskedEmbedding(nn.Sequential):
    """Embeds feature rows. A NaN row contributes zero, which distinguishes a missing value from a zero input."""

    def __init__(self, in_features: int, width: int) -> None:
        super().__init__(nn.Linear(in_features, width), nn.LayerNorm(width))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return super().forward(rows.nan_to_num()) * rows[..., :1].isfinite()


class _PanoramaLayer(nn.Module):
    """A transformer layer over a panorama's views. At this length, eager attention is faster than fused."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self._num_heads = np.gcd(width // HEAD_WIDTH, _MAX_HEADS).item()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.think = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, views: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attend(views).unflatten(2, (3, self._num_heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT * key.shape[-1] ** -0.5).softmax(-1)
        views = views + self.merge((weights @ value).transpose(1, 2).flatten(2))
        return views + self.think(views)


class SceneEncoder(nn.Module):
    """Encodes each view into one vector, attending to the other views from the same position."""

    def __init__(self, settings: NavillmModelConfig, view_width: int, width: int) -> None:
        super().__init__()
        hidden_size = settings.scene_width
        self.image = nn.Sequential(
            nn.Dropout(settings.feature_dropout), nn.Linear(view_width, hidden_size), nn.LayerNorm(hidden_size)
        )
        self.place = _MaskedEmbedding(DIRECTION_WIDTH, hidden_size)
        self.kind = nn.Embedding(2, hidden_size)
        self.mix = nn.Sequential(
            nn.LayerNorm(hidden_size),
            nn.Dropout(settings.dropout),
            *(_PanoramaLayer(hidden_size, settings.dropout) for _ in range(settings.scene_layers)),
            nn.LayerNorm(hidden_size),
            nn.Linear(hidden_size, width),
        )

    def forward(self, steps: Sequence[NavillmStep]) -> torch.Tensor:
        """Return [the views of all the steps, width]."""
        counts = np.array([len(step.features) for step in steps])
        # Steps are batched by their number of views, which differs between panoramas and video frames.
        mixed = []
        for size in np.unique(counts):
            group = [step for step in steps if len(step.features) == size]
            inputs = (
                _concatenate_on_device([getattr(step, name)[None] for step in group], self) for name in _VIEW_FIELDS
            )
            mixed.append(apply_padded(self._encode, *inputs).flatten(0, 1))
        order = counts.repeat(counts).argsort(kind="stable").argsort()
        return torch.cat(mixed).index_select(0, _concatenate_on_device([order], self))

    def _encode(self, features: torch.Tensor, places: torch.Tensor, is_open: torch.Tensor) -> torch.Tensor:
        return self.mix(self.image(features.float()) + self.place(places) + self.kind(is_open.long()))


class VisualTokens(nn.Module):
    """Builds the embeddings of candidates and objects."""

    def __init__(
        self, settings: NavillmModelConfig, view_width: int, object_width: int, geometry: GeometryProjector
    ) -> None:
        super().__init__()
        width = geometry.width
        self.scene = SceneEncoder(settings, view_width, width)
        self.geometry = geometry
        self.kind = nn.Embedding(3, width)
        self.step = nn.Embedding(MAX_CHOICES, width)
        self.object_place = _MaskedEmbedding(DIRECTION_WIDTH, width)
        self.object_image = _MaskedEmbedding(object_width, width) if object_width else None
        for embedding in (self.kind, self.step, self.scene.kind):
            nn.init.normal_(embedding.weight, std=0.3)

    def forward(self, samples: Sequence[NavillmSample], rows: Sequence[Sequence[np.ndarray]]) -> torch.Tensor:
        """Return [tokens, width]: the candidates that `rows` lists for each step of each sample, then all objects."""
        steps = [step for sample in samples for step in sample.steps]
        counts = [sum(len(step.features) for step in sample.steps) for sample in samples]
        views = pad_sequence(self.scene(steps).split(counts), batch_first=True)
        selections = list(zip(steps, (indices for sample in rows for indices in sample), strict=True))
        step_indices = np.concatenate([np.arange(len(sample.steps)) for sample in samples]).clip(max=MAX_CHOICES - 1)
        candidates = (
            self._blend_views(views, samples, rows)
            + self.kind(_concatenate_on_device([step.kinds[indices] for step, indices in selections], self))
            + self.step(
                _concatenate_on_device([step_indices.repeat([len(indices) for _, indices in selections])], self)
            )
            + apply_padded(
                self.geometry.project_features,
                self._gather_spatial_features(selections),
                _concatenate_on_device([step.offsets[indices] for step, indices in selections], self),
            )
        )
        objects = [
            self._embed_objects(sample.objects, views[index, count - len(sample.steps[-1].features) : count])
            for index, (sample, count) in enumerate(zip(samples, counts, strict=True))
            if sample.objects
        ]
        return torch.cat([candidates, *objects])

    def _blend_views(
        self, views: torch.Tensor, samples: Sequence[NavillmSample], rows: Sequence[Sequence[np.ndarray]]
    ) -> torch.Tensor:
        totals = np.array([sum(map(len, indices)) for indices in rows])
        blend = np.zeros((len(samples), totals.max(), views.shape[1]), np.float32)
        for weights, sample, selections in zip(blend, samples, rows, strict=True):
            for step, indices in zip(sample.steps, selections, strict=True):
                weights[: len(indices), : step.view_weights.shape[1]] = step.view_weights[indices]
                weights = weights[len(indices) :]
        valid_indices = _concatenate_on_device([np.flatnonzero(np.arange(totals.max()) < totals[:, None])], self)
        with torch.autocast(views.device.type, enabled=False):
            return (_concatenate_on_device([blend], self) @ views.float()).flatten(0, 1).index_select(0, valid_indices)

    def _gather_spatial_features(self, selections: Sequence[tuple[NavillmStep, np.ndarray]]) -> torch.Tensor | None:
        if not self.geometry.encoder:
            return None
        unknown = np.full((MAX_CHOICES, self.geometry.encoder.width), np.nan, np.float16)
        return _concatenate_on_device(
            [(unknown if step.spatial is None else step.spatial)[indices] for step, indices in selections], self
        )

    def _embed_objects(self, objects: ObjectCandidates, views: torch.Tensor) -> torch.Tensor:
        tokens = views[_concatenate_on_device([objects.views], self)] + self.object_place(
            _concatenate_on_device([objects.directions], self)
        )
        if self.object_image is None or objects.features is None:
            return tokens
        return tokens + self.object_image(_concatenate_on_device([objects.features], self).float())


def _concatenate_on_device(arrays: Sequence[np.ndarray], module: nn.Module) -> torch.Tensor:
    """Concatenate arrays, onto a module's device."""
    return torch.from_numpy(np.concatenate(arrays)).to(next(module.parameters()).device)
