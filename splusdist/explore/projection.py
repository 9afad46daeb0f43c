"""The coordinates of the embedding map: the first two principal components.

A linear projection handles millions of galaxies in one pass. It is also deterministic, so a URL
with a rectangle on the map can be shared.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc

from splusdist.explore.columns import ColumnCache
from splusdist.query.rows import LOCAL_READER_COUNT
from splusdist.stores.index.vectors import convert_to_matrix
from splusdist.stores.run.manifest import PartitionRecord

MAX_SAMPLE_SIZE = 20_000  # embeddings from which the axes are computed


def project_embeddings(columns: ColumnCache) -> np.ndarray:
    """Return float32 coordinates of shape (2, row_count), NaN for a galaxy without embedding."""
    run, row_count = columns.run, len(columns)
    sample_rows = np.linspace(0, row_count - 1, min(row_count, MAX_SAMPLE_SIZE)).astype(int)
    sample = convert_to_matrix(run.embeddings(columns.get_ids(sample_rows))["embedding"])
    mean, axes = compute_principal_axes(sample)
    coordinates = np.full((2, row_count), np.nan, np.float32)

    def project_partition(partition: PartitionRecord, start: int) -> None:
        if not partition.vector_count:
            return
        table = run.published.output_directory.read_table(partition.embeddings_path)
        partition_ids = columns.get_column("id").slice(start, partition.row_count)
        rows = start + pc.index_in(table["id"], partition_ids).to_numpy()
        coordinates[:, rows] = (convert_to_matrix(table["embedding"]) @ axes - mean @ axes).T

    with ThreadPoolExecutor(LOCAL_READER_COUNT) as pool:
        list(pool.map(project_partition, run.manifest.partitions, run.manifest.partition_starts))
    return coordinates


def compute_principal_axes(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `vectors`, shape (dimension,), and two axes, shape (dimension, 2).

    The sign of each axis is such that its largest element is positive.
    """
    mean = vectors.sum(0, dtype=float) / max(len(vectors), 1)
    _, eigenvectors = np.linalg.eigh((vectors - mean).T @ (vectors - mean))
    axes = eigenvectors[:, :-3:-1]  # eigenvalues are in ascending order
    axes *= np.sign(axes[abs(axes).argmax(0), [0, 1]])
    return mean.astype(np.float32), axes.astype(np.float32)
