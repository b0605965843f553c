"""An asynchronous client for chat models, with a disk cache and usage counters."""

import asyncio
import contextlib
import json
import os
import re
import threading
import zlib
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import orjson

from wayfare.errors import EpisodeError, InputError
from wayfare.models.chat.config import ChatConfig
from wayfare.models.completions import ChatCompletion, Message
from wayfare.plugins import require_extra
from wayfare.utils.cache import get_cache_directory, trim_cache
from wayfare.utils.files import compute_digest, read_json, write_atomically
from wayfare.utils.fingerprints import Fingerprint

USAGE_KEYS = ("calls", "cached", "prompt_tokens", "completion_tokens")
_CACHE_NAME = "chat-2"
"""The suffix is the version of the cache format."""
_REFUSAL_PATTERN = re.compile(
    r"\W*(?:(?:i['’]m |i am )?sorry|i apologi[sz]e|unfortunately|as an ai[\w ]*)?[,.! ]*(?:but )?"
    r"i(?: can['’]?t| cannot| won['’]t| will not|(?:['’]m| am) (?:unable|not able) to| must decline to) "
    r"(?:help|assist|comply|answer|provide|fulfil|do that|continue|respond)",
    re.IGNORECASE,
)

_MAX_REFUSAL_CHARACTERS = 300
"""Only this prefix is matched, because the pattern backtracks on a long run of punctuation."""


@dataclass
class _CacheEntry:
    text: str
    crc: int


class ChatBackend(Protocol):
    """A source of completions. All its coroutines run on one event loop."""

    identity: dict[str, Any]
    """The settings that determine replies. Contains no secret and no URL."""
    cache_scope: str
    """Backends share cached replies only within one scope."""

    @property
    def fingerprint(self) -> Fingerprint:
        """Identifies the weights: file hashes, a Hub revision or the served model's name. Valid after the check."""

    async def check_connection(self) -> None:
        """Raise InputError unless the model can answer."""

    async def request_completion(self, messages: Sequence[Message]) -> ChatCompletion:
        """Return a reply, or raise EpisodeError."""

    async def close(self) -> None:
        """Release connections and threads."""


def open_chat(config: ChatConfig) -> "ChatClient":
    """Connect to an endpoint or load a local model, and check that it responds.

    Args:
        config: The model and where it runs.

    Returns:
        A client, which the caller must close.

    Raises:
        InputError: The model is unreachable or cannot be loaded, or a required extra is not installed.
    """
    with require_extra("models" if config.local else "llm"):
        if config.local:
            from wayfare.models.chat.local import LocalChatModel

            return ChatClient(LocalChatModel(config), config)
        from wayfare.models.chat.endpoint import ChatEndpoint

        return ChatClient(ChatEndpoint(config), config)


class ChatClient:
    """A chat model client. Requests run concurrently on an event loop in a background thread."""

    def __init__(self, backend: ChatBackend, config: ChatConfig) -> None:
        self.identity = backend.identity
        self._backend = backend
        self._model_name = config.model
        self._cache_directory = get_cache_directory(_CACHE_NAME) if config.cache else None
        if config.cache:
            trim_cache(_CACHE_NAME, "*/*.json")
        self._usage = dict.fromkeys(USAGE_KEYS, 0)
        self._in_flight: dict[Path, asyncio.Task[str]] = {}
        self._semaphore = asyncio.Semaphore(config.concurrency)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="wayfare-chat", daemon=True)
        self._thread.start()
        try:
            self.run_coroutine(backend.check_connection()).result()
        except BaseException:
            self.close()
            raise
        self.fingerprint = backend.fingerprint

    def submit(self, messages: Sequence[Message]) -> Future[str]:
        """Request a reply without blocking.

        Args:
            messages: The conversation, in OpenAI's format.

        Returns:
            A future for the reply's text. It raises EpisodeError if the request fails after its retries, or if the
            reply is empty, truncated or a refusal.
        """
        return self.run_coroutine(self.generate_reply(messages))

    def run_coroutine[T](self, coroutine: Coroutine[object, None, T]) -> Future[T]:
        """Schedule a coroutine, such as a multi-turn exchange, on the client's event loop."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def generate_reply(self, messages: Sequence[Message]) -> str:
        """Return a validated reply, from the cache if possible. Await it only on the client's event loop."""
        # Shielded from cancellation, because identical concurrent requests share one call.
        if self._cache_directory is None:
            return await asyncio.shield(self._request_answer(messages))
        request = [self.identity, self.fingerprint, self._backend.cache_scope, messages]
        key = compute_digest(json.dumps(request, sort_keys=True).encode())
        path = self._cache_directory / key[:2] / f"{key}.json"
        if path in self._in_flight:
            text = await asyncio.shield(self._in_flight[path])
        else:
            text = _read_cached_reply(path)
            if not text:
                self._in_flight[path] = asyncio.create_task(self._request_and_cache_answer(messages, path))
                return await asyncio.shield(self._in_flight[path])
        self._usage["cached"] += 1
        return text

    async def _request_and_cache_answer(self, messages: Sequence[Message], path: Path) -> str:
        try:
            text = await self._request_answer(messages)
        finally:
            del self._in_flight[path]
        # A failed cache write must not discard the reply.
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, orjson.dumps(_CacheEntry(text, zlib.crc32(text.encode()))))
        return text

    async def request_completion(self, messages: Sequence[Message]) -> ChatCompletion:
        """Return a raw completion, without validation or caching. Await it only on the client's event loop."""
        async with self._semaphore:
            self._usage["calls"] += 1
            completion = await self._backend.request_completion(messages)
        self._usage["prompt_tokens"] += completion.prompt_tokens
        self._usage["completion_tokens"] += completion.completion_tokens
        return completion

    async def _request_answer(self, messages: Sequence[Message]) -> str:
        completion = await self.request_completion(messages)
        if problem := completion.find_problem("max_tokens"):
            raise EpisodeError(f"Model {self._model_name} {problem}.")
        if _REFUSAL_PATTERN.match(completion.answer[:_MAX_REFUSAL_CHARACTERS]):
            raise EpisodeError(f"Model {self._model_name} refused to answer.")
        return completion.answer

    def get_usage(self) -> dict[str, int]:
        """Return the counts of calls, cache hits and tokens, excluding the initial connection check."""
        return dict(self._usage)

    def close(self) -> None:
        """Cancel in-flight requests and stop the event loop. Idempotent."""
        if self._loop.is_closed():
            return
        try:
            self.run_coroutine(self._shut_down()).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _shut_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._backend.close()


def _read_cached_reply(path: Path) -> str:
    """Return the cached reply at `path`, or "" if it is missing or corrupt."""
    try:
        entry = read_json(path, _CacheEntry)
    except InputError:
        return ""
    # `trim_cache` evicts by modification time.
    with contextlib.suppress(OSError):
        os.utime(path)
    return entry.text if zlib.crc32(entry.text.encode(errors="replace")) == entry.crc else ""
