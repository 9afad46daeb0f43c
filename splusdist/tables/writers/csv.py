"""CSV, in which text is protected from evaluation by a spreadsheet."""

import re
from collections.abc import Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.tables.writers.columns import TableOrStream, flatten_column, get_batches

FORMULA_PATTERN = r"^(\s*[=+\-@]|[\t\r])"  # text that a spreadsheet evaluates as a formula


def write_csv(result: TableOrStream, file: IO[bytes]) -> int:
    """Write `result` as CSV, and return the row count.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    names = [re.sub(FORMULA_PATTERN, r"'\1", name) for name in result.schema.names]

    def write_batch(batch: pa.Table | pa.RecordBatch, include_header: bool) -> None:
        columns = [_escape_formulas(flatten_column(column)) for column in batch.columns]
        write_csv_rows(columns, names, file, include_header)

    row_count = 0
    for batch in get_batches(result):
        if len(batch):
            write_batch(batch, include_header=not row_count)
            row_count += len(batch)
    if not row_count:
        write_batch(result.schema.empty_table(), include_header=True)
    return row_count


def write_csv_rows(
    columns: list[Any], names: Sequence[str], file: IO[bytes], include_header: bool
) -> None:
    """Append `columns` to `file`, with all text quoted."""
    import pyarrow.csv

    if len(columns) == 1 and columns[0].null_count:  # readers skip an empty line, but not ""
        columns = [columns[0].cast(pa.string()).fill_null("")]
    options = pyarrow.csv.WriteOptions(include_header=include_header)
    pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _escape_formulas(column: Any) -> Any:
    if column.type != pa.string():
        return column
    first_bytes = pc.unique(pc.binary_slice(column.cast(pa.binary()), 0, 1)).drop_null()
    if all(byte.isalnum() for byte in first_bytes.to_pylist()):  # fast path: the regex is slow
        return column
    return pc.replace_substring_regex(column, FORMULA_PATTERN, r"'\1")
