"""The Arrow schema of the catalogue, from the registry of columns."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from splusdist import __version__
from splusdist.core.bands import BANDS
from splusdist.core.columns import ColumnDefinition, get_catalogue_columns
from splusdist.core.flags import DescribedFlag, Flag

CATALOGUE_FORMAT = 1
FORMAT_KEY = b"splusdist_catalogue"
SEPARATION = pa.field(
    "separation", pa.float64(), metadata={"unit": "arcsec", "description": "Distance on the sky"}
)


def build_catalogue_schema(classes: Sequence[str], outputs: Sequence[str] = ()) -> pa.Schema:
    """Return the schema of a catalogue with the columns of a model's `classes` and `outputs`."""
    schema = build_schema(get_catalogue_columns(classes, outputs), Flag)
    return schema.with_metadata({FORMAT_KEY: str(CATALOGUE_FORMAT), **schema.metadata})


def build_schema(columns: Sequence[ColumnDefinition], flags: type[DescribedFlag]) -> pa.Schema:
    """Return the schema of `columns`, with the software and the values of `flags` as metadata."""
    fields = [
        pa.field(
            column.name,
            pa.type_for_alias(column.type),
            metadata={"unit": column.unit, "description": column.description},
        )
        for column in columns
    ]
    metadata = {
        "software": f"splusdist {__version__}",
        "flags": json.dumps({flag.name: flag.value for flag in flags}),
    }
    return pa.schema(fields, metadata)


def conform_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `table` with the columns of `schema`. A missing band is null and NOT_COVERED."""
    columns_by_name = dict(zip(table.column_names, table.columns, strict=True))
    not_covered_flags = pa.repeat(pa.scalar(int(Flag.NOT_COVERED), pa.int32()), len(table))
    columns_by_name = {f"flags_{band}": not_covered_flags for band in BANDS} | columns_by_name
    columns = [
        columns_by_name[field.name]
        if field.name in columns_by_name
        else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def get_float_column(table: pa.Table, name: str) -> np.ndarray:
    """Return a column as float64, with NaN for nulls and if `table` has no such column."""
    if table.schema.get_field_index(name) < 0:
        return np.full(len(table), np.nan)
    return table[name].to_numpy().astype(float)


def copy_field_metadata(schema: pa.Schema, source: pa.Schema) -> pa.Schema:
    """Return `schema` with the units and descriptions that its columns have in `source`."""
    fields = [
        source.field(field.name).with_type(field.type)
        if source.get_field_index(field.name) >= 0
        else field
        for field in schema
    ]
    return pa.schema(fields, source.metadata)
