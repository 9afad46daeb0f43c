"""Export of a selection as a table."""

import tempfile
from pathlib import Path

import pyarrow as pa

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.explore import expressions
from splusdist.explore.columns import ColumnCache
from splusdist.explore.order import GalaxySelection
from splusdist.explore.view import GalleryView
from splusdist.tables.export import export_table

MAX_CELL_COUNT = 50_000_000
MAIN_COLUMNS = (
    *("id", "field", "ra", "dec", "flags", "radius", "morph_class", "t_type"),
    *(f"{quantity}_{band}" for quantity in ("mag", "mag_err") for band in BANDS),
)


def build_selection_table(
    columns: ColumnCache, view: GalleryView, selection: GalaxySelection, all_columns: bool
) -> pa.Table:
    """Return the selected rows in the gallery's order.

    Unless `all_columns` is true, the table has `MAIN_COLUMNS`, the model's probabilities and the
    columns that the expressions of `view` reference.
    """
    names = columns.schema.names if all_columns else _list_main_columns(columns, view)
    names = [name for name in dict.fromkeys(names) if name in columns]
    cell_count = selection.total * (len(names) if all_columns else len(MAIN_COLUMNS))
    if cell_count > MAX_CELL_COUNT:
        raise InputError(
            f"the selection has {cell_count:,} values, and a download at most {MAX_CELL_COUNT:,}: "
            "add a filter, or use `splusdist query`"
        )
    rows, order = selection.get_first_rows(selection.total), selection.order
    catalogue_names = [name for name in names if name != "novelty"]
    table = columns.run.rows(columns.get_ids(rows), catalogue_names)
    if "novelty" in names:
        table = table.append_column("novelty", columns.get_column("novelty").take(rows))
    if order.name in ("similarity", "separation"):
        table = table.add_column(1, order.name, order.values.take(rows))
    return table


def encode_table(table: pa.Table, format: str) -> bytes:
    """Return the content of a file of `table`; `format` is csv, fits or parquet."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"table.{format}")
        export_table(table, str(path))
        return path.read_bytes()


def _list_main_columns(columns: ColumnCache, view: GalleryView) -> list[str]:
    probability_names = [name for name in columns.schema.names if name.startswith("p_")]
    referenced_names = [
        identifier.lower()
        for expression in (*view.where, view.sort)
        for identifier in expressions.list_identifiers(expression)
    ]
    return [*MAIN_COLUMNS, *probability_names, *referenced_names]
