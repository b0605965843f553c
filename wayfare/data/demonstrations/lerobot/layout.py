"""File names, column names and coordinate conversions shared by the reader and the writer."""

import math
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from wayfare.geometry.body_frame import from_body, to_body
from wayfare.utils.versioning import Migrations, get_current_version

MIGRATIONS: Migrations = {}
VERSION = get_current_version(MIGRATIONS)
"""The version of Wayfare's extension to the format, which is stored under the key `wayfare` in `info.json`."""
INFO_FILE = "meta/info.json"
EPISODES_FILE = "meta/episodes.jsonl"
CHUNK_SIZE = 1000
TABLE_PATH_TEMPLATE = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
WORLD_POSE_COLUMN = "world_pose"
"""A column that Wayfare adds: `Trajectory.poses`, unchanged."""
GOAL_COLUMN = "goal"
GOAL_OFFSET_COLUMN = "relative_goal_frame_id"
POSE_COLUMN = "pose"
"""Column prefixes. A column's name is the prefix, a dot and a camera setting."""

_OPTICAL_TO_EPISODIC = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""The rotation from (right, down, forward) to (forward, left, up)."""
_RIGHT_TO_LEFT = np.array([1, -1, 1])


def format_camera_height(height: float) -> str:
    """Return the prefix of the camera settings at `height` meters, such as `125cm_`."""
    return f"{round(100 * height)}cm_"


def format_camera_setting(height: float, look_down: float) -> str:
    """Return the name of a camera height in meters and a tilt in degrees, such as `125cm_30deg`."""
    return f"{format_camera_height(height)}{look_down + 0.0:g}deg"


def get_table_path(directory: Path, episode_index: int) -> Path:
    """Return the path of an episode's Parquet table."""
    return directory / TABLE_PATH_TEMPLATE.format(
        episode_chunk=episode_index // CHUNK_SIZE, episode_index=episode_index
    )


def get_image_directory(directory: Path, episode_index: int, output: str, camera_setting: str) -> Path:
    """Return the directory of an episode's images. `output` is "rgb" or "depth"."""
    return directory / f"videos/chunk-{episode_index // CHUNK_SIZE:03d}/observation.images.{output}.{camera_setting}"


def get_image_name(episode_index: int, step: int, suffix: str) -> str:
    """Return the file name of one step's image."""
    return f"episode_{episode_index:06d}_{step}.{suffix}"


def to_matrices(poses: np.ndarray, height: float, look_down: float) -> np.ndarray:
    """Return [T, 4, 4] transforms from the optical frame to the episodic frame (forward, left, up from the start)."""
    angles = np.column_stack([poses[:, 3] - poses[0, 3], np.full(len(poses), math.radians(look_down))])
    matrices = np.tile(np.eye(4, dtype=np.float32), (len(poses), 1, 1))
    matrices[:, :3, :3] = Rotation.from_euler("ZY", angles).as_matrix() @ _OPTICAL_TO_EPISODIC
    matrices[:, :3, 3] = to_body(poses[:, :3], poses[0]) * _RIGHT_TO_LEFT + [0, 0, height]
    return matrices


def from_matrices(matrices: np.ndarray, height: float) -> np.ndarray:
    """Invert `to_matrices`, for an episode that starts at the world origin with a yaw of 0."""
    base_positions = from_body((matrices[:, :3, 3] - [0, 0, height]) * _RIGHT_TO_LEFT, np.zeros(4))
    yaws = np.arctan2(matrices[:, 0, 0], -matrices[:, 1, 0])
    return np.column_stack([base_positions, yaws, np.zeros_like(yaws)]).astype(np.float32)
