"""A batched action-chunking agent with a memory of frames, in the style of StreamVLN.

wayfare eval --task r2r-ce-internnav --agent examples/chunking_agent.py:ChunkingAgent --data data --out runs/chunks
"""

from collections.abc import Sequence

import numpy as np

from wayfare import Chunk, Decision
from wayfare.actions import FORWARD, LEFT, RIGHT, STOP
from wayfare.agents import BatchAgent

CHUNK_LENGTH = 4
MEMORY_LENGTH = 8
MAX_DECISIONS = 20


def predict_actions(instructions: Sequence[str], memories: list[np.ndarray], depths: np.ndarray) -> np.ndarray:
    """A stand-in for a model: walk toward open space, and turn around if the view has not changed.

    Args:
        instructions: N instructions, which a real model would read.
        memories: For each of N episodes, uint8 [K, H, W, 3] frames, oldest first.
        depths: float32 [N, H, W, 1], the current depth frames.

    Returns:
        int [N, CHUNK_LENGTH] action ids.
    """
    horizons = depths[:, depths.shape[1] // 2, :, 0]
    clearances = np.stack([part.mean(1) for part in np.array_split(horizons, 3, axis=1)], axis=1)
    actions = np.full((len(instructions), CHUNK_LENGTH), FORWARD)
    actions[:, 0] = np.array([LEFT, FORWARD, RIGHT])[clearances.argmax(1)]
    for index, frames in enumerate(memories):
        if len(frames) > 1 and np.abs(frames[-1].astype(int) - frames[-2]).mean() < 5:
            actions[index] = LEFT
    return actions


class ChunkingAgent(BatchAgent):
    """Calls the model once for all slots, and gets a frame only after each chunk."""

    sensors = ("rgb", "depth")

    def __init__(self) -> None:
        self._frames: dict[int, list[np.ndarray]] = {}

    def reset(self, slot: int, seed: int) -> None:
        self._frames[slot] = []

    def act(self, slots: np.ndarray, observations: dict) -> list[Decision]:
        for slot, frame in zip(slots.tolist(), observations["rgb"], strict=True):
            # A view would keep the whole batch in memory.
            self._frames[slot].append(frame.copy())
        memories = [self._sample_memory(slot) for slot in slots.tolist()]
        predictions = predict_actions(observations["instruction"], memories, observations["depth"])
        decisions = []
        for slot, actions, memory in zip(slots.tolist(), predictions, memories, strict=True):
            action = STOP if len(self._frames[slot]) == MAX_DECISIONS else Chunk(actions, stop_on_collision=True)
            decisions.append(Decision(action, {"words": f"{len(memory)} frames in memory"}))
        return decisions

    def _sample_memory(self, slot: int) -> np.ndarray:
        """Return at most MEMORY_LENGTH evenly spaced frames, from the episode's first to its latest."""
        frames = self._frames[slot]
        indices = np.linspace(0, len(frames) - 1, min(len(frames), MEMORY_LENGTH)).round().astype(int)
        return np.stack([frames[index] for index in indices])
