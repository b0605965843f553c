"""Masks and overlays, against projections worked by hand and against the renderer."""

import math

import numpy as np
import pytest

from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.sim import Camera
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.speaker.compression import CompressionConfig, RouteMotion, compress_trajectory, get_keyframe_indices
from wayfare.speaker.config import SpeakerConfig, ViewConfig
from wayfare.speaker.keyframes import build_keyframes
from wayfare.speaker.routes import load_dataset_routes
from wayfare.speaker.trajectory_prompts import ARROW, ENDPOINT, RIBBON, TrajectoryPrompts
from wayfare.tasks import PRESETS, load_dataset
from wayfare.viz.frames import VideoComposer
from wayfare.viz.scene_context import RunContext

CAMERA = Camera(256, 384, 90)


def build_masks(letters, wall_depth=None, camera=CAMERA):
    """Build the masks of a route on an open floor. `wall_depth` is a constant depth for all views."""
    motion = RouteMotion.from_actions(["sflr".index(letter) for letter in letters], EmbodimentConfig(turn=30))
    poses = [[3, 1, -2, 0.7, 0]]
    for meters, degrees in zip(motion.meters, motion.degrees, strict=True):
        yaw = poses[-1][3]
        poses.append(np.add(poses[-1], [-meters * math.sin(yaw), 0, -meters * math.cos(yaw), math.radians(degrees), 0]))
    events = compress_trajectory(motion, CompressionConfig())
    poses = np.array(poses)
    indices = get_keyframe_indices(events)
    depths = None if wall_depth is None else np.full((len(indices), camera.height, camera.width), wall_depth)
    return TrajectoryPrompts(poses, events).build_masks(indices, camera, poses[indices] + [0, 0.75, 0, 0, 0], depths)


def get_bounding_box(mask):
    rows, columns = mask.nonzero()
    return rows.min(), rows.max(), columns.min(), columns.max()


def project_to_row(meters):
    return 192 + 128 * 0.73 / meters


def test_straight_route_draws_ribbon_to_endpoint():
    first, last = build_masks("f" * 12)
    assert get_bounding_box(first[RIBBON]) == pytest.approx((project_to_row(3) - 12, 383, 116, 140), abs=1.6)
    assert get_bounding_box(first[ENDPOINT]) == pytest.approx(
        (project_to_row(3) - 50, project_to_row(3) + 12, 116, 154), abs=1.6
    )
    assert not first[ARROW].any() and not last.any()


def test_ribbon_covers_two_events_and_follows_turn():
    for turn, side in (("l", -1), ("r", 1)):
        _, _, left, right = get_bounding_box(build_masks(f"ffff{turn}ff{turn}ff{turn * 3}fff")[0, RIBBON])
        assert side * ((left + right) / 2 - 128) > 15


def test_wall_occludes_ribbon_and_endpoint():
    hidden = build_masks("f" * 12, wall_depth=1.0)[0]
    assert get_bounding_box(hidden[RIBBON])[0] == pytest.approx(project_to_row(1.2) - 12, abs=4)
    assert not hidden[ENDPOINT].any()
    assert build_masks("f" * 12, wall_depth=2.7)[0, ENDPOINT].any()
    assert (build_masks("f" * 12, wall_depth=0.0) == build_masks("f" * 12)).all()
    assert get_bounding_box(build_masks("f" * 12, wall_depth=0.1)[0, RIBBON])[0] == pytest.approx(
        384 - 32 - 12, abs=1.6
    )


@pytest.mark.parametrize("camera", [CAMERA, Camera(32, 32, 90)])
def test_turn_in_place_draws_directional_arrow(camera):
    left, right = (build_masks(letter * 3, camera=camera)[0] for letter in "lr")
    assert not left[RIBBON].any() and not left[ENDPOINT].any()
    for mask, tip in ((left, 0), (right, -1)):
        heights = np.trim_zeros(mask[ARROW].sum(0))
        assert heights[tip] < heights[-1 - tip]


def test_endpoint_appears_on_four_keyframes_before_last():
    assert build_masks("f" * 128)[:, ENDPOINT].any((1, 2)).tolist() == [False] * 4 + [True] * 4 + [False]


def test_keyframes_have_three_views_masked_overlay_and_exact_cache(data):
    task = PRESETS["r2r-ce"]
    (route,) = load_dataset_routes(task, load_dataset(task, data, "val_unseen", scenes=["scan_small"], limit=1))
    options = {"view": ViewConfig(width=40, height=60), "compression": CompressionConfig(max_keyframes=5)}
    config = SpeakerConfig(**options)
    with_overlay = build_keyframes(route, config)
    without_overlay = build_keyframes(route, SpeakerConfig(overlay=False, **options))
    assert (
        with_overlay.images.shape == (5, 60, 120, 3)
        and with_overlay.masks[..., 40:80].sum() == with_overlay.masks.sum() > 0
    )
    assert ((with_overlay.images != without_overlay.images).any(-1) == with_overlay.masks.any(1)).all()
    route.poses[:, 3] += np.pi / 2
    assert (
        np.abs(
            route.render_views([0], config.view).images[0, :, 40:80] - without_overlay.images[0, :, :40].astype(int)
        ).mean()
        < 1
    )
    route.poses[:, 3] -= np.pi / 2
    rendered, cached = (build_keyframes(route, config, cache=True) for _ in range(2))
    assert (
        rendered.events == cached.events
        and (rendered.images == cached.images).all()
        and (rendered.masks == cached.masks).all()
    )


def test_video_draws_trajectory_prompts(data, tmp_path):
    evaluate(EvalConfig(data=data, split="val_unseen", scenes=("scan_small",), limit=1, agent="expert", out=tmp_path))
    stages = RunContext(tmp_path)
    record = next(read_records(tmp_path))
    plain, with_prompts = (
        next(VideoComposer(stages.task, stages.get_scene_context(record), record, "a", cues=enabled).iter_frames())[0]
        for enabled in (False, True)
    )
    top, bottom, left, right = get_bounding_box((plain != with_prompts).any(-1))
    assert 56 < top < bottom < 536 and 16 < left < right < 496
