"""Rows as fixed-width, big-endian records, which FITS and binary VOTables store."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.tables.writers.columns import (
    TableOrStream,
    convert_to_primitive,
    get_batches,
    get_primitive_schema,
)

MAX_BATCH_BYTES = 2**24  # of records; one long text widens every row
_MAX_VALUE_BYTES = 8


@dataclass
class ColumnSummary:
    """What a header must declare about all values of a column."""

    has_nulls: bool = False
    max_text_bytes: int = 1  # in UTF-8
    non_ascii_text: str = ""  # an example

    def update(self, column: pa.Array) -> None:
        """Include the values of one batch."""
        self.has_nulls |= column.null_count > 0
        if column.type == pa.string():
            text_bytes = pc.max(pc.binary_length(column)).as_py() or 0
            self.max_text_bytes = max(self.max_text_bytes, text_bytes)
            if (row_index := pc.index(pc.string_is_ascii(column), False).as_py()) >= 0:
                self.non_ascii_text = column[row_index].as_py()


class SpooledTable:
    """A result in a temporary file. A header needs its row count and widths before any row."""

    def __init__(self, result: TableOrStream) -> None:
        self.schema = get_primitive_schema(result.schema)
        self.summaries = [ColumnSummary() for _ in self.schema]
        self.row_count = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        try:
            with pa.ipc.new_stream(self._file, self.schema) as writer:
                for batch in get_batches(result):
                    columns = list(map(convert_to_primitive, batch.columns))
                    for summary, column in zip(self.summaries, columns, strict=True):
                        summary.update(column)
                    writer.write(pa.Table.from_arrays(columns, schema=self.schema))
                    self.row_count += len(batch)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._file.close()

    def iterate_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows in batches of about `MAX_BATCH_BYTES` at most."""
        row_bytes = sum(max(summary.max_text_bytes, _MAX_VALUE_BYTES) for summary in self.summaries)
        max_rows = max(MAX_BATCH_BYTES // max(row_bytes, 1), 1)
        self._file.seek(0)
        for batch in pa.ipc.open_stream(self._file):
            for start in range(0, len(batch), max_rows):
                yield batch.slice(start, max_rows)


def encode_text(text: pa.Array, width: int) -> np.ndarray:
    """Return ASCII `text` as a bytes array. Python strings would take ten times as long."""
    padded_text = pc.ascii_rpad(text.fill_null(""), width, "\0").cast(pa.binary(width))
    return np.frombuffer(padded_text.buffers()[1], f"S{width}", len(text))


def pack_records(columns: Sequence[np.ndarray]) -> bytes:
    """Interleave `columns` into big-endian records without padding."""
    dtype = [("", column.dtype.newbyteorder(">")) for column in columns]
    return np.rec.fromarrays(columns, np.dtype(dtype)).tobytes()
