"""Builds the video overlays that the search agents attach to actions, rate-limited to keep records small."""

import numpy as np

from wayfare.agents.search.controller import SearchController
from wayfare.agents.search.perception import PerceptionResult

_MAP_INTERVAL = 4
_VALUE_INTERVAL = 40
"""The number of frames between updates of the plan and frontiers, and of the value map."""
_MAX_DETECTIONS = 3


class OverlayTracker:
    """Tracks the emitted overlays. An overlay stays displayed until it is replaced, so only changes are emitted."""

    def __init__(self) -> None:
        self._emitted: dict[str, object] = {}

    def get_changed_overlays(
        self, controller: SearchController, perception: PerceptionResult | None
    ) -> dict[str, object]:
        """Return the overlays that are due for an update and have changed."""
        overlays: dict[str, object] = {"words": controller.status_text}
        if controller.frame_index % _MAP_INTERVAL == 0:
            path = controller.navigator.path
            overlays["plan"] = _round_points([*path[: -1 : max(len(path) // 10, 4)], *path[-1:]])
            overlays["frontiers"] = _round_points([frontier.point for frontier in controller.explorer.frontiers[:12]])
        if controller.value_map and controller.frame_index % _VALUE_INTERVAL == _VALUE_INTERVAL // 2:
            overlays["value_map"] = controller.value_map.export_overlay(controller.navigator.base_position)
        overlays = {
            name: overlay
            for name, overlay in overlays.items()
            if overlay is not None and overlay != self._emitted.get(name)
        }
        self._emitted |= overlays
        goal_detections = [
            detection
            for detection in (perception.detections if perception else ())
            if controller.goal_spec.matches_label(detection.label, detection.attributes)
        ]
        if goal_detections:
            overlays["detections"] = [
                {
                    "box": [round(coordinate, 2) for coordinate in detection.box],
                    "label": detection.label,
                    "score": round(detection.score, 2),
                }
                for detection in goal_detections[:_MAX_DETECTIONS]
            ]
        return overlays


def _round_points(points: list[np.ndarray]) -> list[list[float]]:
    return np.reshape(points, (-1, 3))[:, :2].round(1).tolist()
