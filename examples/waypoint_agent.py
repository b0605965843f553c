"""A waypoint agent with a panorama and a tryout controller, in the style of ETPNav.

wayfare eval --task r2r-ce --panorama --sliding False --agent examples/waypoint_agent.py:WaypointAgent --out run
"""

import math
from collections.abc import Generator

import numpy as np

from wayfare import Chunk
from wayfare.actions import FORWARD, LEFT, RIGHT, STOP
from wayfare.tasks import Task

VIEW_NAMES = ("depth", *(f"depth_{index}" for index in range(1, 12)))
TRYOUT_DEGREES = (30, -30, 60, -60, 90, -90)
MAX_WAYPOINTS = 6

type Controller = Generator[Chunk | int, dict]
"""Yields a decision, and receives the observation after it."""


def predict_waypoint(instruction: str, panorama: np.ndarray) -> tuple[float, float]:
    """A stand-in for a model: choose the most open direction, and prefer those ahead.

    Args:
        instruction: The text that a real model would read.
        panorama: float32 [12, H, W] depth in meters, in steps of 30 degrees to the left.

    Returns:
        The waypoint's distance in meters, and its bearing in degrees to the left.
    """
    clearances = panorama[:, panorama.shape[1] // 2, panorama.shape[2] // 2]
    bearings = (np.arange(12) * 30 + 180) % 360 - 180
    index = np.argmax(clearances * (2 + np.cos(np.radians(bearings))))
    return min(float(clearances[index]), 3.0), float(bearings[index])


class WaypointAgent:
    """Walks to each waypoint in one chunk, so that the panorama is rendered only where a decision is needed."""

    sensors = ("depth", "collided", "action_count")

    def start(self, task: Task) -> None:
        self._body = task.body
        self._depth_range = next(sensor.depth_range for sensor in task.sensors if sensor.name == "depth")

    def reset(self) -> None:
        self._controller: Controller | None = None

    def act(self, observation: dict) -> Chunk | int:
        if self._controller is None:
            self._controller = self._navigate(observation)
            return next(self._controller)
        return self._controller.send(observation)

    def _navigate(self, observation: dict) -> Controller:
        for _ in range(MAX_WAYPOINTS):
            low, high = self._depth_range.low, self._depth_range.high
            panorama = low + (high - low) * np.stack([observation[name][..., 0] for name in VIEW_NAMES])
            distance, bearing = predict_waypoint(observation["instruction"], panorama)
            actions = self._plan_turn(bearing) + [FORWARD] * max(1, math.floor(distance / self._body.step))
            end_count = observation["action_count"].item() + len(actions)
            observation = yield Chunk(actions, stop_on_collision=True)
            remaining_steps = end_count - observation["action_count"].item()
            # Tryout: after a collision, try one step in other directions, and face the waypoint again after each.
            for angle in TRYOUT_DEGREES if observation["collided"] else ():
                position = observation["gps"]
                observation = yield Chunk([*self._plan_turn(angle), FORWARD, *self._plan_turn(-angle)])
                if math.dist(position, observation["gps"]) > self._body.step / 2:
                    if remaining_steps:
                        observation = yield Chunk([FORWARD] * remaining_steps, stop_on_collision=True)
                    break
        yield STOP

    def _plan_turn(self, degrees: float) -> list[int]:
        return [LEFT if degrees > 0 else RIGHT] * round(abs(degrees) / self._body.turn)
