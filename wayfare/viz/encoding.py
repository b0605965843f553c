"""Encodes a stream of frames as MP4 or GIF, with the ffmpeg binary of imageio."""

import contextlib
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import imageio_ffmpeg
import numpy as np

from wayfare.errors import WayfareError
from wayfare.utils.output_directory import create_draft_directory

GIF_WIDTH = 960

_FAST_OPTIONS = "-preset ultrafast -tune zerolatency -threads 1"
# OpenCV converts with BT.601. Without the tag, players assume BT.709 at this resolution.
_MP4_OPTIONS = f"-c:v libx264 {_FAST_OPTIONS} -qp 24 -x264-params colormatrix=smpte170m -movflags +faststart"
_GIF_SCALE_FILTER = f"scale={GIF_WIDTH}:-1:flags=area"


def encode_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> None:
    """Write uint8 [H, W, 3] frames atomically, in the format of the suffix of `path`. `size` is (W, H)."""
    with encode_draft(path, frames, size, fps) as draft_path:
        draft_path.replace(path)


@contextlib.contextmanager
def encode_draft(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], fps: float) -> Iterator[Path]:
    """Encode as `encode_video` does, but yield a temporary file on the same file system for the caller to move to
    `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    input_options = f"-f rawvideo -s {size[0]}x{size[1]} -r {fps:f}"
    with create_draft_directory(path.parent) as draft_directory:
        directory = draft_directory.parent
        if path.suffix == ".gif":
            # The palette has its own pass, because a single pass would buffer every frame in memory.
            lossless_options = f"-c:v libx264rgb {_FAST_OPTIONS} -qp 0"
            palette_filter = f"{_GIF_SCALE_FILTER}[v];[v][1]paletteuse=dither=none"
            _run_ffmpeg(directory, f"{input_options} -pix_fmt rgb24 -i - {lossless_options} lossless.mp4", frames)
            _run_ffmpeg(directory, f"-i lossless.mp4 -vf {_GIF_SCALE_FILTER},palettegen palette.png")
            _run_ffmpeg(directory, f"-i lossless.mp4 -i palette.png -lavfi {palette_filter} draft.gif")
        else:
            # Converting here is faster than in ffmpeg, and halves the bytes sent through the pipe.
            yuv_frames = (cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420) for frame in frames)
            _run_ffmpeg(directory, f"{input_options} -pix_fmt yuv420p -i - {_MP4_OPTIONS} draft.mp4", yuv_frames)
        yield directory / f"draft{path.suffix}"


def _run_ffmpeg(directory: Path, arguments: str, frames: Iterable[np.ndarray] = ()) -> None:
    """Run ffmpeg in `directory`. imageio's writer is not used: it ignores the exit status, and so truncated output."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-xerror", *arguments.split()]
    log_path = directory / "log"
    with (
        log_path.open("wb") as log,
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(command, cwd=directory, stdin=subprocess.PIPE, stderr=log) as process,
    ):
        assert process.stdin
        for frame in frames:
            process.stdin.write(frame.data)
    if process.returncode:
        reason = log_path.read_text(errors="replace").strip()[-500:] or f"exit status {process.returncode}"
        raise WayfareError(f"ffmpeg could not write a video in {directory.parent}: {reason}. Check the free space.")
