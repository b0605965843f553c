"""NaviLLM's two frozen encoders: one for view appearance, and one for implicit geometry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from wayfare.errors import InputError
from wayfare.models.navillm.config import NavillmModelConfig
from wayfare.models.navillm.features import CachedEncoder, ViewReference, ViewSource

GeometryInput = ViewReference | np.ndarray
"""The input of implicit geometry: a view for a multi-view encoder, or its features for a single-view one."""


@dataclass(frozen=True)
class FeatureWidths:
    """The sizes of the frozen features. 0 means absent, or to be read from the encoder."""

    view: int = 0
    object: int = 0
    spatial: int = 0


class FrozenEncoders:
    """Computes the frozen appearance and geometry features of views."""

    def __init__(self, settings: NavillmModelConfig, widths: FeatureWidths, device: torch.device) -> None:
        self._history_length = settings.geometry_history
        self.scene: CachedEncoder | None = None
        self.spatial: CachedEncoder | None = None
        scene_name = settings.scene_encoder
        if scene_name:
            self.scene = CachedEncoder(scene_name, settings.scene_size, device, "model.scene-encoder", widths.view)
            if not widths.view and self.scene.is_multi_view:
                raise InputError(f"model.scene_encoder must be a single-view transformers backbone, got {scene_name}.")
        geometry_name = settings.get_geometry_config().encoder
        if geometry_name:
            self.spatial = CachedEncoder(
                geometry_name, settings.geometry_size, device, "model.geometry-encoder", widths.spatial
            )
        view = self.scene.width if self.scene else widths.view
        self.widths = FeatureWidths(view, widths.object, self.spatial.width if self.spatial else 0)

    def get_geometry_inputs(
        self, sources: Sequence[ViewSource], views: Sequence[int]
    ) -> Sequence[Sequence[GeometryInput]]:
        """Return the geometry inputs of `views` for each source. They are empty without a geometry encoder."""
        if not self.spatial:
            return [()] * len(sources)
        if self.spatial.is_multi_view:
            return [[ViewReference(source, view) for view in views] for source in sources]
        return [list(rows) for rows in self.spatial.encode_single_views(sources, views)]

    def encode_implicit_geometry(
        self, history: Sequence[GeometryInput], current: GeometryInput, candidates: Sequence[GeometryInput]
    ) -> np.ndarray:
        """Return the features of the current frame and then of the candidates, as [1 + candidates, width].

        `history` is the current frame of each earlier step. A future frame would leak the target.
        """
        if not (self.spatial and self.spatial.is_multi_view):
            return np.array([current, *candidates])
        group = [*history[max(len(history) - self._history_length, 0) :], *candidates, current]
        features = self.spatial.encode_multi_view([item for item in group if isinstance(item, ViewReference)])
        return np.roll(features[-1 - len(candidates) :], 1, axis=0)
