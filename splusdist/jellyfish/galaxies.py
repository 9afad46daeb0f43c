"""The columns of a set of galaxies, joined by id from the user's tables and a run."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import InputError
from splusdist.derived.distances import REDSHIFT_LIMITS
from splusdist.jellyfish.result import Result
from splusdist.query.run import Run, ensure_run
from splusdist.query.user_table import load_user_table
from splusdist.tables import BLANK_VALUES, ColumnAliases, UserTable
from splusdist.tables.parsing import ID_COLUMNS, parse_bounded_numbers
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions

TableSource = Any  # a path, a URL, a table in memory or a Result
REDSHIFT_COLUMNS = ("redshift", "z", "z_spec", "zspec")
_TRUE_VALUES, _FALSE_VALUES = ("1", "true", "t", "yes", "y", "x"), ("0", "false", "f", "no", "n")


def load_table(source: TableSource, *required_columns: ColumnAliases) -> UserTable:
    """Load `source`, or its main table if it is a Result."""
    table = source.table if isinstance(source, Result) else source
    return load_user_table(table, *required_columns)


def parse_ids(
    table: UserTable, aliases: ColumnAliases = ID_COLUMNS, unique: bool = True
) -> list[str]:
    """Return a column of ids, rejecting blank ones, and duplicates if `unique`."""
    ids = table.get_ids(aliases, unique)
    table.reject_rows([row for row, id in enumerate(ids) if not id], lambda row: "the id is blank")
    return ids


def reject_spelling_variants(
    table: UserTable, ids: list[str], reference_ids: Sequence[str]
) -> None:
    """Reject `ids` that differ from each other or `reference_ids` only in case, spaces or dashes.

    Without a run to validate ids against, such a variant would count as another galaxy.
    """
    if table.line_numbers is None:  # not a text file, so not typed by hand
        return
    spellings = pa.array([*reference_ids, *ids], pa.string())
    keys = pc.replace_substring_regex(pc.utf8_lower(spellings), r"[\p{Pd}−]", "-")
    keys = pc.replace_substring(keys, " ", "")
    first_spellings = spellings.take(pc.index_in(keys, keys))[len(reference_ids) :]
    table.reject_rows(
        np.flatnonzero(pc.not_equal(first_spellings, spellings[len(reference_ids) :])),
        lambda row: (
            f"the ids {ids[row]!r} and {first_spellings[row].as_py()!r} differ only in case, "
            "spaces or dashes: use one spelling, or pass --run if they are different galaxies"
        ),
    )


def resolve_ids(table: UserTable, ids: list[str], run: Run) -> list[str]:
    """Replace superseded `ids` by their successors, and reject rows with ids unknown to `run`."""
    table.reject_rows(
        np.flatnonzero(run.find_row_numbers(ids) < 0),
        lambda row: f"the run has no galaxy with the id {ids[row]!r}",
    )
    return run.resolve(ids)


def parse_booleans(table: UserTable, aliases: ColumnAliases) -> np.ndarray:
    """Return a boolean column, with False where it is blank."""
    distinct_cells, codes = factorize_strings(table.get_text(aliases))
    cells = [cell.lower().removesuffix(".0") for cell in distinct_cells.to_pylist()]
    table.reject_rows(
        np.flatnonzero(~np.isin(cells, (*_TRUE_VALUES, *_FALSE_VALUES, *BLANK_VALUES))[codes]),
        lambda row: (
            f"{table.find_column(aliases)} is {cells[codes[row]]!r}, neither true nor false"
        ),
    )
    return np.isin(cells, _TRUE_VALUES)[codes]


def factorize_strings(strings: Sequence[str] | np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct `strings` in order of appearance, and each row's index into them."""
    encoded = pa.array(strings, pa.string()).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().astype(int)


class JoinedGalaxies:
    """A left join by id of some tables and a run.

    The rows are those of the first table or, without tables, of the run. A column comes from the
    first table that has it, else from the run, and is blank for a galaxy absent from that table.
    """

    def __init__(
        self,
        sources: TableSource | Sequence[TableSource],
        run: Any = None,
        required_columns: Sequence[ColumnAliases] = (),
    ) -> None:
        if not isinstance(sources, list | tuple):
            sources = [sources]
        self.run = None if run is None else ensure_run(run)
        is_only_source = len(sources) == 1 and run is None
        table_columns = (ID_COLUMNS, *required_columns) if is_only_source else (ID_COLUMNS,)
        self._tables = [load_table(source, *table_columns) for source in sources]
        self.source_urls = tuple(table.url for table in self._tables)
        table_ids = [self._read_current_ids(table) for table in self._tables]
        self.ids: list[str]
        if table_ids:
            self.ids = table_ids[0]
        elif self.run is not None:
            self.ids = self.run.catalogue(["id"])["id"].to_pylist()
        else:
            raise InputError("a table of galaxies is required")
        if self.run is None:
            for table, ids in zip(self._tables[1:], table_ids[1:], strict=True):
                reject_spelling_variants(table, ids, self.ids)
        self._row_indices = [self._find_row_indices(ids) for ids in table_ids]
        for table, row_indices in zip(self._tables, self._row_indices, strict=True):
            if self.ids and (row_indices < 0).all():
                raise InputError(f"{table.url} shares no id with {self.source_urls[0]}")
        for aliases in required_columns:
            self.require_column(aliases)

    def __len__(self) -> int:
        return len(self.ids)

    def has_column(self, aliases: ColumnAliases) -> bool:
        """Return whether a table or the run has this column."""
        if self.has_user_column(aliases):
            return True
        return bool(self.run and self._run_header.find_column(aliases))

    def has_user_column(self, aliases: ColumnAliases) -> bool:
        """Return whether one of the tables, rather than the run, has this column."""
        return any(table.find_column(aliases) for table in self._tables)

    def require_column(self, aliases: ColumnAliases) -> None:
        """Raise InputError unless a table or the run has this column."""
        if not self.has_column(aliases):
            name = aliases if isinstance(aliases, str) else aliases[0]
            sources = " or ".join(self.source_urls) or "the run"
            raise InputError(f"no column {name!r} is in {sources}")

    def read_numbers(
        self, aliases: ColumnAliases, min_value: float = -np.inf, max_value: float = np.inf
    ) -> np.ndarray:
        """Return a numeric column, NaN where blank, validated by `parse_bounded_numbers`."""
        return self._read_column(
            aliases,
            lambda table: parse_bounded_numbers(table, aliases, min_value, max_value),
            np.nan,
        )

    def read_text(self, aliases: ColumnAliases) -> np.ndarray:
        """Return a column of strings, '' where blank."""
        return self._read_column(aliases, lambda table: np.array(table.get_text(aliases), str), "")

    def read_booleans(self, aliases: ColumnAliases) -> np.ndarray:
        """Return a boolean column, False where blank."""
        return self._read_column(aliases, lambda table: parse_booleans(table, aliases), False)

    def read_redshifts(self) -> np.ndarray:
        return self.read_numbers(REDSHIFT_COLUMNS, *REDSHIFT_LIMITS)

    def read_magnitudes(self, band: str) -> np.ndarray:
        return self.read_numbers(f"mag_{band}", -30, 60)

    def read_total_factors(self, band: str, kron_column: str) -> np.ndarray:
        """Return the total flux over the Kron flux in `band`, or NaN where it is unknown.

        It is NaN too if a table overrides the run's `kron_column`, which the factor would scale.
        """
        if any(table.find_column(kron_column) for table in self._tables):
            return np.full(len(self), np.nan)
        difference = self.read_magnitudes(band) - self.read_numbers(f"mag_total_{band}")
        return 10 ** (0.4 * difference)

    def read_jclasses(self) -> np.ndarray:
        return self.read_numbers("jclass", 0, 5)

    def read_selections(self) -> np.ndarray:
        """Return `selection` in lower case, with "main" for the paper's name "Sample"."""
        distinct_names, codes = factorize_strings(self.read_text("selection"))
        names = [name.lower() for name in distinct_names.to_pylist()]
        return np.array(["main" if name == "sample" else name for name in names], str)[codes]

    def read_positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return RA and Dec in degrees."""
        self.require_column(RA_ALIASES)
        self.require_column(DEC_ALIASES)
        ra, dec = self._read_column(
            RA_ALIASES, lambda table: np.transpose(read_positions(table)), np.nan
        ).T
        return ra, dec

    def make_row_error(self, aliases: ColumnAliases, index: int, message: str) -> InputError:
        """Return an error that names the table row with this column of the galaxy at `index`."""
        source = self._find_source(aliases if self.has_user_column(aliases) else ID_COLUMNS)
        assert source
        table, row_indices = source
        return table.make_row_error(int(row_indices[index]), message)

    def _read_current_ids(self, table: UserTable) -> list[str]:
        ids = parse_ids(table)
        if self.run is None:
            return ids
        current_ids = resolve_ids(table, ids, self.run)
        _, codes = factorize_strings(current_ids)
        if (is_duplicate := codes != np.arange(len(ids))).any():
            row = int(is_duplicate.argmax())
            message = f"{ids[row]!r} is the same galaxy as {ids[codes[row]]!r}"
            raise table.make_row_error(row, message)
        return current_ids

    def _find_row_indices(self, table_ids: list[str]) -> np.ndarray:
        """Return each galaxy's index in `table_ids`, or -1."""
        if table_ids is self.ids:
            return np.arange(len(table_ids))
        indices = pc.index_in(pa.array(self.ids, pa.string()), pa.array(table_ids, pa.string()))
        return indices.fill_null(-1).to_numpy()

    def _find_source(self, aliases: ColumnAliases) -> tuple[UserTable, np.ndarray] | None:
        """Return the table that supplies this column, and each galaxy's row index in it."""
        for table, row_indices in zip(self._tables, self._row_indices, strict=True):
            if table.find_column(aliases):
                return table, row_indices
        if self.run and (name := self._run_header.find_column(aliases)):
            columns = ["ra", "dec"] if name in ("ra", "dec") else [name]
            return UserTable("the run", self.run.rows(self.ids, columns)), np.arange(len(self))
        return None

    @cached_property
    def _run_header(self) -> UserTable:
        assert self.run
        return UserTable("the run", self.run.schema.empty_table())

    def _read_column(
        self, aliases: ColumnAliases, parse: Callable[[UserTable], np.ndarray], fill_value: Any
    ) -> np.ndarray:
        if (source := self._find_source(aliases)) is None:
            return np.full(len(self), fill_value)
        table, row_indices = source
        values = parse(table)
        fill_row = np.full((1, *values.shape[1:]), fill_value)  # selected by the row index -1
        return np.concatenate([values, fill_row])[row_indices]
