"""The dialog state of the continuous environment."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from wayfare.actions import REFUSAL
from wayfare.envs.base import BaseDialog
from wayfare.errors import InputError
from wayfare.npc import Oracle
from wayfare.npc.query import OracleQuery
from wayfare.sim import DepthRange, Sensor
from wayfare.sim.renderer.geometry import FAR
from wayfare.tasks import Dataset, Task
from wayfare.tasks.records import RecordedDialogTurn


def get_oracle_sensor(task: Task) -> Sensor:
    """Return the oracle's depth sensor: the task's first camera, with unnormalized depth in meters."""
    if not task.sensors:
        raise InputError(f"{task.name} has dialog but no camera, so nothing could ever be in view. Give it a sensor.")
    depth_range = DepthRange(0, float(FAR), normalize=False)
    return replace(task.sensors[0], name="oracle", output="depth", depth_range=depth_range)


class DialogManager(BaseDialog):
    """Sends each slot's questions to the oracle, enforces the dialog budget, and records the turns."""

    def __init__(self, slots: int, oracle: Oracle | None, budget: int | None) -> None:
        super().__init__(slots, oracle)
        self.turns: list[list[RecordedDialogTurn]] = [[] for _ in range(slots)]
        self._budget = budget
        self._pending_questions: dict[int, tuple[int, str]] = {}

    def check_summaries(self, dataset: Dataset) -> None:
        """Raise InputError if an episode's target is missing from its scene summary."""
        episodes_by_scan = defaultdict(list)
        for episode in dataset.episodes:
            episodes_by_scan[episode.scan].append(episode)
        assert self.oracle
        for scan, directory in dataset.summary_folders.items():
            self.oracle.check_summary(directory, episodes_by_scan[scan])

    def reset_slot(self, slot: int) -> None:
        """Clear a slot for a new episode."""
        self.answers[slot] = ""
        self.turns[slot] = []
        if slot in self.pending_replies:
            self.pending_replies.pop(slot).cancel()

    def restore_slot(self, slot: int, turns: Sequence[RecordedDialogTurn]) -> None:
        """Replace a slot's dialog with answered `turns`."""
        self.reset_slot(slot)
        for turn in turns:
            self._record_answer(slot, turn)

    def ask(self, slot: int, action_index: int, question: str, build_query: Callable[[int, int], OracleQuery]) -> None:
        """Submit a question, or refuse it if the budget is spent. `build_query` takes the slot and the turn index."""
        turn_index = len(self.turns[slot])
        if self.oracle is None or (self._budget is not None and turn_index >= self._budget):
            self._record_answer(
                slot, RecordedDialogTurn(index=action_index, question=question, answer=REFUSAL, kind="refused")
            )
            return
        self.pending_replies[slot] = self.oracle.ask(question, build_query(slot, turn_index))
        self._pending_questions[slot] = action_index, question

    def receive_reply(self, slot: int) -> None:
        """Block until a slot's pending reply, if any, arrives. Raises `EpisodeError` if the oracle failed."""
        if slot in self.pending_replies:
            # A failed reply stays pending, so that the episode cannot continue as if it had been answered.
            reply = self.pending_replies[slot].result()
            del self.pending_replies[slot]
            action_index, question = self._pending_questions.pop(slot)
            self._record_answer(
                slot, RecordedDialogTurn(index=action_index, question=question, answer=reply.text, kind=reply.kind)
            )

    def _record_answer(self, slot: int, turn: RecordedDialogTurn) -> None:
        self.answers[slot] = turn.answer
        self.turns[slot].append(turn)
