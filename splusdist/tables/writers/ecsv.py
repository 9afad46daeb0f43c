"""ECSV: CSV below a YAML header of types, units, descriptions and UCDs."""

import io
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import UnsupportedFormatError
from splusdist.tables.writers.columns import (
    TableOrStream,
    convert_to_primitive,
    get_batches,
    get_column_metadata,
    get_primitive_schema,
    get_software,
    reject_duplicate_columns,
)
from splusdist.tables.writers.csv import write_csv_rows


def write_ecsv(result: TableOrStream, file: IO[bytes]) -> int:
    """Write `result` as ECSV. Text is not escaped, since the header declares it as text."""
    names = result.schema.names
    reject_duplicate_columns(names)
    schema = get_primitive_schema(result.schema)
    file.write(_build_header(schema).encode())
    write_csv_rows(schema.empty_table().columns, names, file, include_header=True)
    row_count = 0
    try:
        for batch in get_batches(result):
            write_csv_rows(list(map(_convert_column, batch.columns)), names, file, False)
            row_count += len(batch)
    except pa.ArrowInvalid as error:
        raise UnsupportedFormatError(f"ECSV cannot store this result ({error})") from None
    return row_count


def _build_header(schema: pa.Schema) -> str:
    """Return the comment lines that astropy writes for an empty table."""
    from astropy.table import Column, Table

    columns = []
    for field in schema:
        unit, description, ucd = get_column_metadata(field)
        columns.append(
            Column(
                name=field.name,
                dtype=str if field.type == pa.string() else field.type.to_pandas_dtype(),
                unit=unit or None,
                description=description or None,
                meta={"ucd": ucd} if ucd else None,
            )
        )
    software = get_software(schema)
    table = Table(columns, meta={"software": software} if software else None)
    table.write(text := io.StringIO(), format="ascii.ecsv", delimiter=",")
    prefix, schema_line, _ = text.getvalue().rpartition("# schema: astropy-2.0\n")
    return prefix + schema_line


def _convert_column(column: Any) -> Any:
    column = convert_to_primitive(column)
    return pc.if_else(column, "True", "False") if column.type == pa.bool_() else column
