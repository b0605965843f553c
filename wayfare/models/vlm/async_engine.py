"""A vision-language model in this process, served by a background thread."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from transformers import PreTrainedModel, ProcessorMixin

from wayfare.models.geometry.projector import GeometryProjector
from wayfare.models.scheduler import BackgroundScheduler
from wayfare.models.vlm.base import Vlm
from wayfare.models.vlm.batched_engine import BatchedEngine
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.engine import InferenceEngine, TransformersEngine
from wayfare.models.vlm.families import FAMILIES
from wayfare.models.vlm.loading import load_geometry, load_model, load_processor
from wayfare.models.vlm.messages import Turn
from wayfare.models.vlm.tokenization import Embedder
from wayfare.utils.fingerprints import Fingerprint


def open_local_vlm(config: VlmConfig) -> "LocalVlm":
    """Load a model with its adapter and geometry projector. Raises InputError if any of them cannot be loaded."""
    config = config.resolve_checkpoint()
    processor = load_processor(config.model)
    model = load_model(config)
    return LocalVlm(model, processor, config, load_geometry(config, model))


class LocalVlm(Vlm):
    """Serves a loaded model asynchronously. Chats submitted while it is decoding join its batch."""

    def __init__(
        self,
        model: PreTrainedModel,
        processor: ProcessorMixin,
        config: VlmConfig,
        geometry: GeometryProjector | None = None,
    ) -> None:
        engine: InferenceEngine[Any]
        if model.config.model_type in FAMILIES:
            engine = BatchedEngine(Embedder(model, processor, geometry), config)
        else:
            engine = TransformersEngine(model, processor, config)
        self._config = config
        # No reference to the engine itself, so that `close` frees the model.
        self._usage = engine.usage
        self._rngs = engine.rngs
        self._scheduler: BackgroundScheduler[Sequence[Turn], Any, str] = BackgroundScheduler(engine, config.batch_size)

    def reply(self, chats: Sequence[tuple[Hashable, Sequence[Turn]]]) -> list[Future[str]]:
        return self._scheduler.submit([(key, tuple(turns)) for key, turns in chats])

    def evict_cache(self, key: Hashable) -> None:
        self._scheduler.evict_cache(key)

    def set_seed(self, key: Hashable, seed: int) -> None:
        self._rngs[key] = np.random.default_rng(seed)

    def get_fingerprint(self) -> Fingerprint:
        return self._config.get_fingerprint()

    def get_usage(self) -> dict[str, int]:
        return dict(self._usage)

    def close(self) -> None:
        self._scheduler.close()
