"""The reader for all user tables: delimited or space-aligned text, FITS, VOTable and Parquet."""

from splusdist.tables.cells import BLANK_VALUES, parse_numbers
from splusdist.tables.columns import ColumnAliases, normalize_column_name
from splusdist.tables.files import read_table
from splusdist.tables.table import UserTable

__all__ = [
    "BLANK_VALUES",
    "ColumnAliases",
    "UserTable",
    "normalize_column_name",
    "parse_numbers",
    "read_table",
]
