"""Selects and visits frontiers."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from wayfare.agents.mapping import Navigator, ValueMap
from wayfare.agents.mapping.planner import Frontier
from wayfare.agents.search.directions import ParsedDirections

FLOOR_HEIGHT = 2.8
_CLIMB_COST = 25.0
"""The cost in meters of path per meter of height from the target floor."""
_VALUE_WEIGHT = 6.0
"""The bonus in meters of path per unit of the value map."""
_AREA_WEIGHT = 1.0
"""The bonus per square meter of unobserved area."""
_DIRECTIONS_WEIGHT = 2.0
"""The bonus per meter by which a frontier is nearer to the end of the directions than to their start."""
_ARRIVAL_RADIUS = 0.9
_MAX_LANDING_STEPS = 12
"""After more level steps than this, the agent is on a floor, and its measured height replaces the estimate."""


class FrontierExplorer:
    """Visits the nearest frontier, or trades path cost against value if there is a value map."""

    def __init__(self, navigator: Navigator, value_map: ValueMap | None) -> None:
        self._navigator = navigator
        self._value_map = value_map
        self.frontiers: list[Frontier] = []
        self.target_height: float | None = None
        """The estimated height of the goal's floor, or None if it is unknown."""
        self.directions: ParsedDirections | None = None

    def select_frontier(self) -> Frontier | None:
        """Return the best frontier, or None. If there is none, retry with swept floor, and then with narrow gaps."""
        navigator = self._navigator
        planner = self._navigator.planner
        if (
            self.target_height is not None
            and navigator.steps_since_height_change > _MAX_LANDING_STEPS
            and abs(self.target_height - navigator.base_position[2]) < 1.7
        ):
            self.target_height = navigator.base_position[2]
        slack = 2 + (_VALUE_WEIGHT if self._value_map else 0) + (4 * _DIRECTIONS_WEIGHT if self.directions else 0)
        height = navigator.base_position[2] if self.target_height is None else self.target_height
        max_climb = 0.6 if self.target_height is None else FLOOR_HEIGHT
        for include_swept_floor, allow_narrow_gaps in ((False, False), (True, False), (True, True)):
            planner.include_swept_floor = include_swept_floor
            planner.allow_narrow_gaps = allow_narrow_gaps
            self.frontiers = planner.find_frontiers(
                navigator.base_position, navigator.yaw, slack, height, _CLIMB_COST, max_climb
            )
            if self.frontiers:
                return min(self.frontiers, key=self._compute_cost)
        planner.include_swept_floor = False
        planner.allow_narrow_gaps = False
        return None

    def visit_frontier(self, frontier: Frontier, moves: Iterator[int] | None = None) -> Generator[int, None, None]:
        """Approach a frontier from the latest search until it is explored, or suppress it if that fails.

        `moves` replaces the path on the map.
        """
        navigator = self._navigator
        planner = self._navigator.planner
        moves = moves or navigator.follow_path(lambda: None, planner.trace_path(frontier.node))
        has_moved = False
        while math.dist(navigator.base_position, frontier.point) > _ARRIVAL_RADIUS:
            action = next(moves, None)
            if action is None:
                if not has_moved:
                    navigator.suppress_frontiers(frontier.point, 0.4)
                return
            yield action
            has_moved = True
            if not self._is_unexplored(frontier):
                return
        for actions in (navigator.turn_toward(frontier.centroid), navigator.look_down_at(frontier.point), moves):
            for action in actions:
                yield action
                if not self._is_unexplored(frontier):
                    return
        navigator.suppress_frontiers(frontier.point, 0.4)

    def _is_unexplored(self, frontier: Frontier) -> bool:
        points = np.linspace(frontier.point, frontier.centroid, 4)
        return self._navigator.planner.query_traversability(points).is_unexplored.sum() >= 2

    def _compute_cost(self, frontier: Frontier) -> float:
        cost = frontier.cost - _AREA_WEIGHT * min(frontier.area, 2)
        if self._value_map:
            value = self._value_map.get_value(frontier.point)
            cost -= _VALUE_WEIGHT * (0.5 if math.isnan(value) else value)
        if self.directions:
            start, end = self.directions.polyline[[0, -1]]
            cost -= _DIRECTIONS_WEIGHT * (
                math.dist(frontier.centroid[:2], start) - math.dist(frontier.centroid[:2], end)
            )
        return cost
