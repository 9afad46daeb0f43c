"""Conversions between embeddings and matrices of unit vectors."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from splusdist.core.errors import InputError

# Outside this range a float32 squared norm may have underflowed or overflowed.
MIN_SQUARED_NORM, MAX_SQUARED_NORM = 1e-30, 1e30


def convert_to_matrix(embeddings: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert a column of fixed-size lists to a float32 (n, dimension) matrix."""
    if isinstance(embeddings, pa.ChunkedArray):
        embeddings = embeddings.combine_chunks()
    values = embeddings.flatten().cast(pa.float32()).to_numpy(zero_copy_only=False, writable=True)
    return values.reshape(-1, embeddings.type.list_size)


def convert_to_list_array(matrix: np.ndarray) -> pa.Array:
    """Convert an (n, dimension) matrix to a column of fixed-size lists."""
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def normalise_vectors(vectors: np.ndarray, describe_row: Callable[[int], str]) -> np.ndarray:
    """Return the rows of `vectors` as float32 unit vectors.

    A row that is zero or not finite raises InputError, which names it as `describe_row(index)`.
    """
    squared_norms = np.einsum("ij,ij->i", vectors, vectors)
    if not ((squared_norms > MIN_SQUARED_NORM) & (squared_norms < MAX_SQUARED_NORM)).all():
        max_values = np.abs(vectors).max(1, keepdims=True)
        invalid_rows = np.flatnonzero(~(np.isfinite(max_values) & (max_values > 0)))
        if len(invalid_rows):
            raise InputError(f"{describe_row(int(invalid_rows[0]))} is zero or not finite")
        return normalise_vectors(vectors / max_values, describe_row)
    return np.ascontiguousarray(vectors / np.sqrt(squared_norms)[:, None], np.float32)


def prepare_queries(vectors: ArrayLike, dimension: int, index_url: str) -> np.ndarray:
    """Convert a vector, a matrix, or an Arrow or pandas column to (n, dimension) unit vectors."""
    try:
        queries = np.asarray(vectors)
        queries = np.array(queries.tolist()) if queries.dtype == object else queries
        dtype = np.float32 if queries.dtype in (np.float16, np.float32) else np.float64
        queries = np.atleast_2d(queries).astype(dtype, copy=False)
    except (ValueError, TypeError):
        raise InputError(f"the vectors must each be {dimension} numbers") from None
    if queries.ndim != 2 or queries.shape[1] != dimension:
        raise InputError(
            f"the vectors have the shape {queries.shape}, but {index_url} contains "
            f"vectors of {dimension} dimensions"
        )
    return normalise_vectors(queries, "vector {}".format)
