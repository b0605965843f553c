"""Renders into torch tensors on a CUDA device, on torch's current stream. The host never waits for a frame."""

import ctypes
import functools
import importlib.metadata
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver

from wayfare.errors import WayfareError
from wayfare.sim.jit import hash_module_sources
from wayfare.sim.renderer.model import RAY_ARRAYS, RenderMesh, build_address_table, select_arrays
from wayfare.sim.renderer.records import LENS, VIEW
from wayfare.sim.renderer.self_check import check_renderer
from wayfare.utils.cache import get_cached_file
from wayfare.utils.files import compute_digest

_TILE_SHAPE = (8, 16)
"""A thread block's columns and rows. A warp covers 8×4 pixels, whose rays mostly visit the same nodes."""
_MAX_GRID_DEPTH = 65535
_OUTPUT_FORMATS = (((3,), torch.uint8), ((), torch.float32), ((), torch.int32))
_ARGUMENT_TYPES = (ctypes.c_int64,) * 5


class CudaRenderer:
    """The counterpart of `draw_on_cpu` for one device."""

    def __init__(self, device_index: int) -> None:
        self._device = torch.device("cuda", device_index)
        major, minor = torch.cuda.get_device_capability(device_index)
        name, cubin = _load_kernel_image(f"sm_{major}{minor}")
        with torch.cuda.device(self._device):
            # This creates torch's context, and makes it current in this thread.
            torch.zeros(1, device=self._device).item()
            module = _check_result(driver.cuModuleLoadData(cubin))
            self._function = _check_result(driver.cuModuleGetFunction(module, name))

    def __call__(
        self, models: Sequence[RenderMesh], views: np.ndarray, lens: np.ndarray, requested: Sequence[bool]
    ) -> list[torch.Tensor]:
        """Queue the rendering of `VIEW` records, and return RGB, depth and labels. What is not `requested` is empty."""
        width = lens["width"].item()
        height = lens["height"].item()
        with torch.cuda.device(self._device):
            stream = torch.cuda.current_stream()
            frames = [
                torch.empty((len(views) if needed else 0, height, width, *channels), dtype=dtype, device=self._device)
                for needed, (channels, dtype) in zip(requested, _OUTPUT_FORMATS, strict=True)
            ]
            names = select_arrays(RAY_ARRAYS, requested)
            addresses = {model: self._get_copy(model).get_address(model, names, stream) for model in set(models)}
            views["model"] = [addresses[model] for model in models]
            # torch reuses these two buffers, each only once the stream has finished with it.
            staging = torch.empty(lens.nbytes + views.nbytes, dtype=torch.uint8, pin_memory=True)
            np.concatenate([lens.view(np.uint8), views.view(np.uint8)], out=staging.numpy())
            parameters = staging.to(self._device, non_blocking=True)
            outputs = [tensor.data_ptr() if len(tensor) else 0 for tensor in frames]
            tile_counts = math.ceil(width / _TILE_SHAPE[0]), math.ceil(height / _TILE_SHAPE[1])
            for first in range(0, len(views), _MAX_GRID_DEPTH):
                grid = (*tile_counts, min(len(views) - first, _MAX_GRID_DEPTH))
                views_address = parameters.data_ptr() + LENS.itemsize + first * VIEW.itemsize
                arguments = (parameters.data_ptr(), views_address, *outputs), _ARGUMENT_TYPES
                _check_result(
                    driver.cuLaunchKernel(self._function, *grid, *_TILE_SHAPE, 1, 0, stream.cuda_stream, arguments, 0)
                )
        return frames

    def _get_copy(self, model: RenderMesh) -> "_DeviceModel":
        if self._device.index not in model.device_copies:
            model.device_copies.setdefault(self._device.index, _DeviceModel(self._device))
        return model.device_copies[self._device.index]


class _DeviceModel:
    """A model's arrays on one device, each uploaded when it is first needed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._tensors: dict[str, torch.Tensor] = {}
        self._tables: dict[tuple[tuple[str, ...], int], torch.Tensor] = {}

    def get_address(self, model: RenderMesh, names: tuple[str, ...], stream: torch.cuda.Stream) -> int:
        """Return the device address of a `MODEL` record of the named arrays, for kernels on `stream`."""
        key = names, stream.cuda_stream
        if key not in self._tables:
            for name in names:
                if name not in self._tensors:
                    self._tensors.setdefault(name, self._upload(model.arrays[name]))
                # Otherwise a freed model's memory could be reused while this stream still reads it.
                self._tensors[name].record_stream(stream)
            addresses = {name: self._tensors[name].data_ptr() for name in names if len(self._tensors[name])}
            self._tables.setdefault(key, self._upload(build_address_table(addresses)))
        return self._tables[key].data_ptr()

    def _upload(self, array: np.ndarray) -> torch.Tensor:
        # DLPack accepts a read-only memory map, which `torch.from_numpy` warns about.
        return torch.from_dlpack(array.view(np.uint8)).to(self._device)


def get_renderer(device: str) -> CudaRenderer:
    """Return the renderer of "cuda" or "cuda:N".

    Raises:
        WayfareError: If there is no such device, or its first frame differs from the CPU renderer's.
    """
    device_index = torch.device(device).index
    device_count = torch.cuda.device_count()
    if (device_index or 0) >= device_count:
        raise WayfareError(f"device is {device}, but torch sees {device_count} CUDA devices. Use cpu.")
    return _create_checked_renderer(torch.cuda.current_device() if device_index is None else device_index)


@functools.cache
def _create_checked_renderer(device_index: int) -> CudaRenderer:
    renderer = CudaRenderer(device_index)
    description = f"cuda:{device_index} ({torch.cuda.get_device_name(device_index)})"
    check_renderer(lambda *arguments: [frames.cpu().numpy() for frames in renderer(*arguments)], description)
    return renderer


def _load_kernel_image(architecture: str) -> tuple[bytes, bytes]:
    """Return the kernel's symbol name and its cubin, compiling it only if the disk cache lacks it."""

    def compile_image() -> bytes:
        from wayfare.sim.renderer.cuda_kernel import compile_kernel

        compiled = compile_kernel(architecture)
        return compiled.name.encode() + b"\0" + compiled.cubin

    # cuda-bindings has the toolkit's version, and a driver loads only cubins of toolkits that it supports.
    versions = [importlib.metadata.version(package) for package in ("numba-cuda-mlir", "cuda-bindings")]
    key = compute_digest(f"{hash_module_sources(f'{__package__}.cuda_kernel')} {architecture} {versions}".encode())
    name, _, cubin = get_cached_file("kernels", f"{key}.cubin", compile_image).read_bytes().partition(b"\0")
    return name, cubin


def _check_result(result: tuple[Any, ...]) -> Any:
    """Return the value of a CUDA driver call, if it has one."""
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise WayfareError(
            f"The CUDA renderer failed with {result[0].name}. Check that the extra `cuda12` or `cuda13` matches the "
            "CUDA version that `nvidia-smi` shows, or use the device cpu."
        )
    return result[-1]
