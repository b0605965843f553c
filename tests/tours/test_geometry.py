"""Merging, levelling, turning points and candidates, on walks whose truth is known."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from wayfare.data.tours.camera_path import stitch_camera_path
from wayfare.data.tours.captions import (
    assign_depth_bands,
    build_caption,
    densify_depth,
    smooth_rooms,
    suppress_overlapping_boxes,
)
from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.merging import (
    Reconstruction,
    RegisteredCamera,
    compute_upright_poses,
    merge_reconstructions,
    select_consistent_parts,
    split_overlapping,
)
from wayfare.data.tours.templates import build_captioned_steps, format_instruction
from wayfare.data.tours.turns import find_routes, find_turns
from wayfare.data.video.visual_odometry import FrameMotion
from wayfare.models.perception.config import DetectionBox
from wayfare.sim.angles import wrap_angle

CONFIG = TourConfig(videos=("unused",), out="unused")
STRAIGHT = [(0, 0.125)] * 36
MOVES = np.array([*STRAIGHT, *[(np.pi / 16, 0)] * 8, *STRAIGHT, *[(-np.pi / 24, 0.125)] * 12, *STRAIGHT])
"""Radians and metres a frame: a left turn on the spot, then a right one on the move."""
YAWS = MOVES[:, 0].cumsum()
POSITIONS = np.cumsum(MOVES[:, 1:] * np.column_stack([-np.sin(YAWS), 0 * YAWS, -np.cos(YAWS)]), axis=0)
MOTIONS = [FrameMotion(yaw, step, True) for yaw, step in MOVES]
SHOT = range(len(MOVES))


def build_reconstruction(frames, seed):
    """Part of the walk, looking down a little, in axes and units of its own."""
    rng = np.random.default_rng(seed)
    turn = Rotation.from_quat(rng.normal(size=4))
    scale = rng.uniform(0.2, 5)
    shift = rng.normal(size=3)
    cameras = turn * Rotation.from_euler("YX", np.column_stack([YAWS, np.full(len(YAWS), np.pi - 0.4)]))
    centers = scale * turn.apply(POSITIONS) + shift
    rotations = cameras.as_quat()
    return Reconstruction(
        "",
        70,
        {index: RegisteredCamera(centers[index].tolist(), rotations[index].tolist(), 3 * scale) for index in frames},
    )


def test_clips_cover_shot_with_overlap():
    for length in range(1, 400, 7):
        clips = split_overlapping(range(5, 5 + length), 60, 10)
        assert (clips[0].start, clips[-1].stop) == (5, 5 + length) and max(map(len, clips)) <= 60
        assert all(a.stop - b.start >= 10 for a, b in itertools.pairwise(clips))


@pytest.mark.parametrize("seed", range(3))
def test_merge_recovers_ground_truth_poses(seed):
    parts = range(25), range(12, 43), range(37, 75), range(60, len(SHOT))
    (whole,) = merge_reconstructions(
        [build_reconstruction(frames, 10 * seed + index) for index, frames in enumerate(parts)]
    )
    poses = compute_upright_poses(whole, fps=6, speed=0.75)
    assert pdist(poses[:, :3]) == pytest.approx(pdist(POSITIONS), abs=0.02)
    assert poses[:, 3] - poses[0, 3] == pytest.approx(YAWS, abs=0.01)
    assert poses[:, 4] == pytest.approx(-0.4, abs=0.02) and np.ptp(poses[:, 1]) < 0.15


def test_merge_tolerates_small_drift():
    def build_corridor(frames, bow):
        positions = {index: [bow * ((index - 50) / 10) ** 2, 0, 0.25 * index] for index in frames}
        return Reconstruction(
            "", 70, {index: RegisteredCamera(position, [0, 0, 0, 1], 2) for index, position in positions.items()}
        )

    first = build_corridor(range(66), 0)
    assert [len(merge_reconstructions([first, build_corridor(range(35, 90), bow)])) for bow in (0.15, 0.6)] == [1, 2]


def test_merge_rejects_inconsistent_or_barely_overlapping_reconstructions():
    first = build_reconstruction(range(60), 0)
    second = build_reconstruction(range(40, 100), 1)
    bent = second._replace(cameras=second.cameras | build_reconstruction(range(40, 50), 2).cameras)
    assert [len(item.cameras) for item in merge_reconstructions([first, bent])] == [60, 40]
    assert len(merge_reconstructions([first, build_reconstruction(range(57, 100), 1)])) == 2


def test_reconstruction_inconsistent_with_optical_flow_is_rejected():
    turning = build_reconstruction(range(78, 94), 0)
    assert select_consistent_parts(turning, MOTIONS, 70) == [turning]
    assert not select_consistent_parts(turning, [FrameMotion(-yaw, step, True) for yaw, step in MOVES], 70)
    assert not select_consistent_parts(turning._replace(fov=5), MOTIONS, 70)


def test_misregistered_segment_is_split_off():
    whole = build_reconstruction(SHOT, 0)
    whole.cameras.update(build_reconstruction(range(10, 30), 1).cameras | build_reconstruction([60], 2).cameras)
    right, wrong = select_consistent_parts(whole, MOTIONS, 70)
    assert list(wrong.cameras) == list(range(10, 30)) and len(right.cameras) == len(SHOT) - 21


@pytest.mark.parametrize("placed", [SHOT, range(0), range(20, 75)])
def test_turns_and_candidates_with_all_some_or_no_poses(placed):
    walk = stitch_camera_path(SHOT, MOTIONS, [build_reconstruction(placed, 0)] if placed else [], CONFIG)
    left, right = find_turns(walk, CONFIG)
    assert 35 <= left.peak <= 44 and 79 <= right.peak <= 92
    assert np.degrees([left.angle, right.angle]) == pytest.approx([90, -90], abs=10)
    routes = find_routes(walk, [left, right], CONFIG)
    assert routes and any(route.negatives[-1] for route in routes)
    for path, negatives, is_placed in routes:
        assert 4 <= len(path) <= 6 and is_placed == set(path).issubset(placed)
        assert not is_placed or set(itertools.chain(*negatives)).issubset(placed)
        for here, positive, wrong in zip(path, path[1:], negatives, strict=False):
            assert all(abs(wrap_angle(YAWS[index] - YAWS[positive])) > 0.78 for index in wrong)
            assert all(np.linalg.norm(POSITIONS[index] - POSITIONS[here]) < 2.6 for index in wrong)
    path = routes[0].path
    captions = [
        build_caption(index, "hallway" if index < 40 else "kitchen", [DetectionBox("sink", 1, (0, 0, 1, 1))], ["near"])
        for index in path
    ]
    text = format_instruction(build_captioned_steps(walk, path, captions), np.random.default_rng(0))
    assert text.index("left") < text.index("into the kitchen") < text.index("near the sink") and "right" not in text


def test_outlier_camera_is_interpolated():
    whole = build_reconstruction(SHOT, 0)
    whole.cameras[15] = whole.cameras[70]
    assert pdist(stitch_camera_path(SHOT, MOTIONS, [whole], CONFIG).poses[:, :3]) == pytest.approx(
        pdist(POSITIONS), abs=0.05
    )


def test_room_smoothing_ignores_single_outlier():
    assert smooth_rooms(np.eye(3)[[0, 0, 0, 2, 0, 0, 1, 1, 1]]) == [0] * 6 + [1] * 3


def test_boxes_get_sides_and_bands_from_depth_image_or_points():
    boxes = [
        DetectionBox(name, 0.9, (x, 0.2, x + 0.2, 0.6)) for name, x in (("sofa", 0), ("table", 0.4), ("plant", 0.8))
    ]
    assert set(
        suppress_overlapping_boxes(
            [*boxes, DetectionBox("chair", 0.5, (0, 0.2, 0.2, 0.58)), DetectionBox("flat", 1, (1, 0, 1, 1))]
        )
    ) == set(boxes)
    points = np.random.default_rng(0).random((300, 2))
    for depth in (np.tile(np.arange(50.0), (30, 1)), densify_depth(np.column_stack([points, points[:, 0]]))):
        text = build_caption(0, "office", boxes, assign_depth_bands(boxes, depth)).text
        assert all(item in text for item in ("sofa (left, near)", "table (centre, middle)", "plant (right, far)"))
    assert assign_depth_bands(boxes, None) == [""] * 3
