"""Candidate indexes: FAISS fast-scan indexes that shortlist addresses from the shards' codes.

The codes of many shards are merged into one index, since each additional index would add to every
query the cost of its lookup tables and of scanning cells of only a few rows.
"""

from collections.abc import Sequence
from functools import cached_property

import faiss
import numpy as np

from splusdist.storage.directory import Directory
from splusdist.stores.index.files import MappedColumns, store_file
from splusdist.stores.index.metadata import (
    CandidateIndexRecord,
    IndexMetadata,
    ShardRecord,
    StoredFile,
)
from splusdist.stores.index.training import (
    get_cell_centres,
    get_inverted_file,
    get_projection,
    get_projection_matrix,
    read_faiss_index,
)

MAX_CELL_VISITS = 2**16  # per call of FAISS, which allocates lookup tables for each visit
COUNT_SAMPLE_SIZE = 100_000  # the rows sampled to estimate the allowed rows per cell


def build_candidate_index(
    directory: Directory,
    training_file: StoredFile,
    shards: Sequence[ShardRecord],
    first_address: int,
) -> CandidateIndexRecord:
    """Write the candidate index of consecutive `shards`, which start at `first_address`."""
    training = read_faiss_index(directory, training_file)
    inverted_file = get_inverted_file(training)
    start = first_address
    for shard in shards:
        assert shard.codes
        addresses = np.arange(start, start + shard.row_count)
        inverted_file.add_sa_codes(MappedColumns(directory, shard.codes)["code"], addresses)
        start += shard.row_count
    fast_scan = faiss.IndexIVFPQFastScan(inverted_file)
    inverted_file.invlists.reset()
    index = faiss.IndexPreTransform(get_projection(training), fast_scan)
    file = store_file(directory, "sieve.faiss", faiss.serialize_index(index))
    return CandidateIndexRecord(file=file, shard_count=len(shards))


class CandidateSearcher:
    """The candidate indexes of one version, loaded into memory and searched together."""

    def __init__(self, directory: Directory, metadata: IndexMetadata) -> None:
        self._directory = directory
        self._shards = metadata.shards
        self.indexes = [
            read_faiss_index(directory, record.file) for record in metadata.candidate_indexes
        ]
        inverted_file = get_inverted_file(self.indexes[0])
        self.cell_count: int = inverted_file.nlist
        self.axis_count: int = inverted_file.d
        self.rows_per_cell = metadata.row_count / self.cell_count

    def find_candidates(
        self, queries: np.ndarray, cell_count: int, candidate_count: int, bitmap: np.ndarray | None
    ) -> np.ndarray:
        """Find the addresses whose codes are nearest to each query.

        Parameters
        ----------
        queries
            float32 (n, dimension) unit vectors.
        cell_count
            The number of cells to visit per query.
        candidate_count
            The number of addresses to return per query.
        bitmap
            One bit per address, in little-endian bit order, set if it is allowed; None allows all.

        Returns
        -------
        ndarray
            (n, candidate_count) addresses, nearest first, padded with -1.
        """
        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = min(cell_count, self.cell_count)
        if bitmap is not None:
            selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
            parameters.sel = selector  # a borrowed pointer: the local variable owns the selector

        def search_batch(batch: np.ndarray) -> np.ndarray:
            results = [
                index.search(batch, candidate_count, params=parameters) for index in self.indexes
            ]
            if len(results) == 1:
                return results[0][1]
            squared_distances, addresses = map(np.stack, zip(*results, strict=True))
            return faiss.merge_knn_results(squared_distances, addresses)[1]

        batch_size = max(MAX_CELL_VISITS // parameters.nprobe, 1)
        starts = range(0, len(queries), batch_size)
        return np.vstack([search_batch(queries[start : start + batch_size]) for start in starts])

    def estimate_cell_sizes(self, allowed_mask: np.ndarray, allowed_count: int) -> np.ndarray:
        """Estimate the number of allowed rows in each cell from a sample of the addresses."""
        step = -(-allowed_count // COUNT_SAMPLE_SIZE)
        counts, start = np.zeros(self.cell_count), 0
        for cells in self._row_cells_by_shard:
            shard_mask = allowed_mask[start : start + len(cells)]
            counts += np.bincount(cells[::step][shard_mask[::step]], minlength=self.cell_count)
            start += len(cells)
        return counts * step

    def count_cells_to_visit(
        self, row_count: float, queries: np.ndarray, cell_sizes: np.ndarray
    ) -> int:
        """Return how many nearest cells contain `row_count` allowed rows for every query."""
        index = self.indexes[0]
        points = get_projection(index).apply(queries)
        nearest_cells = get_inverted_file(index).quantizer.search(points, self.cell_count)[1]
        return int((cell_sizes[nearest_cells].cumsum(1) < row_count).sum(1).max()) + 1

    def argsort_queries(self, queries: np.ndarray) -> np.ndarray:
        """Return an order in which adjacent queries share cells, which FAISS then reads once."""
        return np.einsum("ij,j->i", queries, self._principal_axis).argsort()

    @cached_property
    def _principal_axis(self) -> np.ndarray:
        centres = get_cell_centres(self.indexes[0])
        eigenvectors = np.linalg.eigh(centres.T @ centres)[1]
        return eigenvectors[:, -1] @ get_projection_matrix(self.indexes[0])

    @cached_property
    def _row_cells_by_shard(self) -> list[np.ndarray]:
        return [
            MappedColumns(self._directory, shard.codes)["cell"]
            for shard in self._shards
            if shard.codes
        ]
