"""Bit streams and canonical Huffman tables, least significant bit first.

Reads are memory-safe at any bit position. An invalid code moves the position past the end of any stream, so a decoder
detects both invalid codes and truncation with one `is_overrun` check.
"""

import numpy as np

from wayfare.sim.jit import inlined, kernel

INVALID_POSITION = 1 << 36
"""Exceeds the bit count of any section, whose size is a 32-bit number of bytes."""

_PADDING_SIZE = 3
_LENGTH_BITS = 5
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
_CODE_LENGTH_ORDER = (17, 18, 19, 20, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15, 16)
_FIRST_RUN_SYMBOL = 17
_FIRST_REPEAT_SYMBOL = 19
# For the run symbols: a short and a long run of zeros, then a short and a long repeat of the previous length.
_RUN_EXTRA_BITS = np.array([3, 7, 2, 7])
_RUN_MIN_LENGTHS = np.array([3, 11, 3, 7])


class BitstreamError(ValueError):
    """A stream is truncated or has an invalid code."""


class BitReader:
    """A section's padded bytes and a bit position. Kernels take both, and return the new position."""

    def __init__(self, section: bytes) -> None:
        self.stream = np.frombuffer(section + bytes(_PADDING_SIZE), np.uint8)
        self.position = 0

    def advance_to(self, position: int) -> None:
        """Set the position, raising `BitstreamError` if it is past the end."""
        if is_overrun(self.stream, position):
            raise BitstreamError("a code is invalid or the data ends early")
        self.position = position

    def read_bits(self, bit_count: int) -> int:
        """Read an unsigned integer of at most 16 bits."""
        value, position = read_bits(self.stream, self.position, bit_count)
        self.advance_to(int(position))
        return int(value)

    def read_symbols(self, table: np.ndarray, symbol_count: int) -> np.ndarray:
        """Read int64 [symbol_count] symbols with one Huffman table."""
        symbols = np.empty(symbol_count, np.int64)
        self.advance_to(_decode_symbols(self.stream, self.position, table, symbols))
        return symbols

    def read_huffman_table(self) -> np.ndarray:
        """Read run-length coded code lengths, and return their lookup table for `read_symbol`."""
        code_lengths = np.zeros(self.read_bits(14), np.int64)
        if len(code_lengths) == 0:
            return _build_lookup_table(code_lengths)
        length_code_count = self.read_bits(5)
        if not 1 <= length_code_count <= len(_CODE_LENGTH_ORDER):
            raise BitstreamError(f"a Huffman table has {length_code_count} code length codes, expected 1 to 21")
        length_code_lengths = np.zeros(len(_CODE_LENGTH_ORDER), np.int64)
        for symbol in _CODE_LENGTH_ORDER[:length_code_count]:
            length_code_lengths[symbol] = self.read_bits(3)
        length_table = _build_lookup_table(length_code_lengths)
        self.advance_to(_decode_code_lengths(self.stream, self.position, length_table, code_lengths))
        return _build_lookup_table(code_lengths)


def _build_lookup_table(code_lengths: np.ndarray) -> np.ndarray:
    """Return int32 [2 ** longest code]: `symbol << _LENGTH_BITS | length` by the next bits, or 0 if no code matches."""
    longest = int(code_lengths.max(initial=0))
    symbols = np.argsort(code_lengths, kind="stable")
    symbols = symbols[code_lengths[symbols] > 0]
    lengths = code_lengths[symbols]
    entry_counts = 1 << (longest - lengths)
    table = np.zeros(1 << longest, np.int32)
    if entry_counts.sum() > len(table):
        raise BitstreamError("a Huffman table is oversubscribed")
    table[: entry_counts.sum()] = np.repeat(symbols << _LENGTH_BITS | lengths, entry_counts)
    # Canonical codes are consecutive when read from their most significant bit. The transpose reverses index bits.
    return table.reshape((2,) * longest).T.flatten()


@inlined
def is_overrun(stream: np.ndarray, position: int) -> bool:
    """Return whether the reads that led to `position` passed the end of `stream` or met an invalid code."""
    return position > 8 * (len(stream) - _PADDING_SIZE)


@inlined
def _peek_bits(stream: np.ndarray, position: int) -> int:
    """Return at least the next 17 bits."""
    index = min(position >> 3, len(stream) - _PADDING_SIZE)
    window = np.int64(stream[index]) | np.int64(stream[index + 1]) << 8 | np.int64(stream[index + 2]) << 16
    return int(window >> (position & 7))


@inlined
def read_bits(stream: np.ndarray, position: int, bit_count: int) -> tuple[int, int]:
    """Return an unsigned integer of at most 16 bits, and the next position."""
    return _peek_bits(stream, position) & ((1 << bit_count) - 1), position + bit_count


@inlined
def read_symbol(stream: np.ndarray, position: int, table: np.ndarray) -> tuple[int, int]:
    """Return a Huffman symbol and the next position."""
    entry = table[_peek_bits(stream, position) & (len(table) - 1)]
    length = entry & _LENGTH_MASK
    return entry >> _LENGTH_BITS, position + length if length else INVALID_POSITION


@inlined
def read_varint(stream: np.ndarray, position: int, chunk_bits: int) -> tuple[int, int]:
    """Return an integer stored in chunks that each end with a continuation bit, and the next position."""
    value = 0
    shift = 0
    while shift < 32:
        chunk, position = read_bits(stream, position, chunk_bits + 1)
        value |= (chunk & ((1 << chunk_bits) - 1)) << shift
        if chunk >> chunk_bits == 0:
            return value, position
        shift += chunk_bits
    return 0, INVALID_POSITION


@kernel
def _decode_symbols(stream: np.ndarray, position: int, table: np.ndarray, symbols: np.ndarray) -> int:
    for index in range(len(symbols)):
        symbols[index], position = read_symbol(stream, position, table)
    return position


@kernel
def _decode_code_lengths(stream: np.ndarray, position: int, table: np.ndarray, code_lengths: np.ndarray) -> int:
    count = 0
    while count < len(code_lengths):
        symbol, position = read_symbol(stream, position, table)
        code_length = symbol
        run_length = 1
        if symbol >= _FIRST_RUN_SYMBOL:
            run_length, position = read_bits(stream, position, _RUN_EXTRA_BITS[symbol - _FIRST_RUN_SYMBOL])
            run_length += _RUN_MIN_LENGTHS[symbol - _FIRST_RUN_SYMBOL]
            code_length = 0
        if symbol >= _FIRST_REPEAT_SYMBOL:
            if count == 0 or code_lengths[count - 1] == 0:
                return INVALID_POSITION
            code_length = code_lengths[count - 1]
        if count + run_length > len(code_lengths):
            return INVALID_POSITION
        for _ in range(run_length):
            code_lengths[count] = code_length
            count += 1
    return position
