"""An in-memory cache of catalogue columns. A galaxy is identified by its row number."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import InputError
from splusdist.explore.caching import cache_results
from splusdist.query.run import Run
from splusdist.stores.run.neighbours import list_neighbour_files
from splusdist.tables.column_search import format_unknown_column_error

MAX_CACHED_COLUMNS = 40  # about 20 MB each at 5 million rows
MISSING_ROW = -1  # as returned by Run.find_row_numbers
NOVELTY_FIELD = pa.field(
    "novelty", pa.float32(), metadata={"description": "Dissimilarity to the nearest neighbours"}
)


class ColumnCache:
    """The columns of a run, including `novelty` if it was computed, read on first use."""

    def __init__(self, run: Run) -> None:
        self.run = run
        has_novelty = bool(list_neighbour_files(run.published))
        self.schema = run.schema.append(NOVELTY_FIELD) if has_novelty else run.schema
        self._read_cached_column = cache_results(self._read_column, MAX_CACHED_COLUMNS)
        # Each model image of a galaxy needs its whole row. Callers must not modify the result.
        self.read_row = cache_results(lambda id: run.rows([id]).to_pylist()[0], max_size=16)

    def __len__(self) -> int:
        return self.run.manifest.row_count

    def __contains__(self, name: str) -> bool:
        return self.schema.get_field_index(name) >= 0

    def get_column(self, name: str) -> pa.Array:
        """Return the column `name`, or else `name.lower()`."""
        for candidate in (name, name.lower()):
            if candidate in self:
                return self._read_cached_column(candidate)
        message = format_unknown_column_error(name, self.schema.names)
        raise InputError(f"{message} (A string must be quoted.)")

    def get_numbers(self, name: str) -> np.ndarray:
        """Return a numeric column, with NaN for null."""
        return self.get_column(name).to_numpy(zero_copy_only=False)

    def get_ids(self, rows: np.ndarray | pa.Array) -> list[str]:
        """Return the id of each row number; a null row number yields None."""
        return self.get_column("id").take(rows).to_pylist()

    def get_records(self, rows: Iterable[int], names: Iterable[str]) -> list[dict]:
        """Return a dictionary for each row number. Columns that the run lacks are omitted."""
        indices = pa.array(rows, pa.int64())
        columns = {name: self.get_column(name).take(indices) for name in names if name in self}
        return pa.table(columns).to_pylist()

    def get_record(self, id: str, names: Iterable[str]) -> dict:
        """Return the named values of one galaxy. Raise InputError for an unknown `id`."""
        (row,) = self.run.find_row_numbers([id]).tolist()
        if row == MISSING_ROW:
            raise InputError(f"this run has no galaxy with the id “{id}”")
        return self.get_records([row], names)[0]

    def read_id_ranks(self) -> np.ndarray:
        """Return each row's rank by id, from the stored lookup table; sorting takes seconds."""
        published = self.run.published
        lookup_table = published.output_directory.read_table(published.ids_path, ["row"])
        ranks = np.empty(len(self), np.int32)
        ranks[lookup_table["row"].to_numpy()] = np.arange(len(self), dtype=np.int32)
        return ranks

    def _read_column(self, name: str) -> pa.Array:
        if name == NOVELTY_FIELD.name:
            table = self.run.query("SELECT id, novelty FROM neighbours")
            indices = pc.index_in(self.get_column("id"), table["id"])
            return table[name].take(indices).combine_chunks()
        return self.run.catalogue([name])[name].combine_chunks()
