"""Reconstructs one clip with pycolmap."""

import functools
import logging
import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pycolmap

from wayfare.data.tours.matching import fill_database
from wayfare.data.tours.merging import Reconstruction, RegisteredCamera
from wayfare.data.tours.shots import compute_horizontal_fov
from wayfare.data.video.decoding import read_image
from wayfare.errors import InputError

_MAPPER_OPTIONS = {
    # One thread and one seed give the same result each time.
    "num_threads": 1,
    "random_seed": 0,
    "extract_colors": False,
    "init_num_trials": 50,
    # Each frame is initialized near its neighbor, so shorter and rarer bundle adjustment loses no accuracy.
    "ba_local_max_num_iterations": 8,
    "ba_local_function_tolerance": 1e-3,
    "ba_local_max_refinements": 1,
    "ba_global_frames_ratio": 1.4,
    "ba_global_points_ratio": 1.4,
    "ba_global_max_num_iterations": 20,
    "ba_global_function_tolerance": 1e-4,
    "ba_global_max_refinements": 2,
    # Indoor video has short baselines and textureless segments: require fewer inliers, with lower error.
    "mapper": {
        "init_min_tri_angle": 8,
        "abs_pose_min_num_inliers": 15,
        "abs_pose_max_error": 6,
        "filter_max_reproj_error": 3,
    },
}
_MIN_VISIBLE_POINTS = 5


def reconstruct_clip(image_paths: Sequence[Path], output_directory: Path, fov: float) -> list[Reconstruction]:
    """Return a clip's reconstructions, if any, and write them as COLMAP models under `output_directory`."""
    pycolmap.logging.minloglevel = int(pycolmap.logging.Level.FATAL)
    models = pycolmap.ReconstructionManager()
    # In memory, because COLMAP reports a full disk and a degenerate clip with the same error.
    with pycolmap.Database.open(":memory:") as database:
        fill_database(database, image_paths, compute_horizontal_fov(fov, read_image(image_paths[0])))
        mapping = pycolmap.IncrementalPipeline(pycolmap.IncrementalPipelineOptions(_MAPPER_OPTIONS), database, models)
    # The callback returns control to Python, so that it can handle SIGINT.
    mapping.add_callback(pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, lambda: None)
    try:
        mapping.run()
    except (ValueError, IndexError) as error:  # COLMAP's own checks, which a degenerate clip can fail.
        logging.getLogger(__name__).warning(
            "COLMAP failed on %s, which is kept without poses: %s", output_directory, error
        )
        return []
    shutil.rmtree(output_directory, ignore_errors=True)
    reconstructions = []
    for index in range(models.size()):
        model_directory = output_directory / str(index)
        model_directory.mkdir(parents=True)
        # `write` fails silently on a full disk. Caching the result then fails too, so the clip is recomputed.
        models.get(index).write(model_directory)
        reconstructions.append(_convert_model(models.get(index), f"{output_directory.name}/{index}"))
    return reconstructions


def read_visible_points(model: Path, frame: int) -> np.ndarray:
    """Return the points [N, 3] that a frame sees: x and y as fractions of the image, and depth."""
    reconstruction = _load_model(model)
    return _get_visible_points(
        reconstruction, next(image for image in reconstruction.images.values() if _get_frame_index(image) == frame)
    )


@functools.lru_cache(1)
def _load_model(model: Path) -> pycolmap.Reconstruction:
    try:
        return pycolmap.Reconstruction(model)
    except ValueError:
        raise InputError(f"{model} is missing or damaged. Delete that video's `stages/clips-*` to redo it.") from None


def _get_frame_index(image: pycolmap.Image) -> int:
    return int(Path(image.name).stem)


def _get_visible_points(model: pycolmap.Reconstruction, image: pycolmap.Image) -> np.ndarray:
    observations = image.get_observation_points2D()
    world_points = np.reshape([model.point3D(observation.point3D_id).xyz for observation in observations], (-1, 3))
    image_points = np.reshape([observation.xy for observation in observations], (-1, 2)) / (
        image.camera.width,
        image.camera.height,
    )
    return np.column_stack([image_points, (image.cam_from_world() * world_points)[:, 2]])


def _convert_model(model: pycolmap.Reconstruction, name: str) -> Reconstruction:
    cameras = {}
    for image in sorted(map(model.image, model.reg_image_ids()), key=_get_frame_index):
        points = _get_visible_points(model, image)
        if len(points) >= _MIN_VISIBLE_POINTS:
            pose = image.cam_from_world().inverse()
            depth = float(np.median(points[:, 2]))
            cameras[_get_frame_index(image)] = RegisteredCamera(
                pose.translation.tolist(), pose.rotation.quat.tolist(), depth
            )
    camera = model.camera(1)
    return Reconstruction(
        name, math.degrees(2 * math.atan(max(camera.width, camera.height) / 2 / camera.focal_length)), cameras
    )
