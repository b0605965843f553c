"""Checks which components are installed, and that each renderer gives the expected frames of a test room."""

import importlib.metadata
import importlib.util
import platform
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh

import wayfare
from wayfare.checks.findings import Finding
from wayfare.errors import WayfareError
from wayfare.plugins import format_install_command
from wayfare.sim import Camera, DepthRange, Scene, Sensor, render
from wayfare.sim.builders import create_scene_cache, get_habitat_interpreter, get_habitat_versions
from wayfare.sim.config import SimulatorConfig
from wayfare.sim.habitat.process import NoHabitatError
from wayfare.sim.habitat.simulator import HabitatSimulator
from wayfare.sim.simulator import EmbodimentConfig, EpisodeStart
from wayfare.utils.cache import MIN_FREE_BYTES, get_cache_directory, get_cache_limit

_CAMERA = Camera(32, 32, 40)
_WALL_COLOR = (255, 0, 255)
_WALL_DISTANCE = 2.0
_CAMERA_POSE = (0, 1.25, 0, 0, 0)


def check_installation(engine: SimulatorConfig) -> Iterator[Finding]:
    """Yield findings as they complete, since the first render includes compilation."""
    yield Finding("ok", "Wayfare", f"{wayfare.__version__}, Python {platform.python_version()}, {platform.platform()}")
    yield _check_cache()
    with tempfile.TemporaryDirectory() as directory:
        room = _write_room(Path(directory))
        yield _run_check("CPU renderer", lambda: _check_embedded_renderer(room, "cpu"))
        yield _check_cuda(room, engine.device)
        yield _check_habitat_sim(room, engine)
    yield _check_habitat_lab()
    yield _check_ffmpeg()
    yield from _check_extras()


def _run_check(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding("ok", subject, check())
    except WayfareError as error:
        return Finding("fault", subject, str(error))
    except Exception as error:  # A broken driver or library can raise anything, and the other checks should go on.
        return Finding("fault", subject, f"{type(error).__name__}: {error}. Reinstall the library in that message.")


def _check_cache() -> Finding:
    try:
        directory = get_cache_directory("scenes").parent
    except WayfareError as error:
        return Finding("fault", "cache", str(error))
    free_bytes = shutil.disk_usage(directory).free
    summary = f"{directory}, {free_bytes / 1e9:.1f} GB free, limited to {get_cache_limit() / 1e9:g} GB of scenes"
    if free_bytes < 2 * MIN_FREE_BYTES:
        return Finding(
            "note", "cache", f"{summary}. Few scenes or none will be cached: free space, or set WAYFARE_CACHE."
        )
    return Finding("ok", "cache", summary)


def _write_room(directory: Path) -> Path:
    """Write a Z-up box of one color, facing inwards, whose walls are `_WALL_DISTANCE` meters from the origin."""
    room = trimesh.creation.box(bounds=[(-_WALL_DISTANCE, -_WALL_DISTANCE, 0), (_WALL_DISTANCE, _WALL_DISTANCE, 3)])
    room.invert()
    room.visual = trimesh.visual.TextureVisuals(
        material=trimesh.visual.material.PBRMaterial(baseColorFactor=_WALL_COLOR)
    )
    room.export(directory / "room.glb")
    return directory / "room.glb"


def _verify_frames(rgb: np.ndarray, depth: np.ndarray, fix: str) -> str:
    if not (np.allclose(rgb, _WALL_COLOR, atol=2) and np.allclose(depth, _WALL_DISTANCE, atol=1e-3)):
        raise WayfareError(f"The test room was rendered incorrectly. {fix}")
    return "renders the test room correctly"


def _check_embedded_renderer(room: Path, device: str) -> str:
    frames = render(Scene.load(room), _CAMERA, [_CAMERA_POSE], device)
    rgb, depth = (np.array(output.tolist()) for output in (frames.rgb, frames.depth))
    return _verify_frames(rgb, depth, "Run `pip install --upgrade numba`, and report it if that does not help.")


def _check_cuda(room: Path, device: str) -> Finding:
    if device == "cpu" and not shutil.which("nvidia-smi"):
        return Finding(
            "note", "CUDA", "no NVIDIA driver. Rendering on a GPU needs one, and the extra cuda12 or cuda13."
        )
    finding = _run_check("CUDA", lambda: _check_embedded_renderer(room, "cuda" if device == "cpu" else device))
    return finding._replace(level="note") if device == "cpu" and finding.level == "fault" else finding


def _check_habitat_sim(room: Path, engine: SimulatorConfig) -> Finding:
    engine = replace(engine, backend="habitat", bake="habitat", device="cpu")
    try:
        version = get_habitat_versions(engine)["habitat-sim"]
    except WayfareError as error:
        is_optional = isinstance(error, NoHabitatError) and not get_habitat_interpreter(engine).get_requested_python()
        return Finding("note" if is_optional else "fault", "habitat-sim", str(error))

    def render_room() -> str:
        depth_range = DepthRange(normalize=False)
        slot = np.zeros(1, np.int64)
        sensors = [Sensor(name=name, output=name, camera=_CAMERA, depth_range=depth_range) for name in ("rgb", "depth")]
        simulator = HabitatSimulator(
            1, create_scene_cache(engine, EmbodimentConfig()), sensors, "cpu", get_habitat_interpreter(engine)
        )
        try:
            simulator.reset(slot, [EpisodeStart(room, (0, 0, 0), (0, 0, 0, 1), [], "self-test")])
            verdict = _verify_frames(**simulator.observe(slot), fix="Update the graphics driver.")
            return (
                f"{version} in {get_habitat_interpreter(engine).resolve_executable()} bakes and {verdict}, with "
                f"{simulator.renderer}"
            )
        finally:
            simulator.close()

    return _run_check("habitat-sim", render_room)


def _get_installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _check_habitat_lab() -> Finding:
    if version := _get_installed_version("habitat-lab"):
        return Finding("ok", "habitat-lab", version)
    return Finding("note", "habitat-lab", "not in this Python. Only wayfare/HabitatLab-v0 needs it: docs/install.md")


def _check_ffmpeg() -> Finding:
    if not importlib.util.find_spec("imageio_ffmpeg"):
        return Finding("note", "ffmpeg", "missing, and videos need it. Run `pip install imageio-ffmpeg`.")
    return _run_check("ffmpeg", lambda: importlib.import_module("imageio_ffmpeg").get_ffmpeg_version())


def _check_extras() -> Iterator[Finding]:
    extras = defaultdict(list)
    for requirement in importlib.metadata.requires("wayfare") or [] if _get_installed_version("wayfare") else []:
        if match := re.match(r"""([\w.-]+).*extra == ["']([\w.-]+)""", requirement):
            extras[match[2]].append(match[1])
    # The CUDA extras are checked by rendering.
    for extra, packages in extras.items():
        if extra == "dev" or extra.startswith("cuda"):
            continue
        if missing := [package for package in packages if not _get_installed_version(package)]:
            yield Finding(
                "note", f"extra {extra}", f"lacks {', '.join(missing)}. Run `{format_install_command(extra)}`."
            )
        else:
            yield Finding(
                "ok", f"extra {extra}", ", ".join(f"{name} {_get_installed_version(name)}" for name in packages)
            )
