"""The CUDA renderer's compilation, its self-check, and its use of streams and memory."""

import re
import threading

import numpy as np
import pytest
from builders import SMALL_SCENE_PATH
from ray_casting import cast_rays_on_cpu

from wayfare.errors import WayfareError
from wayfare.sim import Camera, Scene, render
from wayfare.sim.renderer.self_check import check_renderer


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return torch


@pytest.fixture
def scene(data):
    return Scene.load(data / f"{SMALL_SCENE_PATH}.glb")


@pytest.fixture
def poses(data):
    return np.load(data / f"{SMALL_SCENE_PATH}.frames.npz")["poses"]


def test_every_cuda_kernel_compiles_without_float64_or_calls():
    pytest.importorskip("numba_cuda_mlir")
    from wayfare.sim.renderer.cuda_kernel import compile_kernel

    compiled = compile_kernel("sm_90")
    (entry,) = re.findall(r"\.entry.*?\n}", compiled.ptx, re.DOTALL)
    assert compiled.cubin.startswith(b"\x7fELF")
    assert compiled.name in entry
    assert "ld.global.v4" in entry
    assert not re.findall(r"\.f64\b|\bcall\b", entry)


def test_self_check_accepts_the_cuda_pixel_code():
    calls = []

    def record_call(*arguments):
        calls.append(cast_rays_on_cpu(*arguments))
        return calls[-1]

    check_renderer(record_call, "the CPU")
    (rgb, depth, _), (_, _, labels) = calls
    assert len(np.unique(rgb.reshape(-1, 3), axis=0)) > 500
    assert np.mean(depth > 0) > 0.5
    assert len(np.unique(labels)) > 20


@pytest.mark.parametrize(
    ("index", "name", "corrupt"),
    [
        (0, "RGB", lambda frames: frames[..., ::-1]),
        (0, "RGB", lambda frames: np.where(np.arange(frames.shape[2])[:, None] == 30, 0, frames)),
        (1, "depth", lambda frames: frames * 1.01),
        (1, "depth", lambda frames: frames * np.nan),
        (2, "semantic", lambda frames: frames + 1),
    ],
)
def test_self_check_rejects_a_wrong_frame(index, name, corrupt):
    def render_wrongly(*arguments):
        outputs = cast_rays_on_cpu(*arguments)
        outputs[index] = corrupt(outputs[index])
        return outputs

    with pytest.raises(WayfareError, match=f"cuda:3 failed its self-check: .* {name} values differ"):
        check_renderer(render_wrongly, "cuda:3")


def test_cuda_device_with_wrong_frames_is_never_used(torch, scene, poses, monkeypatch):
    from wayfare.sim.renderer import cuda

    render_frames = cuda.CudaRenderer.__call__
    monkeypatch.setattr(cuda.CudaRenderer, "__call__", lambda *args: [frames // 2 for frames in render_frames(*args)])
    cuda._create_checked_renderer.cache_clear()
    for _ in range(2):
        with pytest.raises(WayfareError, match="self-check"):
            render(scene, Camera(8, 8), poses, "cuda")


def test_cuda_rendering_never_waits_for_the_device(torch, scene, poses):
    expected = render(scene, Camera(64, 48), poses, "cuda").rgb
    torch.cuda._sleep(1 << 30)
    frames = [render(scene, Camera(64, 48), np.roll(poses, shift, 0), "cuda").rgb for shift in range(5)]
    assert not torch.cuda.current_stream().query()
    for shift, rgb in enumerate(frames):
        assert torch.equal(rgb, expected.roll(shift, 0))


def test_cuda_renders_on_another_stream_in_another_thread(torch, scene, poses):
    expected = render(scene, Camera(64, 48), poses, "cuda").depth.cpu()
    results = []

    def render_on_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            results.append(render(scene, Camera(64, 48), poses, "cuda:0").depth.cpu())

    thread = threading.Thread(target=render_on_stream)
    thread.start()
    thread.join()
    assert torch.equal(results[0], expected)


def test_cuda_renders_empty_batches_and_more_views_than_one_grid_holds(torch, scene, poses):
    assert render(scene, Camera(2, 2), poses[:0], "cuda").rgb.shape == (0, 2, 2, 3)
    depth = render(scene, Camera(2, 2), np.tile(poses, (6000, 1)), "cuda").depth
    assert len(depth) > 65535
    assert torch.equal(depth[-len(poses) :], depth[: len(poses)])


def test_cuda_memory_is_freed_with_the_scene(torch, data, poses):
    render(Scene.load(data / f"{SMALL_SCENE_PATH}.glb"), Camera(8, 8), poses, "cuda")
    before = torch.cuda.memory_allocated()
    scene = Scene.load(data / f"{SMALL_SCENE_PATH}.glb")
    render(scene, Camera(8, 8), poses, "cuda")
    assert torch.cuda.memory_allocated() > before + 1e6
    del scene
    assert torch.cuda.memory_allocated() == before
