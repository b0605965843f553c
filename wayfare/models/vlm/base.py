"""The interface of vision-language models, in this process or at an endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import Future

from wayfare.errors import EpisodeError
from wayfare.models.completions import describe_truncation
from wayfare.models.vlm.config import VlmConfig
from wayfare.models.vlm.messages import Turn
from wayfare.utils.fingerprints import Fingerprint, fingerprint_source


class TruncatedReply(str):
    """A reply that reached `max_new_tokens`. Only `on_truncation="continue"` lets one reach the caller."""

    __slots__ = ()


def mark_truncated(answer: str, config: VlmConfig) -> TruncatedReply:
    """Apply `config.on_truncation` to a reply that reached the token limit.

    Raises:
        EpisodeError: `on_truncation` is not "continue".
    """
    if config.on_truncation != "continue":
        raise EpisodeError(
            f"Model {config.model} {describe_truncation(answer, 'max_new_tokens')}. If the model never ends its "
            "replies, set `on_truncation` to continue, which counts them as its own mistakes."
        )
    return TruncatedReply(answer)


class Vlm(ABC):
    """An asynchronous vision-language model. A key identifies a slot, an index into the environment batch."""

    @abstractmethod
    def reply(self, chats: Sequence[tuple[Hashable, Sequence[Turn]]]) -> list[Future[str]]:
        """Request a reply to each chat without blocking.

        Args:
            chats: (key, turns) pairs. The prefix that a chat shares with its key's previous chat is not recomputed.

        Returns:
            A future for each reply's text. It raises EpisodeError if the endpoint fails or sends no text, the reply
            reaches `max_new_tokens`, or the chat exceeds the model's context length or the device's memory.
        """

    def evict_cache(self, key: Hashable) -> None:  # noqa: B027
        """Free the state cached for `key`. An unknown key is ignored."""

    def flush(self) -> None:  # noqa: B027
        """Run any requests that were deferred for batching. Called when the caller would otherwise block."""

    def set_seed(self, key: Hashable, seed: int) -> None:  # noqa: B027
        """Reseed the sampling generator of `key`, which must have no request in flight."""

    def get_fingerprint(self) -> Fingerprint:
        """Identify the weights. The default is the hashes of the subclass's source files."""
        return fingerprint_source(self)

    @abstractmethod
    def get_usage(self) -> dict[str, int]:
        """Return cumulative `calls`, `prompt_tokens` and `completion_tokens`, plus runtime-specific counters."""

    @abstractmethod
    def close(self) -> None:
        """Cancel in-flight requests and release the model. Idempotent."""
