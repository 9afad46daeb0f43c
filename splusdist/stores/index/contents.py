"""Access to the ids and vectors of an index by address."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from numbers import Integral

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.storage.directory import Directory
from splusdist.stores.index.metadata import IndexMetadata, ShardRecord
from splusdist.stores.index.shards import IndexShard

type Ids = str | int | Iterable[str | int] | pa.Array | pa.ChunkedArray
MAX_LOOKUPS_PER_ROW = 1 / 4  # beyond this, one scan of all ids is faster than binary searches
MAX_RANDOM_READ_ROWS = 10_000  # beyond this, read-ahead is faster
MAX_CONCURRENT_DOWNLOADS = 8


def build_live_mask(shards: list[ShardRecord]) -> np.ndarray | None:
    """Return the mask of the addresses that are not tombstoned, or None if none is tombstoned."""
    if all(shard.live_row_count == shard.row_count for shard in shards):
        return None
    mask = np.zeros(sum(shard.row_count for shard in shards), bool)
    shard_start = 0
    for shard in shards:
        for extent in shard.extents:
            mask[shard_start + extent.start : shard_start + extent.stop] = True
        shard_start += shard.row_count
    return mask


def _encode_id(id: object) -> bytes:
    if isinstance(id, str):
        return id.encode(errors="replace")
    if isinstance(id, bytes | None):
        return id or b""
    if isinstance(id, Integral) and not isinstance(id, bool):
        return str(id).encode()
    raise InputError(f"an id must be text or an integer, not {type(id).__name__} {id!s:.80}")


class IndexContents:
    """The shards of one version. All are mapped at once, so a later update may delete the files."""

    def __init__(self, directory: Directory, metadata: IndexMetadata) -> None:
        self._records = metadata.shards
        self._dimension = metadata.dimension
        with ThreadPoolExecutor(1 if directory.is_local else MAX_CONCURRENT_DOWNLOADS) as pool:
            self.shards = list(
                pool.map(lambda record: IndexShard(directory, record.vectors), self._records)
            )
        # The first address of each shard, followed by the number of addresses.
        self.shard_starts = np.cumsum([0, *(record.row_count for record in self._records)])
        self.live_mask = build_live_mask(self._records)
        self._is_read_ahead_enabled = True
        self.set_read_ahead(metadata.training is None)

    def set_read_ahead(self, is_enabled: bool) -> None:
        """Set read-ahead, which speeds up scans but would read megabytes for each isolated row."""
        if is_enabled != self._is_read_ahead_enabled:
            self._is_read_ahead_enabled = is_enabled
            for shard in self.shards:
                shard.set_read_ahead(is_enabled)

    def find_addresses(self, ids: Ids) -> np.ndarray:
        """Return the live address of each id, or -1 if it has none."""
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            for id in ids.drop_null()[:1].to_pylist():
                _encode_id(id)  # validates the type of the column
            lookup_count = len(ids) * len(self.shards)
            if self.shards and lookup_count > MAX_LOOKUPS_PER_ROW * self.shard_starts[-1]:
                return self._scan_for_addresses(ids.cast(pa.string()))
            ids = ids.to_pylist()
        id_list = ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
        encoded_ids = np.array([*map(_encode_id, id_list)], bytes)
        order = encoded_ids.argsort()  # consecutive binary searches then read the same pages
        addresses = np.full(len(encoded_ids), -1)
        for shard, start in zip(self.shards, self.shard_starts, strict=False):
            rows = shard.find_rows(encoded_ids[order])
            is_match = rows >= 0
            if self.live_mask is not None:
                is_match &= self.live_mask[start + rows]
            addresses[order[is_match]] = start + rows[is_match]
        return addresses

    def get_ids(self, addresses: np.ndarray) -> np.ndarray:
        """Return an object array of the same shape with the id of each address; None for -1."""
        ids = np.full(addresses.size, None, object)
        for shard, positions, rows in self._group_by_shard(addresses.ravel()):
            buffers = [None, pa.py_buffer(rows)]  # pa.array would import pandas
            row_indices = pa.Array.from_buffers(pa.int64(), len(rows), buffers)
            ids[positions] = shard.ids.take(row_indices).to_pylist()
        return ids.reshape(addresses.shape)

    def read_vectors(self, addresses: np.ndarray) -> np.ndarray:
        """Return float32 (n, dimension) unit vectors; NaN for the address -1."""
        vectors = np.full((len(addresses), self._dimension), np.nan, np.float32)
        if len(addresses) > MAX_RANDOM_READ_ROWS:
            self.set_read_ahead(True)
        for shard, positions, rows in self._group_by_shard(addresses):
            vectors[positions] = shard.vectors[rows]
        return vectors

    def find_source_rows(self, addresses: np.ndarray) -> Iterator[tuple[str, int]]:
        """Yield the source name of each live address, and its row index in that source."""
        shard_indices = self.shard_starts.searchsorted(addresses, "right") - 1
        for address, shard_index in zip(addresses, shard_indices, strict=True):
            row = address - self.shard_starts[shard_index]
            source_name = self._records[shard_index].find_source(row)
            yield source_name, int(self.shards[shard_index].source_rows[row])

    def build_mask_from_ids(self, ids: Ids) -> np.ndarray:
        """Return the mask of the addresses of `ids`. Unknown ids are ignored."""
        addresses = self.find_addresses(ids)
        mask = np.zeros(self.shard_starts[-1], bool)
        mask[addresses[addresses >= 0]] = True
        return mask

    def build_mask_from_sources(self, source_masks: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a mask of addresses from a mask of the rows of each source, by source name."""
        mask = np.zeros(self.shard_starts[-1], bool)
        for record, shard, start in zip(
            self._records, self.shards, self.shard_starts, strict=False
        ):
            shard.prefetch_column(IndexShard.SOURCE_ROW_COLUMN)
            for extent in record.extents:
                source_rows = shard.source_rows[extent.start : extent.stop]
                extent_mask = source_masks[extent.source].take(source_rows)
                mask[start + extent.start : start + extent.stop] = extent_mask
        return mask

    @cached_property
    def vector_pointers(self) -> np.ndarray:
        """The memory address of each shard's vectors, for the kernel that reads float16."""
        assert all(shard.vectors.dtype == np.float16 for shard in self.shards)
        return np.array([shard.vectors.ctypes.data for shard in self.shards])

    def _group_by_shard(
        self, addresses: np.ndarray
    ) -> Iterator[tuple[IndexShard, np.ndarray, np.ndarray]]:
        """Yield each shard with the positions of its addresses in `addresses`, and their rows."""
        order = addresses.argsort()
        edges = addresses[order].searchsorted(self.shard_starts)
        for shard_index in np.flatnonzero(np.diff(edges)):
            positions = order[edges[shard_index] : edges[shard_index + 1]]
            rows = addresses[positions] - self.shard_starts[shard_index]
            yield self.shards[shard_index], positions, rows

    def _scan_for_addresses(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        import pyarrow.compute as pc

        self.set_read_ahead(True)
        # Hash `ids`, which is the smaller set. A repeated id maps to its first position.
        stored_ids = pa.chunked_array([shard.ids for shard in self.shards])
        positions = pc.index_in(stored_ids, ids).fill_null(-1).to_numpy()
        is_match = positions >= 0
        if self.live_mask is not None:
            is_match &= self.live_mask
        matching_addresses = np.flatnonzero(is_match)
        addresses = np.full(len(ids), -1)
        addresses[positions[matching_addresses]] = matching_addresses
        return addresses[pc.index_in(ids, ids).to_numpy()]
