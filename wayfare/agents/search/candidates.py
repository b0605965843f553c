"""Ranks the observed objects as candidates for the goal."""

import math

import numpy as np

from wayfare.agents.mapping import ObjectInstance, ObjectMap
from wayfare.agents.search.goal_spec import GoalSpec

MAX_LIKELY_MISMATCH = 0.5
"""The maximum mismatch of a candidate that is visited immediately."""
MAX_MISMATCH = 50.0
"""An upper bound on the mismatch of any candidate that has not been rejected."""
_NEIGHBOR_DISTANCE = 1.2
_REJECTION_PENALTY = 100.0
_FAILURE_PENALTY = 0.3
_RETRY_DELAY = 25
"""The number of steps before an unreachable candidate is tried again."""


class CandidateRanker:
    """Ranks the instances of the goal's category. `camera_height` is in meters above the floor."""

    def __init__(self, goal_spec: GoalSpec, camera_height: float) -> None:
        self.objects = ObjectMap()
        self._goal_spec = goal_spec
        self._camera_height = camera_height
        self._penalties: dict[ObjectInstance, float] = {}
        self._retry_steps: dict[ObjectInstance, int] = {}

    def list_instances(self) -> list[ObjectInstance]:
        """Return every instance of the goal's category."""
        return [
            instance
            for instance in self.objects.instances
            if self._goal_spec.matches_label(instance.label, instance.attributes)
        ]

    def compute_mismatch(self, instance: ObjectInstance) -> float:
        """Return the sum of the attribute mismatch, the floor mismatch and the accumulated penalties."""
        floor_mismatch = 1 if self._is_on_wrong_floor(instance) else 0
        return self._goal_spec.compute_mismatch(instance.attributes) + floor_mismatch + self._penalties.get(instance, 0)

    def select_best(self, base_position: np.ndarray, step: int, max_mismatch: float) -> ObjectInstance | None:
        """Return the best available instance whose mismatch is at most `max_mismatch`, or None."""

        def compute_cost(instance: ObjectInstance) -> float:
            support = self._goal_spec.count_matching_attributes(instance.attributes) + self._count_expected_neighbors(
                instance
            )
            return (
                30 * self.compute_mismatch(instance)
                - 3 * support
                + math.dist(instance.find_nearest_point(base_position), base_position)
            )

        available = [
            instance
            for instance in self.list_instances()
            if self._retry_steps.get(instance, 0) <= step or max_mismatch == math.inf
        ]
        eligible = [instance for instance in available if self.compute_mismatch(instance) <= max_mismatch]
        return min(eligible, key=compute_cost) if len(eligible) > 1 else next(iter(eligible), None)

    def reject_instance(self, instance: ObjectInstance) -> None:
        """Exclude an instance until no frontier remains."""
        self._penalties[instance] = self._penalties.get(instance, 0) + _REJECTION_PENALTY

    def deprioritize_instance(self, instance: ObjectInstance) -> None:
        """Exclude an instance until the episode nears its step limit."""
        self._penalties[instance] = self._penalties.get(instance, 0) + 1.2 * MAX_LIKELY_MISMATCH

    def lacks_expected_neighbors(self, instance: ObjectInstance) -> bool:
        """Return whether no expected neighbor was observed near `instance`. This needs ground-truth attributes."""
        return bool(instance.attributes and self._goal_spec.neighbors.strip()) and not self._count_expected_neighbors(
            instance
        )

    def defer_instance(self, instance: ObjectInstance, step: int) -> None:
        """Penalize and delay an instance that was unreachable or was not detected again."""
        self._penalties[instance] = self._penalties.get(instance, 0) + _FAILURE_PENALTY
        self._retry_steps[instance] = step + _RETRY_DELAY

    def _is_on_wrong_floor(self, instance: ObjectInstance) -> bool:
        if self._goal_spec.floor_offset is None:
            return False
        bottom = instance.cloud[:, 2].min()
        floor_height = min(max(instance.viewpoint[2] - self._camera_height, bottom - 2.2), bottom + 0.2)
        # The start may be halfway up the stairs, so intermediate heights are consistent with either floor.
        return bool(
            floor_height * self._goal_spec.floor_offset < 1.2
            if self._goal_spec.floor_offset
            else abs(floor_height) > 1.8
        )

    def _count_expected_neighbors(self, instance: ObjectInstance) -> int:
        """Count the categories near `instance` that were mentioned as neighbors of the goal."""
        neighbors = [
            neighbor
            for neighbor in self.objects.instances
            if self._goal_spec.is_neighbor(neighbor.label, neighbor.attributes)
        ]
        return len(
            {
                neighbor.label
                for neighbor in neighbors
                if neighbor is not instance and neighbor.compute_box_distance(instance) < _NEIGHBOR_DISTANCE
            }
        )
