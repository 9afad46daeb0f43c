"""The conventions that users' tables of galaxies share: id columns and missing-value codes."""

import numpy as np

from splusdist.tables.columns import ColumnAliases
from splusdist.tables.table import UserTable

ID_COLUMNS = ("id", "galaxy", "name", "objid")
_MISSING_VALUE_CODES = (99, 999, 9999)  # of either sign


def parse_bounded_numbers(
    table: UserTable, aliases: ColumnAliases, min_value: float, max_value: float
) -> np.ndarray:
    """Return a numeric column, with NaN where it is blank.

    Outside the range, ±99, ±999 and ±9999 count as blank, and other values are rejected.
    """
    values = table.get_numbers(aliases, is_small=max(-min_value, max_value) < 1000)
    is_out_of_range = (values < min_value) | (values > max_value)
    is_missing = is_out_of_range & np.isin(abs(values), _MISSING_VALUE_CODES)
    table.reject_rows(
        np.flatnonzero(is_out_of_range & ~is_missing),
        lambda row: (
            f"{table.find_column(aliases)} is {values[row]:g}, "
            f"outside {min_value:g} to {max_value:g}"
        ),
    )
    return np.where(np.isfinite(values) & ~is_missing, values, np.nan)
