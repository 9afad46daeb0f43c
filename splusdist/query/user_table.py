"""Loading a user's table, from a file or from memory, for a join with the catalogue."""

import os
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import InputError
from splusdist.tables import (
    BLANK_VALUES,
    ColumnAliases,
    UserTable,
    normalize_column_name,
    parse_numbers,
    read_table,
)
from splusdist.tables.cells import normalize_text
from splusdist.tables.conditions import reject_mixed_column
from splusdist.tables.files import convert_astropy_table
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES

INTEGER_PATTERN = r"^-?\d{1,18}$"
ZERO_PADDED_PATTERN = r"^([+-]?0\d+|-0)$"  # the degrees of a declination may be -00
LONG_INTEGER_PATTERN = r"^[+-]?\d{16,}$"  # more digits than float64 represents exactly


def load_user_table(table: Any, *required_columns: ColumnAliases) -> UserTable:
    """Load a path or URL, an astropy Table or SkyCoord, or anything `pyarrow.table` accepts."""
    if isinstance(table, UserTable):
        return table
    if isinstance(table, str | os.PathLike):
        return read_table(str(table), *required_columns)
    try:
        user_table = UserTable("the table", _convert_to_arrow(table))
    except (TypeError, pa.ArrowException) as error:
        raise InputError(f"the table cannot be read: {'; '.join(map(str, error.args))}") from None
    user_table.require_columns(*required_columns)
    return user_table


def infer_column_types(table: UserTable) -> pa.Table:
    """Return the columns for SQL: ids normalised as in a run, and null for blanks and NaN.

    Each column of a text file becomes int64, float64 or string, whichever is first lossless.
    """
    fields, columns = [], []
    for field, cells in zip(table.columns.schema, table.columns.columns, strict=True):
        if _is_id_column(field.name) and field.type in (pa.string(), pa.large_string()):
            id_table = UserTable(table.url, pa.table({"id": cells}), table.line_numbers)
            ids = id_table.get_ids("id", unique=False)
            cells = pa.array([id or None for id in ids], pa.string())
        elif table.line_numbers is not None:
            is_angle = normalize_column_name(field.name) in RA_ALIASES + DEC_ALIASES
            cells = _parse_text_column(normalize_text(cells), is_angle, table.decimal_commas)
        if pa.types.is_floating(cells.type):  # in DuckDB, NaN is greater than any number
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        fields.append(field.with_type(cells.type).with_nullable(True))
        columns.append(cells)
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def prepare_for_query(table: UserTable, statement: str) -> pa.Table:
    """Apply `infer_column_types`. Raise if `statement` would treat a file's numbers as text."""
    typed_table = infer_column_types(table)
    if table.line_numbers is not None:
        for field in typed_table.schema:
            if field.type == pa.string() and not _is_id_column(field.name):
                reject_mixed_column(table, field.name, statement)
    return typed_table


def _is_id_column(name: str) -> bool:
    return normalize_column_name(name).rpartition("_")[2] in ("id", "objid", "name")


def _parse_text_column(cells: pa.ChunkedArray, is_angle: bool, decimal_commas: bool) -> Any:
    numbers, is_text = parse_numbers(cells, is_angle, decimal_commas)
    if not (is_text.any() or _has_match(cells, ZERO_PADDED_PATTERN)):
        is_blank = pc.is_in(pc.utf8_lower(cells), pa.array(BLANK_VALUES))
        values = pc.if_else(is_blank, None, cells)
        if pc.all(pc.match_substring_regex(values, INTEGER_PATTERN)).as_py():
            return values.cast(pa.int64())
        if not _has_match(cells, LONG_INTEGER_PATTERN):
            return pa.array(numbers)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _has_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _convert_to_arrow(table: Any) -> pa.Table:
    if hasattr(table, "transform_to"):  # a SkyCoord
        coordinates = table.icrs.spherical.ravel()
        return pa.table({"ra": coordinates.lon.deg, "dec": coordinates.lat.deg})
    if hasattr(table, "colnames"):
        from astropy.table import Table

        return convert_astropy_table(Table(table, copy=False))  # converts a QTable's quantities
    arrow_table = pa.table(table)
    pandas_indexes = [
        name for name in arrow_table.column_names if name.startswith("__index_level_")
    ]
    return arrow_table.drop_columns(pandas_indexes)
