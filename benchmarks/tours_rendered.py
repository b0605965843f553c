"""Room tours filmed in generated houses, and a cheap set of them for training.

    python benchmarks/tours_rendered.py DATA --out DIR --tours 100

In that set the renderer's truth stands in for the room, object and depth models, and for reconstruction. Half of the
tours get no poses, as if they had failed to reconstruct. Every other stage is the real one.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.job import VideoJob
from wayfare.data.tours.merging import Reconstruction, RegisteredCamera
from wayfare.data.tours.perception_models import PerceptionModels
from wayfare.data.tours.pipeline import lock_tours_directory, write_tours_summary
from wayfare.language.scene_facts import SceneFacts
from wayfare.models.perception.config import DetectionBox
from wayfare.sim import Camera, NavMesh, Scene, render
from wayfare.sim.angles import wrap_angle
from wayfare.sim.polylines import compute_arc_lengths, interpolate_points
from wayfare.viz.encoding import encode_video
from wayfare.viz.tours import write_tour_pages

FOV = 75
CAMERA_HEIGHT = 1.4
SPEED = 0.75
YAW_RATE = math.radians(40)
"""Degrees, metres, metres a second and radians a second."""
LABEL_CAMERA = Camera(96, 72, FOV)
STRUCTURAL_CATEGORIES = {"", "wall", "floor", "ceiling", "door", "stairs", "railing", "door frame", "light"}


class PlannedTour(NamedTuple):
    scene: Scene
    facts: SceneFacts
    poses: np.ndarray
    """[N, 5], the camera's."""
    looks: list[int]
    """The frames at which the guide stops to look round."""


def plan_tour(mesh: Path, seconds: float, fps: float, seed: int) -> PlannedTour:
    """Walk from room to room in the middle of the way, looking round in each room and now and then in passing."""
    rng = np.random.default_rng(seed)
    scene = Scene.load(mesh)
    navmesh = NavMesh.load(mesh.with_suffix(".navmesh"))
    facts = SceneFacts.from_house(scene.house)
    points = navmesh.sample(600, rng, int(navmesh.island_areas.argmax()))
    points = points[np.argsort(-navmesh.clearance(points))]
    room_centers: dict[object, np.ndarray] = {}
    for room, point in zip(facts.find_rooms(points), points, strict=True):
        if room and room.name not in ("stairs", "hallway"):
            room_centers.setdefault(room, point)
    stops = rng.permutation(list(room_centers.values()))
    poses = []
    looks = []
    current_point = stops[0]
    yaw = None
    visits = np.eye(len(stops))[0]

    def turn_to(final_yaw: float) -> None:
        count = math.ceil(abs(final_yaw - poses[-1][3]) / YAW_RATE * fps)
        poses.extend((*poses[-1][:3], step_yaw) for step_yaw in np.linspace(poses[-1][3], final_yaw, count + 1)[1:])

    while len(poses) < seconds * fps:
        goal = np.argmin(
            100 * visits
            + navmesh.distance(current_point, stops) * rng.uniform(0.3, 1, len(stops))
            + 1e4 * (stops == current_point).all(1)
        )
        line = _center_path(navmesh, navmesh.path(current_point, stops[goal]))
        arc_lengths = compute_arc_lengths(line)
        walked = 0.0
        while walked < arc_lengths[-1] - 0.2:
            position, ahead = interpolate_points(line, [walked, walked + 0.8])
            target_yaw = math.atan2(position[0] - ahead[0], position[2] - ahead[2])
            yaw = poses[-1][3] if poses else target_yaw
            error = float(wrap_angle(target_yaw - yaw))
            poses.append((*position, yaw + np.clip(error, -YAW_RATE / fps, YAW_RATE / fps)))
            walked += SPEED / fps * max(1 - abs(error) / math.radians(70), 0.08)
            if abs(error) < 0.1 and rng.random() < 0.06 / fps:
                looks.append(len(poses))
                turn_to(yaw + rng.choice([-1, 1]) * rng.uniform(1.0, 1.5))
        looks.append(len(poses))
        turn_to(poses[-1][3] + rng.choice([-1, 1]) * rng.uniform(0.8, 1.2))
        current_point = stops[goal]
        visits[goal] = visits[goal] + 1
    smoothed_poses = ndimage.gaussian_filter1d(np.array(poses), fps / 5, axis=0, mode="nearest")[: round(seconds * fps)]
    # A hand sways, and a camera that swings round a body does not stay on one point.
    sway = ndimage.gaussian_filter1d(rng.normal(0, 0.03 * math.sqrt(fps), (len(smoothed_poses), 5)), fps, axis=0)
    camera_offsets = np.column_stack(
        [
            -0.1 * np.sin(smoothed_poses[:, 3]),
            np.full(len(smoothed_poses), CAMERA_HEIGHT),
            -0.1 * np.cos(smoothed_poses[:, 3]),
        ]
    )
    camera_poses = (
        np.column_stack(
            [smoothed_poses[:, :3] + camera_offsets, smoothed_poses[:, 3], np.full(len(smoothed_poses), -0.1)]
        )
        + sway
    )
    return PlannedTour(scene, facts, camera_poses, [frame for frame in looks if frame < len(smoothed_poses)])


def _center_path(navmesh: NavMesh, corners: np.ndarray) -> np.ndarray:
    """Move a shortest path off the walls, and round its corners."""
    length = compute_arc_lengths(corners)[-1]
    line = interpolate_points(corners, np.linspace(0, length, int(length * 4) + 3))
    nudges = 0.08 * np.array([(0, 0, 0), (1, 0, 0), (-1, 0, 0), (0, 0, 1), (0, 0, -1)])
    for _ in range(10):
        candidates = navmesh.step(line[1:-1, None], line[1:-1, None] + nudges)
        line[1:-1] = candidates[np.arange(len(candidates)), np.nan_to_num(navmesh.clearance(candidates, 0.6)).argmax(1)]
        line[1:-1] = navmesh.step(line[1:-1], (line[:-2] + 2 * line[1:-1] + line[2:]) / 4)
    return line


def render_tour(tour: PlannedTour, video: Path, camera: Camera, fps: float) -> None:
    def frames() -> Iterator[np.ndarray]:
        for start in range(0, len(tour.poses), 32):
            yield from render(tour.scene, camera, tour.poses[start : start + 32], outputs=("rgb",)).rgb

    encode_video(video, frames(), (camera.width, camera.height), fps)


class GroundTruthModels(PerceptionModels):
    """Answers from the scene's annotations."""

    def __init__(self, config: TourConfig, tour: PlannedTour) -> None:
        super().__init__(config)
        self._tour = tour

    def _get_poses(self, frames: Sequence[Path]) -> np.ndarray:
        return self._tour.poses[[int(frame.stem) for frame in frames]]

    def predict_rooms(self, frames: Sequence[Path]) -> list[list[float]]:
        rooms = self._tour.facts.find_rooms(self._get_poses(frames)[:, :3] - (0, CAMERA_HEIGHT, 0))
        return [[float(bool(room) and room.name == name) for name in self._config.rooms] for room in rooms]

    def detect_boxes(self, frames: Sequence[Path]) -> list[list[DetectionBox]]:
        names = {int(scene_object.id): scene_object.category for scene_object in self._tour.facts.objects.values()}
        detections = []
        for ids in render(self._tour.scene, LABEL_CAMERA, self._get_poses(frames), outputs=("semantic",)).semantic:
            detections.append([])
            for index, where in enumerate(ndimage.find_objects(ids), 1):
                if (
                    where
                    and names.get(index, "") not in STRUCTURAL_CATEGORIES
                    and (area_fraction := (ids == index).mean()) > 0.005
                ):
                    rows, columns = where
                    edges = np.divide((columns.start, rows.start, columns.stop, rows.stop), ids.shape[::-1] * 2)
                    detections[-1].append(DetectionBox(names[index], float(area_fraction), tuple(edges.tolist())))
        return detections

    def predict_depths(self, frames: Sequence[Path]) -> list[np.ndarray]:
        return list(render(self._tour.scene, LABEL_CAMERA, self._get_poses(frames), outputs=("depth",)).depth)


class GroundTruthJob(VideoJob):
    """Takes each clip's poses from `poses`, or fails it if there are none."""

    poses: np.ndarray | None

    def reconstruct_clips(self, clips: Sequence[range]) -> list[list[Reconstruction]]:
        if self.poses is None:
            return [[] for _ in clips]
        turns = (Rotation.from_euler("YX", self.poses[:, 3:]) * Rotation.from_rotvec([np.pi, 0, 0])).as_quat().tolist()
        return [
            [
                Reconstruction(
                    "",
                    FOV,
                    {frame: RegisteredCamera(self.poses[frame, :3].tolist(), turns[frame], 3) for frame in clip},
                )
            ]
            for clip in clips
        ]

    def get_label_sources(self) -> dict[str, str]:
        return super().get_label_sources() | {"poses": "none" if self.poses is None else "truth"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory from `wayfare generate`; its training houses are used")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tours", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=90)
    options = parser.parse_args()
    meshes = sorted(options.data.glob("scene_datasets/mp3d/*_seen_*/*.glb"))[: options.tours]
    model_options = dict.fromkeys(("scorer", "detector", "depth"), "truth") | {"check_objects": False}
    common = {"videos": (options.data,), "out": options.out, "fps": 3.0, "fov": FOV, "quiet": True, **model_options}
    with lock_tours_directory(TourConfig(**common), {}), tempfile.TemporaryDirectory() as scratch:
        for index, mesh in enumerate(meshes):
            tour = plan_tour(mesh, options.seconds, 3, index)
            config = TourConfig(**common, rooms=tuple(sorted({room.name for room in tour.facts.rooms if room.name})))
            video = Path(scratch) / "tour.mp4"
            directory = options.out / "videos" / mesh.stem
            if not (directory / "trajectories.json").is_file():
                render_tour(tour, video, Camera(256, 192, FOV), config.fps)
            job = GroundTruthJob(video, directory, config, GroundTruthModels(config, tour), None)
            job.poses = None if index % 2 else tour.poses
            job.run(mesh.stem)
        summary = write_tours_summary(options.out, [])
    write_tour_pages(options.out, summary)
    print(summary.total)


if __name__ == "__main__":
    main()
