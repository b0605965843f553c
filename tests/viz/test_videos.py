"""Videos, read back with a decoder."""

import contextlib
import json
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from builders import SMALL_SCENE_PATH

from wayfare.agents.baselines import RandomAgent
from wayfare.cli import main
from wayfare.data.footage import Footage
from wayfare.errors import InputError, WayfareError
from wayfare.runs import EvalConfig, evaluate, read_records
from wayfare.sim import Camera, Scene, render
from wayfare.sim.scene_cache import SceneCache
from wayfare.viz import compare, topdown, videos, write_report, write_videos
from wayfare.viz import frames as frame_composition
from wayfare.viz.encoding import encode_video
from wayfare.viz.frames import VideoComposer, VideoFrame
from wayfare.viz.scene_context import RunContext


def create_short_run(data, out, **settings):
    settings = {"scenes": ("scan_small",), "limit": 2, "max_steps": 3, "agent": "expert"} | settings
    evaluate(EvalConfig(data=data, out=out, quiet=True, **settings))
    return out


def test_video_shows_agent_view_at_vlln_path(runs, house):
    record = min(read_records(runs / "talker"), key=lambda record: len(record.actions))
    (path,) = write_videos(runs / "talker", [record.episode.key])
    assert path == runs / "talker/vis_0" / record.episode.scan / f"{int(record.episode.id):04d}.mp4"
    assert iio.immeta(path, plugin="FFMPEG")["fps"] == 6
    frames = [frame[::4, ::4].astype(int) for frame in iio.imiter(path, plugin="FFMPEG")]
    assert len(frames) > len(record.poses)
    scene = Scene.load(next(house.rglob("*.glb")))
    expected_views = render(scene, Camera(640, 480, 79), record.poses[[0, -1]] + [0, 1.25, 0, 0, 0]).rgb[:, ::4, ::4]
    for frame, view in zip((frames[0], frames[-1]), expected_views, strict=True):
        assert np.abs(frame[14:134, 4:164] - view)[20:100].mean() < 5
    # The question is shown alone for one second, and then with its answer.
    dialog = [frame[140:, 120:] for frame in frames]
    assert np.abs(dialog[5] - dialog[0]).max() < 30 < np.abs(dialog[6] - dialog[5]).max()


def test_episode_selection(runs):
    failed = [record.episode for record in read_records(runs / "random") if not record.metrics["sr"]]
    paths = write_videos(runs / "random", failures=True, limit=2)
    assert [int(path.stem) for path in paths] == [int(episode.id) for episode in failed[:2]]
    assert sorted((runs / "random/vis_0").glob("*/*")) == sorted(paths)
    assert write_videos(runs / "expert", failures=True) == []
    with pytest.raises(InputError, match="no finished episode nope"):
        write_videos(runs / "expert", ["nope"])
    with pytest.raises(InputError, match="1 to 50"):
        write_videos(runs / "expert", fps=float("nan"))


def test_gif_is_reused_unless_overwrite_is_set(data, tmp_path):
    run = create_short_run(data, tmp_path / "a:b 100%d", limit=1)
    (path,) = write_videos(run, format="gif", depth=True)
    assert iio.imread(path, index=0).shape[:2] == (540, 960)
    path.write_bytes(b"kept")
    assert write_videos(run, format="gif", depth=True) == [path] and path.read_bytes() == b"kept"
    assert write_videos(run, format="gif", depth=True, overwrite=True)[0].read_bytes().startswith(b"GIF")


def test_interrupted_video_leaves_no_file(data, tmp_path, monkeypatch):
    def frames(self):
        yield VideoFrame(np.zeros((720, 1280, 3), np.uint8), 0, 0)
        raise KeyboardInterrupt

    monkeypatch.setattr(videos.VideoComposer, "iter_frames", frames)
    with pytest.raises(KeyboardInterrupt):
        write_videos(create_short_run(data, tmp_path))
    assert not list((tmp_path / "vis_0").glob("*/*"))


def test_ffmpeg_failure_leaves_no_file(tmp_path):
    with pytest.raises(WayfareError, match="ffmpeg could not write"):
        encode_video(tmp_path / "a.mp4", [np.zeros((720, 1280, 3), np.uint8)] * 3, (0, 0), 6)
    assert not list(tmp_path.iterdir())


def test_eval_video_resumes_the_same_run(data, tmp_path):
    command = f"eval --agent expert --scenes scan_small --limit 1 --max-steps 3 --data {data} --out {tmp_path}".split()
    main(command)
    identity = (tmp_path / "run.json").read_bytes()
    main([*command, "--video"])
    assert (tmp_path / "run.json").read_bytes() == identity
    assert len(list(tmp_path.glob("vis_0/scan_small/*.mp4"))) == 1


def test_unusual_ids_get_distinct_files_inside_run_directory(data, tmp_path, replace_records):
    run = create_short_run(data, tmp_path / "deep/run")
    episodes = [{"id": "../../../x", "scan": ".."}, {"id": "7"}, {"id": "0007"}, {"id": "7", "role": "follower"}]
    replace_records(run, *({"episode": episode | {"instruction": "<b>\0'\n" * 2000}} for episode in episodes))
    paths = write_videos(run)
    assert len(set(paths)) == 4 and set(tmp_path.rglob("*.mp4")) == set(paths)
    assert {path.resolve().parent.parent for path in paths} == {run / "vis_0"}


def test_malformed_overlays_are_ignored(data, tmp_path):
    run = create_short_run(data, tmp_path)
    rng = random.Random(0)
    stages = RunContext(run)
    record = next(read_records(run))
    atoms = [None, True, "", "a", 0, -1, 0.5, 100, 1e6, -1e6, 1e300, 2**70, [], {}]

    def sample_json(depth=3):
        return (
            rng.choice(atoms)
            if not depth or rng.random() < 0.1
            else [sample_json(depth - 1)] * rng.choice((1, 2, 2, 4))
        )

    for _ in range(40):
        for index in range(3):
            record.extras[index] = {key: sample_json(2) for key in ("words", "frontiers", "plan")} | {
                "pixel_goal": sample_json(1),
                "detections": [
                    {"box": sample_json(1), "label": sample_json(0), "score": sample_json(0)},
                    sample_json(),
                ],
                "value_map": {"origin": sample_json(1), "cell": sample_json(0), "values": sample_json(2)},
            }
        assert (
            sum(1 for _ in VideoComposer(stages.task, stages.get_scene_context(record), record, "title").iter_frames())
            == 4
        )


def test_scene_without_mesh_shows_navmesh_map(data, tmp_path, capsys):
    (path,) = write_videos(create_short_run(data, tmp_path, scenes=("scan_large",), limit=1))
    assert "scan_large has no mesh" in capsys.readouterr().err
    frame = iio.imread(path, index=0, plugin="FFMPEG").astype(int)
    assert (np.abs(frame - (122, 134, 160)).sum(2) < 250).mean() > 0.1
    assert list(write_report(tmp_path).parent.rglob("plan-*.webp"))


@pytest.mark.parametrize("write", [write_videos, write_report])
def test_changed_navmesh_is_refused(data_copy, tmp_path, write):
    run = create_short_run(data_copy, tmp_path / "run")
    shutil.copy(
        data_copy / "scene_datasets/mp3d/scan_large/scan_large.navmesh", data_copy / f"{SMALL_SCENE_PATH}.navmesh"
    )
    with pytest.raises(InputError, match=r"navmesh of scene scan_small has changed since episode scan_small/\d+"):
        write(run)
    assert not list(run.rglob("*.mp4")) + list(run.rglob("*.html"))


def test_changed_mesh_is_refused(runs, house, tmp_path):
    changed = shutil.copytree(house, tmp_path / "changed")
    with next(changed.rglob("*.glb")).open("ab") as mesh:
        mesh.write(b"    ")
    with pytest.raises(InputError, match=r"The mesh of scene \w+ has changed"):
        write_videos(runs / "talker", data=changed)


def test_moved_data_directory(data_copy, tmp_path):
    run = create_short_run(data_copy, tmp_path / "run", limit=1)
    moved = data_copy.rename(tmp_path / "moved")
    assert json.loads((run / "sources.json").read_text())["data"] == str(data_copy)
    with pytest.raises(InputError, match=r"scan_small is no longer at .* --data"):
        write_videos(run)
    assert "1 scenes were not found" in write_report(run).read_text()
    shutil.rmtree(moved / "datasets")
    assert write_videos(run, data=moved)[0].is_file()
    assert "were not found" not in write_report(run, data=moved).read_text()


def test_episode_without_goal_is_rendered_as_unscored(data, tmp_path, replace_records):
    change = {"episode": {"goals": [], "reference_path": None}, "metrics": {"steps": 3}, "distances": [None] * 4}
    replace_records(create_short_run(data, tmp_path), change)
    assert write_videos(tmp_path, failures=True) == [] and write_videos(tmp_path)[0].is_file()
    assert b"Not scored" in (write_report(tmp_path).parent / "report_files/index.js").read_bytes()


def test_video_is_rendered_again_if_record_options_or_mesh_change(data_copy, tmp_path, replace_records):
    run = create_short_run(data_copy, tmp_path / "run", limit=1, max_steps=1)
    (path,) = write_videos(run, fps=1)

    def is_rendered_again(**options):
        path.write_bytes(b"stale")
        write_videos(run, **options)
        return path.read_bytes() != b"stale"

    assert not is_rendered_again(fps=1.0)
    assert is_rendered_again(fps=1, depth=True)
    assert is_rendered_again(fps=1)
    assert list(write_report(run).parent.rglob("*.mp4"))

    replace_records(run, {"episode": {"instruction": "Another instruction."}})
    report = write_report(run)
    assert not list(report.parent.rglob("*.mp4")) and "1 videos do not match" in report.read_text()
    assert is_rendered_again(fps=1)

    # The video showed the mesh, and would now show only the map.
    (data_copy / f"{SMALL_SCENE_PATH}.glb").unlink()
    assert is_rendered_again(fps=1)


def test_video_without_manifest_is_reported_only_for_run_of_released_version(data, tmp_path):
    run = create_short_run(data, tmp_path, limit=1, max_steps=1)
    (path,) = write_videos(run, fps=1)
    shutil.rmtree(run / ".video_manifests")
    assert not list(write_report(run).parent.rglob("*.mp4"))
    (run / "fingerprints.json").unlink()
    assert list(write_report(run).parent.rglob("*.mp4"))
    path.write_bytes(b"unverified")
    assert write_videos(run, fps=1)[0].read_bytes() != b"unverified"


def test_mesh_replaced_after_eviction_is_refused(data_copy, tmp_path):
    agent = RandomAgent()
    agent.sensors = ("rgb",)
    evaluate(EvalConfig(data=data_copy, out=tmp_path / "run", scenes=("scan_small",), limit=1, max_steps=1), agent)
    record = next(read_records(tmp_path / "run"))
    footage = Footage.from_run(tmp_path / "run")
    footage.get_navmesh(record)
    with (data_copy / f"{SMALL_SCENE_PATH}.glb").open("ab") as mesh:
        mesh.write(b"    ")
    footage._library = SceneCache(footage.task.body)
    with pytest.raises(InputError, match="The mesh of scene scan_small has changed"):
        footage.frames(record)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_and_repeat_leave_no_draft_or_process(runs, signal_number):
    run = runs / "expert"
    process = subprocess.Popen([sys.executable, "-m", "wayfare", "video", run, "--limit", "1"], start_new_session=True)
    while not any(run.glob("vis_0/*/.part*/*.mp4")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal_number)
    process.wait(60)
    assert bool(list(run.glob("vis_0/*/.part*"))) == (signal_number == signal.SIGKILL)
    # Stale drafts are removed even by a command that selects no episode.
    write_videos(run, failures=True)
    deadline = time.monotonic() + 30
    while count_live_processes(process.pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not list(run.glob("vis_0/*/*"))


def count_live_processes(session_id):
    count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session = path.read_text().rpartition(") ")[2].split()[:4]
            if int(session) == session_id and state != "Z":
                count += 1
    return count


def test_ground_truth_boxes_are_labeled(house, tmp_path, monkeypatch, replace_records):
    config = {"task": "iign", "scenes": (), "limit": 1, "max_steps": 1, "resolution": (64, 48)}
    run = create_short_run(house, tmp_path, agent="frontier", perception="truth", **config)
    replace_records(run, {"extras": {0: {"detections": [{"box": [0, 0, 1, 1], "label": "chair", "score": 1}]}}})
    labels = []
    for module in (frame_composition, topdown):
        monkeypatch.setattr(module, "draw_label", lambda image, text, *_: labels.append(text))
    write_videos(run, fps=1)
    assert {"chair (ground truth)", "Boxes: ground truth"} <= set(labels)

    identity = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(identity | {"privileges": []}))
    labels.clear()
    write_videos(run, fps=1)
    assert "chair 1.00" in labels and "chair (ground truth)" not in labels


def test_home_directory_is_expanded(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    create_short_run(data, tmp_path / "run", limit=1, max_steps=1)
    assert write_videos("~/run", fps=1)[0].is_relative_to(tmp_path / "run")
    assert write_report("~/run", "~/report") == tmp_path / "report/index.html"
    assert compare("~/run", "~/run").paired == 1
    assert not (tmp_path / "~").exists()


def test_changed_mesh_is_refused_even_if_the_agent_had_no_camera(data_copy, tmp_path):
    run = create_short_run(data_copy, tmp_path / "run", limit=1, max_steps=1)
    assert "mesh" not in next(read_records(run)).scene_digests
    with (data_copy / f"{SMALL_SCENE_PATH}.glb").open("ab") as mesh:
        mesh.write(b"    ")
    with pytest.raises(InputError, match="The mesh file of scene scan_small has changed"):
        write_videos(run)
