"""The interface between a server and what it serves."""

import logging
import queue
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from wayfare.errors import WayfareError
from wayfare.serving.messages import Request
from wayfare.utils.versioning import Payload

type Reply = Payload | BaseException

_LOGGER = logging.getLogger(__name__)


class Call(NamedTuple):
    """A request of the session in `slot`. `respond` must be called once. Until then the session sends no other."""

    slot: int
    request: Request
    respond: Callable[[Reply], None]


class Service(ABC):
    """Processes the requests of many sessions in batches, on one thread.

    Attributes:
        slot_count: The maximum number of sessions.
        metadata: What each client receives first.
        events: Calls, and callbacks to run on the service's thread. Any thread may add to it.
        flush_replies: Sends the replies so far. A service calls it before slow work.
        log_error: Reports an error on the server's side.
    """

    name: ClassVar[str]
    default_message_mb: ClassVar[float]

    def __init__(self, slot_count: int, metadata: Payload) -> None:
        self.slot_count = slot_count
        self.metadata = metadata
        self.events: queue.SimpleQueue[Call | Callable[[], None]] = queue.SimpleQueue()
        self.flush_replies: Callable[[], None] = lambda: None
        self.log_error: Callable[[BaseException], None] = _log_unexpected_error

    def process_events(self) -> None:
        """Block until there is an event, and then process all that are queued as one batch."""
        if self.events.empty():
            self.run_deferred_work()
        events = [self.events.get()]
        events += [self.events.get() for _ in range(self.events.qsize())]
        calls = []
        for event in events:
            if isinstance(event, Call):
                calls.append(event)
            else:
                event()
        self.process_calls(calls)

    @abstractmethod
    def process_calls(self, calls: list[Call]) -> None:
        """Process calls of distinct slots. An error in one is its reply, and is not raised."""

    def run_deferred_work(self) -> None:  # noqa: B027
        """Run work that was deferred for batching. It is called when no event is queued."""


def _log_unexpected_error(error: BaseException) -> None:
    """Log the traceback of an error that is not a `WayfareError`. The client receives only its message."""
    if not isinstance(error, WayfareError):
        _LOGGER.error("A request failed.", exc_info=error)
