"""A data folder in the benchmarks' own formats, round one graph whose answers can be worked out on paper.

          f        In Matterport's frame, x is to the right and y up the page. Headings go clockwise from y.
          |        `out` is joined to a but not included, and `lone` is joined to nothing.
  b---c---e
  |  /
g-a-d
"""

import json
import math

import pytest

PLACES = {"a": (0, 0), "b": (0, 4), "c": (4, 4), "d": (3, 0), "e": (8, 4), "f": (8, 6), "g": (-2, 0)}
PLACES |= {"out": (0, -1), "lone": (20, 20)}
EDGES = [{*pair} for pair in ("ab", "bc", "ad", "dc", "ce", "ef", "ag", ("a", "out"))]


def _write_json(path, payload):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, payload)) if path.suffix == ".jsonl" else json.dumps(payload))


def _build_box(view):
    return {"name": "thing", "visible_pos": [view], "bbox2d": [[288, 216, 64, 48]]}


def _build_sighting(viewpoint, heading):
    corners = {"left_top": (-1, 1), "right_top": (1, 1), "right_bottom": (1, -1), "left_bottom": (-1, -1)}
    target = {name: {"heading": heading + x / 10, "elevation": y / 10} for name, (x, y) in corners.items()}
    return {"image_id": viewpoint, "target": target | {"center": {"heading": heading, "elevation": 0}}}


@pytest.fixture
def flat(tmp_path):
    data = tmp_path / "mes données"
    scan = {"scan": "flat", "unknown": None}
    viewpoints = [
        {
            "image_id": name,
            "pose": [1, 0, 0, x, 0, 1, 0, y, 0, 0, 1, 1.5, 0, 0, 0, 1],
            "included": name != "out",
            "unobstructed": [{name, other} in EDGES for other in PLACES],
        }
        for name, (x, y) in PLACES.items()
    ]
    _write_json(data / "connectivity/flat_connectivity.json", viewpoints)
    route = scan | {"path_id": 1, "path": list("abce"), "heading": 1.6, "instructions": ["Go.", "Va."]}
    _write_json(data / "R2R/R2R_val_unseen_enc.json", [route])
    _write_json(data / "R2R/R2R_test_enc.json", [route | {"path": ["a"]}])
    _write_json(data / "REVERIE/REVERIE_val_unseen_enc.json", [route | {"id": "1_7", "objId": 7}])
    hidden = {"visible_pos": [], "bbox2d": []}
    boxes = {
        "flat_e": {"3": _build_box(0), "7": _build_box(15)},
        "flat_c": {"7": _build_box(15)},
        "flat_f": {"7": hidden},
    }
    _write_json(data / "REVERIE/BBoxes.json", boxes)
    _write_json(data / "SOON/BBoxes.json", boxes)
    search = scan | {"path_id": "5-1", "path": list("abce"), "instructions": [{"full": "Find it."}]}
    sought = search | {"bboxes": [_build_sighting("e", math.pi / 2)]}
    _write_json(data / "SOON/val_unseen_house_enc_pseudo_obj_ade30k_label.jsonl", [sought])
    _write_json(data / "SOON/train_enc_pseudo_obj_ade30k_label.jsonl", [sought])
    _write_json(data / "SOON/test_v2_enc.jsonl", [search | {"path": ["a"]}])
    turns = [{"role": "navigator", "message": "Where? " * 200}, {"role": "oracle", "message": "Up\tthe page"}]
    dialog = {"inst_idx": 9, "target": "lamp", "start_pano": {"pano": "a", "heading": 0}, "dialog_history": turns}
    _write_json(data / "CVDN/val_unseen.json", [scan | dialog | {"planner_path": list("adc"), "end_panos": list("ef")}])
    return data
