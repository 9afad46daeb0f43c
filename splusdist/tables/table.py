"""Typed access to the columns of a user table, with errors that name the line."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.error_collection import reject_lines
from splusdist.core.errors import InputError
from splusdist.tables.cells import AMBIGUOUS_NUMBER_PATTERN, clean_text, match_regex, parse_numbers
from splusdist.tables.columns import ColumnAliases, find_matching_columns

# A long integer that was converted to a float has an exponent (5.87723E+17), a decimal point, or
# 15 significant digits followed by zeros.
_FLOAT_ID = r"^(\d[.,]\d+[eE]\+\d+|\d{17,}[.,]0+)$"
_LONG_ID = r"^\d{17,}$"
_ZERO_FILLED_ID = r"^\d{15}0+$"
_MIN_ZERO_FILLED_IDS = 3  # fewer may end in zeros by chance
_MAX_LISTED_COLUMNS = 12
_MAX_LISTED_CHARACTERS = 200


@dataclass(frozen=True)
class UserTable:
    """A user-supplied table. The cells of a text file remain text until `get_numbers` is called.

    Methods take a column's name or a tuple of aliases, and match it regardless of case, padding
    and unit. Row indices are zero-based.
    """

    url: str
    columns: pa.Table
    line_numbers: np.ndarray | None = None  # of each row in a text file, one-based
    row_numbers: np.ndarray | None = None  # in a binary file, one-based; set by `take_rows`
    decimal_commas: bool = False  # whether a text file uses a comma as its decimal mark

    def __len__(self) -> int:
        return self.columns.num_rows

    def find_column(self, aliases: ColumnAliases) -> str | None:
        """Return the column's name as written in the file, or None if it is missing."""
        matches = find_matching_columns(self.columns.column_names, aliases)
        if len(matches) > 1:
            raise InputError(f"{self.url} has more than one column {matches[0]!r}")
        return matches[0] if matches else None

    def require_columns(self, *required_columns: ColumnAliases) -> None:
        """Raise an InputError that names each missing column, if there are any."""
        missing_names = [
            aliases if isinstance(aliases, str) else aliases[0]
            for aliases in required_columns
            if self.find_column(aliases) is None
        ]
        if missing_names:
            header = ", ".join(self.columns.column_names[:_MAX_LISTED_COLUMNS])
            if self.columns.num_columns > _MAX_LISTED_COLUMNS:
                header += ", …"
            raise InputError(
                f"{self.url} has no column {' and no column '.join(map(repr, missing_names))}; "
                f"its header has: {header[:_MAX_LISTED_CHARACTERS]}"
            )

    def get_column(self, aliases: ColumnAliases) -> pa.ChunkedArray:
        """Return a required column without conversion."""
        self.require_columns(aliases)
        return self.columns[self.find_column(aliases)]

    def get_text(self, aliases: ColumnAliases) -> list[str]:
        """Return a column as stripped text, with "" for blank cells."""
        return self._get_clean_cells(aliases).to_numpy().tolist()

    def get_ids(self, aliases: ColumnAliases, unique: bool = True) -> list[str]:
        """Return a column of identifiers, with "" for blank cells.

        Raises
        ------
        InputError
            If an id was rounded as a float, the last row is a summary row, or `unique` is set and
            an id is repeated.
        """
        cells = self._get_clean_cells(aliases)
        if pc.any(match_regex(cells, r"^\d[\d.,eE+]*$")).as_py():
            cells = self._restore_integer_ids(cells)
        ids = cells.to_numpy().tolist()
        if ids and ids[-1].lower().rstrip(":") in ("total", "totals"):
            message = f"{ids[-1]!r} starts a summary row: delete that row"
            raise self.make_row_error(len(ids) - 1, message)
        if unique and len(set(ids)) < len(ids):
            first_rows = dict[str, int]()
            duplicate_rows = [
                row for row, id in enumerate(ids) if id and first_rows.setdefault(id, row) != row
            ]
            self.reject_rows(duplicate_rows, lambda row: f"the id {ids[row]!r} is repeated")
        return ids

    def get_numbers(self, aliases: ColumnAliases, is_small: bool = False) -> np.ndarray:
        """Return a column as float64, with NaN for blank cells.

        `is_small` declares that the values never reach 1,000; see `parse_numbers`.

        Raises
        ------
        InputError
            Naming the lines of all non-numeric or ambiguous cells.
        """
        values, is_invalid = parse_numbers(self.get_column(aliases), is_small, self.decimal_commas)

        def format_message(row: int) -> str:
            cell, reason = self.get_cell(aliases, row), "not a number"
            if match := re.match(AMBIGUOUS_NUMBER_PATTERN, cell):
                separator = "comma" if match[1] == "," else "point"
                reason = (
                    f"whose {separator} may mark thousands or decimals: write it without a "
                    "thousands separator"
                )
            return f"{self.find_column(aliases)} is {cell!r}, {reason}"

        self.reject_rows(np.flatnonzero(is_invalid), format_message)
        return values

    def get_cell(self, aliases: ColumnAliases, row: int) -> str:
        """Return one cell as text, for an error message."""
        return clean_text(self.get_column(aliases).slice(row, 1))[0].as_py()

    def get_unit(self, aliases: ColumnAliases) -> str:
        """Return the lower-case unit from the metadata or the name's brackets, or ""."""
        field = self.columns.field(self.find_column(aliases))
        bracket_match = re.search(r"[(\[](.*)[)\]]$", field.name.strip())
        metadata_unit = (field.metadata or {}).get(b"unit", b"").decode()
        return (metadata_unit or (bracket_match[1] if bracket_match else "")).strip().lower()

    def make_row_error(self, row: int, message: str) -> InputError:
        """Return an InputError that names the file and the line of `row`."""
        return InputError(f"{self.url}, {self._row_noun} {self._get_row_numbers()[row]}: {message}")

    def reject_rows(
        self, rows: Sequence[int] | np.ndarray, format_message: Callable[[int], str]
    ) -> None:
        """Raise an InputError with `format_message(row)` for each of `rows`, if there are any."""
        row_indices = np.asarray(rows, int)
        reject_lines(
            self.url,
            self._get_row_numbers()[row_indices],
            lambda position: format_message(int(row_indices[position])),
            self._row_noun,
        )

    def take_rows(self, rows: np.ndarray) -> "UserTable":
        """Return the rows at these indices. Errors still name their original line numbers."""
        return replace(
            self,
            columns=self.columns.take(rows),
            line_numbers=None if self.line_numbers is None else self.line_numbers[rows],
            row_numbers=self._get_row_numbers()[rows],
        )

    @property
    def _row_noun(self) -> str:
        return "row" if self.line_numbers is None else "line"

    def _get_row_numbers(self) -> np.ndarray:
        numbers = self.row_numbers if self.line_numbers is None else self.line_numbers
        return np.arange(1, len(self) + 1) if numbers is None else numbers

    def _get_clean_cells(self, aliases: ColumnAliases) -> pa.ChunkedArray:
        column = self.get_column(aliases)
        if pa.types.is_nested(column.type):
            name = self.find_column(aliases)
            raise InputError(f"{self.url} has several values in each cell of {name!r}")
        return clean_text(column)

    def _restore_integer_ids(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        """Strip the ".0" that pandas adds to an integer column with blanks. Reject rounded ids."""
        is_rounded = match_regex(ids, _FLOAT_ID).to_numpy()
        is_long = match_regex(ids, _LONG_ID).to_numpy()
        if (
            is_long.sum() >= _MIN_ZERO_FILLED_IDS
            and pc.all(match_regex(ids.filter(is_long), _ZERO_FILLED_ID)).as_py()
        ):
            is_rounded = is_rounded | is_long
        self.reject_rows(
            np.flatnonzero(is_rounded),
            lambda row: f"the id {ids[row].as_py()} has lost digits: save that column as text",
        )
        if pc.all(match_regex(ids, r"^(\d+[.,]0+|nan|NaN|)$")).as_py():
            return pc.replace_substring_regex(ids, r"[.,]0+$", "")
        return ids
