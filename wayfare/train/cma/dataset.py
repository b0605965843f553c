"""CMA's training samples: trajectories along routes, labeled with the expert's action at each step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wayfare.actions import NO_ACTION, STOP
from wayfare.agents.baselines import ExpertAgent, ReplayAgent
from wayfare.data.footage import Footage
from wayfare.envs.builders import build_task
from wayfare.errors import InputError
from wayfare.geometry.odometry import compute_odometry
from wayfare.runs import roll_out
from wayfare.runs.episode_filters import restrict_dataset
from wayfare.sim.polylines import compute_arc_lengths
from wayfare.tasks import Episode, Record
from wayfare.train.algorithms.dagger import DaggerSource, get_expert_labels, with_reference_expert

_MAX_SHORTCUT = 2.0
"""Meters by which a trajectory may be shorter than its route. Near the end any earlier, it is only passing by."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CmaSample:
    """One labeled trajectory of T steps."""

    record: Record
    footage: Footage
    instructions: Sequence[str]
    """All instructions of the route."""
    labels: np.ndarray
    """int64 [T]: the target action, or NO_ACTION for an unlabeled step."""

    def __len__(self) -> int:
        return len(self.labels)

    def compute_odometry(self) -> np.ndarray:
        """Return the `gps` and unwrapped `compass` observations at each step: [T, 3]."""
        return compute_odometry(self.record.poses[:-1])

    def compute_loss_weights(self, inflection_weight: float) -> np.ndarray:
        """Return normalized loss weights [T]. A step at which the label changes has weight `inflection_weight`."""
        weights = np.where(np.diff(self.labels, prepend=NO_ACTION), inflection_weight, 1)
        weights[self.labels == NO_ACTION] = 0
        return weights / max(weights.sum(), 1)

    def compute_progress(self) -> np.ndarray:
        """Return the fraction of the initial distance to the goal that is covered at each step: [T], in [-1, 1]."""
        distances = np.nan_to_num(self.record.distances[:-1], posinf=0)
        return (1 - distances / max(distances[0], 1e-3)).clip(min=-1)


class CmaDatasetBuilder:
    """Builds samples from the routes of one source. Its length is the number of routes.

    Args:
        source: The episodes.
        stop_radius: Meters from a route's end within which the label is STOP.
    """

    def __init__(self, source: DaggerSource, stop_radius: float) -> None:
        self._source = source
        self._stop_radius = stop_radius
        config, dataset = source
        if not dataset.episodes[0].goals:
            raise InputError(f"Split {config.split} has no goals, so the expert cannot label it. Use a non-test split.")
        self._footage = Footage(build_task(config), dataset.scene_paths, f"the split {config.split}")
        self._episodes_by_route: defaultdict[tuple, list[Episode]] = defaultdict(list)
        for episode in dataset.episodes:
            self._episodes_by_route[_get_route_key(episode)].append(episode)
        self._instructions_by_episode: dict[str, list[str]] = {}
        for episodes in self._episodes_by_route.values():
            instructions = [episode.instruction for episode in episodes]
            self._instructions_by_episode |= {episode.key: instructions for episode in episodes}

    def __len__(self) -> int:
        return len(self._episodes_by_route)

    def iter_demonstrations(self) -> Iterator[CmaSample]:
        """Yield one sample per successful route, from the ground-truth actions if available and else the expert."""
        episodes = [route[0] for route in self._episodes_by_route.values()]
        agent = ReplayAgent() if all(episode.truth and episode.truth.actions for episode in episodes) else ExpertAgent()
        records = roll_out(
            with_reference_expert(self._source.config), agent, restrict_dataset(self._source.dataset, episodes)
        )
        for record in sorted(records, key=lambda record: record.episode.key):
            if record.metrics["sr"] and not any(extras.get("gave_up") for extras in record.extras.values()):
                yield self._build_sample(record, record.actions.astype(np.int64))

    def iter_dagger_samples(self, records: Sequence[Record]) -> Iterator[CmaSample]:
        """Yield a sample for each DAgger record that has at least one expert label."""
        for record in records:
            expert_actions = get_expert_labels(record)
            record.extras = {}
            if (expert_actions != NO_ACTION).any():
                yield self._build_sample(record, expert_actions)

    def _build_sample(self, record: Record, expert_actions: np.ndarray) -> CmaSample:
        # An instruction does not identify the exact last step. With one STOP label, STOP would never be the argmax.
        remaining_lengths = compute_arc_lengths(record.episode.reference_path or record.poses[:1, :3])[-1]
        remaining_lengths -= compute_arc_lengths(record.poses[:-1, :3])
        is_at_end = (record.distances[:-1] < self._stop_radius) & (
            remaining_lengths < self._stop_radius + _MAX_SHORTCUT
        )
        expert_actions = np.where(is_at_end & (expert_actions != NO_ACTION), STOP, expert_actions)
        return CmaSample(
            record=record,
            footage=self._footage,
            instructions=self._instructions_by_episode[record.episode.key],
            labels=expert_actions,
        )


def _get_route_key(episode: Episode) -> tuple:
    """Return the episode fields that determine the expert's actions."""
    points = episode.start_position, *episode.goals, *(episode.reference_path or ())
    return episode.scene, episode.start_rotation, points
