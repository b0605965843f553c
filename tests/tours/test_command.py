"""`wayfare tour` from end to end, on a walk filmed in a generated house."""

import json
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from npc.mock_server import MockChatServer

from wayfare.cli import main
from wayfare.data.tours import read_tours
from wayfare.data.tours.config import TourConfig
from wayfare.data.tours.perception_models import PerceptionModels
from wayfare.data.tours.pipeline import make_tours, read_video_reports
from wayfare.errors import InputError
from wayfare.models.chat.config import ChatConfig
from wayfare.models.perception.config import DetectionBox
from wayfare.utils.files import compute_digest
from wayfare.viz.encoding import encode_video

NO_MODELS = {"scorer": "none", "detector": "none", "depth": "none"}
FLAGS = "--fps 3 --fov 75 --scorer none --detector none --depth none --no-reconstruct".split()  # noqa: SIM905
EDGES = (0, 0.5, 0.4, 1)


def write_video(path, frames):
    encode_video(path, frames, (320, 240), 3)
    return path


@pytest.fixture(scope="module")
def video(filmed, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "my <b>tour.mp4", filmed[0])


@pytest.fixture
def detector_calls(monkeypatch, tmp_path_factory):
    """Stands in for the detector, and lists the frames that it is shown."""
    frames = []
    monkeypatch.chdir(tmp_path_factory.mktemp("models"))
    Path("stand-in").mkdir()
    Path("stand-in/model.safetensors").write_bytes(b"first")

    def boxes(self, paths):
        frames.extend(paths)
        return [[DetectionBox("<i>sofa", 1, EDGES)] for _ in paths]

    monkeypatch.setattr(PerceptionModels, "detect_boxes", boxes)
    return frames


def build_config(out, *videos, **settings):
    return TourConfig(videos=videos, out=out, **{"fps": 3, "fov": 75, "reconstruct": False} | NO_MODELS | settings)


def test_merged_reconstruction_matches_ground_truth(video, filmed, tmp_path, detector_calls, monkeypatch):
    pycolmap = pytest.importorskip("pycolmap")
    settings = build_config(tmp_path, video, reconstruct=True, clip_seconds=11, overlap_seconds=5, detector="stand-in")
    total = make_tours(settings).total
    # At frame 38 a bare wall fills the view, and what follows is too short to be a piece.
    assert (total.clips, total.pieces) == (2, 1) and total.registered >= 38 and total.explicit_actions > 0
    (survey,) = read_video_reports(tmp_path)
    is_registered = np.array(survey.shots[0].pieces) == 0
    poses = np.array(survey.shots[0].poses)[is_registered]
    ground_truth = filmed[1][is_registered]
    fit = pycolmap.estimate_sim3d(poses[:, :3], ground_truth[:, :3])
    assert np.abs(fit * poses[:, :3] - ground_truth[:, :3]).max() < 0.1
    assert np.ptp(poses[:, 3] - ground_truth[:, 3]) < 0.1 and poses[:, 4] == pytest.approx(ground_truth[:, 4], abs=0.05)
    assert sum(bool(item.objects[0].band) for item in survey.captions) >= len(survey.captions) - 1
    before = read_tours(tmp_path)
    monkeypatch.setattr(pycolmap, "IncrementalPipeline", None)
    assert make_tours(settings).total == total and read_tours(tmp_path) == before


def test_blurred_video_yields_implicit_samples(filmed, tmp_path):
    pytest.importorskip("pycolmap")
    blurred = write_video(tmp_path / "blurred.mp4", [cv2.GaussianBlur(frame, (0, 0), 12) for frame in filmed[0]])
    total = make_tours(build_config(tmp_path / "out", blurred, reconstruct=True)).total
    descriptions, actions = read_tours(tmp_path / "out")
    assert total.failed_clips == 1 and descriptions and actions and "left" in actions[0].instruction
    assert not any(item.has_geometry for item in actions) and all(item.decisions for item in actions)


def test_trajectories_exclude_cuts_and_title_cards(filmed, tmp_path):
    frames = filmed[0]
    card = cv2.putText(np.full_like(frames[0], (20, 40, 160)), "For sale", (20, 120), 0, 2, (255, 255, 255), 4)
    edited = [*[card] * 9, *frames[:20], *(255 - frames[30:]), *[0 * card] * 9]
    make_tours(build_config(tmp_path / "out", write_video(tmp_path / "edited.mp4", edited)))
    (survey,) = read_video_reports(tmp_path / "out")
    assert [(shot.start, len(shot.poses)) for shot in survey.shots] == [(9, 20), (29, 18)]
    spans = [(item.views[0].frame, item.views[-1].frame) for item in read_tours(tmp_path / "out").descriptions]
    assert spans and all(9 <= first < last < 29 or 29 <= first < last < 47 for first, last in spans)


def test_invalid_videos_are_reported_and_others_finish(video, filmed, tmp_path, detector_calls, capsys):
    (broken := tmp_path / "broken.mp4").write_bytes(video.read_bytes()[:9000])
    (directory := tmp_path / video.stem).mkdir()
    for number, frame in enumerate(filmed[0][:12]):
        cv2.imwrite(str(directory / f"{number}.png"), frame)
    video_paths = map(str, (broken, video, tmp_path / "missing.mp4", directory))
    with pytest.raises(SystemExit, match=r"(?s)2 of 4 videos failed.*broken\.mp4.*missing\.mp4"):
        main(["tour", *video_paths, "--out", str(out := tmp_path / "out"), *FLAGS, "--detector", "stand-in"])
    assert "implicit geometry" in capsys.readouterr().out
    assert json.loads((out / "summary.json").read_text())["total"]["frames"] == 48 + 12
    descriptions = read_tours(shutil.move(out, out := tmp_path / "moved")).descriptions
    assert len({item.video for item in descriptions}) == 2 and "a <i>sofa on the left" in descriptions[0].text
    assert all(Path(view.image).is_file() for item in descriptions for view in item.views)
    pages = "".join(page.read_text() for page in out.rglob("index.html"))
    assert "broken.mp4" in pages and "&lt;i&gt;sofa" in pages and "<i>sofa" not in pages and "<b>tour" not in pages


def test_interrupted_command_resumes(video, tmp_path, detector_calls, monkeypatch):
    make_tours(build_config(tmp_path / "whole", video, detector="stand-in"))
    count = len(detector_calls)
    original_detect = PerceptionModels.detect_boxes

    def interrupted(self, paths):
        if len(detector_calls) > count:
            raise KeyboardInterrupt
        return original_detect(self, paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PerceptionModels, "detect_boxes", interrupted)
        make_tours(build_config(tmp_path / "out", video, detector="stand-in"))
    assert not read_tours(tmp_path / "out").descriptions
    (stage,) = tmp_path.glob("out/videos/*/stages/objects*")
    stage.write_bytes(stage.read_bytes()[:-5])
    next(tmp_path.glob("out/videos/*/frames/000020.jpg")).unlink()
    make_tours(build_config(tmp_path / "out", video, detector="stand-in"))
    assert len(detector_calls) == 2 * count + 1
    whole, resumed = (next(tmp_path.glob(f"{name}/videos/*/trajectories.json")) for name in ("whole", "out"))
    assert whole.read_bytes() == resumed.read_bytes() and (resumed.parent / "frames/000020.jpg").is_file()
    with pytest.raises(InputError, match="fps"):
        make_tours(build_config(tmp_path / "out", video, fps=2))


def test_changed_weights_require_allow_changes_or_overwrite(video, tmp_path, detector_calls, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    command = ["tour", str(video), "--out", "~/out", *FLAGS, "--detector", "stand-in"]
    main(command)
    frame_count = len(detector_calls)
    weights = Path("stand-in/model.safetensors")
    weights.touch()
    main(command)
    assert len(detector_calls) == frame_count and "Reused the stored stages of 1 of 1 videos" in capsys.readouterr().out
    status = weights.stat()
    weights.write_bytes(b"other")
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(SystemExit, match="detector stand-in has changed"):
        main(command)
    main([*command, "--allow-changes"])
    assert len(detector_calls) == 2 * frame_count
    (tmp_path / "out/notes.txt").write_text("mine")
    main([*command, "--overwrite", "--fps", "2"])
    assert len(list(tmp_path.glob("out/videos/*/frames/*"))) == 32 and (tmp_path / "out/notes.txt").is_file()


def test_replaced_video_is_rejected(filmed, tmp_path):
    settings = build_config(tmp_path / "out", write_video(tmp_path / "walk.mp4", filmed[0][:12]))
    make_tours(settings)
    write_video(tmp_path / "walk.mp4", filmed[0][12:24])
    summary = make_tours(settings)
    assert summary.total.frames == 12 and "walk.mp4 has changed" in summary.videos[-1].error


def test_legacy_stage_keys_are_reused(video, tmp_path, detector_calls):
    settings = build_config(tmp_path, video, detector="stand-in")
    make_tours(settings)
    status = Path("stand-in/model.safetensors").stat()
    detector = ["stand-in", compute_digest(repr([(status.st_size, status.st_mtime_ns)]).encode()), "float32"]
    key = compute_digest(json.dumps([1, [detector, settings.objects, None]], separators=(",", ":")).encode())[:12]
    (stage,) = tmp_path.glob("videos/*/stages/objects*")
    stage.rename(stage.with_name(f"objects-{key}.jsonl"))
    (tmp_path / "fingerprints.json").unlink()
    detector_calls.clear()
    make_tours(settings)
    assert not detector_calls


def test_box_rejected_by_scorer_is_dropped(video, tmp_path, detector_calls, monkeypatch):
    monkeypatch.setattr(PerceptionModels, "predict_rooms", lambda self, paths: np.eye(16)[[2] * len(paths)].tolist())
    monkeypatch.setattr(PerceptionModels, "verify_boxes", lambda self, path, boxes: [float(path.stem < "000021")])
    make_tours(build_config(tmp_path, video, detector="stand-in", scorer="stand-in"))
    captions = next(read_video_reports(tmp_path)).captions
    assert [item.text for item in captions[3:5]] == ["kitchen: <i>sofa (left)", "kitchen: nothing recognised"]


def test_llm_text_uses_captions_and_failure_writes_no_text(video, tmp_path, detector_calls):
    pytest.importorskip("openai")
    with MockChatServer() as server:
        writer = ChatConfig(model="m", base_url=server.url, retries=0, cache=False, key_variable="NO_SUCH_KEY")
        settings = build_config(tmp_path, video, writer=writer, detector="stand-in")
        server.respond = lambda messages: "" if "sofa" in messages[-1]["content"] else "Ready."
        assert "empty reply" in make_tours(settings).videos[0].error and not read_tours(tmp_path).descriptions
        server.respond = lambda messages: messages[-1]["content"]
        make_tours(settings)
        calls = len(server.requests)
        make_tours(settings)
        assert len(server.requests) == calls + 1
    descriptions, actions = read_tours(tmp_path)
    assert "<i>sofa (left)" in descriptions[0].text and "degrees left" in actions[0].instruction


def test_hallucinated_text_falls_back_to_template(video, tmp_path):
    pytest.importorskip("openai")
    with MockChatServer(lambda messages: messages[-2]["content"] if len(messages) > 2 else "Ready.") as server:
        writer = ChatConfig(model="m", base_url=server.url, cache=False, key_variable="NO_SUCH_KEY")
        total = make_tours(build_config(tmp_path, video, writer=writer)).total
    assert total.refused_texts == total.descriptions + total.actions > 0
    assert not any("bedroom" in item.text for item in read_tours(tmp_path).descriptions)


@pytest.mark.parametrize("option", ["--fps 0", "--fps nan", "--side 9", "--overlap-seconds 90", "--turns.views 2"])
def test_invalid_option_is_named_in_error(video, tmp_path, capsys, option):
    with pytest.raises(SystemExit):
        main(["tour", str(video), "--out", str(tmp_path / "out"), *FLAGS, *option.split()])
    assert option.split()[0][2:].replace("-", "_") in capsys.readouterr().err and not (tmp_path / "out").exists()
