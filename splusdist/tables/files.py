"""Format detection and reading of table files."""

import io
import logging
import re
import warnings
from collections.abc import Callable, Sequence
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.storage.filesystems import open_filesystem
from splusdist.tables.cells import has_decimal_commas
from splusdist.tables.columns import (
    ColumnAliases,
    find_matching_columns,
    is_magnitude,
    normalize_column_name,
)
from splusdist.tables.storage import check_size, find_parquet_files, open_table_file
from splusdist.tables.table import UserTable
from splusdist.tables.text import parse_text

if TYPE_CHECKING:
    from astropy.table import Table

logger = logging.getLogger(__name__)

_DECIMAL_MARK_SAMPLE_ROWS = 200
_VECTOR_SAMPLE_ROWS = 100  # inspected to detect a column of variable-length vectors
_SIGNATURE_BYTES = 2000  # inspected to detect the file format
_MIN_DECODED_VALUE_BYTES = 4
_PARQUET_SIGNATURE = b"PAR1"
_ASTROPY_FORMAT_BY_SIGNATURE = {
    rb"SIMPLE  =": "fits",
    rb".*<VOTABLE": "votable",
    rb"# %ECSV": "ascii.ecsv",
    rb"# +1 [A-Z]\w+\s.*\n# +\d+ [A-Z]\w+\s": "ascii.sextractor",
}
_POSITION_COLUMN = re.compile(r"_?(?:ra|dec?|alpha|delta)_?(?:j?2000|icrs|deg)?")
ColumnPredicate = Callable[[str], bool]


def read_table(
    url: str, *required_columns: ColumnAliases, is_needed: ColumnPredicate = lambda name: True
) -> UserTable:
    """Read a user table in any supported format.

    Parameters
    ----------
    url
        Path or URL of a file, a Parquet directory or a HATS catalogue.
    *required_columns
        Columns that must exist. They also distinguish a text file's header from its title lines.
    is_needed
        Predicate on a column name. Other columns may be returned as nulls, which avoids decoding
        the hundreds of columns of a survey catalogue.

    Raises
    ------
    InputError
        If the table is unreadable or malformed, or a required column is missing.
    """
    url = str(url)
    with wrap_read_errors(url):
        table = _read_any_format(url, required_columns, is_needed)
    logger.debug("Read %d rows and %d columns from %s", len(table), table.columns.num_columns, url)
    table.require_columns(*required_columns)
    return table


def convert_astropy_table(
    table: "Table", is_needed: ColumnPredicate = lambda name: True
) -> pa.Table:
    """Convert `table` to Arrow. Columns for which `is_needed` is False become nulls.

    Units are kept as field metadata, because positions may be in hours or radians.
    """
    arrays, fields = [], []
    for name, column in table.columns.items():
        if not is_needed(name):
            cells = pa.nulls(len(table))
        elif column.ndim > 1:
            cells = pa.array(column.tolist(), from_pandas=True)
        elif column.dtype == object and any(map(np.ndim, column[:_VECTOR_SAMPLE_ROWS])):
            cells = pa.array([cell.tolist() for cell in column], from_pandas=True)
        else:
            values = np.asarray(column, column.dtype.newbyteorder("="))
            is_nan = values != values  # unlike np.isnan, valid for every dtype
            cells = pa.array(values, mask=np.ma.getmaskarray(column) | is_nan)
        if cells.type == pa.binary():
            cells = cells.cast(pa.string())
        arrays.append(cells)
        fields.append(pa.field(name, cells.type, metadata={"unit": str(column.unit or "")}))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _read_any_format(
    url: str, required_columns: Sequence[ColumnAliases], is_needed: ColumnPredicate
) -> UserTable:
    filesystem, path = open_filesystem(url)
    if filesystem.isdir(path):
        paths = find_parquet_files(url, filesystem, path)
        return UserTable(url, _read_parquet(url, paths, is_needed, filesystem=filesystem))
    with open_table_file(url, filesystem, path) as file:
        signature = file.read(_SIGNATURE_BYTES)
        file.seek(0)
        if signature.startswith(_PARQUET_SIGNATURE):
            return UserTable(url, _read_parquet(url, file, is_needed))
        for pattern, file_format in _ASTROPY_FORMAT_BY_SIGNATURE.items():
            if re.match(pattern, signature, re.DOTALL):
                with warnings.catch_warnings(action="ignore"):  # about non-standard units
                    tables = _read_astropy_tables(file, file_format)
                    table = _select_table(url, tables, required_columns)
                return UserTable(url, convert_astropy_table(table, is_needed))
        try:
            content = io.TextIOWrapper(file, "utf-8-sig").read().encode()
        except UnicodeDecodeError:
            raise InputError(f"{url} is not UTF-8 text: save it as CSV in UTF-8") from None
    cells, line_numbers, separator = parse_text(url, content, required_columns)
    sample = cells.slice(0, _DECIMAL_MARK_SAMPLE_ROWS)
    decimal_commas = separator != "," and _infer_decimal_commas(sample)
    return UserTable(url, cells, line_numbers, decimal_commas=decimal_commas)


def _infer_decimal_commas(sample: pa.Table) -> bool:
    chunks, small_chunks = list[pa.Array](), list[pa.Array]()
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        is_small = _POSITION_COLUMN.fullmatch(normalize_column_name(name)) or is_magnitude(name)
        (small_chunks if is_small else chunks).extend(column.chunks)
    return has_decimal_commas(
        pa.chunked_array(chunks, pa.string()), pa.chunked_array(small_chunks, pa.string())
    )


def _read_parquet(url: str, source: Any, is_needed: ColumnPredicate, **options: Any) -> pa.Table:
    import pyarrow.parquet as pq

    dataset = pq.ParquetDataset(source, partitioning=None, **options)
    names = dataset.schema.names
    needed_names = set(filter(is_needed, names))
    byte_count = 0
    for fragment in dataset.fragments:
        # pyarrow would read every file with the first one's columns, and null the missing ones.
        if mismatches := needed_names ^ set(filter(is_needed, fragment.physical_schema.names)):
            raise InputError(
                f"{url}: only one of {dataset.files[0]} and {fragment.path} has the column "
                f"{min(mismatches)!r}, so they are not parts of one table"
            )
        byte_count += _estimate_decoded_bytes(fragment.metadata, is_needed)
    check_size(url, byte_count)
    if len(needed_names) == len(names):
        return dataset.read()
    table = dataset.read([name for name in names if name in needed_names])
    for name in names:
        if name not in needed_names:
            table = table.append_column(name, pa.nulls(len(table)))
    return table


def _estimate_decoded_bytes(metadata: Any, is_needed: ColumnPredicate) -> int:
    """Return a lower bound: a run-length encoded value takes at least four bytes once decoded."""
    column_indices = [
        index
        for index in range(metadata.num_columns)
        if is_needed(metadata.schema.column(index).path)
    ]
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in row_groups for index in column_indices)
    return sum(
        max(chunk.total_uncompressed_size, _MIN_DECODED_VALUE_BYTES * chunk.num_values)
        for chunk in chunks
    )


def _read_astropy_tables(file: IO[bytes], file_format: str) -> list["Table"]:
    from astropy.io import fits, votable
    from astropy.table import Table

    if file_format == "fits":
        hdus = fits.open(file, character_as_bytes=True)  # memory-mapped if the file is local
        return [Table.read(hdu, mask_invalid=False) for hdu in hdus if "TFIELDS" in hdu.header]
    if file_format == "votable":
        elements = votable.parse(io.BytesIO(file.read())).iter_tables()
        return [element.to_table(use_names_over_ids=True) for element in elements]
    return [Table.read(io.BytesIO(file.read()), format=file_format)]


def _select_table(
    url: str, tables: list["Table"], required_columns: Sequence[ColumnAliases]
) -> "Table":
    """Return the table that has `required_columns`. Reject several, so that no rows are lost."""
    if not tables:
        raise InputError(f"{url} contains no table")
    candidates = [
        table
        for table in tables
        if all(find_matching_columns(table.colnames, aliases) for aliases in required_columns)
    ]
    if len(candidates) > 1:
        raise InputError(
            f"{url} contains {len(candidates)} tables: concatenate them, or save one separately"
        )
    return (candidates or tables)[0]
