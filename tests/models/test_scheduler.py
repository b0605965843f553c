"""The scheduler that all in-process models share, with a fake engine."""

from concurrent.futures import Future
from contextlib import closing

import pytest

torch = pytest.importorskip("torch", reason="install wayfare[models]")

from wayfare.models.scheduler import BackgroundScheduler, GenerationEngine, Scheduler  # noqa: E402


class DoublingEngine(GenerationEngine):
    """Replies with twice its input, and runs out of memory on batches larger than `max_rows`."""

    def __init__(self, max_rows):
        super().__init__("doubling")
        self.max_rows = max_rows

    def prepare_chat(self, chat):
        return int(chat)

    def generate(self, chats):
        if len(chats) > self.max_rows:
            raise torch.OutOfMemoryError
        yield from enumerate([2 * value] for _, value in chats)

    def decode_reply(self, prepared, tokens):
        return tokens[0]


def test_background_scheduler_isolates_invalid_chat_and_retries_out_of_memory():
    engine = DoublingEngine(max_rows=2)
    with closing(BackgroundScheduler(engine, batch_size=8)) as scheduler:
        invalid, *futures = scheduler.submit(list(enumerate("x1234")))
        assert [future.result(60) for future in futures] == [2, 4, 6, 8]
        assert isinstance(invalid.exception(60), ValueError)
    assert engine.usage == {"batches": 3, "out_of_memory": 1}
    with pytest.raises(RuntimeError, match="closed"):
        scheduler.submit([(0, "1")])


def test_out_of_memory_propagates_without_retry():
    scheduler = Scheduler(DoublingEngine(max_rows=0), batch_size=8, retry_out_of_memory=False)
    future = Future()
    scheduler.submit(0, "1", future)
    with pytest.raises(torch.OutOfMemoryError):
        scheduler.run_batch()
    assert isinstance(future.exception(0), torch.OutOfMemoryError)
    assert not scheduler.has_pending
