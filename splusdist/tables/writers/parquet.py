"""Parquet, which keeps every type and all metadata."""

from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from splusdist.core.errors import UnsupportedFormatError
from splusdist.tables.writers.columns import TableOrStream, get_batches, reject_duplicate_columns


def write_parquet(result: TableOrStream, file: IO[bytes]) -> int:
    """Write each batch of `result` as a row group."""
    reject_duplicate_columns(result.schema.names)
    text_columns = [field.name for field in result.schema if field.type == pa.string()]
    row_count = 0
    try:
        with pq.ParquetWriter(
            file, result.schema, compression="zstd", use_dictionary=text_columns
        ) as writer:
            for batch in get_batches(result):
                writer.write(batch)
                row_count += len(batch)
    except pa.ArrowNotImplementedError as error:
        raise UnsupportedFormatError(f"Parquet cannot store this result ({error})") from None
    return row_count
