"""FITS binary tables. astropy builds the headers, and the rows are streamed."""

import re
import unicodedata
from typing import IO, Any

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError, UnsupportedFormatError
from splusdist.tables.writers.columns import (
    TableOrStream,
    get_column_metadata,
    get_software,
    reject_duplicate_columns,
)
from splusdist.tables.writers.records import ColumnSummary, SpooledTable, encode_text, pack_records

MAX_FITS_COLUMNS = 999
_BLOCK_BYTES = 2880
_NULL_INTEGER = -(2**63)
_UNSIGNED_OFFSET = 2**63


def write_fits(result: TableOrStream, file: IO[bytes]) -> int:
    """Write `result` as the first extension of a FITS file."""
    from astropy.io import fits

    names = result.schema.names
    reject_duplicate_columns(names)
    if len(names) > MAX_FITS_COLUMNS:
        raise UnsupportedFormatError(
            f"FITS supports {MAX_FITS_COLUMNS} columns at most, and the result has {len(names)}: "
            "select fewer, or write .parquet or .vot"
        )
    try:
        with SpooledTable(result) as table:
            columns = list(map(_define_column, table.schema, table.summaries))
            header = fits.BinTableHDU.from_columns(columns).header
            header["NAXIS2"] = table.row_count
            _add_metadata(header, table.schema)
            file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
            formats = [(column.format, column.bzero) for column in columns]
            for batch in table.iterate_batches():
                file.write(pack_records(list(map(_encode_column, batch.columns, formats))))
    except InputError:  # from the stream of rows
        raise
    except (ValueError, fits.VerifyError) as error:
        raise UnsupportedFormatError(f"FITS cannot store this result ({error})") from None
    file.write(bytes(-header["NAXIS1"] * table.row_count % _BLOCK_BYTES))
    return table.row_count


def _define_column(field: pa.Field, summary: ColumnSummary) -> Any:
    from astropy.io.fits import Column

    if not (field.name.isascii() and field.name.isprintable() and 0 < len(field.name) <= 68):
        raise ValueError(f"the column name {field.name!r} is not 1 to 68 ASCII characters: use AS")
    options: dict[str, Any] = {"format": "K", "null": _NULL_INTEGER if summary.has_nulls else None}
    if field.type == pa.string():
        if summary.non_ascii_text:
            raise ValueError(f"{summary.non_ascii_text!r} is not ASCII: write .vot or .parquet")
        options = {"format": f"{summary.max_text_bytes}A"}
    elif pa.types.is_floating(field.type):
        options = {"format": "E" if field.type == pa.float32() else "D"}
    elif field.type == pa.bool_() and not summary.has_nulls:
        options = {"format": "L"}
    elif field.type == pa.uint64() and not summary.has_nulls:
        options["bzero"] = _UNSIGNED_OFFSET
    return Column(field.name, unit=get_column_metadata(field).unit or None, **options)


def _add_metadata(header: Any, schema: pa.Schema) -> None:
    for column_number, (_, description, ucd) in enumerate(map(get_column_metadata, schema), 1):
        if description:
            header[f"TCOMM{column_number}"] = _transliterate_to_ascii(description)
        if ucd:
            header[f"TUCD{column_number}"] = ucd
    if software := get_software(schema):
        header["CREATOR"] = software


def _encode_column(column: pa.Array, column_format: tuple[str, int | None]) -> np.ndarray:
    """Return the stored values of a column with this TFORM and TZERO."""
    tform, offset = column_format
    if tform.endswith("A"):
        return encode_text(column, int(tform[:-1]))
    if tform == "L":
        return np.where(column.to_numpy(zero_copy_only=False), b"T", b"F")
    if offset:
        return column.to_numpy() ^ np.uint64(offset)
    if tform == "K":
        return column.cast(pa.int64()).fill_null(_NULL_INTEGER).to_numpy()
    return column.to_numpy(zero_copy_only=False)


def _transliterate_to_ascii(text: str) -> str:
    """Replace Greek letters by their names and strip accents, as a FITS header requires."""
    text = re.sub(
        "[α-ω]", lambda match: f" {unicodedata.name(match[0]).split()[-1].lower()} ", text
    )
    return " ".join(unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().split())
