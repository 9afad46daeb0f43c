"""Searching large batches on a GPU with faiss-gpu. Untested on a GPU: see docs/search.md.

FAISS has no fast-scan index for the GPU, so the float16 vectors are loaded there, in the same
cells. Nothing is stored. Filters are unsupported, since a GPU index silently ignores a selector.
"""

import threading
from collections.abc import Iterable
from typing import Any

import faiss
import numpy as np

from splusdist.stores.index.ranking import Hits, VectorBlock
from splusdist.stores.index.training import get_cell_centres, get_projection, get_projection_matrix

MAX_GPU_SELECTION = 2048  # FAISS's limit on both k and the number of cells visited


class GpuSearcher:
    """The vectors in `blocks` on a GPU. Construction raises RuntimeError if they do not fit."""

    def __init__(self, candidate_index: Any, blocks: Iterable[VectorBlock]) -> None:
        offset = faiss.vector_to_array(get_projection(candidate_index).b)
        # The projection is orthonormal, so a vector is nearest to the same centre in either space.
        matrix = get_projection_matrix(candidate_index)
        centres = (get_cell_centres(candidate_index) - offset) @ matrix
        cell_count, dimension = centres.shape
        quantiser = faiss.IndexFlatL2(dimension)
        quantiser.add(centres)
        cpu_index = faiss.IndexIVFScalarQuantizer(
            quantiser, dimension, cell_count, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_L2, False
        )
        cpu_index.is_trained = True  # float16 needs no training
        self._resources = faiss.StandardGpuResources()
        self._index = faiss.index_cpu_to_gpu(self._resources, 0, cpu_index)
        self._lock = threading.Lock()  # GPU resources are not thread-safe
        for addresses, vectors in blocks:
            self._index.add_with_ids(vectors, addresses)

    def find_nearest(self, queries: np.ndarray, k: int, cell_count: int) -> Hits:
        """Return the `k` nearest rows to each query in its `cell_count` nearest cells."""
        with self._lock:
            parameters = faiss.SearchParametersIVF()
            parameters.nprobe = cell_count
            squared_distances, addresses = self._index.search(queries, k, params=parameters)
        return Hits(np.where(addresses < 0, np.inf, squared_distances), addresses)
