"""The schema of a patch's stored rejections: its detections that got no row in its galaxy table."""

import pyarrow as pa

from splusdist.core.columns import REJECTION_COLUMNS

OUTPUT_SCHEMA = pa.schema(
    pa.field(
        column.name,
        pa.type_for_alias(column.type),
        metadata={"unit": column.unit, "description": column.description},
    )
    for column in REJECTION_COLUMNS
)
# The manifest supplies the field and the patch.
STORED_SCHEMA = pa.schema(field for field in OUTPUT_SCHEMA if field.name not in ("field", "patch"))
