"""Event-driven compression, on worked examples, random walks and R2R-CE's own routes."""

import numpy as np
import pytest

from wayfare.actions import ASK, LOOK_DOWN, LOOK_UP
from wayfare.errors import InputError
from wayfare.sim.simulator import EmbodimentConfig
from wayfare.speaker.compression import (
    CompressionConfig,
    RouteMotion,
    compress_trajectory,
    get_keyframe_indices,
    group_events,
    segment_actions,
)
from wayfare.speaker.prompts import format_event
from wayfare.tasks import PRESETS, load_dataset

DEFAULT_CONFIG = CompressionConfig()


def parse_motion(letters, turn=30):
    return RouteMotion.from_actions(["sflr".index(letter) for letter in letters], EmbodimentConfig(turn=turn))


def reconstruct_actions(events, body):
    """Reconstruct the actions from the segments' distances and angles only."""
    actions = []
    for segment in (segment for event in events for segment in event):
        turns = round(segment.degrees / body.turn)
        actions += [1] * round(segment.meters / body.step) + [2] * turns + [3] * -turns
    return actions


def test_segments_are_joined_halved_and_grouped():
    events = compress_trajectory(parse_motion("lll" + "f" * 20 + "rfflf" + "rr" + "sfff"), DEFAULT_CONFIG)
    assert list(map(format_event, events)) == [
        "turn left 90 degrees",
        "forward 2.5 m",
        "forward 2.5 m",
        "turn right 30 degrees, forward 0.5 m, turn left 30 degrees, forward 0.25 m",
        "turn right 60 degrees",
    ]
    assert get_keyframe_indices(events) == [0, 3, 13, 23, 28, 30]
    assert [len(event) for event in compress_trajectory(parse_motion("fl" * 7), DEFAULT_CONFIG)] == [6, 6, 2]
    assert len(compress_trajectory(parse_motion("f" * 16), DEFAULT_CONFIG)) == 1


def test_most_similar_keyframe_is_dropped():
    motion = parse_motion("fffllfffrrfff")
    config = CompressionConfig(max_keyframes=5)
    for duplicate_index, expected_keyframes in ((1, [0, 5, 8, 10, 13]), (3, [0, 3, 5, 10, 13]), (5, [0, 3, 5, 8, 13])):
        features = np.eye(6)
        features[duplicate_index] = features[duplicate_index - 1]
        assert (
            get_keyframe_indices(compress_trajectory(motion, config, lambda _, features=features: features))
            == expected_keyframes
        )


@pytest.mark.parametrize("seed", range(12))
def test_random_route_preserves_start_goal_and_actions(seed):
    rng = np.random.default_rng(seed)
    actions = np.repeat(rng.integers(1, 4, 400), rng.geometric(0.25, 400))[: rng.choice([1, 40, 1000])].tolist()
    motion = RouteMotion.from_actions(actions, EmbodimentConfig())
    config = CompressionConfig(max_keyframes=int(rng.choice([2, 5, 32])))
    events = compress_trajectory(motion, config, lambda indices: rng.normal(size=(len(indices), 4)))
    keyframes = get_keyframe_indices(events)
    assert len(keyframes) <= config.max_keyframes and keyframes[-1] == len(actions)
    assert reconstruct_actions(events, EmbodimentConfig()) == actions
    assert group_events(segment_actions(motion, config), keyframes) == events


def test_real_routes_compress_losslessly(real_data):
    episodes = load_dataset(PRESETS["r2r-ce"], real_data, "val_unseen").episodes
    assert len(episodes) == 1839
    for episode in episodes:
        events = compress_trajectory(
            RouteMotion.from_actions(episode.truth.actions, EmbodimentConfig()), DEFAULT_CONFIG
        )
        assert len(events) < 32
        assert [*reconstruct_actions(events, EmbodimentConfig()), 0] == episode.truth.actions


def test_tilts_questions_and_collisions_add_no_motion():
    actions = [LOOK_DOWN, 1, ASK, 1, 1, 1, LOOK_UP, 2, 2, 2, 0]
    poses = np.zeros((12, 5))
    poses[:, 2] = [0, 0, -0.25, -0.25, -0.5, -0.75, *[-0.75] * 6]
    poses[:, 3] = np.radians([170] * 8 + [-160, -130, -100, -100])
    events = compress_trajectory(RouteMotion.from_poses(actions, poses), DEFAULT_CONFIG)
    assert list(map(format_event, events)) == ["forward 0.75 m", "turn left 90 degrees"]
    assert get_keyframe_indices(events) == [0, 7, 10]


def test_stationary_or_overlong_route_is_rejected():
    for motion in (parse_motion(""), parse_motion("sff"), RouteMotion.from_poses([1, 1, ASK], np.zeros((4, 5)))):
        with pytest.raises(InputError, match="no motion"):
            compress_trajectory(motion, DEFAULT_CONFIG)
    with pytest.raises(InputError, match="limit of 10,000"):
        parse_motion("f" * 10_001)
