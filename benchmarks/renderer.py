"""Times the CPU renderer alone, on random poses. `wayfare bench` times trajectories.

    python benchmarks/renderer.py DATA [DATA...] --scene scan_large

It prints frames a second by wall time on every thread, and by CPU time, which other processes disturb less.
"""

import time
from pathlib import Path

import numpy as np
import tyro

from wayfare.sim import Camera, NavMesh, Scene, render

CAMERAS = {
    "640x480": Camera(640, 480, 79),
    "128x128": Camera(128, 128, 79),
    "512x256": Camera(512, 256, 90),
    "512x256-equirectangular": Camera(512, 256, projection="equirectangular"),
}
BATCH_SIZE = 32
CAMERA_HEIGHT = 1.25


def sample_poses(navmesh: NavMesh, vertices: np.ndarray, count: int) -> np.ndarray:
    """Return `count` level camera poses [N, 5] above random points of the navmesh."""
    rng = np.random.default_rng(0)
    points = navmesh.snap(rng.uniform(vertices.min(0), vertices.max(0), (20 * count, 3)))
    points = points[np.isfinite(points).all(1)][:count]
    return np.column_stack([np.add(points, (0, CAMERA_HEIGHT, 0)), rng.uniform(-np.pi, np.pi, count), np.zeros(count)])


def measure_rates(scene: Scene, camera: Camera, poses: np.ndarray, repeat_count: int) -> np.ndarray:
    """Return RGB-D frames a second by wall time and by CPU time, from each batch's fastest repetition."""
    batches = poses.reshape(-1, BATCH_SIZE, 5)
    seconds = np.zeros((repeat_count, len(batches), 2))
    for repeat, index in np.ndindex(seconds.shape[:2]):
        start = time.perf_counter(), time.process_time()
        render(scene, camera, batches[index])
        seconds[repeat, index] = np.subtract((time.perf_counter(), time.process_time()), start)
    return len(poses) / seconds.min(0).sum(0)


def main(
    data: tyro.conf.Positional[tuple[Path, ...]],
    scene: str = "scan_large",
    cases: tuple[str, ...] = tuple(CAMERAS),
    batch_count: int = 4,
    repeat_count: int = 4,
) -> None:
    """Time each of `cases` in each data directory's copy of `scene`."""
    for directory in data:
        path = next(directory.rglob(f"{scene}.glb"))
        loaded_scene = Scene.load(path)
        navmesh = NavMesh.load(path.with_suffix(".navmesh"))
        poses = sample_poses(navmesh, loaded_scene.triangles()[0], batch_count * BATCH_SIZE)
        for case in cases:
            wall_rate, cpu_rate = measure_rates(loaded_scene, CAMERAS[case], poses, repeat_count)
            print(f"{directory.name:14}{case:26}{wall_rate:8.0f} frames/s {cpu_rate:8.0f} frames per CPU second")


if __name__ == "__main__":
    tyro.cli(main)
