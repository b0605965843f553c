"""VL-LN's traj_data format: writing, reading and errors for corrupt files."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from wayfare.actions import FORWARD, LEFT, STOP
from wayfare.agents.vlm import DialogTurn
from wayfare.data import ExportConfig, export_demonstrations
from wayfare.data.demonstrations import read_demonstrations
from wayfare.errors import InputError
from wayfare.tasks import PRESETS

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

TABLE_PATH = "data/chunk-000/episode_000000.parquet"
IMAGE_PATH = "videos/chunk-000/observation.images.rgb.125cm_30deg/episode_000000_3.png"


@pytest.fixture(scope="module")
def export_config(dialog_collection, tmp_path_factory):
    """The config of a completed lossless export of the two shortest demonstrations."""
    directory = tmp_path_factory.mktemp("export")
    records = shutil.copytree(dialog_collection, directory / "collection") / "records.jsonl"
    records.write_bytes(b"".join(sorted(records.read_bytes().splitlines(keepends=True), key=len)[:2]))
    config = ExportConfig(collection=records.parent, out=directory / "traj_data", format="png", quiet=True)
    export_demonstrations(config)
    return config


@pytest.fixture
def scan_directory(export_config, tmp_path):
    """The one dataset in a copy of that export."""
    return next(shutil.copytree(export_config.out, tmp_path / "copy").glob("*/meta")).parent


def test_export_round_trip(export_config):
    pairs = list(
        zip(read_demonstrations(export_config.collection), read_demonstrations(export_config.out), strict=True)
    )
    assert len(pairs) == 2
    for rendered, stored in pairs:
        for name in ("key", "scan", "instruction", "dialog"):
            assert getattr(rendered, name) == getattr(stored, name)
        assert rendered.task.body == stored.task.body and stored.dialog
        assert np.array_equal(rendered.actions, stored.actions) and np.array_equal(rendered.poses, stored.poses)
        assert all(map(np.array_equal, rendered.pixel_goals(), stored.pixel_goals()))
        for tilt in (0, 30):
            one, other = (trajectory.frames(np.s_[::3], ("rgb", "depth"), tilt) for trajectory in (rendered, stored))
            assert np.array_equal(one["rgb"], other["rgb"])
            assert np.abs(one["depth"] - other["depth"]).max() * 10 < 0.00051


def test_exported_pixel_goals_unproject_to_future_poses(scan_directory):
    """VL-LN's conventions: millimetres, optical to episodic poses, and the action that led to each frame."""
    rows = pq.read_table(scan_directory / TABLE_PATH).to_pydict()
    poses = np.array(rows["pose.125cm_30deg"])
    focal = 48 / np.tan(np.radians(39.5))
    errors = []
    assert rows["action"][0] == -1 and np.allclose(poses[0, :3, 2:], [[0.866, 0], [0, 0], [-0.5, 1.25]], atol=1e-3)
    moved = np.linalg.norm(np.diff(poses[:, :3, 3], axis=0), axis=1) > 0
    assert (moved == (np.array(rows["action"][1:]) == FORWARD)).all()
    assert rows["action"][1] == LEFT and poses[1, 1, 2] > 0.4
    for step, ((u, v), ahead) in enumerate(
        zip(rows["goal.125cm_30deg"], rows["relative_goal_frame_id.125cm_30deg"], strict=True)
    ):
        if ahead > 0:
            name = f"videos/chunk-000/observation.images.depth.125cm_30deg/episode_000000_{step}.png"
            z = np.array(Image.open(scan_directory / name))[v, u] / 1000
            point = poses[step] @ [(u - 47.5) * z / focal, (v - 35.5) * z / focal, z, 1]
            errors.append(np.linalg.norm((point - poses[step + ahead, :, 3])[:2]))
    assert len(errors) > 10 and max(errors) < 0.11


def test_stored_frames_resize_but_reject_other_camera_poses(export_config):
    full = read_demonstrations(export_config.out)[0]
    half = read_demonstrations(export_config.out, PRESETS["iign"].with_camera(width=48, height=36))[0]
    assert half.frames([0], ("rgb", "depth"))["depth"].shape == (1, 36, 48, 1)
    assert np.array_equal(half.pixel_goals().pixels, full.pixel_goals().pixels // 2)
    with pytest.raises(InputError, match="cannot provide sensor 'rgb'"):
        read_demonstrations(export_config.out, PRESETS["r2r-ce"])[0].frames([0])
    with pytest.raises(InputError, match=r"no column `goal\.125cm_45deg`"):
        full.pixel_goals(look_down=45)
    with pytest.raises(InputError, match=r"no column `goal\.88cm_30deg`"):
        read_demonstrations(export_config.out, PRESETS["objectnav"])


def test_export_resumes_and_rejects_changed_settings(export_config, scan_directory):
    config = replace(export_config, out=scan_directory.parent)
    table = (scan_directory / TABLE_PATH).read_bytes()
    for deleted_path in (TABLE_PATH, IMAGE_PATH):
        (scan_directory / deleted_path).unlink()
    (existing_image := scan_directory / IMAGE_PATH.replace("000000_3", "000001_3")).write_bytes(b"mine")
    export_demonstrations(config)
    assert (
        (scan_directory / TABLE_PATH).read_bytes() == table
        and (scan_directory / IMAGE_PATH).is_file()
        and existing_image.read_bytes() == b"mine"
    )
    with pytest.raises(InputError, match="holds a different export"):
        export_demonstrations(replace(config, look_down=45))
    with pytest.raises(InputError, match="is in use"):
        export_demonstrations(replace(config, out=export_config.collection))


def test_export_refuses_another_mesh_and_overwrite_starts_again(export_config, scan_directory):
    config = replace(export_config, out=scan_directory.parent)
    assert export_demonstrations(config)["reused_episodes"] == 2
    path = config.out / "fingerprints.json"
    (version,) = json.loads(path.read_text())
    (label,) = (label for label in version["fingerprint"] if label.startswith("mesh "))
    version["fingerprint"][label] = "0" * 32
    path.write_text(json.dumps([version]))
    with pytest.raises(InputError, match=f"{label} has changed"):
        export_demonstrations(config)
    assert (
        export_demonstrations(replace(config, overwrite=True, depth=False, resolution=(16, 12)))["reused_episodes"] == 0
    )
    assert not list(scan_directory.glob("videos/*/*.depth.*"))


def test_camera_height_with_only_tilted_views_is_refused_when_opened(scan_directory):
    for path in scan_directory.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        names = [name.replace("125cm_0deg", "60cm_15deg").replace("125cm", "60cm") for name in table.column_names]
        pq.write_table(table.rename_columns(names), path)
    (scan_directory / "meta/info.json").unlink()
    task = PRESETS["iign"]
    task = replace(task, sensors=tuple(replace(sensor, height=0.6) for sensor in task.sensors))
    with pytest.raises(InputError, match=r"no level view `60cm_0deg`.*only 60cm_15deg, 60cm_30deg"):
        read_demonstrations(scan_directory, task)


def corrupt_column(name, change):
    def damage(scan_directory):
        columns = pq.read_table(scan_directory / TABLE_PATH).to_pydict()
        values = change(columns.pop(name))
        pq.write_table(pa.table(columns | ({name: values} if values else {})), scan_directory / TABLE_PATH)

    return damage


def corrupt_file(name, change):
    return lambda scan_directory: (scan_directory / name).write_bytes(change((scan_directory / name).read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (corrupt_column("action", lambda _: None), r"episode_000000\.parquet has no column `action`"),
        (corrupt_column("goal.125cm_30deg", lambda _: None), r"has no column `goal\.125cm_30deg`"),
        (corrupt_column("relative_goal_frame_id.125cm_30deg", lambda _: None), "has no column `relative_goal_frame_id"),
        (corrupt_column("action", lambda rows: [*rows[:4], 9, *rows[5:]]), "row 4 of column `action`"),
        (corrupt_column("action", lambda rows: [*rows[:-1], None]), "column `action` is not finite"),
        (corrupt_column("goal.125cm_30deg", lambda rows: [[96, 0]] * len(rows)), "is not a pixel of the image"),
        (corrupt_column("pose.125cm_0deg", lambda rows: [[1.0]] * len(rows)), r"not numbers of shape \[4, 4\]"),
        (corrupt_file(TABLE_PATH, lambda content: content[:900]), "not a complete Parquet file"),
        (corrupt_file(IMAGE_PATH, lambda content: content[:200]), r"episode_000000_3\.png cannot be read"),
        (corrupt_file("meta/episodes.jsonl", lambda content: content[:-20]), "line 2, is not valid JSON"),
        (corrupt_file("meta/episodes.jsonl", lambda content: content.splitlines()[0]), "lists 1 episodes"),
        (corrupt_file("meta/episodes.jsonl", lambda content: content.replace(b'"length":', b'"length":1')), "`length`"),
        (corrupt_file("meta/episodes.jsonl", lambda content: content.replace(b"oracle", b"navigator")), "`dialogs`"),
        (lambda scan_directory: (scan_directory / TABLE_PATH).unlink(), r"episode_000000\.parquet is missing"),
        (lambda scan_directory: (scan_directory / IMAGE_PATH).unlink(), r"episode_000000_3\.png is missing"),
        (lambda scan_directory: shutil.rmtree(scan_directory / "meta"), r"episodes\.jsonl cannot be read"),
        (lambda scan_directory: scan_directory.with_name("other.tar.gz").touch(), "has not been unpacked"),
        (corrupt_file("meta/info.json", lambda content: content.replace(b'"version": 1', b'"version": 2')), "is newer"),
        (corrupt_file("meta/info.json", lambda content: content.replace(b'"scan":', b'"x": 0, "scan":')), "field `x`"),
        (shutil.rmtree, "has neither"),
    ],
)
def test_corruption_error_names_file_and_cause(export_config, tmp_path, damage, message):
    output_directory = shutil.copytree(export_config.out, tmp_path / "copy", ignore=shutil.ignore_patterns("*.depth.*"))
    damage(next(output_directory.glob("*/meta")).parent)
    with pytest.raises(InputError, match=message):
        read_demonstrations(output_directory)[0].frames([3], look_down=30)


def test_read_upstream_layout(tmp_path):
    scan_directory = tmp_path / "mp3d_split1" / "17DRP5sb8fy"
    yaws = np.radians([0, 30, 30])
    poses = [
        [[np.sin(yaw), 0, np.cos(yaw), x], [-np.cos(yaw), 0, np.sin(yaw), y], [0, -1, 0, 1.25], [0, 0, 0, 1]]
        for yaw, (x, y) in zip(yaws, [(0, 0), (0, 0), (0.2165, 0.125)], strict=True)
    ]
    messages = [("navigator", "Is it this?", 2), ("oracle", "Yes", 2), ("navigator", "Room?", 0), ("oracle", "Den", 0)]
    row = {"episode_index": 1002, "length": 3, "tasks": ["Go; then stop.<INSTRUCTION_SEP>Walk."]}
    row["dialogs"] = [{"role": role, "message": text, "true_idx": at, "nav_idx": 7} for role, text, at in messages]
    for part in ("meta", "data/chunk-001"):
        (scan_directory / part).mkdir(parents=True)
    (scan_directory / "meta/episodes.jsonl").write_text(json.dumps(row))
    columns = {
        "action": [-1, LEFT, FORWARD],
        "pose.125cm_0deg": poses,
        "goal.125cm_30deg": [[-1, -1], [5, 7], [-1, -1]],
    }
    columns["relative_goal_frame_id.125cm_30deg"] = [-1, 1, -1]
    pq.write_table(pa.table(columns), scan_directory / "data/chunk-001/episode_001002.parquet")
    for tilt in (0, 30):
        (directory := scan_directory / f"videos/chunk-001/observation.images.rgb.125cm_{tilt}deg").mkdir(parents=True)
        for step in range(3):
            Image.new("RGB", (16, 12), (200, tilt, 50 * step)).save(directory / f"episode_001002_{step}.jpg")
    first, second = read_demonstrations(tmp_path)
    assert (first.instruction, second.instruction, first.scan) == ("Go; then stop.", "Walk.", "17DRP5sb8fy")
    assert first.actions.tolist() == [LEFT, FORWARD, STOP] and first.task.body.turn == 30
    assert first.dialog == [DialogTurn(0, "Room?", "Den"), DialogTurn(2, "Is it this?", "Yes")]
    assert np.allclose(first.poses[2], [-0.125, 0, -0.2165, np.pi / 6, 0], atol=1e-5)
    assert first.pixel_goals([1]).pixels.tolist() == [[5, 7]]
    assert np.allclose(first.frames([2], look_down=30)["rgb"], (200, 30, 100), atol=3)
