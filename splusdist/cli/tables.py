"""Options shared by the commands that read a run, and the output of their result tables."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from splusdist.core.errors import InputError
from splusdist.core.flags import Flag

if TYPE_CHECKING:
    import pyarrow as pa

    from splusdist.tables.writers.columns import TableOrStream

MAX_PREVIEW_ROWS = 50
COLUMN_GAP = 2  # characters
ARCSEC_PER_UNIT = {"arcsec": 1, "arcmin": 60, "deg": 3600}


def add_run_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="OUT", help="the output of `splusdist run`")


def add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="save as .parquet, .csv, .fits, .vot or .ecsv (default: print it; as CSV if piped)",
    )


def add_cone_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cone",
        nargs=3,
        metavar=("RA", "DEC", "RADIUS"),
        help="only within this circle: degrees, and a radius in arcsec or as 5arcmin or 1deg",
    )


def parse_cone(values: Sequence[str] | None) -> tuple[float, float, float] | None:
    """Parse the values of `--cone` as RA and Dec in degrees and a radius in arcsec."""
    if values is None:
        return None
    ra, dec, radius = values
    try:
        return float(ra), float(dec), _parse_angle_arcsec(radius)
    except ValueError:
        raise InputError(
            f"--cone {' '.join(values)}: expected RA and Dec in decimal degrees, and a radius such "
            "as 30 (arcsec), 5arcmin or 1deg"
        ) from None


def parse_angle_option(text: str) -> float:
    """Parse an option's value as an angle, and return it in arcsec."""
    try:
        return _parse_angle_arcsec(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"invalid angle {text!r}: expected a value such as 30 (arcsec), 5arcmin or 1deg"
        ) from None


def parse_comma_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def validate_output_path(output_path: str | None, *input_paths: str) -> None:
    """Reject an `output_path` that has an unknown format or is one of `input_paths`."""
    from splusdist.tables.export import get_export_format

    if not output_path:
        return
    get_export_format(output_path)
    if os.path.realpath(output_path) in map(os.path.realpath, input_paths):
        raise InputError(f"-o {output_path} would replace a table that the command reads")


def output_table(table: "TableOrStream", output_path: str | None) -> None:
    """Save `table` to `output_path`. Without one, print a preview on a terminal, or else CSV."""
    from splusdist.tables.export import export_table
    from splusdist.tables.writers.csv import write_csv

    if output_path:
        row_count = export_table(table, output_path)
        print(f"Wrote {row_count:,} row(s) to {output_path}", file=sys.stderr)
    elif sys.stdout.isatty():
        _print_preview(table)
    else:
        write_csv(table, sys.stdout.buffer)


def _parse_angle_arcsec(text: str) -> float:
    """Parse a number with an optional unit suffix. The default unit is arcsec."""
    unit = next((unit for unit in ARCSEC_PER_UNIT if text.endswith(unit)), "")
    return float(text.removesuffix(unit)) * ARCSEC_PER_UNIT.get(unit, 1)


def _print_preview(table: "TableOrStream") -> None:
    """Print the first rows, and as many columns as fit the terminal."""
    import pyarrow as pa
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    batches, row_count = [], 0
    for batch in table.to_batches() if isinstance(table, pa.Table) else table:
        batches.append(batch)
        row_count += len(batch)
        if row_count > MAX_PREVIEW_ROWS:  # the rest of a stream is not read
            break
    head = pa.Table.from_batches(batches, table.schema).slice(0, MAX_PREVIEW_ROWS)

    console = Console(markup=False, highlight=False, emoji=False)
    columns: list[list[str]] = []
    headers, total_width = [], 0
    for field, column in zip(head.schema, head.columns, strict=True):
        name = _escape_control_characters(field.name)
        cells = [_format_cell(value, field) for value in column.to_pylist()]
        total_width += max(map(len, [name, *cells])) + COLUMN_GAP
        if columns and total_width > console.width + COLUMN_GAP:
            break
        is_numeric = pa.types.is_primitive(field.type)
        headers.append(Column(name, overflow="fold", justify="right" if is_numeric else "left"))
        columns.append(cells)
    preview = Table(
        *headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for row in zip(*columns, strict=True):
        preview.add_row(*row)
    console.print(preview)

    truncations = []
    if row_count > MAX_PREVIEW_ROWS:
        truncations.append(f"{MAX_PREVIEW_ROWS} rows")
    if len(columns) < head.num_columns:
        truncations.append(f"{len(columns)} of {head.num_columns:,} columns")
    if truncations:
        console.print(f"The first {' and '.join(truncations)}; -o FILE or a pipe gets all.")


def _format_cell(value: object, field: "pa.Field") -> str:
    if isinstance(value, float):
        return f"{value:.5g}" if field.type.bit_width <= 32 else f"{value:.9g}"
    description = (field.metadata or {}).get(b"description")
    if value and isinstance(value, int) and description in _get_flag_descriptions():
        return str(Flag(value).name)
    return "" if value is None else _escape_control_characters(str(value))


@cache
def _get_flag_descriptions() -> set[bytes]:
    """Return the descriptions that identify flag columns; a user's table may reuse their names."""
    from splusdist.core.columns import get_catalogue_columns

    columns = get_catalogue_columns(())
    return {column.description.encode() for column in columns if column.name.startswith("flags")}


def _escape_control_characters(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
