"""Reading individual rows, by id or by row locator, without scanning the catalogue.

`splusdist.stores.catalogue.locators` defines row locators and row numbers.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from splusdist.core.errors import check_format_version, wrap_read_errors
from splusdist.query.arguments import Ids, normalise_ids
from splusdist.stores.catalogue.locators import decode_locators
from splusdist.stores.catalogue.lookup import LookupTable
from splusdist.stores.catalogue.schema import CATALOGUE_FORMAT, FORMAT_KEY
from splusdist.stores.run.published import Published
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS, RemoteVersionFileSystem
from splusdist.tables.cells import normalize_text

MAX_CACHED_READS = 128  # each is a set of columns of one partition
MAX_CACHED_COLUMNS = 16  # wider reads are not cached
LOCAL_READER_COUNT = 4


class RowReader:
    """Random access to the catalogue of one version."""

    def __init__(self, published: Published) -> None:
        self._published = published
        self._output_directory = directory = published.output_directory
        self.remote_fs = (
            None if directory.is_local else RemoteVersionFileSystem(directory, published.manifest)
        )
        self._footers: dict[str, pq.FileMetaData] = {}
        self._read_partition_cached = lru_cache(MAX_CACHED_READS)(self.read_partition)

    @cached_property
    def schema(self) -> pa.Schema:
        schema = self._open_partition(0).schema_arrow
        format_version = int(schema.metadata[FORMAT_KEY])
        check_format_version(self._output_directory.get_url(), format_version, CATALOGUE_FORMAT)
        return schema

    def resolve_ids(self, ids: Ids) -> pa.Array:
        """Return each id, or the id that has superseded it."""
        resolved = pa.array(normalise_ids(ids), pa.string())
        resolved = pc.coalesce(self._alias_table.find_rows(resolved)["id"], resolved)
        if self._has_targets:
            is_unknown = self._id_table.find_rows(resolved)["row"].is_null()
            if is_unknown.to_numpy().any():
                stored_ids = self._non_ascii_ids
                matches = stored_ids.take(pc.index_in(resolved, normalize_text(stored_ids)))
                resolved = pc.if_else(is_unknown, pc.coalesce(matches, resolved), resolved)
        return resolved.combine_chunks()

    def find_row_numbers(self, ids: Ids) -> np.ndarray:
        """Return the row number of each id or alias, or -1 if it is unknown."""
        return self._id_table.find_rows(self.resolve_ids(ids))["row"].fill_null(-1).to_numpy()

    def take_rows(self, locators: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of the rows at `locators`, in that order."""
        if not len(locators):
            return self.schema.empty_table().select(columns)
        order = np.argsort(locators)
        partition_indices, row_indices = decode_locators(locators[order])
        partitions, group_starts = np.unique(partition_indices, return_index=True)
        row_groups = np.split(row_indices, group_starts[1:])

        is_narrow = len(columns) <= MAX_CACHED_COLUMNS
        use_cache = is_narrow and len(partitions) <= MAX_CACHED_READS
        read_partition = self._read_partition_cached if use_cache else self.read_partition
        thread_count = (
            MAX_CONCURRENT_REQUESTS if self.remote_fs and is_narrow else LOCAL_READER_COUNT
        )

        def read_group(partition_index: int, rows: np.ndarray) -> pa.Table:
            return read_partition(partition_index, tuple(columns)).take(rows)

        with ThreadPoolExecutor(thread_count) as pool:
            tables = pool.map(read_group, partitions.tolist(), row_groups)
            return pa.concat_tables(tables).take(np.argsort(order))

    def read_partition(self, partition_index: int, columns: Sequence[str]) -> pa.Table:
        """Return `columns` of all rows of one partition."""
        with (
            wrap_read_errors(self._output_directory.get_url()),
            self._open_partition(partition_index) as file,
        ):
            return file.read(list(columns), use_threads=len(columns) > MAX_CACHED_COLUMNS)

    @cached_property
    def _has_targets(self) -> bool:
        return any(patch.mag_limit is None for patch in self._published.manifest.patches.values())

    @cached_property
    def _non_ascii_ids(self) -> pa.ChunkedArray:
        """The ids that may not be normalised: release 0.1.0 stored those of targets as read."""
        ids = self._open_parquet(self._published.ids_path).read(["id"])["id"]
        return ids.filter(pc.invert(pc.string_is_ascii(ids)))

    @cached_property
    def _id_table(self) -> LookupTable:
        return LookupTable(self._open_parquet(self._published.ids_path))

    @cached_property
    def _alias_table(self) -> LookupTable:
        return LookupTable(self._open_parquet(self._published.aliases_path))

    def _open_partition(self, partition_index: int) -> pq.ParquetFile:
        return self._open_parquet(self._published.manifest.partitions[partition_index].rows_path)

    def _open_parquet(self, path: str) -> pq.ParquetFile:
        url = self._output_directory.get_url(path)
        with wrap_read_errors(url):
            source = self.remote_fs.open(url) if self.remote_fs else url
            footer = self._footers.get(path)
            file = pq.ParquetFile(source, metadata=footer, pre_buffer=bool(self.remote_fs))
        if self.remote_fs:  # a remote footer costs a request
            self._footers[path] = file.metadata
        return file
