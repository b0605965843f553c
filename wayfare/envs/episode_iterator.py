"""The infinite episode order of the Gymnasium environments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from wayfare.sim.scene_cache import MAX_IDLE_SCENES
from wayfare.tasks import Episode

_MAX_CHUNK_SIZE = 256
"""The maximum number of episodes in one chunk of a scene."""


def iter_shuffled_episodes(episodes: Sequence[Episode], rng: np.random.Generator) -> Iterator[Episode]:
    """Yield every episode once per epoch, forever. Only a few scenes are interleaved at a time, so they stay cached."""
    indices_by_scene = defaultdict(list)
    for index, episode in enumerate(episodes):
        indices_by_scene[episode.scene].append(index)
    while True:
        chunks = [
            chunk
            for indices in indices_by_scene.values()
            for chunk in np.array_split(rng.permutation(indices), -(-len(indices) // _MAX_CHUNK_SIZE))
        ]
        order = rng.permutation(len(chunks))
        for start in range(0, len(order), MAX_IDLE_SCENES):
            mixed = rng.permutation(
                np.concatenate([chunks[chunk_index] for chunk_index in order[start : start + MAX_IDLE_SCENES]])
            )
            yield from (episodes[index] for index in mixed.tolist())
