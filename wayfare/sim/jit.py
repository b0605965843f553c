"""How Wayfare's kernels are compiled. Kernels check no bounds, so readers must validate what reaches them."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, register_jitable
from numpy.typing import DTypeLike

# Without this, every division is compiled with a test for zero.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[2]
_PACKAGE = __name__.partition(".")[0]

RECORD_LAYOUTS: dict[int, tuple[np.dtype, int]] = {}
"""The dtype and the CUDA alignment of each `create_struct_reader`, by its `id`, for compiling its callers for CUDA."""


type Codegen = Any
"""An object of Numba's or llvmlite's code generators, which have no type annotations."""
type Struct = Any
"""In a kernel, one element of a structured array. Its fields are attributes, which no Python type describes."""
type Number = Any
"""In a kernel, a float32, an integer, or SIMD lanes of either. One function is compiled for each of them."""
type Numbers = tuple[Number, ...]

as_index: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Widens an integer. Numba compiles a helper anew for each integer type, and for each constant, that it is given."""


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and its machine code is cached on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # Where neither the package's directory nor the user's is writable, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        compiled._cache = _ImportAwareCache(function)
    return compiled


def helper[F: Callable[..., Any]](function: F) -> F:
    """Mark a function that kernels call. It is compiled into them, and from Python it runs as plain Python."""
    return register_jitable(**_OPTIONS)(function)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Like `helper`, but always expanded in place, so that lanes stay in registers."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


class _ImportAwareCache(FunctionCache):
    """Numba's cache watches a kernel's own file only, and would miss a change to a helper in another one."""

    def _index_key(self, sig: Codegen, codegen: Codegen) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), hash_module_sources(self._py_func.__module__))


@functools.cache
def hash_module_sources(module: str) -> str:
    """Hash a module's source with that of every Wayfare module that it imports, in any form, directly or not."""
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources and (parsed := _parse_module(name)):
            sources[name], imported = parsed
            pending += imported
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


@functools.cache
def _parse_module(name: str) -> tuple[str, list[str]] | None:
    """Return a module's source and the names in its import statements, or None if it is not one of Wayfare's."""
    base = _ROOT.joinpath(*name.split("."))
    path = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
    if name.partition(".")[0] != _PACKAGE or not path.is_file():
        return None
    source = path.read_text(encoding="utf-8")
    package = name if base.is_dir() else name.rpartition(".")[0]
    imported = []
    statements = ast.parse(source).body
    while statements:
        statement = statements.pop()
        if isinstance(statement, ast.Import):
            imported += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            # Each imported name may be a submodule.
            imported += [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            statements += getattr(statement, block, [])
    return source, imported


def define_struct(**fields: DTypeLike | tuple[str, int | tuple[int, ...]]) -> np.dtype:
    """Declare a C-like struct. In kernels its fields are attributes."""
    return np.dtype(list(fields.items()), align=True)


def create_struct_reader(dtype: np.dtype, alignment: int | None = None) -> Callable[[int, int], Struct]:
    """Return `read(address, index)`, with which kernels reach element `index` of the records at `address`.

    Addresses let one call serve slots in many scenes. The caller keeps the array alive. On CUDA, `address` must be a
    multiple of `alignment`, which by default is the largest power of two up to 16 that divides the record's size.
    """

    @intrinsic
    def read(_: Codegen, address: Codegen, index: Codegen) -> Codegen:
        def generate(context: Codegen, builder: Codegen, signature: Codegen, args: Codegen) -> Codegen:
            base, count = (context.cast(builder, *pair, types.int64) for pair in zip(args, signature.args, strict=True))
            target = builder.add(base, builder.mul(count, count.type(dtype.itemsize)))
            return builder.inttoptr(target, context.get_value_type(signature.return_type))

        return numba.from_dtype(dtype)(address, index), generate

    RECORD_LAYOUTS[id(read)] = dtype, alignment or math.gcd(dtype.itemsize, 16)
    return read


@intrinsic
def prefetch(_: Codegen, address: Codegen) -> Codegen:
    """Start bringing the memory at an address into the CPU's cache, without waiting. Any address is safe."""

    def generate(context: Codegen, builder: Codegen, signature: Codegen, args: Codegen) -> None:
        read, locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(args[0], cgutils.voidptr_t), read, locality, data_cache])

    return types.void(types.int64), generate
