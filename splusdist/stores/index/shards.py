"""Index shards: immutable files of vectors and ids, with a sorted copy of the ids for lookups."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.storage.directory import Directory
from splusdist.stores.index.files import MappedColumns, store_columns
from splusdist.stores.index.layout import SourceRowRange
from splusdist.stores.index.metadata import EmbeddingSource, Extent, ShardRecord, StoredFile
from splusdist.stores.index.sources import EmbeddingBatch, read_batches


class IndexShard(MappedColumns):
    """A memory-mapped shard."""

    SOURCE_ROW_COLUMN = "place"  # the stored name of each row's index in its source

    def __init__(self, directory: Directory, file: StoredFile) -> None:
        super().__init__(directory, file)
        self.ids: pa.Array = self.batch["id"]
        self.vectors = self["vector"]
        self.source_rows = self[self.SOURCE_ROW_COLUMN]
        self.sorted_ids = self["sorted_id"]
        self.sorted_rows = self["sorted_row"]

    def find_rows(self, ids: np.ndarray) -> np.ndarray:
        """Return the row index of each of `ids`, which are UTF-8 bytes; -1 if it is absent."""
        sorted_ids = self.sorted_ids
        # With any other item size, NumPy would copy the entire column to compare it.
        ranks = sorted_ids.searchsorted(ids.astype(sorted_ids.dtype)).clip(max=len(sorted_ids) - 1)
        return np.where(sorted_ids[ranks] == ids, self.sorted_rows[ranks], -1)


def write_shard(
    directory: Directory, row_ranges: Sequence[SourceRowRange], dimension: int, is_exact: bool
) -> ShardRecord:
    """Write the rows of `row_ranges` as one shard: float32 if `is_exact`, otherwise float16."""
    row_count = sum(row_range.row_count for row_range in row_ranges)
    vectors = np.empty((row_count, dimension), np.float32 if is_exact else np.float16)
    source_rows = np.empty(row_count, np.int32)
    id_chunks, extents, start = [], [], 0
    for row_range in row_ranges:
        extents.append(
            Extent(
                source=row_range.source,
                key=row_range.key,
                start=start,
                row_count=row_range.row_count,
            )
        )
        for batch in _read_row_range(directory, row_range, dimension):
            stop = start + len(batch.ids)
            vectors[start:stop] = batch.vectors
            source_rows[start:stop] = batch.source_rows
            id_chunks.append(batch.ids)
            start = stop
    ids = pa.concat_arrays(id_chunks)
    columns = {"vector": vectors, "id": ids, IndexShard.SOURCE_ROW_COLUMN: source_rows}
    file = store_columns(directory, "shard", columns | _build_lookup_columns(ids, extents))
    return ShardRecord(vectors=file, row_count=row_count, extents=extents)


def list_live_rows(shard: ShardRecord) -> np.ndarray:
    """Return the indices of the rows of `shard` that are not tombstoned."""
    return np.concatenate([np.arange(extent.start, extent.stop) for extent in shard.extents])


def sample_rows(
    directory: Directory, shards: Sequence[ShardRecord], count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the addresses and vectors of up to `count` random live rows, in random order.

    One shard is mapped at a time.
    """
    live_row_count = sum(shard.live_row_count for shard in shards)
    rng = np.random.default_rng(seed)
    ranks = rng.choice(live_row_count, min(count, live_row_count), replace=False)
    addresses, vectors, shard_start = np.empty_like(ranks), None, 0
    for shard in shards:
        positions = np.flatnonzero((ranks >= 0) & (ranks < shard.live_row_count))
        rows = list_live_rows(shard)[ranks[positions]]
        shard_vectors = IndexShard(directory, shard.vectors).vectors[rows]
        if vectors is None:
            vectors = np.empty((len(ranks), shard_vectors.shape[1]), shard_vectors.dtype)
        addresses[positions] = shard_start + rows
        vectors[positions] = shard_vectors
        ranks = ranks - shard.live_row_count
        shard_start += shard.row_count
    assert vectors is not None
    return addresses, vectors


def make_duplicate_id_error(id: str, first_source: str, second_source: str) -> InputError:
    if first_source == second_source:
        return InputError(f"the id {id!r} is repeated in {first_source}")
    return InputError(f"the id {id!r} is in both {first_source} and {second_source}")


def _read_row_range(
    directory: Directory, row_range: SourceRowRange, dimension: int
) -> Iterator[EmbeddingBatch]:
    if isinstance(row_range.origin, EmbeddingSource):
        yield from read_batches(row_range.origin, row_range.start, row_range.row_count, dimension)
    else:
        shard = IndexShard(directory, row_range.origin)
        rows = slice(row_range.start, row_range.start + row_range.row_count)
        ids = pa.concat_arrays([shard.ids[rows]])  # a copy, which does not retain the mapping
        yield EmbeddingBatch(ids, shard.source_rows[rows], shard.vectors[rows])


def _build_lookup_columns(
    ids: pa.Array, extents: Sequence[Extent]
) -> dict[str, pa.Array | np.ndarray]:
    """Return the sorted ids, padded to one width, and their rows. Raise on a duplicate id."""
    encoded_ids = ids.cast(pa.binary()).to_numpy(zero_copy_only=False).astype(bytes)
    rows = np.argsort(encoded_ids, kind="stable")
    sorted_ids = encoded_ids[rows]
    duplicates = np.flatnonzero(sorted_ids[1:] == sorted_ids[:-1])
    if len(duplicates):
        rank = duplicates[0]
        sources = [
            extent.source
            for row in rows[rank : rank + 2]
            for extent in extents
            if extent.start <= row < extent.stop
        ]
        raise make_duplicate_id_error(sorted_ids[rank].decode(), *sources)
    buffers = [None, pa.py_buffer(sorted_ids.view(np.uint8))]
    padded_ids = pa.Array.from_buffers(pa.binary(sorted_ids.itemsize), len(sorted_ids), buffers)
    return {"sorted_id": padded_ids, "sorted_row": rows.astype(np.int32)}
