"""Decoding Rice-coded, dithered rows (FITS 4.0, sections 10.2 and 10.4.1): most of ingest."""

from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending

from splusdist.kernels.jit import Image, kernel

BLOCK_SIZE_PX = 32  # pixels that share a code length
DITHER_COUNT = 10_000
EXACT_ZERO = -2147483646  # under SUBTRACTIVE_DITHER_2
_UNCODED_LENGTH = 25  # the code length that marks a block of uncoded differences
_GROUP_SIZE = 8  # codes that the fast path decodes from one word
_VALID_BIT_COUNT = 57  # of a peeked word, after a shift of up to 7 bits
_DITHER_MULTIPLIER, _DITHER_MODULUS = 16807, 2147483647
_DITHER_START_COUNT = 500  # a row starts at one of the first this many dither values

u64 = np.uint64
intrinsic: Any = extending.intrinsic


@cache
def get_dither_sequence() -> np.ndarray:
    """Return the pseudo-random numbers of the FITS standard, float32 between 0 and 1."""
    seeds = [pow(_DITHER_MULTIPLIER, n + 1, _DITHER_MODULUS) for n in range(DITHER_COUNT)]
    return (np.array(seeds) / _DITHER_MODULUS).astype(np.float32)


@intrinsic
def _peek_word(context: Any, stream: Any, bit: Any) -> Any:
    """Return the word at `bit`, most significant bit first, clamping the address to `stream`."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, bit = context.make_array(stream)(context, builder, arguments[0]), arguments[1]
        byte, last = builder.lshr(bit, bit.type(3)), builder.sub(array.nitems, bit.type(8))
        byte = builder.select(builder.icmp_unsigned("<", byte, last), byte, last)
        address = builder.bitcast(builder.gep(array.data, [byte]), bit.type.as_pointer())
        word = builder.bswap(builder.load(address, align=1))
        return builder.shl(word, builder.and_(bit, bit.type(7)))

    return numba.uint64(stream, numba.int64), generate_ir


@intrinsic
def _count_leading_zeros(context: Any, word: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return numba.int64(numba.uint64), generate_ir


@kernel
def _decode_differences(stream: np.ndarray, bit: int, end: int, out: np.ndarray) -> int:
    """Fill `out` with the zigzag-encoded differences that start at `bit`, and return the next bit.

    A code is a run of zeros that counts the high bits, a 1, and `low_bit_count` low bits.
    """
    for block_start in range(0, out.size, BLOCK_SIZE_PX):
        x, stop = block_start, min(block_start + BLOCK_SIZE_PX, out.size)
        low_bit_count: Any = np.int64(_peek_word(stream, bit) >> u64(59)) - 1
        bit += 5
        if not 0 <= low_bit_count < _UNCODED_LENGTH:
            width = 0 if low_bit_count < 0 else 32
            for i in range(block_start, stop):
                out[u64(i)] = _peek_word(stream, bit) >> u64(32) if width else u64(0)
                bit += width
            continue
        # For sky pixels one word contains several codes, which are decoded without a branch.
        while x + _GROUP_SIZE <= stop:
            word, used_bits = _peek_word(stream, bit), 0
            for i in range(_GROUP_SIZE):
                zero_count = _count_leading_zeros(word)
                word = word << u64(zero_count & 63)
                low_bits = np.int64(word >> u64(63 - low_bit_count))
                out[u64(x + i)] = low_bits + ((zero_count - 1) << low_bit_count)
                word, used_bits = word << u64(low_bit_count + 1), used_bits + zero_count
            if (used_bits := used_bits + _GROUP_SIZE * (low_bit_count + 1)) > _VALID_BIT_COUNT:
                break
            x, bit = x + _GROUP_SIZE, bit + used_bits
        for i in range(x, stop):
            start = bit
            while _peek_word(stream, bit) >> u64(32) == 0 and bit < end:
                bit += 32
            bit += _count_leading_zeros(_peek_word(stream, bit))
            low_bits = np.int64(_peek_word(stream, bit) >> u64(63 - low_bit_count))
            out[u64(i)] = low_bits + ((bit - start - 1) << low_bit_count)
            bit += low_bit_count + 1
    return bit


@kernel
def _decode_levels(stream: np.ndarray, start: int, length: int, out: np.ndarray) -> bool:
    """Decode `length` bytes to int32 in `out`; return whether they contain exactly one row."""
    end = 8 * (start + length)
    bit = _decode_differences(stream, 8 * start + 32, end, out)
    for x in range(out.size):
        zigzag = np.uint32(out[x])
        out[x] = np.int32(zigzag >> 1) ^ -np.int32(zigzag & 1)
    level = np.int32(_peek_word(stream, 8 * start) >> u64(32))
    for x in range(out.size):
        level = np.int32(level + out[x])
        out[x] = level
    return end - 8 < bit <= end


@kernel
def decode_rows(
    stream: np.ndarray,
    tiles: np.ndarray,
    scaling: np.ndarray,
    dithers: np.ndarray,
    exact_zeros: bool,
    out: Image,
) -> int:
    """Decode and dequantise Rice-coded rows into `out`.

    Parameters
    ----------
    stream
        uint8 compressed bytes, with 8 bytes of padding after the last row.
    tiles
        (row, 4) int64 start, length, dither seed and blank level. A row of length 0 is skipped.
    scaling
        (row, 2) ZSCALE and ZZERO.
    dithers
        The result of `get_dither_sequence`.
    exact_zeros
        Whether the level `EXACT_ZERO` decodes to 0.
    out
        (row, x) float32.

    Returns
    -------
    int
        The index of the first corrupt row, or -1.
    """
    levels = np.empty(out.shape[1], np.int32)
    for y in range(len(out)):
        start, length, seed, blank = tiles[y]
        if not length:
            continue
        if not _decode_levels(stream, start, length, levels):
            return y
        step, zero = scaling[y]
        x = 0
        while x < levels.size:
            offsets = dithers[int(dithers[seed % DITHER_COUNT] * _DITHER_START_COUNT) :][
                : levels.size - x
            ]
            remaining_levels, pixels = levels[x:], out[y, x:]
            for i in range(offsets.size):
                value = np.float32(
                    (np.float64(remaining_levels[i]) - offsets[i] + 0.5) * step + zero
                )
                value = (
                    np.float32(0) if exact_zeros and remaining_levels[i] == EXACT_ZERO else value
                )
                pixels[i] = np.float32(np.nan) if remaining_levels[i] == blank else value
            x, seed = x + offsets.size, seed + 1
    return -1
