"""RoomTour3D's annotations, in the layout that its loaders read."""

import collections
import json
import math
import pickle

import numpy as np
import pytest

from wayfare.data.tours import read_tours
from wayfare.data.tours.roomtour3d import ACTIONS_FILE, DESCRIPTIONS_FILE, GEOMETRY_FILE
from wayfare.errors import InputError


def format_view_name(frame):
    return f"a_b-c_output_frame_{frame:04d}.png"


WALK = {"path_id": 1, "videoId": "a_b-c", "path": [format_view_name(k) for k in (1, 7, 13, 19)], "heading": 0}
WALK |= {"instructions": ["Go left.", "Turn."], "optView": format_view_name(13), "longId": "a_b-c_0|13%40%41"}


def write_annotations(directory, *walks, protocol=4):
    described = {"videoId": "a_b-c", "seqence_id": 0, "type": "video_desc"}
    described["image_info"] = [{"image_id": f"output_frame_{k:04d}.png"} for k in (13, 1, 7)]
    described["annotation"] = [{"question_id": 0, "question": "What?", "answers": ["A sofa."]}]
    (directory / DESCRIPTIONS_FILE).write_text(json.dumps([described]))
    (directory / ACTIONS_FILE).write_text(json.dumps(walks))
    cameras = collections.defaultdict(dict)
    for k in (1, 7, 13, 19, 40, 41):
        cameras["a_b-c_0"][k] = {"pos": np.array([1.0, k, 3.0]), "yaw": np.float32(270), "pitch": np.float64(-30)}
    (directory / GEOMETRY_FILE).write_bytes(pickle.dumps(cameras, protocol))
    return directory


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_annotations_are_sorted_and_converted_to_radians(tmp_path, protocol):
    skipped = WALK | {"optView": format_view_name(1)}, WALK | {"path": WALK["path"][:3]}
    directory = write_annotations(tmp_path, WALK, *skipped, WALK | {"longId": "unknown|13%40"}, protocol=protocol)
    (description,), actions = read_tours(directory, frames=tmp_path / "pictures")
    assert [item.frame for item in description.views] == [1, 7, 13] and description.text == "A sofa."
    assert description.views[0].image == str(tmp_path / "pictures/a_b-c/output_frame_0001.png")
    assert [(item.instruction, item.has_geometry) for item in actions[1:3]] == [("Turn.", True), ("Go left.", False)]
    (decision,) = actions[0].decisions
    assert len(actions) == 4 and decision.step == 1 and [item.frame for item in decision.negatives] == [40, 41]
    assert actions[0].path[1].pose == pytest.approx((1, 3, -7, math.pi / 2, -math.pi / 6))


def test_pickle_with_other_than_plain_data_is_rejected(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return (tmp_path / "made").mkdir, ()

    for content in (
        pickle.dumps(CreatesDirectory()),
        pickle.dumps(np.array([None])),
        pickle.dumps([1]),
        b"\x80\x04cut",
    ):
        (write_annotations(tmp_path, WALK) / GEOMETRY_FILE).write_bytes(content)
        with pytest.raises(InputError, match=GEOMETRY_FILE):
            read_tours(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "overrides", [{"videoId": "../up"}, {"longId": "13,40"}, {"optView": format_view_name(2)}, {"path": 3}]
)
def test_invalid_field_is_named_in_error(tmp_path, overrides):
    with pytest.raises(InputError, match=rf"{ACTIONS_FILE}.*{next(iter(overrides))}"):
        read_tours(write_annotations(tmp_path, WALK | overrides))


def test_unrecognized_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="wayfare tour"):
        read_tours(tmp_path)
