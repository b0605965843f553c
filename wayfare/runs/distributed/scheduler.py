"""Decides which episodes each worker runs next."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable

from wayfare.tasks import Episode

_MAX_BATCH_SIZE = 32
_LOSSES_BEFORE_ISOLATION = 2
"""After this many lost workers, an episode runs alone, which shows whether it is the cause."""


class EpisodeScheduler:
    """Assigns episodes by scene, so that few scenes are loaded twice.

    A worker stays in its scene, then takes the largest unassigned scene, and finally joins the one with the most
    remaining episodes per worker.
    """

    def __init__(self, episodes: Iterable[Episode], workers: int) -> None:
        self._queues_by_scene: defaultdict[str, deque[Episode]] = defaultdict(deque)
        for episode in episodes:
            self._queues_by_scene[episode.scene].append(episode)
        self.unfinished = sum(map(len, self._queues_by_scene.values()))
        self._worker_count = workers
        # Without this limit, the first worker to start could take every episode of a short run.
        self._max_assigned = math.ceil(self.unfinished / workers)
        self._assigned: defaultdict[Hashable, dict[str, Episode]] = defaultdict(dict)
        self._scene_by_worker: dict[Hashable, str] = {}
        self._loss_counts: Counter[str] = Counter()
        self._isolated_episodes: list[Episode] = []

    def assign_episodes(self, worker: Hashable) -> list[Episode]:
        """Assign episodes of one scene to a worker. If empty, the worker should finish its episodes and ask again."""
        assigned = self._assigned[worker]
        if self._isolated_episodes and not assigned:
            batch = [self._isolated_episodes.pop()]
        elif not self._queues_by_scene or any(self._loss_counts[key] >= _LOSSES_BEFORE_ISOLATION for key in assigned):
            batch = []
        else:
            scene = self._select_scene(worker)
            queue = self._queues_by_scene[scene]
            queued_count = sum(map(len, self._queues_by_scene.values()))
            # Batches shrink toward the end, so that all workers finish together.
            count = min(
                max(queued_count // (8 * self._worker_count), 1),
                _MAX_BATCH_SIZE,
                len(queue),
                self._max_assigned - len(assigned),
            )
            batch = [queue.popleft() for _ in range(count)]
            if not queue:
                del self._queues_by_scene[scene]
        assigned.update((episode.key, episode) for episode in batch)
        return batch

    def mark_finished(self, worker: Hashable, key: str) -> None:
        """Mark an episode as finished."""
        del self._assigned[worker][key]
        self.unfinished -= 1

    def reclaim_episodes(self, worker: Hashable) -> list[Episode]:
        """Requeue a lost worker's episodes. Return any episode that killed it while running alone."""
        self._scene_by_worker.pop(worker, None)
        fatal_episodes = []
        for key, episode in self._assigned.pop(worker, {}).items():
            self._loss_counts[key] += 1
            if self._loss_counts[key] < _LOSSES_BEFORE_ISOLATION:
                self._queues_by_scene[episode.scene].append(episode)
            elif self._loss_counts[key] == _LOSSES_BEFORE_ISOLATION:
                self._isolated_episodes.append(episode)
            else:
                fatal_episodes.append(episode)
        self.unfinished -= len(fatal_episodes)
        return fatal_episodes

    def _select_scene(self, worker: Hashable) -> str:
        if self._scene_by_worker.get(worker) not in self._queues_by_scene:
            worker_counts = Counter(self._scene_by_worker.values())
            self._scene_by_worker[worker] = max(
                self._queues_by_scene,
                key=lambda scene: (
                    not worker_counts[scene],
                    len(self._queues_by_scene[scene]) / (worker_counts[scene] + 1),
                ),
            )
        return self._scene_by_worker[worker]
