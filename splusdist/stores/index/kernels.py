"""The kernel that re-ranks large batches, whose cost is the memory latency of scattered rows."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from splusdist.kernels.jit import f32, kernel

PREFETCH_DISTANCE_ROWS = 8
CACHE_LINE_BYTES = 64
FLOAT16_BYTES = 2
PREFETCH_OPTIONS = (0, 3, 1)  # of llvm.prefetch: for reading, into all cache levels, as data


@intrinsic
def _load_float16(context: Any, pointer: Any, index: Any) -> Any:
    """Load item `index` of the float16 array at `pointer` as float32. Numba has no float16."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = builder.inttoptr(arguments[0], ir.HalfType().as_pointer())
        return builder.fpext(builder.load(builder.gep(array, [arguments[1]])), ir.FloatType())

    return numba.float32(numba.int64, numba.int64), generate_code


@intrinsic
def _prefetch_line(context: Any, pointer: Any) -> Any:
    """Prefetch the cache line at `pointer`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer_type, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], function_type)
        line = builder.inttoptr(arguments[0], pointer_type)
        builder.call(prefetch, [line, *map(int32, PREFETCH_OPTIONS)])

    return numba.void(numba.int64), generate_code


@kernel
def compute_squared_distances(
    queries: np.ndarray,
    addresses: np.ndarray,
    shard_starts: np.ndarray,
    vector_pointers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute the squared distance from each query to its candidates in consecutive shards.

    Parameters
    ----------
    queries
        float32 (n, dimension).
    addresses
        (n, candidates): the candidates of each query.
    shard_starts
        Shard s contains the addresses from `shard_starts[s]` to `shard_starts[s + 1]`.
    vector_pointers
        The memory address of each shard's float16 vectors.
    out
        float32 (n, candidates). Entries for addresses outside the shards are not modified.
    """
    dimension, candidate_count = queries.shape[1], addresses.shape[1]
    row_bytes = FLOAT16_BYTES * dimension
    row_pointers, flat_indices = np.empty((2, addresses.size), np.int64)
    pair_count = 0
    for flat_index, address in enumerate(addresses.ravel()):
        if shard_starts[0] <= address < shard_starts[-1]:
            shard = 0
            for later_shard in range(1, len(shard_starts)):
                shard += shard_starts[later_shard] <= address
            row_offset = row_bytes * (address - shard_starts[shard])
            row_pointers[pair_count] = vector_pointers[shard] + row_offset
            flat_indices[pair_count] = flat_index
            pair_count += 1
    for pair in range(pair_count):
        prefetch_pointer = row_pointers[min(pair + PREFETCH_DISTANCE_ROWS, pair_count - 1)]
        for offset in range(0, row_bytes + CACHE_LINE_BYTES - 1, CACHE_LINE_BYTES):
            _prefetch_line(prefetch_pointer + offset)  # type: ignore
        query_index, rank = divmod(flat_indices[pair], candidate_count)
        query, row_pointer, total = queries[query_index], row_pointers[pair], f32(0)
        for column in range(dimension):
            difference = query[column] - _load_float16(row_pointer, column)  # type: ignore
            total += difference * difference
        out[query_index, rank] = total
