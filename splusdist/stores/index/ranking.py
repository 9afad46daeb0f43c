"""Exact ranking by the stored vectors.

Distances are sums of squared differences, not dot products: the effect of rounding a stored vector
then shrinks with the distance, and the nearest neighbours keep their order.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from splusdist.stores.index.contents import IndexContents

BLOCK_VALUES = 2**22
MAX_NUMPY_VALUES = 2**22  # NumPy processes these in less time than Numba takes to import

AddressMapper = Callable[[np.ndarray], np.ndarray]  # for example, from addresses to ids
VectorBlock = tuple[np.ndarray, np.ndarray]  # (n,) addresses, and float32 (n, dimension) vectors


class Hits(NamedTuple):
    """Search results of shape (n, k), nearest first, padded with infinity and -1."""

    squared_distances: np.ndarray
    addresses: np.ndarray

    def map_addresses(self, mapper: AddressMapper) -> "Hits":
        return Hits(self.squared_distances, mapper(self.addresses))


def select_nearest(squared_distances: np.ndarray, addresses: np.ndarray, k: int) -> Hits:
    """Return the `k` smallest distances of each row with their addresses, padded if necessary."""
    missing_count = k - squared_distances.shape[1]
    if missing_count > 0:
        padding = [(0, 0), (0, missing_count)]
        squared_distances = np.pad(squared_distances, padding, constant_values=np.inf)
        addresses = np.pad(addresses, padding, constant_values=-1)
    order = squared_distances.argsort(1)[:, :k]
    return Hits(
        np.take_along_axis(squared_distances, order, 1), np.take_along_axis(addresses, order, 1)
    )


def merge_hits(parts: Iterable[Hits], k: int) -> Hits:
    """Return the `k` nearest of several results for the same queries."""
    squared_distances, addresses = map(np.hstack, zip(*parts, strict=True))
    return select_nearest(squared_distances, addresses, k)


def rerank_candidates(
    contents: IndexContents,
    queries: np.ndarray,
    candidates: np.ndarray,
    k: int,
    low_memory: bool = False,
) -> Hits:
    """Return the `k` nearest of each query's `candidates`, which are addresses or -1.

    With `low_memory`, one shard is resident at a time.
    """
    squared_distances = np.full(candidates.shape, np.inf, np.float32)
    if candidates.size * queries.shape[1] <= MAX_NUMPY_VALUES:
        for query, addresses, out in zip(queries, candidates, squared_distances, strict=True):
            differences = contents.read_vectors(addresses[addresses >= 0]) - query
            out[addresses >= 0] = np.einsum("ij,ij->i", differences, differences)
        return select_nearest(squared_distances, candidates, k)

    from splusdist.stores.index.kernels import compute_squared_distances

    contents.set_read_ahead(True)
    starts, pointers = contents.shard_starts, contents.vector_pointers
    if low_memory:
        for index, shard in enumerate(contents.shards):
            compute_squared_distances(
                queries, candidates, starts[index : index + 2], pointers[index:], squared_distances
            )
            shard.release_pages()
    else:
        compute_squared_distances(queries, candidates, starts, pointers, squared_distances)
    return select_nearest(squared_distances, candidates, k)


def scan_blocks(blocks: Iterable[VectorBlock], queries: np.ndarray, k: int) -> Hits:
    """Return the exact `k` nearest rows in `blocks` for each query."""
    import faiss

    empty_shape = len(queries), 0
    hits = select_nearest(np.empty(empty_shape, np.float32), np.empty(empty_shape, int), k)
    for addresses, vectors in blocks:
        squared_distances, rows = faiss.knn(queries, vectors, min(k, len(addresses)))
        hits = merge_hits([hits, Hits(squared_distances, addresses[rows])], k)
    return hits


def iterate_blocks(
    vectors: np.ndarray, shard_start: int, allowed_mask: np.ndarray | None
) -> Iterator[VectorBlock]:
    """Yield the allowed rows of the shard `vectors`, whose first address is `shard_start`."""
    block_size = BLOCK_VALUES // vectors.shape[1]
    if allowed_mask is None:
        rows = np.arange(len(vectors))
    else:
        rows = np.flatnonzero(allowed_mask[shard_start : shard_start + len(vectors)])
    for start in range(0, len(rows), block_size):
        block_rows = rows[start : start + block_size]
        block = vectors[start : start + block_size] if allowed_mask is None else vectors[block_rows]
        yield shard_start + block_rows, block.astype(np.float32, copy=False)
