"""A fake CUDA device that detects tensors on the wrong device. It does not test CUDA's kernels.

Everything is computed on the CPU, and storage that would be on the GPU is tagged. As in torch, tagged and untagged
tensors cannot be mixed, and NumPy cannot read a tagged one.
"""

import contextlib
import threading

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from wayfare.sim import rendering

GPU = torch.device("cuda", 0)
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "backward"}
_MADE_LIKE = {"to", "type_as", "as_tensor", "new_tensor"}
_CUDA = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "is_bf16_supported": lambda *_, **__: True,
    "is_current_stream_capturing": lambda: False,
    "get_device_name": lambda *_: "Pretend GPU",
}


def _is_marked(value):
    return isinstance(value, torch.Tensor) and getattr(value.untyped_storage(), "is_on_gpu", False)


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class _FakeCudaMode(TorchFunctionMode):
    def __torch_function__(self, function, _, arguments=(), options=None):
        name = function.__name__
        options = options or {}
        if name == "__get__" and (field := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            if _is_marked(arguments[0]):
                return {"device": GPU, "is_cuda": True, "is_cpu": False}[field]
            return function(*arguments)
        if name in ("device", "_parse_to"):
            return function(*arguments, **options)
        goes_to_gpu = _is_result_on_gpu(name, arguments, options)
        arguments, options = tree_map(lambda value: "cpu" if _is_cuda(value) else value, (arguments, options))
        result = function(*arguments, **options)
        if name in ("to", "cpu", "as_tensor") and goes_to_gpu != _is_marked(result) and not result.is_meta:
            result = result.clone()
        for value in tree_leaves(result) if goes_to_gpu else ():
            if isinstance(value, torch.Tensor):
                value.untyped_storage().is_on_gpu = True
        return result


def _is_result_on_gpu(name, arguments, options):
    """Tell whether a call's result is on the GPU, or raise as CUDA would."""
    tensors = [value for value in tree_leaves((arguments, options)) if isinstance(value, torch.Tensor)]
    on_gpu = any(map(_is_marked, tensors))
    if on_gpu and name in ("numpy", "__array__"):
        raise TypeError("NumPy cannot read a tensor on the GPU.")
    named = [options.get("device"), *(arguments[1:2] if name == "to" else ())]
    if devices := [value for value in named if isinstance(value, str | torch.device)]:
        return _is_cuda(devices[0])
    if name in _MADE_LIKE | _MAY_MIX | {"cpu"}:
        return name != "cpu" and bool(tensors) and _is_marked(tensors[-1 if name in ("to", "type_as") else 0])
    # Scalars and indices may come from the CPU.
    tensors = tensors[:1] if on_gpu and name in ("__getitem__", "__setitem__") else tensors
    if on_gpu and any(value.ndim and not _is_marked(value) for value in tensors):
        raise RuntimeError(f"{name} was given tensors on both the CPU and the GPU.")
    return on_gpu


def _render_to_gpu(*arguments):
    return [
        value if value is None else torch.tensor(value, device=GPU) for value in rendering.render_on_cpu(*arguments)
    ]


@contextlib.contextmanager
def _use_fake_cuda():
    """Within this, torch and the renderer have one GPU, in the threads that are started too."""
    autocast = torch.autocast.__init__
    run = threading.Thread.run

    def run_marking(thread):
        with _FakeCudaMode():
            run(thread)

    with pytest.MonkeyPatch.context() as patch, _FakeCudaMode():
        for name, function in _CUDA.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.autocast, "__init__", lambda self, device_type, *a, **k: autocast(self, "cpu", *a, **k))
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        # A recurrent layer asks cuDNN, which queries the driver, when it moves to a device.
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
        patch.setattr(threading.Thread, "run", run_marking)
        patch.setattr(
            rendering, "_select_renderer", lambda device: rendering.render_on_cpu if device == "cpu" else _render_to_gpu
        )
        yield


def use_real_or_fake_cuda():
    """Return a context in which "cuda" works: on a real GPU if there is one, and else on the stand-in."""
    return contextlib.nullcontext() if torch.cuda.is_available() else _use_fake_cuda()
