"""ETC1S decompression: two codebooks, then for each block an index into each."""

from typing import NamedTuple

import numpy as np

from wayfare.sim.jit import as_index, inlined, kernel
from wayfare.sim.scenes.basis.bitstream import (
    INVALID_POSITION,
    BitReader,
    BitstreamError,
    is_overrun,
    read_symbol,
    read_varint,
)
from wayfare.sim.scenes.basis.container import (
    CorruptBasisError,
    UnsupportedBasisError,
    compute_crc,
    read_basis_header,
)

# A channel's delta is coded with one of three tables, chosen by the channel's previous value.
_MAX_LOW_CHANNEL = 9
_MAX_MIDDLE_CHANNEL = 21

_PREDICT_LEFT = 0
_PREDICT_ABOVE = 1
_PREDICT_ABOVE_LEFT = 2
_PREDICTOR_RUN_SYMBOL = 256
_PREDICTOR_RUN_CHUNK_BITS = 4
_LONG_SELECTOR_RUN_SYMBOL = 63
_SELECTOR_RUN_CHUNK_BITS = 7
_MIN_RUN_LENGTH = 3


class _SliceTables(NamedTuple):
    """The Huffman tables that all levels share, in stored order."""

    predictor: np.ndarray
    endpoint_delta: np.ndarray
    selector: np.ndarray
    selector_run: np.ndarray


def decode_basis(content: bytes, source: object) -> list[np.ndarray]:
    """Decompress every stored mip level of an image. The GIL is released for most of the work.

    Args:
        content: A whole `.basis` file.
        source: The file's name, for error messages.

    Returns:
        For each level, blocks as uint32 [block_rows, block_columns, 2] in stored row order.

    Raises:
        InputError: The file is damaged, or uses a feature other than 2D ETC1S with local codebooks.
    """
    header = read_basis_header(content, source)
    if compute_crc(content[header.data_section]) != header.data_crc:
        raise CorruptBasisError.from_cause(source, "its data checksum does not match")
    try:
        selectors = _read_selectors(BitReader(content[header.selector_section]), header.selector_count, source)
        endpoints = _read_endpoints(BitReader(content[header.endpoint_section]), header.endpoint_count)
        table_reader = BitReader(content[header.table_section])
        tables = _SliceTables(*(table_reader.read_huffman_table() for _ in _SliceTables._fields))
        history_size = table_reader.read_bits(13)
        if history_size == 0:
            raise BitstreamError("the selector history has size 0")
        return [
            _read_level(BitReader(content[section]), size, tables, endpoints, selectors, history_size)
            for section, size in zip(header.level_sections, header.level_sizes, strict=True)
        ]
    except BitstreamError as error:
        raise CorruptBasisError.from_cause(source, str(error)) from None


def _read_selectors(reader: BitReader, selector_count: int, source: object) -> np.ndarray:
    """Return uint32 [selector_count]: one byte for each row of a block."""
    if reader.read_bits(2):
        raise UnsupportedBasisError.from_feature(source, "it uses the global selector codebook")
    is_raw = reader.read_bits(1)
    if is_raw:
        rows = np.array([reader.read_bits(8) for _ in range(4 * selector_count)])
    else:
        table = reader.read_huffman_table()
        first_rows = [reader.read_bits(8) for _ in range(4)]
        deltas = np.concatenate([first_rows, reader.read_symbols(table, 4 * (selector_count - 1))])
        rows = np.bitwise_xor.accumulate(deltas.reshape(selector_count, 4))
    return rows.astype(np.uint8).ravel().view(np.uint32)


def _read_endpoints(reader: BitReader, endpoint_count: int) -> np.ndarray:
    """Return uint32 [endpoint_count], packed as word 0 of a block."""
    low_table, middle_table, high_table, intensity_table = (reader.read_huffman_table() for _ in range(4))
    is_grayscale = reader.read_bits(1)
    # Row 0 is the prediction for the first endpoint. Column 0 is the intensity table, and the rest are channels.
    fields = np.full((endpoint_count + 1, 2 if is_grayscale else 4), 16, np.uint32)
    fields[0, 0] = 0
    reader.advance_to(
        _decode_endpoints(reader.stream, reader.position, low_table, middle_table, high_table, intensity_table, fields)
    )
    red, green, blue = np.broadcast_to(fields[1:, 1:], (endpoint_count, 3)).T
    return red | green << 5 | blue << 10 | fields[1:, 0] << 15


@kernel
def _decode_endpoints(
    stream: np.ndarray,
    position: int,
    low_table: np.ndarray,
    middle_table: np.ndarray,
    high_table: np.ndarray,
    intensity_table: np.ndarray,
    fields: np.ndarray,
) -> int:
    for index in range(1, len(fields)):
        delta, position = read_symbol(stream, position, intensity_table)
        fields[index, 0] = (fields[index - 1, 0] + delta) & 7
        for column in range(1, fields.shape[1]):
            previous = fields[index - 1, column]
            if previous <= _MAX_LOW_CHANNEL:
                delta, position = read_symbol(stream, position, low_table)
            elif previous <= _MAX_MIDDLE_CHANNEL:
                delta, position = read_symbol(stream, position, middle_table)
            else:
                delta, position = read_symbol(stream, position, high_table)
            fields[index, column] = (previous + delta) & 31
    return position


def _read_level(
    reader: BitReader,
    size: tuple[int, int],
    tables: _SliceTables,
    endpoints: np.ndarray,
    selectors: np.ndarray,
    history_size: int,
) -> np.ndarray:
    width, height = size
    column_count = (width + 3) // 4
    blocks = np.empty(((height + 3) // 4, column_count, 2), np.uint32)
    history = np.zeros(history_size, np.int64)
    group_predictors = np.zeros((column_count + 1) // 2, np.int64)
    row_endpoints = np.zeros(column_count, np.int64)
    reader.advance_to(
        _decode_blocks(reader.stream, *tables, endpoints, selectors, history, group_predictors, row_endpoints, blocks)
    )
    return blocks


@kernel
def _decode_blocks(
    stream: np.ndarray,
    predictor_table: np.ndarray,
    endpoint_delta_table: np.ndarray,
    selector_table: np.ndarray,
    selector_run_table: np.ndarray,
    endpoints: np.ndarray,
    selectors: np.ndarray,
    history: np.ndarray,
    group_predictors: np.ndarray,
    row_endpoints: np.ndarray,
    blocks: np.ndarray,
) -> int:
    """Fill `blocks` in raster order, and return the final bit position.

    The zeroed scratch arrays hold recently used selector indices (`history`), the four 2-bit endpoint predictors of
    each 2×2 group of blocks in a row (`group_predictors`), and each column's last endpoint index (`row_endpoints`).
    """
    position = as_index(0)
    predictors = 0
    predictor_run = 0
    selector_run = 0
    endpoint_index = 0
    history_cursor = len(history) // 2
    for row in range(blocks.shape[0]):
        above_left = 0
        for column in range(blocks.shape[1]):
            if (row | column) & 1 == 0:
                if predictor_run == 0:
                    predictors, predictor_run, position = _read_predictors(
                        stream, position, predictor_table, predictors
                    )
                predictor_run -= 1
                group_predictors[column >> 1] = predictors

            predictor = group_predictors[column >> 1] >> (4 * (row & 1) + 2 * (column & 1)) & 3
            above = row_endpoints[column]
            if predictor == _PREDICT_LEFT:
                is_valid = column > 0
            elif predictor == _PREDICT_ABOVE:
                is_valid = row > 0
                endpoint_index = above
            elif predictor == _PREDICT_ABOVE_LEFT:
                is_valid = row > 0 and column > 0
                endpoint_index = above_left
            else:
                delta, position = read_symbol(stream, position, endpoint_delta_table)
                endpoint_index += delta
                if endpoint_index >= len(endpoints):
                    endpoint_index -= len(endpoints)
                is_valid = endpoint_index < len(endpoints)
            row_endpoints[column] = endpoint_index
            above_left = above

            # Symbols index the codebook, then the history. The one after those starts a run of history entry 0.
            symbol = len(selectors)
            if selector_run == 0:
                symbol, position = read_symbol(stream, position, selector_table)
                if symbol == len(selectors) + len(history):
                    selector_run, position = _read_selector_run(stream, position, selector_run_table)
                    symbol = len(selectors)
            selector_run = max(selector_run - 1, 0)
            history_index = symbol - len(selectors)
            if not is_valid or history_index >= len(history) or is_overrun(stream, position):
                return INVALID_POSITION
            if history_index < 0:
                selector_index = symbol
                history[history_cursor] = symbol
                history_cursor += 1
                if history_cursor == len(history):
                    history_cursor = len(history) // 2
            else:
                selector_index = history[history_index]
                history[history_index] = history[history_index >> 1]
                history[history_index >> 1] = selector_index

            blocks[row, column, 0] = endpoints[endpoint_index]
            blocks[row, column, 1] = selectors[selector_index]
    return position


@inlined
def _read_predictors(stream: np.ndarray, position: int, table: np.ndarray, previous: int) -> tuple[int, int, int]:
    """Return a group's predictors, the number of consecutive groups that use them, and the next position."""
    symbol, position = read_symbol(stream, position, table)
    if symbol != _PREDICTOR_RUN_SYMBOL:
        return symbol, 1, position
    run_length, position = read_varint(stream, position, as_index(_PREDICTOR_RUN_CHUNK_BITS))
    return previous, run_length + _MIN_RUN_LENGTH, position


@inlined
def _read_selector_run(stream: np.ndarray, position: int, table: np.ndarray) -> tuple[int, int]:
    run_length, position = read_symbol(stream, position, table)
    if run_length == _LONG_SELECTOR_RUN_SYMBOL:
        run_length, position = read_varint(stream, position, as_index(_SELECTOR_RUN_CHUNK_BITS))
    return run_length + _MIN_RUN_LENGTH, position
