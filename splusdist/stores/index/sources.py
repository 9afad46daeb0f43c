"""Reading and validating embeddings from Parquet files, in batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.storage.directory import Directory
from splusdist.stores.index.metadata import EmbeddingSource
from splusdist.stores.index.vectors import normalise_vectors

COLUMNS = ["id", "embedding"]
MAX_ID_BYTES = 256
MAX_DIMENSION = 8192
BATCH_VALUES = 2**21
READ_BUFFER_BYTES = 2**22
ENCODER_METADATA_KEY = b"splusdist_encoder"  # its value is the name of the encoder


class EmbeddingBatch(NamedTuple):
    ids: pa.Array
    source_rows: np.ndarray  # see `EmbeddingSource`
    vectors: np.ndarray


class EmbeddingFileHeader(NamedTuple):
    row_count: int
    dimension: int | None  # None in a file without rows
    encoder: str | None


def read_header(url: str) -> EmbeddingFileHeader:
    """Validate the schema and first row of the file at `url`, and return its properties."""
    with _open_parquet(url) as file:
        schema = file.schema_arrow
        _validate_schema(schema, url)
        dimension = None
        if file.metadata.num_rows:
            (first_row,) = next(file.iter_batches(1, columns=COLUMNS)).to_pylist()
            dimension = len(first_row["embedding"] or [])
            if not 0 < dimension <= MAX_DIMENSION:
                raise InputError(
                    f"{url}: the embedding of {first_row['id']!r} has {dimension} dimensions, "
                    f"but must have 1 to {MAX_DIMENSION}"
                )
        encoder = (schema.metadata or {}).get(ENCODER_METADATA_KEY)
        encoder_name = encoder.decode() if encoder else None
        return EmbeddingFileHeader(file.metadata.num_rows, dimension, encoder_name)


def read_batches(
    source: EmbeddingSource, start: int, row_count: int, dimension: int
) -> Iterator[EmbeddingBatch]:
    """Yield `row_count` validated rows of `source` from `start`, with unit vectors."""
    source_rows = _list_source_rows(source)
    batches = _iterate_batches(source.url, start, start + row_count, BATCH_VALUES // dimension)
    for first_row, batch in batches:
        with wrap_read_errors(source.url):
            ids = _parse_ids(batch["id"], source.url, first_row)
            vectors = _parse_vectors(batch["embedding"], ids, source.url, dimension)
        yield EmbeddingBatch(ids, source_rows[first_row : first_row + len(ids)], vectors)


def _validate_schema(schema: pa.Schema, url: str) -> None:
    for name in COLUMNS:
        if schema.names.count(name) != 1:
            raise InputError(f"{url} must have one column {name!r}; it has {schema.names[:9]}")
    embedding_type, id_type = schema.field("embedding").type, schema.field("id").type
    is_list = isinstance(embedding_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not (is_list and _is_numeric(embedding_type.value_type)):
        raise InputError(f"{url}: embedding is {embedding_type}, but must be a list of numbers")
    if pa.types.is_floating(id_type) or pa.types.is_nested(id_type):
        raise InputError(f"{url}: id is {id_type}, but must be text or an integer")


def _is_numeric(data_type: pa.DataType) -> bool:
    return pa.types.is_floating(data_type) or pa.types.is_integer(data_type)


@contextmanager
def _open_parquet(url: str) -> Iterator[pq.ParquetFile]:
    """Open a file for streaming, since a row group may be gigabytes."""
    with wrap_read_errors(url):
        location = Directory(url)
        with location.fs.open(location.root, "rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=READ_BUFFER_BYTES, pre_buffer=False)


def _iterate_batches(
    url: str, start: int, stop: int, batch_size: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the rows from `start` to `stop` in batches, each with the index of its first row."""
    with _open_parquet(url) as file:
        sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        edges = np.cumsum([0, *sizes])
        if edges[-1] < stop:
            raise InputError(f"{url} changed while it was being indexed")
        groups = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop)).tolist()
        batch_start = int(edges[groups[0]])
        for batch in file.iter_batches(batch_size, groups, COLUMNS, use_threads=False):
            if batch_start + len(batch) > start:
                first_row = max(batch_start, start)
                yield first_row, batch[first_row - batch_start : stop - batch_start]
            batch_start += len(batch)
            if batch_start >= stop:
                return


def _list_source_rows(source: EmbeddingSource) -> np.ndarray:
    if source.catalogue_url is None:
        return np.arange(source.row_count, dtype=np.int32)
    with _open_parquet(source.url) as embeddings, _open_parquet(source.catalogue_url) as catalogue:
        ids = embeddings.read(["id"], use_threads=False)["id"]
        catalogue_ids = catalogue.read(["id"], use_threads=False)["id"]
    return pc.index_in(ids, catalogue_ids).combine_chunks().to_numpy()  # raises if one is absent


def _parse_ids(column: pa.Array, url: str, first_row: int) -> pa.Array:
    ids = column.cast(pa.string())
    lengths = pc.binary_length(ids).fill_null(0).to_numpy()
    invalid_rows = np.flatnonzero((lengths == 0) | (lengths > MAX_ID_BYTES))
    if len(invalid_rows):
        problem = f"an id of over {MAX_ID_BYTES} bytes" if lengths[invalid_rows[0]] else "no id"
        raise InputError(f"{url}: row {first_row + invalid_rows[0] + 1} has {problem}")
    if (row := pc.index(pc.match_substring(ids, "\0"), True).as_py()) >= 0:
        raise InputError(f"{url}: the id {ids[row].as_py()!r} contains a null character")
    return ids


def _parse_vectors(column: pa.Array, ids: pa.Array, url: str, dimension: int) -> np.ndarray:
    def describe_row(row: int) -> str:
        return f"{url}: the embedding of {ids[row].as_py()!r}"

    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    invalid_rows = np.flatnonzero(lengths != dimension)
    if len(invalid_rows):
        row = int(invalid_rows[0])
        raise InputError(f"{describe_row(row)} has {lengths[row]} dimensions, not {dimension}")
    values = column.flatten().to_numpy(zero_copy_only=False)
    dtype = np.float64 if values.dtype == np.float64 else np.float32
    return normalise_vectors(values.astype(dtype, copy=False).reshape(-1, dimension), describe_row)
