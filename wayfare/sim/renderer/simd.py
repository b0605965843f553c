"""Sixteen values at once: SIMD vectors for Numba, with ordinary operators.

Code that sticks to operators and to this module's functions compiles twice: with lanes for a CPU, where LLVM maps
them to AVX-512, AVX2 or NEON, and with scalars for CUDA, where each thread is one lane. A function's Python
body is its meaning for scalars. Scalars mix with lanes, but float and integer lanes need converting.
"""

import math
import operator
from collections.abc import Callable, Iterable

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, lower_cast, models, overload, register_model

from wayfare.sim.jit import Codegen, Number, create_struct_reader, define_struct

LANE_COUNT = 16
BLOCK_SIDE = 4
"""As pixels, the lanes are a square of this side, row by row."""


class Lanes(types.Type):
    """The Numba type of LANE_COUNT floats, integers or truth values."""

    def __init__(self, dtype: Codegen, element: Codegen) -> None:
        self.dtype = dtype
        self.vector = ir.VectorType(element, LANE_COUNT)
        super().__init__(f"Lanes({dtype})")


_I8 = ir.IntType(8)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# AVX2 has no mask registers. There LLVM narrows a vector of booleans to bytes and widens it again for each use, and
# turns a stored selection into a masked store, which is microcoded on AMD. AVX's intrinsics on 32-bit masks avoid both.
_USES_AVX2_MASKS = "+avx2" in _CPU_FEATURES and "+avx512f" not in _CPU_FEATURES
_AVX_PREDICATES = {"==": 0, "<": 1, "<=": 2, ">=": 13, ">": 14}
_HALF = ir.VectorType(ir.FloatType(), LANE_COUNT // 2)

FLOATS = Lanes(types.float32, ir.FloatType())
INTS = Lanes(types.int32, _I32)
MASK = Lanes(types.boolean, _I32 if _USES_AVX2_MASKS else ir.IntType(1))


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Codegen, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


@lower_cast(types.Number, Lanes)
def _broadcast(context: Codegen, builder: Codegen, source: Codegen, target: Lanes, value: Codegen) -> Codegen:
    first = builder.insert_element(target.vector(None), context.cast(builder, value, source, target.dtype), _I32(0))
    return _shuffle(builder, first, [0] * LANE_COUNT)


def _shuffle(builder: Codegen, vector: Codegen, order: Codegen) -> Codegen:
    return _merge(builder, vector, vector, order)


def _call_llvm(builder: Codegen, name: str, result: Codegen, *args: Codegen) -> Codegen:
    value_type = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}"), args)


def _offset_pointer(builder: Codegen, base: Codegen, offset: Codegen, value_type: Codegen) -> Codegen:
    """Point at a `value_type` that lies `offset` bytes after `base`."""
    return builder.bitcast(builder.gep(builder.bitcast(base, _I8.as_pointer()), [offset]), value_type.as_pointer())


def _define_call(
    function: Codegen, get_signature: Callable[..., Codegen], emit: Callable[..., Codegen], *argument_types: Codegen
) -> None:
    """Teach Numba a call: `get_signature` maps argument types to a signature, and `emit` builds its instructions.

    `emit` gets an array as a pointer to its first element.
    """

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, args: Codegen, keywords: Codegen) -> Codegen:
            return get_signature(*args) if len(args) == len(argument_types) else None

    @lower_builtin(function, *argument_types)
    def lower(context: Codegen, builder: Codegen, call: Codegen, args: Codegen) -> Codegen:
        values = [
            context.make_array(value_type)(context, builder, arg).data if isinstance(value_type, types.Array) else arg
            for value_type, arg in zip(call.args, args, strict=True)
        ]
        result = emit(builder, *values)
        if isinstance(result, list):
            return context.make_tuple(builder, call.return_type, result)
        return context.get_dummy_value() if call.return_type == types.none else result


def _define_lanewise(function: Codegen, count: int, emit: Callable[..., Codegen], result: Codegen = None) -> None:
    """Define a call whose arguments all become lanes of one type, if any of them is."""

    def get_signature(*args: Codegen) -> Codegen:
        lanes = {arg for arg in args if isinstance(arg, Lanes)}
        return signature(result or next(iter(lanes)), *[*lanes] * count) if len(lanes) == 1 else None

    _define_call(function, get_signature, emit, *[Lanes] * count)


def _is_float(value: Codegen) -> bool:
    return value.type == FLOATS.vector


def _make_arithmetic_emitter(on_floats: str, on_ints: str) -> Callable[..., Codegen]:
    def emit(builder: Codegen, a: Codegen, b: Codegen) -> Codegen:
        return (
            getattr(builder, on_floats)(a, b, flags=["contract"]) if _is_float(a) else getattr(builder, on_ints)(a, b)
        )

    return emit


def _call_on_halves(
    builder: Codegen, name: str, result: Codegen, vectors: list[Codegen], *constants: Codegen
) -> list[Codegen]:
    """Call an AVX intrinsic on the first eight lanes of some vectors, as floats, and then on the last eight."""
    floats = [builder.bitcast(vector, FLOATS.vector) for vector in vectors]
    halves = range(_HALF.count), range(_HALF.count, LANE_COUNT)
    return [
        _call_llvm(builder, name, result, *(_shuffle(builder, vector, half) for vector in floats), *constants)
        for half in halves
    ]


def _merge(builder: Codegen, a: Codegen, b: Codegen, order: Iterable[int]) -> Codegen:
    indices = list(order)
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(indices))(indices))


def _make_comparison_emitter(symbol: str) -> Callable[..., Codegen]:
    def emit(builder: Codegen, a: Codegen, b: Codegen) -> Codegen:
        if _USES_AVX2_MASKS and _is_float(a):
            low, high = _call_on_halves(builder, "x86.avx.cmp.ps.256", _HALF, [a, b], _I8(_AVX_PREDICATES[symbol]))
            return builder.bitcast(_merge(builder, low, high, range(LANE_COUNT)), MASK.vector)
        result = (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(symbol, a, b)
        return builder.sext(result, MASK.vector)

    return emit


def _emit_where(builder: Codegen, mask: Codegen, a: Codegen, b: Codegen) -> Codegen:
    if not _USES_AVX2_MASKS:
        return builder.select(mask, a, b)
    low, high = _call_on_halves(builder, "x86.avx.blendv.ps.256", _HALF, [b, a, mask])
    return builder.bitcast(_merge(builder, low, high, range(LANE_COUNT)), a.type)


for _name, _instructions in {
    "add": ("fadd", "add"), "sub": ("fsub", "sub"), "mul": ("fmul", "mul"), "truediv": ("fdiv", ""),
    "and_": ("", "and_"), "or_": ("", "or_"), "xor": ("", "xor"), "lshift": ("", "shl"), "rshift": ("", "ashr"),
}.items():  # fmt: skip
    _define_lanewise(getattr(operator, _name), 2, _make_arithmetic_emitter(*_instructions))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_lanewise(getattr(operator, _name), 2, _make_comparison_emitter(_symbol), MASK)
_define_lanewise(abs, 1, lambda builder, a: _call_llvm(builder, "fabs.v16f32", a.type, a))


def _overload_for_scalars(function: Codegen) -> Codegen:
    """Compile a function's Python body for calls with no lanes in them."""

    def select(*args: Codegen) -> Codegen:
        return None if any(isinstance(arg, Lanes | types.NoneType) for arg in args) else function

    overload(function, strict=False)(select)
    return function


@_overload_for_scalars
def where(condition: Number, a: Number, b: Number) -> Number:
    return a if condition else b


@_overload_for_scalars
def minimum(a: Number, b: Number) -> Number:
    """Gives `b` if either is NaN, so that clamping makes any value safe as an index."""
    return a if a < b else b


@_overload_for_scalars
def maximum(a: Number, b: Number) -> Number:
    """Gives `b` if either is NaN."""
    return a if a > b else b


@_overload_for_scalars
def floor(a: Number) -> Number:
    return np.floor(a)


@_overload_for_scalars
def log2(a: Number) -> Number:
    """With lanes, good to 0.01."""
    return np.float32(math.log2(a))


@_overload_for_scalars
def to_int(a: Number) -> Number:
    """Rounds towards zero."""
    return np.int32(a)


@_overload_for_scalars
def to_float(a: Number) -> Number:
    return np.float32(a)


@_overload_for_scalars
def load_row(rows: np.ndarray, row: int, lane: int | None) -> Number:
    """Read one lane of a row of a [rows, LANE_COUNT] array, or all of them if `lane` is None."""
    return rows[row, lane]


@_overload_for_scalars
def offset_channels(color: Number, magnitude: Number, is_negative: Number) -> Number:
    """Add `magnitude` to each of the three low bytes of `color`, or subtract it, clamping each to 0 to 255."""
    offset = -magnitude if is_negative else magnitude
    red = min(max((color & 255) + offset, 0), 255)
    green = min(max((color >> 8 & 255) + offset, 0), 255)
    blue = min(max((color >> 16 & 255) + offset, 0), 255)
    return red | green << 8 | blue << 16


_get_words = create_struct_reader(define_struct(first="i8", second="i8"), alignment=8)


@_overload_for_scalars
def gather_words(address: int, offset: Number) -> Number:
    """Read the four 32-bit words that are `offset` bytes from `address`. On CUDA it must be a multiple of 8."""
    words = _get_words(address + offset, 0)
    return np.int32(words.first), np.int32(words.first >> 32), np.int32(words.second), np.int32(words.second >> 32)


# The rest exist only for lanes, inside kernels, so they have no Python meaning.


def load_lanes(array: np.ndarray, start: int) -> Number:
    """Read LANE_COUNT values from a flat index of a contiguous array."""


def store_row(rows: np.ndarray, row: int, values: Number) -> None:
    """Write a row of a [rows, LANE_COUNT] array."""


def store_block(image: np.ndarray, pixel: int, width: int, values: Number) -> None:
    """Write a square of 32-bit pixels, whose corner has the flat index `pixel`."""


def store_rgb_block(image: np.ndarray, pixel: int, width: int, values: Number) -> None:
    """Like `store_block`, keeping the low three bytes of each pixel."""


def view_as_floats(values: Number) -> Number:
    """Reinterpret the bits of integer lanes."""


def has_true_lane(mask: Number) -> Number:
    """Tell whether any lane is true."""


def get_lane_bits(mask: Number) -> Number:
    """Return an integer with one bit a lane."""


def reduce_min(values: Number) -> Number:
    """Return the smallest of the floats."""


def _get_lanes_type(array: Codegen) -> Lanes:
    return FLOATS if array.dtype == types.float32 else INTS


def _type_row(rows: Codegen, row: Codegen, lane: Codegen) -> Codegen:
    return signature(_get_lanes_type(rows), rows, types.intp, lane) if lane == types.none else None


def _type_where(condition: Codegen, a: Codegen, b: Codegen) -> Codegen:
    lanes = next((arg for arg in (a, b) if isinstance(arg, Lanes)), FLOATS)
    return signature(lanes, MASK, lanes, lanes) if condition == MASK else None


def _get_vector_pointer(builder: Codegen, array: Codegen, start: Codegen) -> Codegen:
    return builder.bitcast(builder.gep(array, [start]), ir.VectorType(array.type.pointee, LANE_COUNT).as_pointer())


def _emit_load(builder: Codegen, array: Codegen, start: Codegen) -> Codegen:
    return builder.load(_get_vector_pointer(builder, array, start), align=4)


def _emit_row(builder: Codegen, rows: Codegen, row: Codegen, _: Codegen = None) -> Codegen:
    return _emit_load(builder, rows, builder.mul(row, _I64(LANE_COUNT)))


def _emit_gather_words(builder: Codegen, address: Codegen, offsets: Codegen) -> list[Codegen]:
    quad = ir.VectorType(_I32, 4)

    def load_quad(lane: int) -> Codegen:
        offset = builder.zext(builder.extract_element(offsets, _I32(lane)), _I64)
        return builder.load(builder.inttoptr(builder.add(address, offset), quad.as_pointer()), align=1)

    def interleave(a: Codegen, b: Codegen, order: tuple[int, ...]) -> Codegen:
        return _merge(builder, a, b, [group + index for group in range(0, LANE_COUNT, 4) for index in order])

    # A 4×4 transposition within each 128 bits, which every instruction set does in eight shuffles.
    rows = []
    for row in range(4):
        halves = [_merge(builder, load_quad(first + row), load_quad(first + row + 4), range(8)) for first in (0, 8)]
        rows.append(_merge(builder, halves[0], halves[1], range(LANE_COUNT)))
    words = []
    for word in (0, 2):
        order = (word, LANE_COUNT + word, word + 1, LANE_COUNT + word + 1)
        pairs = interleave(rows[0], rows[1], order), interleave(rows[2], rows[3], order)
        words += [
            interleave(pairs[0], pairs[1], (first, first + 1, LANE_COUNT + first, LANE_COUNT + first + 1))
            for first in (0, 2)
        ]
    return words


def _emit_offset_channels(builder: Codegen, color: Codegen, magnitude: Codegen, is_negative: Codegen) -> Codegen:
    as_bytes = ir.VectorType(_I8, 4 * LANE_COUNT)
    colors = builder.bitcast(color, as_bytes)
    offsets = _shuffle(builder, builder.bitcast(magnitude, as_bytes), [byte & -4 for byte in range(as_bytes.count)])
    darker, brighter = (
        builder.bitcast(_call_llvm(builder, f"{name}.sat.v{as_bytes.count}i8", as_bytes, colors, offsets), color.type)
        for name in ("usub", "uadd")
    )
    return _emit_where(builder, is_negative, darker, brighter)


def _emit_log2(builder: Codegen, a: Codegen) -> Codegen:
    # A float's bits are its logarithm in straight pieces, and a parabola takes out most of the error.
    add = _make_arithmetic_emitter("fadd", "")
    multiply = _make_arithmetic_emitter("fmul", "")
    bits = builder.bitcast(a, INTS.vector)
    straight, fraction = (
        multiply(builder, builder.sitofp(part, a.type), a.type(2.0**-23))
        for part in (builder.sub(bits, INTS.vector(127 << 23)), builder.and_(bits, INTS.vector((1 << 23) - 1)))
    )
    bulge = multiply(builder, fraction, builder.fsub(a.type(1.0), fraction))
    return add(builder, straight, multiply(builder, bulge, a.type(0.34375)))


def _emit_reduce_min(builder: Codegen, a: Codegen) -> Codegen:
    while a.type.count > 1:
        half = a.type.count // 2
        a = _make_extremum_emitter("<")(
            builder, _shuffle(builder, a, range(half)), _shuffle(builder, a, range(half, 2 * half))
        )
    return builder.extract_element(a, _I32(0))


def _make_extremum_emitter(symbol: str) -> Callable[..., Codegen]:
    def emit(builder: Codegen, a: Codegen, b: Codegen) -> Codegen:
        compare = builder.icmp_signed if a.type.element == _I32 else builder.fcmp_ordered
        return builder.select(compare(symbol, a, b), a, b)

    return emit


def _make_block_emitter(size: int) -> Callable[..., Codegen]:
    def emit(builder: Codegen, image: Codegen, pixel: Codegen, width: Codegen, values: Codegen) -> None:
        content = builder.bitcast(values, ir.VectorType(_I8, 4 * LANE_COUNT))
        for row in range(BLOCK_SIDE):
            order = [4 * (row * BLOCK_SIDE + column) + byte for column in range(BLOCK_SIDE) for byte in range(size)]
            selected = _shuffle(builder, content, order)
            offset = builder.mul(builder.add(pixel, builder.mul(width, _I64(row))), _I64(size))
            builder.store(selected, _offset_pointer(builder, image, offset, selected.type), align=1)

    return emit


def _emit_bits(builder: Codegen, mask: Codegen) -> Codegen:
    if _USES_AVX2_MASKS:
        low, high = _call_on_halves(builder, "x86.avx.movmsk.ps.256", _I32, [mask])
        return builder.zext(builder.or_(low, builder.shl(high, _I32(_HALF.count))), _I64)
    return builder.zext(builder.bitcast(mask, ir.IntType(LANE_COUNT)), _I64)


_define_lanewise(minimum, 2, _make_extremum_emitter("<"))
_define_lanewise(maximum, 2, _make_extremum_emitter(">"))
_define_lanewise(floor, 1, lambda builder, a: _call_llvm(builder, "floor.v16f32", a.type, a))
_define_lanewise(log2, 1, _emit_log2)
_define_lanewise(to_int, 1, lambda builder, a: builder.fptosi(a, INTS.vector), INTS)
_define_lanewise(to_float, 1, lambda builder, a: builder.sitofp(a, FLOATS.vector), FLOATS)
_define_lanewise(view_as_floats, 1, lambda builder, a: builder.bitcast(a, FLOATS.vector), FLOATS)
_define_lanewise(reduce_min, 1, _emit_reduce_min, types.float32)
_define_lanewise(get_lane_bits, 1, _emit_bits, types.int64)
_define_lanewise(
    has_true_lane,
    1,
    lambda builder, mask: builder.icmp_unsigned("!=", _emit_bits(builder, mask), _I64(0)),
    types.boolean,
)
_define_call(where, _type_where, _emit_where, Lanes, Lanes, Lanes)
_define_call(
    load_row,
    _type_row,
    _emit_row,
    *(types.Array, types.intp, types.NoneType),
)
_define_call(
    offset_channels,
    lambda color, *_: signature(INTS, INTS, INTS, MASK) if color == INTS else None,
    _emit_offset_channels,
    *(Lanes, Lanes, Lanes),
)
_define_call(
    gather_words,
    lambda _, offsets: signature(types.UniTuple(INTS, 4), types.int64, INTS) if offsets == INTS else None,
    _emit_gather_words,
    *(types.int64, Lanes),
)
_define_call(
    load_lanes,
    lambda array, _: signature(_get_lanes_type(array), array, types.intp),
    _emit_load,
    types.Array,
    types.intp,
)
_define_call(
    store_row,
    lambda array, *_: signature(types.none, array, types.intp, _get_lanes_type(array)),
    lambda builder, rows, row, values: builder.store(
        values, _get_vector_pointer(builder, rows, builder.mul(row, _I64(LANE_COUNT))), 4
    ),
    *(types.Array, types.intp, Lanes),
)
for _writer, _size in ((store_block, 4), (store_rgb_block, 3)):
    _define_call(
        _writer,
        lambda image, *args: signature(types.none, image, types.intp, types.intp, args[2]),
        _make_block_emitter(_size),
        *(types.Array, types.intp, types.intp, Lanes),
    )
