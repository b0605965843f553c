"""Batches generation requests for every in-process model, text or vision-language."""

import atexit
import itertools
import queue
import threading
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch

from wayfare.errors import EpisodeError


class GenerationEngine[Chat, Prepared, Reply](ABC):
    """The model-specific half of generation. Only one thread calls it.

    `Chat` is the caller's input, `Prepared` its tokenized form, and `Reply` the result of a request.
    """

    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        self.usage: Counter[str] = Counter()
        self.stop_event = threading.Event()
        """Once set, `generate` returns at the next token."""
        self.admit_chats: Callable[[], Sequence[tuple[Hashable, Prepared]]] = tuple
        """`generate` may call this between tokens, and must then answer these chats too, under the next indices."""

    @abstractmethod
    def prepare_chat(self, chat: Chat, /) -> Prepared:
        """Tokenize and validate one chat, so that an invalid chat does not fail its batch."""

    @abstractmethod
    def generate(self, chats: Sequence[tuple[Hashable, Prepared]]) -> Iterator[tuple[int, list[int]]]:
        """Yield the index in `chats` and the generated token ids of each reply as it finishes."""

    @abstractmethod
    def decode_reply(self, prepared: Prepared, tokens: list[int], /) -> Reply:
        """Convert generated token ids to a reply. An EpisodeError fails this request only."""

    def evict_cache(self, key: Hashable) -> None:  # noqa: B027
        """Free the state cached for `key`."""

    def shrink_cache(self) -> bool:
        """Reduce the cache limits, and return whether anything was cached, so that a retry may succeed."""
        return False


class Request[Prepared, Reply](NamedTuple):
    """A queued chat. Requests with the same `key` share a prefix cache and a random generator."""

    key: Hashable
    prepared: Prepared
    future: Future[Reply]


class Scheduler[Chat, Prepared, Reply]:
    """A synchronous first-in, first-out queue that runs an engine on batches.

    Args:
        engine: The model.
        batch_size: The maximum number of requests in a batch.
        retry_out_of_memory: After a GPU out-of-memory error, shrink the caches, halve the batch size and requeue the
            batch. If False the error propagates, and batches depend on the order of requests alone.
        on_generated: Called with each request and its token ids before its future is resolved.
    """

    def __init__(
        self,
        engine: GenerationEngine[Chat, Prepared, Reply],
        batch_size: int,
        *,
        retry_out_of_memory: bool = True,
        on_generated: Callable[[Request[Prepared, Reply], list[int]], None] | None = None,
    ) -> None:
        self.engine = engine
        self._batch_size = batch_size
        self._retry_out_of_memory = retry_out_of_memory
        self._on_generated = on_generated
        self._pending: deque[Request[Prepared, Reply]] = deque()

    @property
    def has_pending(self) -> bool:
        """Whether any request is queued."""
        return bool(self._pending)

    def submit(self, key: Hashable, chat: Chat, future: Future[Reply]) -> None:
        """Prepare and queue a chat. An error is set on `future`, and also raised unless it is an EpisodeError."""
        try:
            self._pending.append(Request(key, self.engine.prepare_chat(chat), future))
        except Exception as error:
            _fail_futures([future], error)
            if not isinstance(error, EpisodeError):
                raise

    @torch.no_grad()
    def run_batch(self, poll: Callable[[], None] | None = None) -> None:
        """Generate replies for the oldest requests. An engine error is set on their futures, and also raised.

        Args:
            poll: Called between tokens, and may submit requests. With it, waiting requests replace finished ones.
        """
        batch = self._pop_requests(self._batch_size)
        if not batch:
            return
        is_out_of_memory = False
        try:
            self._generate_replies(batch, poll)
        except Exception as error:
            is_out_of_memory = self._retry_out_of_memory and isinstance(error, torch.OutOfMemoryError)
            if not is_out_of_memory:
                _fail_futures((request.future for request in batch), error)
                raise
        # Outside the handler, because the exception's traceback references the batch's tensors.
        if is_out_of_memory:
            self._reduce_memory_use(batch)
        self._pending.extendleft(request for request in reversed(batch) if not request.future.done())

    def cancel_pending(self) -> None:
        """Cancel every queued request."""
        while self._pending:
            self._pending.pop().future.cancel()

    def _pop_requests(self, count: int) -> list[Request[Prepared, Reply]]:
        requests = [self._pending.popleft() for _ in range(min(count, len(self._pending)))]
        return [request for request in requests if not request.future.done()]

    def _generate_replies(self, batch: list[Request[Prepared, Reply]], poll: Callable[[], None] | None) -> None:
        """Run the engine. `batch` is updated in place to hold the unfinished requests."""
        requests = dict(enumerate(batch))
        indices = itertools.count(len(batch))

        def admit_chats() -> list[tuple[Hashable, Prepared]]:
            if poll is None:
                return []
            poll()
            admitted = self._pop_requests(self._batch_size - len(requests))
            requests.update((next(indices), request) for request in admitted)
            batch[:] = requests.values()
            if admitted:
                self.engine.usage["batches"] += 1
            return [(request.key, request.prepared) for request in admitted]

        self.engine.usage["batches"] += 1
        self.engine.admit_chats = admit_chats
        try:
            for index, tokens in self.engine.generate([(request.key, request.prepared) for request in batch]):
                self._resolve_request(requests.pop(index), tokens)
        finally:
            # The closure references this scheduler, and a cycle would delay freeing the model.
            self.engine.admit_chats = tuple

    def _resolve_request(self, request: Request[Prepared, Reply], tokens: list[int]) -> None:
        if self._on_generated:
            self._on_generated(request, tokens)
        try:
            reply = self.engine.decode_reply(request.prepared, tokens)
        except EpisodeError as error:
            _fail_futures([request.future], error)
            return
        # The caller may have cancelled the future.
        with suppress(InvalidStateError):
            request.future.set_result(reply)

    def _reduce_memory_use(self, batch: list[Request[Prepared, Reply]]) -> None:
        self.engine.usage["out_of_memory"] += 1
        had_cache = self.engine.shrink_cache()
        torch.cuda.empty_cache()
        if len(batch) > 1:
            self._batch_size = len(batch) // 2
        elif not had_cache:
            error = EpisodeError(
                f"Model {self.engine.model_name} does not fit in GPU memory with even one chat. "
                "Use a smaller model or smaller inputs."
            )
            _fail_futures([batch[0].future], error)


class BackgroundScheduler[Chat, Prepared, Reply]:
    """Runs a `Scheduler` on its own thread. New requests join the running batch, if the engine admits them."""

    def __init__(self, engine: GenerationEngine[Chat, Prepared, Reply], batch_size: int) -> None:
        self._scheduler = Scheduler(engine, batch_size)
        self._stop_event = engine.stop_event
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run_loop, name="wayfare-scheduler", daemon=True)
        self._thread.start()
        # Python aborts if it exits while a thread is inside torch.
        atexit.register(self.close)

    @property
    def engine(self) -> GenerationEngine[Chat, Prepared, Reply]:
        """The engine. It is released by `close`."""
        return self._scheduler.engine

    def submit(self, chats: Sequence[tuple[Hashable, Chat]]) -> list[Future[Reply]]:
        """Queue (key, chat) pairs atomically, and return a future for each. Every error is reported on a future.

        Raises:
            RuntimeError: The scheduler is closed.
        """
        if self._stop_event.is_set():
            raise RuntimeError("The model has been closed.")
        futures: list[Future[Reply]] = [Future() for _ in chats]
        self._commands.put(partial(self._enqueue_chats, list(chats), list(futures)))
        return futures

    def evict_cache(self, key: Hashable) -> None:
        """Free the engine's state for `key` before the next request starts."""
        self._commands.put(lambda: self.engine.evict_cache(key))

    def close(self) -> None:
        """Stop at the next token, cancel unfinished requests and release the engine. Idempotent."""
        self._stop_event.set()
        self._commands.put(lambda: None)
        self._thread.join()
        atexit.unregister(self.close)

    def _enqueue_chats(self, chats: list[tuple[Hashable, Chat]], futures: list[Future[Reply]]) -> None:
        for (key, chat), future in zip(chats, futures, strict=True):
            # The scheduler has set the error on the future.
            with suppress(Exception):
                self._scheduler.submit(key, chat, future)

    def _run_loop(self) -> None:
        while not self._stop_event.is_set():
            self._run_commands(block=not self._scheduler.has_pending)
            # The scheduler has set the error on the batch's futures.
            with suppress(Exception):
                self._scheduler.run_batch(poll=partial(self._run_commands, block=False))
        self._run_commands(block=False)
        self._scheduler.cancel_pending()
        del self._scheduler

    def _run_commands(self, block: bool) -> None:
        if block:
            self._commands.get()()
        while not self._commands.empty():
            self._commands.get()()


def _fail_futures[Reply](futures: Iterable[Future[Reply]], error: Exception) -> None:
    for future in futures:
        with suppress(InvalidStateError):
            future.set_exception(error)
