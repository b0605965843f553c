"""Compiles the ray caster for a CUDA architecture with numba-cuda-mlir. It needs no GPU and no torch.

The per-pixel code is not repeated here: its functions are wrapped as device functions. Only record access, `fmin`,
`fmax` and `unpack_bound` have CUDA implementations of their own. No other module uses numba-cuda-mlir.
"""

import dis
import functools
from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

import numpy as np
from numba_cuda_mlir import cuda, types
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import llvm
from numba_cuda_mlir.compiler import compile_result
from numba_cuda_mlir.extending import intrinsic
from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype

from wayfare.sim.jit import RECORD_LAYOUTS, Codegen
from wayfare.sim.renderer.rays import render_pixel, unpack_bound
from wayfare.sim.renderer.records import MAX_DEPTH, get_lens, get_view

_STACK_SIZE = MAX_DEPTH + 1
_MAX_REGISTERS = 64
# 32768.0. With a 15-bit integer in its two middle bytes, it is the float 32768 plus that integer.
_GRID_FLOAT_BITS = np.int32(0x47000000)


class CompiledKernel(NamedTuple):
    """A kernel for one architecture. It takes the five int64 addresses of `render_views`."""

    name: str
    cubin: bytes
    ptx: str


def render_views(lens_address: int, views_address: int, rgb: int, depths: int, labels: int) -> None:
    """The kernel. Its grid is columns, rows and views, and an output at address 0 is skipped."""
    column, row, view_index = cuda.grid(3)
    lens = get_lens(lens_address, 0)
    if column < lens.width and row < lens.height:
        stack = cuda.local.array(_STACK_SIZE, np.int32)
        render_pixel(lens, get_view(views_address, view_index), column, row, stack, (rgb, depths, labels))


def compile_kernel(architecture: str) -> CompiledKernel:
    """Compile `render_views` for an architecture such as "sm_90"."""
    decorate = cuda.jit(chip=architecture, lto=False, max_registers=_MAX_REGISTERS)
    result = compile_result(decorate(_bind_to_device(render_views, architecture)), types.void(*[types.int64] * 5))
    return CompiledKernel(result.func_name, result.cubin, result.ptx)


def _permute_bound(word: int, half: int) -> float:
    return cuda.libdevice.int_as_float(cuda.libdevice.byte_perm(word, _GRID_FLOAT_BITS, half))


def _bind_to_device(function: Codegen, architecture: str) -> Callable[..., Codegen]:
    """Return a copy of a function whose callees are device functions."""
    namespace = dict(function.__globals__)
    used_globals = {step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL"}
    for name in used_globals & namespace.keys():
        if isinstance(namespace[name], np.ufunc):
            # NumPy's own take three instructions where these take one.
            namespace[name] = {np.fmin: cuda.libdevice.fminf, np.fmax: cuda.libdevice.fmaxf}[namespace[name]]
        elif isinstance(namespace[name], FunctionType) or id(namespace[name]) in RECORD_LAYOUTS:
            namespace[name] = _make_device_function(namespace[name], architecture)
    return FunctionType(function.__code__, namespace)


@functools.cache
def _make_device_function(function: Codegen, architecture: str) -> Codegen:
    if id(function) in RECORD_LAYOUTS:
        function = _make_record_reader(*RECORD_LAYOUTS[id(function)])
    else:
        function = _bind_to_device(_permute_bound if function is unpack_bound else function, architecture)
    # A predicate that is always false leaves inlining to LLVM, which is quicker than Numba. "never" would forbid it.
    return cuda.jit(function, device=True, inline=lambda *_: False, chip=architecture)


def _make_record_reader(dtype: np.dtype, alignment: int) -> Callable[[int, int], Codegen]:
    @intrinsic
    def cast_address(_: Codegen, address: Codegen) -> Codegen:
        def generate(builder: Codegen, target: Codegen, args: Codegen, keywords: Codegen) -> None:
            # Passing through the global address space tells the compiler that no other memory is meant.
            pointer = llvm.inttoptr(ir.Type.parse("!llvm.ptr<1>"), builder.load_var(args[0]))
            builder.store_var(target, llvm.addrspacecast(ir.Type.parse("!llvm.ptr"), pointer))

        return from_dtype(dtype)(types.int64), generate

    size = dtype.itemsize
    mask = -alignment

    def read_record(address: int, index: int) -> Codegen:
        # The mask changes no address. It proves the alignment, so that adjacent fields are read by one load.
        return cast_address((address & mask) + np.int64(index) * size)

    return read_record
