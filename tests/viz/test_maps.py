"""Floor plans, fog of war, agent overlays, text layout, and the classification of failures."""

import dataclasses
import json
import math

import numpy as np
import pytest

from wayfare.envs import EnvConfig, Environment
from wayfare.envs.builders import build_dataset, build_task
from wayfare.runs import read_records
from wayfare.sim import Scene
from wayfare.tasks import PRESETS, Episode, Record
from wayfare.viz import colors, text
from wayfare.viz.outcomes import classify_outcome
from wayfare.viz.overlays import OverlayState
from wayfare.viz.scene_context import RunContext, build_map_annotations
from wayfare.viz.topdown import TopDownMap


@pytest.fixture(scope="module")
def scene_and_record(finished_runs):
    record = next(read_records(finished_runs / "talker"))
    return RunContext(finished_runs / "talker").get_scene_context(record), record


def sample_plan(plan, array, points):
    columns, rows = ((points - plan.bounds[0]) / np.ptp(plan.bounds, axis=0) * array.shape[1::-1]).astype(int).T
    return array[rows, columns]


def test_floor_heights_match_annotated_levels(scene_and_record):
    stage, _ = scene_and_record
    house = Scene.load(stage.scene.files.mesh, mesh=False).house
    assert stage.floors == pytest.approx(sorted(level[0][1] for level in house.levels), abs=0.3)


def test_floor_plan_is_aligned_with_navmesh_and_walls(scene_and_record):
    stage, _ = scene_and_record
    points = stage.navmesh.sample(2000, np.random.default_rng(0))
    points = points[np.abs(points[:, 1] - stage.floors[0]) < 0.1][:, ::2]
    plan = stage.get_floor_plan(0)
    assert (sample_plan(plan, plan.image, points)[:, 3] == 255).mean() > 0.99
    assert (sample_plan(plan, plan.walls, points) > 0).mean() < 0.01
    # Pictures hang on walls.
    pictures = np.array([item.bounds for item in stage.scene.house.objects if item.raw_category == "picture"])
    centers = pictures[stage.find_floor_below(pictures) == 0].mean(1)[:, ::2]
    offsets = ((0.06, 0), (-0.06, 0), (0, 0.06), (0, -0.06))
    nearby = [sample_plan(plan, plan.walls, centers + offset) for offset in offsets]
    assert len(centers) and np.any(nearby, 0).mean() > 0.9


def test_distractors_are_other_objects_of_target_category(scene_and_record, house):
    stage, record = scene_and_record
    objects = json.loads(next(house.rglob("object_dict.json")).read_text())
    category = objects[record.episode.targets[0].id]["category"]
    marks = build_map_annotations(record, stage)
    assert len(marks.distractors) == [item["category"] for item in objects.values()].count(category) - 1 > 0
    assert not any(np.allclose(box, marks.targets[0]) for box in marks.distractors)


def test_fog_is_removed_within_field_of_view_and_stays_removed(scene_and_record):
    stage, record = scene_and_record

    def draw_last_map(pose_indices):
        top_down = TopDownMap(stage, record, (600, 450), 79, 0.25)
        for index in pose_indices:
            top_down.reveal_visible_area(index)
        return top_down.render(len(record.actions), OverlayState(record.poses[0]))

    assert (draw_last_map(range(len(record.actions))) != draw_last_map([])).any(2).sum() > 1000
    polygon = TopDownMap(stage, record, (600, 450), 79, 0.25).reveal_visible_area(0)
    rays = polygon[1:] - polygon[0]
    yaw = record.poses[0, 3]
    cosines = rays @ [-math.sin(yaw), -math.cos(yaw)] / np.linalg.norm(rays, axis=1)
    assert np.degrees(np.arccos(cosines.min())) == pytest.approx(79 / 2, abs=1.5)


def test_cached_path_matches_uncached_path(scene_and_record):
    stage, record = scene_and_record
    turns = np.linspace(0, 6 * math.pi, 700)
    spiral = (turns / 8)[:, None] * np.column_stack([np.cos(turns), 0 * turns, np.sin(turns), 0 * turns, 0 * turns])
    record = dataclasses.replace(record, poses=record.poses[0] + spiral, collided=np.zeros(700, bool))

    def draw_path_mask(*indices):
        top_down = TopDownMap(stage, record, (600, 450), 79, 0.25)
        return [(top_down.render(index, OverlayState(record.poses[0])) == colors.PATH).all(2) for index in indices][-1]

    uncached = draw_path_mask(699)
    cached = draw_path_mask(300, 310, 600, 699)
    assert uncached.sum() > 500 and (uncached & cached).sum() > 0.9 * (uncached | cached).sum()


def test_overlays_convert_from_gps_frame_to_world_frame(data):
    config = EnvConfig(data=data, scenes=("scan_small",), limit=5)
    task = build_task(config)
    dataset = build_dataset(config, task)
    with Environment(task, dataset, sensors=()) as env:
        for episode in dataset.episodes:
            env.reset([0], [episode])
            for _ in range(15):
                env.step([0], env.expert([0]))
            gps = env.observe([0])["gps"][0].tolist()
            poses = env.get_trajectory(0)["pose"]
            layers = OverlayState(poses[0])
            grid = {"origin": [gps[0] - 1.0, gps[1] - 0.5], "cell": 0.5, "values": [[0, 0], [0, 0], [0, 99]]}
            layers.apply_extras({"frontiers": [gps], "plan": [gps], "value_map": grid})
            row, column = np.argwhere(layers.value_map.values == 99)[0]
            for position in (layers.frontiers[0], layers.plan[0], layers.value_map.to_world @ (column, row, 1)):
                assert position == pytest.approx(poses[-1, :3:2], abs=1e-3)


def test_overlays_persist_except_detections_and_pixel_goal():
    layers = OverlayState(np.zeros(5))
    layers.apply_extras(
        {"words": "a", "plan": [[0, 0]], "detections": [{"box": [0, 0, 1, 1]}, 7], "pixel_goal": [0, 1]}
    )
    assert len(layers.detections) == 1 and layers.pixel_goal == (0, 1)
    layers.apply_extras({"unknown": 1})
    assert (layers.words, len(layers.plan), layers.detections, layers.pixel_goal) == ("a", 1, [], None)
    layers.apply_extras({"plan": None})
    assert not len(layers.plan)


@pytest.mark.parametrize("words", ["walk past the sofa " * 30, "x" * 500, "走到厨房" * 60, "रसोई में जाएँ। " * 30])
def test_wrap_preserves_text_and_respects_width(words):
    lines = text.wrap_text(words, 16, 300)
    assert "".join(lines).replace(" ", "") == words.replace(" ", "")
    assert max(text.measure_width(line, 16) for line in lines) <= 304
    assert text.wrap_text(words, 16, 300, 2)[-1].endswith("…")


@pytest.mark.parametrize(("one", "other", "joined"), [("क", "ष", "क्ष"), ("క", "ష", "క్ష")])
def test_hindi_and_telugu_have_glyphs_and_are_shaped(one, other, joined):
    missing = text.find_missing_font_support(joined)
    if missing:
        pytest.skip(missing.pop())
    pictures = np.zeros((2, 60, 80, 3), np.uint8)
    for picture, letter in zip(pictures, (one, other), strict=True):
        text.draw_text(picture, letter, 0, 0, 30, (255, 255, 255))
    assert (pictures[0] != pictures[1]).any()
    assert text.measure_width(joined, 30) < 0.8 * text.measure_width(one + other, 30)


def build_failed_record(xs, status="stopped", y=0.0, collided=False):
    """A failed trajectory along x, with the goal at the origin."""
    poses = np.array([(x, y, 0, 0, 0) for x in xs], np.float32)
    start = {"start_position": (xs[0], y, 0), "start_rotation": (0, 0, 0, 1)}
    return Record(
        episode=Episode(id="1", scan="s", scene="s", goals=[(0, 0, 0)], **start),
        seed=0,
        status=status,
        actions=np.ones(len(xs) - 1, np.int8),
        poses=poses,
        distances=np.abs(poses[:, 0]) + 2 * y,
        collided=np.full(len(xs) - 1, collided),
        metrics={"sr": 0.0},
    )


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (build_failed_record([9, 8]), "Never near"),
        (build_failed_record([9, 2]), "Stopped short"),
        (build_failed_record([9, 2, 5]), "Passed the goal"),
        (build_failed_record([9, 0.1, 1]), "Passed the goal"),
        (build_failed_record([9, 19.5]), "Wrong instance"),
        (build_failed_record([9, 19.5], y=3), "Wrong floor"),
        (build_failed_record([9, 19.5], "out_of_steps"), "Out of steps"),
        (dataclasses.replace(build_failed_record([9, 8]), metrics={"sr": 0, "steps": 500}), "Out of steps"),
        (build_failed_record([9] * 40, collided=True), "Stuck"),
        (build_failed_record([9] * 40, "out_of_steps"), "Stuck"),
        (build_failed_record([9] * 40), "Never near"),
        (dataclasses.replace(build_failed_record([9, 8]), distances=np.full(2, np.inf)), "No path"),
        (dataclasses.replace(build_failed_record([9, 0]), metrics={"sr": 1.0}), "Success"),
        (dataclasses.replace(build_failed_record([9, 0]), metrics={"steps": 1}), "Not scored"),
    ],
)
def test_outcome_classification(record, reason):
    target, distractor = np.array([[[[-1, 0, 0], [0, 1, 1]]], [[[20, 0, 0], [21, 1, 1]]]], float)
    assert classify_outcome(PRESETS["iign"], record, target, distractor) == reason


def test_wrap_escapes_control_codes_and_lone_surrogates():
    assert text.wrap_text("a\x1b[2J\ud800\u202e\r\nb", 16, 600) == [r"a\x1b[2J\ud800\u202e b"]
