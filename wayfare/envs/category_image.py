"""The `category` observation: each pixel's class in Matterport3D's mpcat40, whose ids are the same in every scene."""

import weakref
from dataclasses import replace

import numpy as np

from wayfare.envs.base import BaseEnvironment
from wayfare.envs.types import ImageBatch
from wayfare.sim import Scene, Sensor
from wayfare.tasks import Task

CATEGORY_SENSOR = "category"
CATEGORY_NAMES = tuple(
    """void wall floor chair door table picture cabinet cushion window sofa bed curtain chest_of_drawers plant sink
    stairs ceiling toilet stool towel mirror tv_monitor shower column bathtub counter fireplace lighting beam railing
    shelving blinds gym_equipment seating board_panel furniture appliances clothes objects misc""".split()  # noqa: SIM905
)
"""The class names by id. An unlabeled pixel is `void`, and an object of any other class is `misc`."""

_CATEGORY_IDS = {name: index for index, name in enumerate(CATEGORY_NAMES)} | {"": 0, "unlabeled": 0, "unknown": 0}
_lookup_tables: weakref.WeakKeyDictionary[Scene, np.ndarray] = weakref.WeakKeyDictionary()


def build_category_sensors(task: Task) -> tuple[Sensor, ...]:
    """Return the sensor with the view of the task's first semantic camera, unless it has none or uses the name."""
    if task.on_graph or any(sensor.name == CATEGORY_SENSOR for sensor in task.sensors):
        return ()
    return tuple(replace(sensor, name=CATEGORY_SENSOR) for sensor in task.sensors if sensor.output == "semantic")[:1]


def _get_lookup_table(scene: Scene) -> np.ndarray:
    """Return the category id by instance id. The last entry is for instances that have no annotation."""
    if scene not in _lookup_tables:
        objects = scene.house.objects
        table = np.zeros(max((house_object.index for house_object in objects), default=0) + 2, np.int32)
        for house_object in objects:
            table[house_object.index] = _CATEGORY_IDS.get(house_object.category, _CATEGORY_IDS["misc"])
        table[0] = 0  # Instance 0 also marks pixels where nothing is hit.
        _lookup_tables[scene] = table
    return _lookup_tables[scene]


def convert_to_categories(env: BaseEnvironment, slots: np.ndarray, frames: ImageBatch) -> ImageBatch:
    """Return the category ids for int32 [N, H, W, 1] instance ids, on the same device."""
    # The `semantic` observation may share this memory.
    frames = frames.copy() if isinstance(frames, np.ndarray) else frames.clone()
    for frame, slot in zip(frames, slots.tolist(), strict=True):
        table = _get_lookup_table(env.scene_cache.get_scene(env.scene_paths[env.episodes[slot].scene]))
        device_table = table if isinstance(frame, np.ndarray) else frame.new_tensor(table)
        frame[:] = device_table[frame.clip(0, len(table) - 1)]
    return frames
