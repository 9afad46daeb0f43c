"""Lookup tables: Parquet files sorted by their first column, in small row groups."""

from bisect import bisect_right
from threading import Lock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from splusdist.storage.directory import Directory
from splusdist.stores.catalogue.hats import ROW_ORDER

GROUP_ROWS = 4096


def write_lookup(directory: Directory, path: str, table: pa.Table) -> None:
    """Write `table`, whose first column contains unique strings, as a lookup table."""
    key = table.column_names[0]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.sort_by(key),
        sink,
        row_group_size=GROUP_ROWS,
        compression="zstd",
        use_dictionary=False,
        column_encoding={key: "DELTA_BYTE_ARRAY"},
        write_statistics=[key],
    )
    directory.write(path, memoryview(sink.getvalue()))


def write_ids(directory: Directory, path: str, galaxies: pa.Table) -> None:
    """Write the row number of each id. `galaxies` has `id` and the HEALPix index, in any order."""
    ids = galaxies["id"].take(pc.sort_indices(galaxies, ROW_ORDER))
    write_lookup(directory, path, pa.table({"id": ids, "row": np.arange(len(ids))}))


class LookupTable:
    """A thread-safe reader that finds a few keys among millions by reading only their groups."""

    def __init__(self, file: pq.ParquetFile) -> None:
        self._file, self._lock = file, Lock()
        groups = map(file.metadata.row_group, range(1, file.num_row_groups))
        self._group_first_keys = [group.column(0).statistics.min for group in groups]

    def find_rows(self, keys: pa.Array) -> pa.Table:
        """Return the row of each key, in the order of `keys`; a row of nulls if it is absent."""
        group_indices = sorted(
            {bisect_right(self._group_first_keys, key) for key in keys.to_pylist()}
        )
        with self._lock:
            rows = self._file.read_row_groups(group_indices, use_threads=False)
        rows = rows.filter(pc.is_in(rows.column(0), keys))
        return rows.take(pc.index_in(keys, rows.column(0)))
