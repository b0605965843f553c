"""Datasets in a hall of 10 by 4 m, whose floor is at y = 0. A wall at x = 5 leaves a gap from z = 3 to 4."""

import numpy as np
from builders import build_glb, write_json, yaw_to_quaternion

HALL = "hm3d/val/00001-hall/hall.glb"
NAVMESH_HEIGHT = 0.2
"""Where a navmesh with Habitat's default cell height lies."""


def write_hall(data, scene_id=HALL):
    floor = np.array([[0, 0, 0], [0, 0, 4], [10, 0, 4], [10, 0, 0]], float)
    wall = np.array([[5, 0, 0], [5, 0, 3], [5, 2.5, 3], [5, 2.5, 0]], float)
    triangles = [quad[indices] for quad in (floor, wall) for indices in ([0, 1, 2], [0, 2, 3])]
    path = data / "scene_datasets" / scene_id
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build_glb(np.array(triangles)))
    return path


def build_episode(episode_id=0, height=NAVMESH_HEIGHT, **fields):
    start = {"start_position": [2, height, 2], "start_rotation": yaw_to_quaternion(0)}
    return {"episode_id": episode_id, "scene_id": HALL, "goals": [], **start, **fields}


def build_goal(category, view_points):
    states = [{"agent_state": {"position": point}} for point in view_points]
    return {"object_id": category, "object_category": category, "position": view_points[0], "view_points": states}


def write_hall_objectnav(data, name, view_points_by_category, height=NAVMESH_HEIGHT, episodes=None):
    """Write the hall and an episode file, by default with one episode for each category."""
    write_hall(data)
    goals = {f"hall.glb_{key}": [build_goal(key, points)] for key, points in view_points_by_category.items()}
    episodes = episodes or [build_episode(height=height, object_category=key) for key in view_points_by_category]
    write_json(data / name, {"episodes": episodes, "goals_by_category": goals})
    return data / name
