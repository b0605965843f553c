"""Computes REVERIE's object bounding boxes for each viewpoint of a graph, from semantic images."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from wayfare.language.scene_facts import STRUCTURAL_CATEGORIES, SceneFacts, SceneObject
from wayfare.sim import Scene, render
from wayfare.sim.graph import CAMERA_HEIGHT, NUM_VIEWS, VIEW_ANGLES, VIEW_CAMERA, ViewpointGraph
from wayfare.utils.versioning import Payload

_MAX_OBJECT_DISTANCE = 3.0
"""As in REVERIE, an object has boxes only at viewpoints within this many meters of its center."""
_DOWNSCALE_FACTOR = 10
_MIN_PIXEL_COUNT = 6

ViewpointBoxes = dict[str, Payload]
"""One viewpoint's boxes in the stored format, by object id."""


def get_semantic_id(scene_object: SceneObject) -> int:
    """Return an object's id in semantic images, which is the suffix of its key in the scene summary."""
    return int(scene_object.id.rpartition("_")[2])


def find_boxes(scene: Scene, graph: ViewpointGraph, facts: SceneFacts) -> list[ViewpointBoxes]:
    """Return the boxes at each viewpoint, quantized to `_DOWNSCALE_FACTOR` pixels."""
    camera = replace(
        VIEW_CAMERA, width=VIEW_CAMERA.width // _DOWNSCALE_FACTOR, height=VIEW_CAMERA.height // _DOWNSCALE_FACTOR
    )
    # Semantic id 0 also means background, so that object is indistinguishable from a hole in the scan.
    objects = [
        obj for obj in facts.objects.values() if obj.category not in STRUCTURAL_CATEGORIES and get_semantic_id(obj)
    ]
    centers = np.array([obj.bounds.mean(0) for obj in objects]).reshape(-1, 3)
    viewpoint_boxes = []
    for camera_position in graph.base_positions + np.array([0, CAMERA_HEIGHT, 0]):
        nearby_objects = [
            objects[k]
            for k in np.flatnonzero(np.linalg.norm(centers - camera_position, axis=1) <= _MAX_OBJECT_DISTANCE)
        ]
        poses = np.hstack([np.tile(camera_position, (NUM_VIEWS, 1)), VIEW_ANGLES])
        viewpoint_boxes.append(
            _extract_boxes(render(scene, camera, poses, outputs=["semantic"]).semantic, nearby_objects)
            if nearby_objects
            else {}
        )
    return viewpoint_boxes


def _extract_boxes(semantic_images: np.ndarray, objects: list[SceneObject]) -> ViewpointBoxes:
    ids = [get_semantic_id(obj) for obj in objects]
    label_by_id = np.zeros(max(semantic_images.max(), *ids) + 1, np.int32)
    label_by_id[ids] = range(1, len(ids) + 1)
    boxes: ViewpointBoxes = {}
    for view, labels in enumerate(label_by_id[semantic_images]):
        areas = np.bincount(labels.ravel())[1:].tolist()
        for k, slices in enumerate(ndimage.find_objects(labels)):
            if areas[k] >= _MIN_PIXEL_COUNT:
                rows, columns = slices
                box = columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start
                entry = boxes.setdefault(str(ids[k]), {"name": objects[k].category, "visible_pos": [], "bbox2d": []})
                entry["visible_pos"].append(view)
                entry["bbox2d"].append([_DOWNSCALE_FACTOR * side for side in box])
    return dict(sorted(boxes.items(), key=lambda pair: int(pair[0])))
