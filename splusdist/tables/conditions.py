"""Row selection by an SQL condition, which may use the column names of any data release."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from splusdist.core.error_collection import combine_error_messages, get_error_messages
from splusdist.core.errors import InputError
from splusdist.tables.cells import parse_numbers
from splusdist.tables.columns import get_release_aliases, is_magnitude, normalize_column_name
from splusdist.tables.sql import (
    connect_sandbox,
    quote_identifier,
    validate_sql_expression,
    wrap_sql_errors,
)
from splusdist.tables.table import UserTable

_OPERATOR = r"[-+*/<>=!]+"
_ROW_INDEX_COLUMN = "splusdist row"
_MAX_EXACT_INTEGER = 2**53  # in float64; larger integers are identifiers
_MISSING_MAGNITUDE = 99  # the survey's sentinel, with either sign


def may_reference_column(where: str, name: str) -> bool:
    """Return False only if the condition `where` certainly does not use the column `name`."""
    key = normalize_column_name(name)
    aliases = (key, name.lower(), *get_release_aliases(key), "columns")  # COLUMNS('r_.*')
    return bool(key) and any(alias in where.lower() for alias in aliases)


def reject_mixed_column(table: UserTable, name: str, statement: str) -> None:
    """Raise InputError if `statement` uses a numeric column `name` that has non-numeric cells.

    One such cell makes the column text, in which SQL would sort 950 after 12000. A statement that
    casts the column, or compares it with a string literal, is accepted.
    """
    key = normalize_column_name(name)
    aliases = "|".join(map(re.escape, (name, key, *get_release_aliases(key))))
    column = rf'(?<!\w)"?(?:{aliases})"?(?!\w)'
    text_usage = (
        rf"cast\s*\(\s*(\w+\.)?{column}|{column}\s*(::|(!?=|<>|(not )?(i?like|in *\())\s*')"
    )
    numeric_usage = (
        rf"{column}\s*({_OPERATOR}|between|in *\()\s*[-+]?\.?\d|\d\s*{_OPERATOR}\s*{column}"
    )
    statement = re.sub("'[^']*'", "''", statement)  # ignore the content of string literals
    is_referenced = key and re.search(column, statement, re.IGNORECASE)
    if not is_referenced or re.search(text_usage, statement, re.IGNORECASE):
        return
    values, is_text = parse_numbers(table.get_column(name), is_small=True)
    is_mostly_numeric = np.isfinite(values).sum() >= is_text.sum()
    if is_mostly_numeric or re.search(numeric_usage, statement, re.IGNORECASE):
        try:
            table.get_numbers(name)
        except InputError as error:
            messages = get_error_messages(error)
            messages[-1] += (
                f"; to keep such cells, write TRY_CAST({quote_identifier(name)} AS DOUBLE), "
                "or AS TEXT"
            )
            raise combine_error_messages(messages) from None


def find_matching_rows(
    table: UserTable, where: str, text_columns: Collection[str], small_columns: Collection[str]
) -> np.ndarray:
    """Return the ascending zero-based indices of the rows that satisfy `where`.

    Parameters
    ----------
    table
        The table to filter.
    where
        An SQL expression.
    text_columns
        Normalised names of the columns that are never converted to numbers.
    small_columns
        Normalised names of the columns whose values never reach 1,000.
    """
    columns, aliased_columns = dict[str, pa.Array](), dict[str, pa.Array]()
    for name, column in zip(table.columns.column_names, table.columns.columns, strict=True):
        key = normalize_column_name(name)
        if key not in text_columns and may_reference_column(where, name):
            column = _convert_column(table, name, key in small_columns)
            if column.type == pa.string():
                reject_mixed_column(table, name, where)
            aliased_columns |= dict.fromkeys(get_release_aliases(key), column)
        columns |= dict.fromkeys(filter(None, (name.lower(), key)), column)
    rows = pa.table(aliased_columns | columns | {_ROW_INDEX_COLUMN: np.arange(len(table))})
    with wrap_sql_errors(f"--where on {table.url}"), connect_sandbox() as connection:
        matches = connection.from_arrow(rows).filter(validate_sql_expression(where))
        row_indices = matches.select(quote_identifier(_ROW_INDEX_COLUMN)).to_arrow_table()
        return np.sort(row_indices.column(0).to_numpy())


def _convert_column(table: UserTable, name: str, is_small: bool) -> pa.Array:
    """Return float64 if all cells are numeric, with magnitudes of ±99 as null; else text."""
    column = table.get_column(name)
    if pa.types.is_nested(column.type) or pa.types.is_boolean(column.type):
        return column
    has_magnitudes = is_magnitude(name)
    values, is_text = parse_numbers(column, is_small or has_magnitudes, table.decimal_commas)
    is_inexact = abs(values[np.isfinite(values)]) > _MAX_EXACT_INTEGER
    if is_text.any() or (is_inexact.any() and not pa.types.is_floating(column.type)):
        return pa.array([cell or None for cell in table.get_text(name)], pa.string())
    if has_magnitudes:
        values[abs(values) == _MISSING_MAGNITUDE] = np.nan
    return pa.array(values, from_pandas=True)
