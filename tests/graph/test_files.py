import json
import math
import shutil

import msgspec
import numpy as np
import pytest

from wayfare.checks.dataset_check import check_data
from wayfare.envs import EnvConfig, open_environment
from wayfare.envs.builders import build_dataset
from wayfare.errors import InputError
from wayfare.runs import EvalConfig, evaluate
from wayfare.sim.graph import ViewpointGraph
from wayfare.tasks import PRESETS, load_dataset

VIEWPOINT_NAMES = "abcdefg"


def edit_json(path, change):
    payload = json.loads(path.read_text())
    change(payload)
    path.write_text(json.dumps(payload))


def observe_at_goal(data, task, sensors, **options):
    config = EnvConfig(task=task, data=data, **options)
    dataset = build_dataset(config, PRESETS[task])
    with open_environment(PRESETS[task], dataset, 1, sensors, config) as env:
        env.reset([0], dataset.episodes[:1])
        for _ in range(3):
            env.step([0], env.expert([0]))
        observation = {name: values[0] for name, values in env.observe([0]).items()}
        assert observation in env.get_observation_space()
        env.step([0], env.expert([0]))
        return observation, env.record(0)


def write_features(path, names=VIEWPOINT_NAMES, shape=(36, 5)):
    h5py = pytest.importorskip("h5py")
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name in names:
            file[f"flat_{name}"] = np.full(shape, ord(name), np.float16)
    return path


@pytest.mark.parametrize(
    ("episodes", "graphs"),
    [
        ("datasets/R2R/R2R_val_unseen.json", "connectivity"),
        ("tasks/R2R/data/R2R_val_unseen.json", "connectivity"),
        ("R2R/annotations/R2R_val_unseen_enc.json", "R2R/connectivity"),
        ("datasets/R2R/annotations/R2R_val_unseen_enc.json", "datasets/R2R/connectivity"),
    ],
)
def test_supported_layouts_are_found(flat, tmp_path, episodes, graphs):
    data = tmp_path / "other"
    shutil.copytree(flat / "connectivity", data / graphs)
    (data / episodes).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(flat / "R2R/R2R_val_unseen_enc.json", data / episodes)
    first, second = load_dataset(PRESETS["r2r"], data, "val_unseen").episodes
    assert (first.id, second.id, second.instruction) == ("1_0", "1_1", "Va.")
    assert first.goals == [(8, 0, -4)]
    assert [finding.subject for finding in check_data(data) if finding.level == "ok"] == ["r2r val_unseen"]


def test_first_release_box_directory_gives_same_goals(flat):
    boxes = flat / "REVERIE/BBoxes.json"
    (flat / "REVERIE/BBox").mkdir()
    for key, visible_boxes in json.loads(boxes.read_text()).items():
        (flat / f"REVERIE/BBox/{key}.json").write_text(json.dumps({key[-1]: visible_boxes}))
    boxes.unlink()
    assert load_dataset(PRESETS["reverie"], flat, "val_unseen").episodes[0].graph.ends == ("c", "e")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("connectivity/flat_connectivity.json", None, r"Episode flat/1_7_0 has no graph.*flat_connectivity.json"),
        (
            "connectivity/flat_connectivity.json",
            lambda payload: payload[0]["unobstructed"].pop(),
            "viewpoint a needs 9 entries",
        ),
        (
            "connectivity/flat_connectivity.json",
            lambda payload: payload[0]["unobstructed"].__setitem__(1, False),
            "b to a but not",
        ),
        (
            "connectivity/flat_connectivity.json",
            lambda payload: payload[1].update(included=False),
            "flat/1_7_0 has viewpoint b",
        ),
        ("connectivity/flat_connectivity.json", lambda payload: payload[0]["pose"].pop(), r"\$\[0\].pose"),
        (
            "REVERIE/REVERIE_val_unseen_enc.json",
            lambda payload: payload[0]["path"].append("lone"),
            "flat/1_7_0 has a goal that",
        ),
        (
            "REVERIE/REVERIE_val_unseen_enc.json",
            lambda payload: payload[0].update(objId=8),
            "flat/1_7_0 seeks object 8",
        ),
        ("REVERIE/REVERIE_val_unseen_enc.json", lambda payload: payload[0].update(heading=math.nan), "heading"),
        ("REVERIE/REVERIE_val_unseen_enc.json", lambda payload: payload[0].update(scan="../flat"), "scan"),
        ("REVERIE/REVERIE_val_unseen_enc.json", lambda payload: payload.append(payload[0]), "flat/1_7_0 2 times"),
        ("REVERIE/BBoxes.json", lambda payload: payload["flat_e"]["3"].update(visible_pos=[36]), "flat_e.*visible_pos"),
    ],
)
def test_invalid_file_error_names_cause(flat, file, change, message):
    if change:
        edit_json(flat / file, change)
    else:
        (flat / file).unlink()
    with pytest.raises(InputError, match=message):
        load_dataset(PRESETS["reverie"], flat, "val_unseen")


def test_graph_round_trips_through_json(flat, tmp_path):
    graph = ViewpointGraph.load(flat / "connectivity/flat_connectivity.json")
    (tmp_path / "again.json").write_bytes(graph.to_json())
    assert ViewpointGraph.load(tmp_path / "again.json").digest == graph.digest and "out" not in graph.names


def test_navillm_features_are_found_and_indexed_by_viewpoint(flat):
    write_features(flat / "eva_features/mp3d_EVA02-CLIP-L-14-336.hdf5")
    features = observe_at_goal(flat, "r2r", ["features", "object_features"])[0]["features"]
    assert features.shape == (36, 5) and features.dtype == np.float32 and (features == ord("e")).all()


@pytest.mark.parametrize(
    ("feature_options", "message"),
    [({"names": "abcdeg"}, "no key `flat_f`, a viewpoint that episode flat/1_0"), ({"shape": (12, 5)}, r"\[36, D\]")],
)
def test_invalid_features_are_rejected_before_first_step(flat, tmp_path, feature_options, message):
    features = write_features(tmp_path / "mine.hdf5", **feature_options)
    with pytest.raises(InputError, match=message):
        evaluate(EvalConfig(task="r2r", agent="expert", data=flat, features=features, out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


class FeatureAgent:
    sensors = ("features",)

    def act(self, observation):
        return 0


def test_changed_or_ambiguous_feature_files_are_rejected(flat, tmp_path):
    config = EvalConfig(task="r2r", agent=FeatureAgent, data=flat, out=tmp_path / "run")
    write_features(flat / "R2R/features/vit.hdf5")
    evaluate(config)
    write_features(flat / "R2R/features/vit.hdf5", shape=(36, 6))
    with pytest.raises(InputError, match=r"different run.*features"):
        evaluate(config)
    write_features(flat / "R2R/features/clip.hdf5")
    with pytest.raises(InputError, match=r"clip.hdf5 and .*vit.hdf5. Give --features"):
        evaluate(config)


OBJECTS = {"obj_ids": ["7", "3"], "directions": [[math.pi / 2, 0.05], [math.pi, 0]]}


def pack_array(values):
    """Store an array as msgpack-numpy does."""
    values = np.array(values, np.float32)
    return {b"nd": True, b"type": values.dtype.str, b"kind": b"", b"shape": values.shape, b"data": values.tobytes()}


@pytest.mark.parametrize(
    ("task", "store", "boxes"),
    [
        ("reverie", "hdf5", {"sizes": [[320, 120]] * 2}),
        ("soon", "hdf5", {"bboxes": [[100, 100, 400, 250]] * 2}),
        ("reverie", "lmdb", {"centers": OBJECTS["directions"], "bboxes": [[9, 9, 320, 120]] * 2}),
        ("soon", "lmdb", {"2d_centers": OBJECTS["directions"], "xyxy_bboxes": [[0, 0, 112, 56]] * 2}),
    ],
)
def test_objects_load_from_duet_and_navillm_feature_files(flat, task, store, boxes):
    features = [[1, 2, 3], [4, 5, 6]]
    if store == "hdf5":
        directory = flat / task.upper() / "features"
        directory.mkdir()
        with pytest.importorskip("h5py").File(directory / "objects.hdf5", "w") as file:
            file.create_dataset("flat_e", data=features).attrs.update(OBJECTS | boxes)
    else:
        directory = flat / f"obj_features/{task}_obj_feat"
        directory.mkdir(parents=True)
        fields = {name: pack_array(values) for name, values in (boxes | {"fts": features}).items()}
        with pytest.importorskip("lmdb").open(str(directory)) as handle, handle.begin(write=True) as transaction:
            transaction.put(b"flat_e", msgspec.msgpack.encode(fields | {"obj_ids": OBJECTS["obj_ids"]}))
    observation, record = observe_at_goal(flat, task, ["object_features"])
    assert observation["object_features"][:3].tolist() == [*features, [0, 0, 0]]
    expected = [[0, 0.05, 0.5, 0.25], [-math.pi / 2, 0, 0.5, 0.25]]
    np.testing.assert_allclose(observation["object_geometry"][:2], expected, atol=1e-6)
    assert record.walk.object_id == "7" and record.metrics["rgs"] == 1
