"""The training that all shards share: a projection, cells, and 4 bits for each projected axis.

It is stored as an empty FAISS index, `IndexPreTransform(LinearTransform, IndexIVFPQ)`.
"""

from collections.abc import Sequence
from typing import Any

import faiss
import numpy as np

from splusdist.core.errors import wrap_read_errors
from splusdist.storage.directory import Directory
from splusdist.stores.index.files import ensure_local_file, store_columns, store_file
from splusdist.stores.index.metadata import ShardRecord, StoredFile, TrainingRecord
from splusdist.stores.index.shards import IndexShard, sample_rows

CELLS_PER_SQRT_ROWS = 3
SAMPLES_PER_CELL = 40
MAX_SAMPLE_VALUES = 2**28
KMEANS_ITERATIONS = 8
BITS_PER_AXIS = 4
# Codes are residuals from the cell centre if less than this fraction of the variance is in cells.
MAX_RESIDUAL_VARIANCE_FRACTION = 0.04
OUTLIER_QUANTILE = 0.99
CHUNK_ROWS = 8192

AXIS_COUNTS = (
    64,
    96,
    128,
    192,
    256,
)  # FAISS sums a code's bytes in 16 bits, which limits it to 256
MAX_PROJECTION_SAMPLE_VALUES = 2**24
MAX_PROJECTION_SAMPLE_ROWS = 2**15
# A projection suffices if this fraction of the 10 true neighbours is among its 30 nearest.
MIN_PROJECTION_RECALL = 0.985
PROJECTION_TRUE_K, PROJECTION_CANDIDATE_K = 11, 31  # each query is its own nearest row
PROJECTION_QUERY_COUNT = 300


def train_quantisers(
    directory: Directory, shards: Sequence[ShardRecord], dimension: int
) -> TrainingRecord:
    """Train the projection, the cells and the product quantiser on a sample, and store them."""
    row_count = sum(shard.live_row_count for shard in shards)
    sample_size = int(SAMPLES_PER_CELL * CELLS_PER_SQRT_ROWS * row_count**0.5)
    sample_size = min(sample_size, MAX_SAMPLE_VALUES // dimension)
    _, sample = sample_rows(directory, shards, sample_size, seed=0)
    projection_rows = min(MAX_PROJECTION_SAMPLE_VALUES // dimension, MAX_PROJECTION_SAMPLE_ROWS)
    projection = _fit_projection(sample[:projection_rows].astype(np.float32))
    points = np.vstack(
        [projection.apply(chunk.astype(np.float32)) for chunk in _split_rows(sample)]
    )
    axis_count, cell_count = projection.d_out, max(len(points) // SAMPLES_PER_CELL, 1)

    gpu_count = min(faiss.get_num_gpus(), 1)
    kmeans: Any = faiss.Kmeans(
        axis_count, cell_count, niter=KMEANS_ITERATIONS, min_points_per_centroid=1, gpu=gpu_count
    )
    inertia = kmeans.train(points)
    use_residuals = inertia < MAX_RESIDUAL_VARIANCE_FRACTION * len(points) * points.var(0).sum()
    coarse_quantiser: Any
    if use_residuals:
        coarse_quantiser = faiss.IndexFlatL2(axis_count)
    else:  # quantised centres are faster to scan, but too imprecise for residuals
        coarse_quantiser = faiss.IndexPQFastScan(axis_count, axis_count, BITS_PER_AXIS)
        _suppress_sample_size_warning(coarse_quantiser.pq)
        coarse_quantiser.train(points[:CHUNK_ROWS])
    coarse_quantiser.add(kmeans.centroids)

    inverted_file = faiss.IndexIVFPQ(
        coarse_quantiser, axis_count, cell_count, axis_count, BITS_PER_AXIS
    )
    inverted_file.by_residual = bool(use_residuals)
    _suppress_sample_size_warning(inverted_file.pq)
    inverted_file.train(points[:CHUNK_ROWS])
    training = faiss.IndexPreTransform(projection, inverted_file)
    file = store_file(directory, "training.faiss", faiss.serialize_index(training))

    _, validation_sample = sample_rows(directory, shards, CHUNK_ROWS, seed=1)
    _, _, squared_distances = _encode_vectors(training, validation_sample.astype(np.float32))
    outlier_threshold = float(np.quantile(squared_distances, OUTLIER_QUANTILE))
    return TrainingRecord(file=file, row_count=row_count, outlier_threshold=outlier_threshold)


def encode_shard(
    directory: Directory, shard: ShardRecord, training_record: TrainingRecord
) -> ShardRecord:
    """Write the codes of `shard`, and return its record with those and its outlier count."""
    training = read_faiss_index(directory, training_record.file)
    vectors = IndexShard(directory, shard.vectors).vectors
    results = [
        _encode_vectors(training, chunk.astype(np.float32)) for chunk in _split_rows(vectors)
    ]
    cells, codes, squared_distances = map(np.concatenate, zip(*results, strict=True))
    file = store_columns(directory, "codes", {"cell": cells, "code": codes})
    outlier_count = int((squared_distances > training_record.outlier_threshold).sum())
    return shard.model_copy(update={"codes": file, "outlier_count": outlier_count})


def read_faiss_index(directory: Directory, file: StoredFile) -> Any:
    path = ensure_local_file(directory, file)
    with wrap_read_errors(directory.get_url(file.name)):
        return faiss.read_index(path)


def get_inverted_file(index: Any) -> Any:
    """Return the IVF index inside an `IndexPreTransform`. It is valid while `index` exists."""
    return faiss.downcast_index(index.index)


def get_projection(index: Any) -> Any:
    return faiss.downcast_VectorTransform(index.chain.at(0))


def get_projection_matrix(index: Any) -> np.ndarray:
    """Return the (axes, dimension) matrix of the projection."""
    projection = get_projection(index)
    return faiss.vector_to_array(projection.A).reshape(projection.d_out, -1)


def get_cell_centres(index: Any) -> np.ndarray:
    """Return the (cells, axes) centres, in the projected space."""
    inverted_file = get_inverted_file(index)
    return inverted_file.quantizer.reconstruct_batch(np.arange(inverted_file.nlist))


def _split_rows(vectors: np.ndarray) -> list[np.ndarray]:
    return [vectors[start : start + CHUNK_ROWS] for start in range(0, len(vectors), CHUNK_ROWS)]


def _suppress_sample_size_warning(quantiser: Any) -> None:
    quantiser.cp.min_points_per_centroid = 1


def _fit_projection(sample: np.ndarray) -> Any:
    """Return a projection onto the fewest principal axes that preserve the neighbours.

    A random rotation equalises the variance of the axes.
    """
    dimension = sample.shape[1]
    mean = sample.mean(0)
    centred = sample - mean
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, : AXIS_COUNTS[-1]]
    components = centred @ axes
    true_rows = faiss.knn(sample[:PROJECTION_QUERY_COUNT], sample, PROJECTION_TRUE_K)[1]
    for axis_count in AXIS_COUNTS:
        points = np.ascontiguousarray(components[:, :axis_count])
        candidates = faiss.knn(points[:PROJECTION_QUERY_COUNT], points, PROJECTION_CANDIDATE_K)[1]
        recall = (true_rows[..., None] == candidates[:, None]).any(2).mean()
        if axis_count >= dimension or recall > MIN_PROJECTION_RECALL:
            break
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(axis_count, axis_count)))[0]
    matrix = (rotation[:, : points.shape[1]] @ axes[:, :axis_count].T).astype(np.float32)
    projection = faiss.LinearTransform(dimension, axis_count, True)
    faiss.copy_array_to_vector(matrix.ravel(), projection.A)
    faiss.copy_array_to_vector(-matrix @ mean, projection.b)
    projection.is_trained = True
    return projection


def _encode_vectors(training: Any, vectors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each vector's cell, its standalone FAISS code and its squared distance to the cell."""
    inverted_file = get_inverted_file(training)
    points = get_projection(training).apply(vectors)
    squared_distances, cells = (
        result[:, 0] for result in inverted_file.quantizer.search(points, 1)
    )
    codes = np.empty((len(points), inverted_file.sa_code_size()), np.uint8)
    inverted_file.encode_vectors(len(points), *map(faiss.swig_ptr, (points, cells, codes)), True)
    return cells.astype(np.int32), codes, squared_distances
