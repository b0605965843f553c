"""Matterport3DSimulator's navigation graphs: viewpoints connected by edges, each with a panorama of 36 views."""

from wayfare.sim.graph.connectivity import CAMERA_HEIGHT, MAX_NEIGHBORS, MAX_VIEWPOINTS, ViewpointGraph
from wayfare.sim.graph.views import NUM_VIEWS, VIEW_ANGLES, VIEW_CAMERA

__all__ = [
    "CAMERA_HEIGHT",
    "MAX_NEIGHBORS",
    "MAX_VIEWPOINTS",
    "NUM_VIEWS",
    "VIEW_ANGLES",
    "VIEW_CAMERA",
    "ViewpointGraph",
]
