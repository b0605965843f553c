"""Bit-packed voxel columns, and the traversability of a step into one."""

import numpy as np

from wayfare.sim.jit import inlined

CELL_SIZE = 0.1
"""The width of a column in meters."""
LEVEL_HEIGHT = 0.0625
"""The height of a voxel in meters."""
LEVELS_PER_WORD = 64
"""The number of levels packed into one uint64."""
LEVELS_PER_LAYER = 16
"""The number of levels in a layer, which holds at most one floor."""
MAX_CLIMB_LEVELS = 4
"""The maximum height difference in levels between adjacent floor cells."""

SOLID, CLOSE, TIGHT, NEAR, FREE, VISITED, SUPPRESSED = range(7)
"""Channel indices: occupancy, three increasing dilations of it, free space, visited floor, suppressed frontiers."""
NUM_CHANNELS = 7

BLOCKED, FLOOR, SWEPT, UNSEEN, DROP = range(5)
"""Cell states. SWEPT has observed free space above an unobserved floor. DROP has free space at floor height."""

BASE_COST = 10
NARROW_GAP_COST = 90
"""Cost factors in tenths of the cost of open floor: for open floor, and for a gap narrower than the agent."""
_TIGHT_COST = 35
_NEAR_COST = 15
_BASE_BIT = 12
"""The index of the window bit at the height of the agent's base."""


@inlined
def read_window(bits: np.ndarray, i: int, j: int, level: int, channel: int) -> int:
    """Return 62 bits of a column, starting `_BASE_BIT` levels below `level`."""
    word = (level - _BASE_BIT) >> 6
    shift = (level - _BASE_BIT) & 63
    shifted = bits[i, j, word, channel] >> np.uint64(shift)
    if shift and word + 1 < bits.shape[2]:
        shifted |= bits[i, j, word + 1, channel] << np.uint64(LEVELS_PER_WORD - shift)
    return np.int64(shifted & np.uint64((1 << 62) - 1))  # type: ignore[return-value]


@inlined
def extract_bits(column: int, low: int, high: int) -> int:
    """Return the bits of a window from `low` to `high` levels above the base, inclusive."""
    return (column >> (_BASE_BIT + low)) & ((1 << max(high - low + 1, 0)) - 1)


@inlined
def is_voxel_set(bits: np.ndarray, i: int, j: int, level: int, channel: int) -> bool:
    """Return whether one voxel is set in `channel`."""
    return (bits[i, j, level >> 6, channel] >> np.uint64(level & 63)) & np.uint64(1) != 0


@inlined
def set_voxel(bits: np.ndarray, i: int, j: int, level: int, channel: int) -> None:
    """Set one voxel."""
    bits[i, j, level >> 6, channel] |= np.uint64(1) << np.uint64(level & 63)


@inlined
def is_inside(bits: np.ndarray, i: int, j: int, level: int) -> bool:
    """Return whether a position is inside the map, with a vertical margin of one layer."""
    return (
        0 <= i < bits.shape[0]
        and 0 <= j < bits.shape[1]
        and LEVELS_PER_LAYER <= level < bits.shape[2] * LEVELS_PER_WORD - LEVELS_PER_LAYER
    )


@inlined
def _find_highest_level(support: int) -> int:
    rise = -MAX_CLIMB_LEVELS
    while support > 1:
        support = support >> 1
        rise = rise + 1
    return rise


@inlined
def evaluate_step(bits: np.ndarray, i: int, j: int, level: int, body_levels: int) -> tuple[int, int, int]:
    """Evaluate a step from `level` into column (i, j). Return the new level, the cell state and the cost factor.

    The floor is the highest occupied voxel within step height, so a riser raises the agent even if its tread is
    unobserved. If there is none, the floor is assumed to continue horizontally.
    """
    if not is_inside(bits, i, j, level):
        return level, BLOCKED, 0
    solid = read_window(bits, i, j, level, SOLID)
    support = extract_bits(solid, -MAX_CLIMB_LEVELS, MAX_CLIMB_LEVELS)
    visited = extract_bits(read_window(bits, i, j, level, VISITED), -MAX_CLIMB_LEVELS, MAX_CLIMB_LEVELS)
    rise = _find_highest_level(support) if support else 0
    if extract_bits(solid, rise + 1, rise + body_levels):
        return (level + _find_highest_level(visited), FLOOR, _TIGHT_COST) if visited else (level, BLOCKED, 0)
    if visited and not support:
        rise = _find_highest_level(visited)
    # The wider dilations count only above step height, since stairs would otherwise obstruct themselves.
    cost_factor = BASE_COST
    if extract_bits(read_window(bits, i, j, level, NEAR), rise + MAX_CLIMB_LEVELS + 4, rise + body_levels):
        cost_factor = _NEAR_COST
    if extract_bits(read_window(bits, i, j, level, TIGHT), rise + MAX_CLIMB_LEVELS + 1, rise + body_levels):
        cost_factor = _TIGHT_COST
        if not visited and extract_bits(
            read_window(bits, i, j, level, CLOSE), rise + MAX_CLIMB_LEVELS + 1, rise + body_levels
        ):
            cost_factor = NARROW_GAP_COST
    if support or visited:
        return level + rise, FLOOR, cost_factor
    free = read_window(bits, i, j, level, FREE)
    if extract_bits(free, -2 * MAX_CLIMB_LEVELS - 2, -MAX_CLIMB_LEVELS - 1):
        return level, DROP, cost_factor
    return level, SWEPT if extract_bits(free, 1, 26) else UNSEEN, cost_factor
