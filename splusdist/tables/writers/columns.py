"""The conversions and column metadata that the writers share."""

from collections import Counter
from typing import Any, NamedTuple

import pyarrow as pa

from splusdist.core.errors import UnsupportedFormatError
from splusdist.core.ucds import get_ucd

type TableOrStream = pa.Table | pa.RecordBatchReader


class ColumnMetadata(NamedTuple):
    """What a file records about a column; "" if unknown."""

    unit: str
    description: str
    ucd: str


def get_column_metadata(field: pa.Field) -> ColumnMetadata:
    """Return the metadata of `field`. A computed or user's column has no description and no UCD."""
    metadata = field.metadata or {}
    unit, description = (metadata.get(key, b"").decode() for key in (b"unit", b"description"))
    return ColumnMetadata(unit, description, get_ucd(field.name, unit) if description else "")


def get_software(schema: pa.Schema) -> str:
    """Return the name and version of the software that measured the table, or ""."""
    return (schema.metadata or {}).get(b"software", b"").decode()


def get_batches(result: TableOrStream) -> Any:
    """Return an iterable of tables or record batches."""
    return [result] if isinstance(result, pa.Table) else result


def flatten_column(column: Any) -> Any:
    """Decode dictionaries, and convert text and the types that only Parquet has to `string`."""
    if pa.types.is_dictionary(column.type):
        return flatten_column(column.cast(column.type.value_type))
    if column.type in (pa.large_string(), pa.string_view(), pa.null()):
        return column.cast(pa.string())
    type_predicates = pa.types.is_nested, pa.types.is_interval, pa.types.is_binary
    if not any(predicate(column.type) for predicate in type_predicates):
        return column
    cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
    return pa.array(cells, pa.string())


def convert_to_primitive(column: Any) -> Any:
    """Convert `column` to a boolean, integer, float32, float64 or string column."""
    column = flatten_column(column)
    if pa.types.is_decimal(column.type):  # includes DuckDB's HUGEINT, which a float would round
        return column.cast(pa.float64() if column.type.scale else pa.int64())
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    type_predicates = pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating
    is_primitive = any(predicate(column.type) for predicate in type_predicates)
    return column if is_primitive else column.cast(pa.string())


def get_primitive_schema(schema: pa.Schema) -> pa.Schema:
    """Return `schema` with the types that `convert_to_primitive` produces."""
    types = (convert_to_primitive(pa.nulls(0, field.type)).type for field in schema)
    return pa.schema(map(pa.Field.with_type, schema, types), schema.metadata)


def reject_duplicate_columns(names: list[str]) -> None:
    """Reject a repeated name: readers would return only one of the columns, or fail."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UnsupportedFormatError(f"two columns are called {name!r}: rename one with AS")
