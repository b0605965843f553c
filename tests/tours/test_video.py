"""Reading phones' videos and folders, and following their motion."""

import subprocess
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

from wayfare.data.video.decoding import count_frames, read_frames
from wayfare.data.video.visual_odometry import VisualOdometer, integrate_motions
from wayfare.errors import InputError


def run_ffmpeg(*arguments, stdin=None):
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *arguments], input=stdin, check=True)


def write_counter_video(path, *options):
    """Write 20 frames at 10 a second. Frame k has the grey 10 k, and its top left quarter is white."""
    frames = np.broadcast_to(np.arange(0, 200, 10, dtype=np.uint8)[:, None, None, None], (20, 64, 96, 3)).copy()
    frames[:, :32, :48] = 255
    raw = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "96x64", "-r", "10", "-i", "-"
    run_ffmpeg(*raw, "-pix_fmt", "yuv420p", *options, path, stdin=frames.tobytes())
    return path


def read_frame_numbers(frames):
    return [round(float(np.median(frame)) / 10) for frame in frames]


def test_rotated_hevc_video_is_decoded_upright(tmp_path):
    flat = write_counter_video(tmp_path / "flat.mp4", "-c:v", "libx265", "-x265-params", "log-level=none")
    run_ffmpeg("-display_rotation", "-90", "-i", flat, "-c", "copy", phone := tmp_path / "phone.mov")
    frames = list(read_frames(phone, fps=2, side=32))
    assert read_frame_numbers(frames) == [0, 5, 10, 15] and count_frames(phone, 2) == 4
    assert frames[0].shape == (48, 32, 3) and frames[0][5, -5].min() > 240 and frames[0][5, 5].max() < 15


def test_variable_frame_rate_is_sampled_by_timestamp(tmp_path):
    uneven = write_counter_video(tmp_path / "uneven.mkv", "-vf", "setpts='if(lt(N,10),N,4*N-30)'", "-fps_mode", "vfr")
    assert read_frame_numbers(read_frames(uneven, fps=2))[:7] == [0, 5, 10, 11, 12, 13, 15]
    assert read_frame_numbers(read_frames(uneven)) == list(range(20))


@pytest.mark.parametrize("name", ["-my tour 100%d.mp4", "concat:a|b.mp4", "pipe:0"])
def test_file_name_is_not_parsed_as_option_or_protocol(tmp_path, monkeypatch, name):
    write_counter_video(tmp_path / "plain.mp4").rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(list(read_frames(Path(name)))) == 20


@pytest.mark.parametrize("fault", ["missing", "empty", "text", "playlist", "cut.mp4", "cut.mkv"])
def test_invalid_video_is_named_in_error(tmp_path, fault):
    path = tmp_path / fault
    if fault.startswith("cut"):
        whole = write_counter_video(path, "-movflags", "+faststart", "-g", "1").read_bytes()
        path.write_bytes(whole[: len(whole) * 3 // 4])
    elif fault != "missing":
        write_counter_video(tmp_path / "other.mp4")
        path.write_text({"empty": "", "text": "hello", "playlist": "ffconcat version 1.0\nfile other.mp4\n"}[fault])
    with pytest.raises(InputError, match=str(path)):
        list(read_frames(path, fps=5))


def test_image_directory_is_read_in_numeric_order_and_upright(tmp_path):
    with pytest.raises(InputError, match="has no pictures"):
        next(read_frames(tmp_path))
    exif = Image.Exif()
    exif[0x0112] = 6
    for number in (10, 2, 1):
        Image.new("L", (80, 40), 10 * number).save(tmp_path / f"frame {number}.JPG", exif=exif)
    (tmp_path / "._frame 1.JPG").write_text("left by macOS")
    frames = list(read_frames(tmp_path, side=20))
    assert read_frame_numbers(frames) == [1, 2, 10] and frames[0].shape == (40, 20, 3)
    (tmp_path / "frame 3.png").write_text("junk")
    with pytest.raises(InputError, match=r"frame 3\.png"):
        list(read_frames(tmp_path))


@pytest.mark.parametrize("blur", [0.1, 4])
def test_odometry_matches_ground_truth(filmed, blur):
    odometer = VisualOdometer(75)
    (frames, poses) = filmed
    motions = [odometer.step(cv2.GaussianBlur(frame, (0, 0), blur)) for frame in frames]
    assert not motions[0].is_valid and np.mean([motion.is_advancing for motion in motions]) > 0.8
    odometry_poses = integrate_motions(motions, 0.1)
    assert np.median(np.abs(np.diff(odometry_poses[:, 3] - poses[:, 3]))) < np.radians(1)
    assert np.abs(odometry_poses[:, :3] - (poses[:, :3] - poses[0, :3])).max() < 0.5


def test_stationary_reverse_and_cut_frames_are_not_advances(filmed):
    odometer = VisualOdometer(75)
    (frames, _) = filmed
    _, still, back, cut = (odometer.step(frames[k]) for k in (4, 4, 2, 30))
    assert still.is_valid and not still.is_advancing and back.advance < 0 and not cut.is_valid
