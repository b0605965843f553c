"""Clean exits: SIGTERM unwinds the stack as Ctrl-C does, and child processes exit with their parent."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

_PARENT_POLL_SECONDS = 0.5


class Terminated(KeyboardInterrupt):
    """The process received SIGTERM."""


@contextlib.contextmanager
def interrupt_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` in the main thread on the first SIGTERM, and ignore later ones while cleanup runs.

    Does nothing outside the main thread, or if the program has its own handler.
    """
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    owner_pid = os.getpid()

    def raise_terminated(signal_number: int, frame: FrameType | None) -> None:
        if os.getpid() != owner_pid:  # A forked child must not run its parent's cleanup.
            os._exit(128 + signal_number)
        signal.signal(signal_number, lambda *_: None)
        raise Terminated

    signal.signal(signal.SIGTERM, raise_terminated)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def initialize_child(parent_pid: int) -> None:
    """In a child process: leave Ctrl-C to the parent, and exit once the parent has gone, even by `kill -9`.

    Pass it to a process pool as `initializer=initialize_child, initargs=(os.getpid(),)`. The process must be a direct
    child of `parent_pid`, as with loky, spawn and fork, but not forkserver.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, name="watch-parent", daemon=True).start()
