"""Streams frames from a video file or a directory of images."""

import itertools
import math
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageOps

from wayfare.errors import InputError

_IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")

# Playlist and file-pattern formats are excluded, because they make ffmpeg open other files.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,gif,mxf,dv,h264,hevc,m4v,ivf,yuv4mpegpipe"


def read_frames(path: Path, fps: float | None = None, side: int = 360) -> Iterator[np.ndarray]:
    """Yield upright uint8 [H, W, 3] RGB frames of one size, downscaled so the shorter side is at most `side`.

    With `fps`, frame k is the one displayed at k / fps seconds, even if the video has a variable frame rate.
    A directory has no timestamps, so all its images are yielded, in natural order of their names.
    """
    if path.is_dir():
        return _read_image_directory(path, side)
    if not path.is_file():
        raise InputError(f"{path} is not a file or a directory. Check the path.")
    return _decode_video(path, fps, side)


def count_frames(path: Path, fps: float) -> int:
    """Estimate the number of frames that `read_frames` yields, or return 0 if the duration is unknown."""
    if path.is_dir():
        return len(list_images(path))
    stderr = subprocess.run(_build_input_command(path), capture_output=True, check=False).stderr
    duration = re.search(rb"Duration: (\d+):(\d+):([\d.]+)", stderr)
    return math.ceil(fps * (3600 * int(duration[1]) + 60 * int(duration[2]) + float(duration[3]))) if duration else 0


def list_images(directory: Path) -> list[Path]:
    """List a directory's images in natural order, with `2.png` before `10.png`."""

    def get_natural_key(path: Path) -> list[str | int]:
        return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path.name))]

    return sorted(
        (path for path in directory.glob("[!.]*") if path.suffix.lower() in _IMAGE_SUFFIXES), key=get_natural_key
    )


def read_image(path: str | Path) -> np.ndarray:
    """Read an image as uint8 [H, W, 3] RGB, with its EXIF orientation applied."""
    try:
        with Image.open(path, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP")) as image:
            return np.array(ImageOps.exif_transpose(image).convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}. Replace or remove it.") from None


def _read_image_directory(directory: Path, side: int) -> Iterator[np.ndarray]:
    paths = list_images(directory)
    if not paths:
        raise InputError(
            f"{directory} has no pictures. Pass a video, or a directory of {', '.join(_IMAGE_SUFFIXES)} files."
        )
    height, width = read_image(paths[0]).shape[:2]
    scale = min(side / min(height, width), 1)
    size = round(width * scale), round(height * scale)
    for path in paths:
        image = read_image(path)
        if abs(image.shape[1] / image.shape[0] * height / width - 1) > 0.01:
            raise InputError(f"{path} differs in aspect ratio from {paths[0].name}. Use one directory per video.")
        yield np.array(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def _build_input_command(path: Path) -> list[str]:
    limits = ["-protocol_whitelist", "file", "-format_whitelist", _CONTAINERS]
    return [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", *limits, "-i", f"file:{path.absolute()}"]


def _decode_video(path: Path, fps: float | None, side: int) -> Iterator[np.ndarray]:
    scale = f"min(1,{side}/min(iw*sar,ih))"
    timing = f"setpts=PTS-STARTPTS,fps={fps:f}:round=up," if fps else ""
    command = [
        *_build_input_command(path),
        *("-v", "error", "-xerror", "-map", "0:V:0"),
        *("-vf", f"{timing}scale='round(iw*sar*{scale})':'round(ih*{scale})'"),
        *("-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-c:v", "ppm", "-f", "image2pipe", "-"),
    ]
    with tempfile.TemporaryFile() as log:
        # imageio's reader ignores ffmpeg's exit status, and would accept a truncated video.
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            assert process.stdout
            try:
                for count in itertools.count():  # noqa: B007
                    frame = _read_ppm_frame(process.stdout)
                    if frame is None:
                        break
                    yield frame
                process.wait()
            finally:
                process.kill()
        log.seek(0)
        stderr = log.read(1000).decode(errors="replace")
    if process.returncode or not count or "ended prematurely" in stderr:
        reason = re.sub(r"\[.*?\] ", "", stderr).partition("\n")[0].strip(" .") or "it has no frames"
        raise InputError(f"{path} cannot be read as a video: {reason}. Copy it again, or convert it to MP4.")


def _read_ppm_frame(stream: IO[bytes]) -> np.ndarray | None:
    """Read one binary PPM, or return None at the end. Its header gives the size after ffmpeg's rotation."""
    stream.readline()
    size = stream.readline().split()
    stream.readline()
    if len(size) != 2:
        return None
    frame = np.empty((int(size[1]), int(size[0]), 3), np.uint8)
    return frame if stream.readinto(frame.data) == frame.size else None  # type: ignore[attr-defined]
