"""Tokenizes and packs the prompts of a trajectory.

Every prompt of a trajectory starts with the instruction and a prefix of the history. They are packed as one trunk
and one branch per query, which attends only to its prefix of the trunk. The result equals that of separate prompts.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wayfare.models.navillm.config import NavillmModelConfig

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

HISTORY_TOKEN, CANDIDATE_TOKEN, OBJECT_TOKEN, ACTION_QUERY_TOKEN, OBJECT_QUERY_TOKEN = range(-5, 0)
"""Ids of the placeholders. The network embeds them itself, so no text can spell one and none can be generated."""

SUMMARY = "summary"
NAVIGATION_PROMPTS = {
    "r2r": "Follow these directions through the house, and stop where they end.",
    "reverie": "Go to the object that this request is about, and stop beside it.",
    "soon": "Search the house for the object described here, and stop beside it.",
    "cvdn": "Use this conversation to get as close as you can to the room that has the target.",
}
GENERATION_PROMPTS = {
    SUMMARY: "Write the directions that this walk followed.",
    "video_desc": "Tell which things come into view and leave it during this walk.",
    "video_desc_roomobj": "Tell which rooms and things this walk passes.",
    "video_desc_roomloc": "Tell which rooms this walk passes through.",
    "video_desc_roomobj_target": "Write a request that sends someone to where this walk ends.",
    "video_desc_roomobj_spatial": "Tell what lies around this walk, in view or just out of it.",
}
_LABELS = {
    HISTORY_TOKEN: "\nSteps so far:",
    CANDIDATE_TOKEN: "\nPlaces, of which the first is to stop here:",
    OBJECT_TOKEN: "\nObjects here, after 0 for none:",
    ACTION_QUERY_TOKEN: "\nThe best place is",
    OBJECT_QUERY_TOKEN: "\nThe object meant is",
}
_ANSWER_PROMPT = "\nAnswer:"


class PromptBranch(NamedTuple):
    """One query about a trajectory."""

    history: int
    """The number of history steps that it attends to."""
    ids: Sequence[int]


class PackedSequence(NamedTuple):
    """A packed sequence. Every field is int [tokens]."""

    ids: np.ndarray
    branch: np.ndarray
    """0 in the trunk, and k in the k-th branch."""
    trunk_lengths: np.ndarray
    """The number of trunk tokens that the token's branch attends to."""
    positions: np.ndarray


class NavillmPromptBuilder:
    """Builds prompt token ids for a model's configuration."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", settings: NavillmModelConfig) -> None:
        self.tokenizer = tokenizer
        self._settings = settings
        self._encode_cached = functools.lru_cache(1 << 16)(self._encode)
        self._bos_ids = [] if settings.compact_prompt or tokenizer.bos_token_id is None else [tokenizer.bos_token_id]

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)

    def encode_text(self, text: str) -> list[int]:
        """Return the token ids of an instruction or summary, truncated to `text_tokens`."""
        return self._encode_cached(f" {text.strip()}")[: self._settings.text_tokens] if text else []

    def build_action_branch(self, history_length: int, count: int) -> PromptBranch:
        """Build the query that selects one of `count` candidates."""
        return self._build_choice_branch(history_length, CANDIDATE_TOKEN, range(count), ACTION_QUERY_TOKEN)

    def build_object_branch(self, history_length: int, count: int) -> PromptBranch:
        """Build the query that selects one of `count` objects, or none."""
        return self._build_choice_branch(history_length, OBJECT_TOKEN, range(1, count + 1), OBJECT_QUERY_TOKEN)

    def build_summary_branch(self, history_length: int, ids: Sequence[int]) -> PromptBranch:
        """Build a text generation query, followed by the teacher-forced `ids`."""
        return PromptBranch(
            history_length, [*self._encode_cached(":" if self._settings.compact_prompt else _ANSWER_PROMPT), *ids]
        )

    def pack_sequence(self, task: str, instruction: str, branches: Sequence[PromptBranch]) -> PackedSequence:
        """Pack `branches` after their shared task description, instruction and history."""
        title = (
            task.rpartition("_")[2]
            if self._settings.compact_prompt
            else NAVIGATION_PROMPTS.get(task) or GENERATION_PROMPTS[task]
        )
        trunk = [
            *self._bos_ids,
            *self._encode_cached(title),
            *self.encode_text(instruction),
            *self._encode_label(HISTORY_TOKEN),
        ]
        ends = [len(trunk)]
        for step in range(max(branch.history for branch in branches)):
            trunk += self._encode_entry(HISTORY_TOKEN, step)
            ends.append(len(trunk))
        parts = [trunk, *(branch.ids for branch in branches)]
        lengths = np.array([len(part) for part in parts])
        branch_indices = np.arange(len(parts)).repeat(lengths)
        trunk_lengths = np.array([0, *(ends[branch.history] for branch in branches)])[branch_indices]
        offsets = np.arange(len(branch_indices)) - (lengths.cumsum() - lengths)[branch_indices]
        return PackedSequence(
            np.array([token for part in parts for token in part]),
            branch_indices,
            trunk_lengths,
            trunk_lengths + offsets,
        )

    def _build_choice_branch(
        self, history_length: int, placeholder: int, indices: range, query_token: int
    ) -> PromptBranch:
        entries = [token for index in indices for token in self._encode_entry(placeholder, index)]
        return PromptBranch(
            history_length, [*self._encode_label(placeholder), *entries, *self._encode_label(query_token), query_token]
        )

    def _encode_label(self, placeholder: int) -> list[int]:
        return [] if self._settings.compact_prompt else self._encode_cached(_LABELS[placeholder])

    def _encode_entry(self, placeholder: int, index: int) -> list[int]:
        return [*self._encode_cached(f" {index}"), placeholder] if self._settings.head == "slots" else [placeholder]
