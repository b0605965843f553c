"""A synchronous vision-language runtime for a model that is being trained."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

import numpy as np

from wayfare.models.scheduler import Request, Scheduler
from wayfare.models.vlm.base import Vlm
from wayfare.models.vlm.batched_engine import BatchedEngine
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.messages import Turn
from wayfare.models.vlm.tokenization import Embedder, Prompt, TrainingExample


class SyncVlm(Vlm):
    """Queues chats until `flush`, so that batches are large and reproducible.

    It caches image features and KV states, so create a new instance when the weights change. The model must be in
    eval mode.
    """

    def __init__(self, embedder: Embedder, config: VlmConfig, keeps_replies: bool = False) -> None:
        # A partly trained model may never emit EOS, so truncation counts as its error and does not fail the episode.
        self._engine = BatchedEngine(embedder, replace(config, on_truncation="continue"))
        self._seeds: dict[Hashable, int] = {}
        self.replies: defaultdict[int, list[TrainingExample]] = defaultdict(list)
        """With `keeps_replies`, each prompt and its sampled token ids, grouped by the seed of the request's key."""
        # A bound method would form a reference cycle, and delay freeing the KV caches.
        record_reply = partial(_record_reply, self.replies, self._seeds) if keeps_replies else None
        self._scheduler = Scheduler(
            self._engine, config.batch_size, retry_out_of_memory=False, on_generated=record_reply
        )

    def reply(self, chats: Sequence[tuple[Hashable, Sequence[Turn]]]) -> list[Future[str]]:
        futures: list[Future[str]] = [Future() for _ in chats]
        for (key, turns), future in zip(chats, futures, strict=True):
            self._scheduler.submit(key, turns, future)
        return futures

    def flush(self) -> None:
        while self._scheduler.has_pending:
            self._scheduler.run_batch()

    def evict_cache(self, key: Hashable) -> None:
        self._engine.evict_cache(key)

    def set_seed(self, key: Hashable, seed: int) -> None:
        self._seeds[key] = seed
        self._engine.rngs[key] = np.random.default_rng(seed)

    def get_usage(self) -> dict[str, int]:
        return dict(self._engine.usage)

    def close(self) -> None:
        self._scheduler.cancel_pending()


def _record_reply(
    replies: defaultdict[int, list[TrainingExample]],
    seeds: dict[Hashable, int],
    request: Request[Prompt, str],
    tokens: list[int],
) -> None:
    replies[seeds[request.key]].append(request.prepared.answered(tokens))
