"""Searching an index: shortlist candidates by their codes, then rank them by their vectors."""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.core.urls import reject_url_credentials
from splusdist.storage.directory import Directory
from splusdist.stores.index import ranking
from splusdist.stores.index.contents import Ids, IndexContents
from splusdist.stores.index.metadata import INDEX_METADATA_FILE, IndexMetadata, read_index_metadata
from splusdist.stores.index.ranking import AddressMapper, Hits, VectorBlock
from splusdist.stores.index.vectors import prepare_queries

if TYPE_CHECKING:
    from splusdist.stores.index.candidates import CandidateSearcher
    from splusdist.stores.index.gpu import GpuSearcher

MAX_K = 1_000_000
MAX_EXACT_FILTER_ROWS = 10_000  # a filter that allows no more rows is searched exactly
MIN_ROWS_PER_HIT = 4  # with fewer allowed rows per requested hit, the search is exact too
FILTER_EFFORT = 6  # the allowed rows may all be distant, where codes rank them less accurately
MAX_BATCH_CANDIDATES = 2**22  # per thread, to bound its memory
FILTERED_BATCH_SIZE = 32  # all queries of a batch visit as many cells as its worst case
MIN_GPU_QUERIES = 10_000  # fewer do not repay loading the GPU

# Empirical scaling of the tuned parameters with k and effort.
CANDIDATE_K_EXPONENT = 0.85
CANDIDATE_EFFORT_EXPONENT = 0.7
CELL_K_EXPONENT = 0.5
MIN_CANDIDATES_PER_HIT = 2
MIN_SCANNED_ROWS_PER_CANDIDATE = 3
GPU_CELL_FACTOR = 2


class Index:
    """Nearest neighbours by cosine similarity. Files are opened at the first search.

    Parameters
    ----------
    url
        The path or URL of the index.
    metadata
        The version to search; by default the one in index.json.
    gpu
        Search large unfiltered batches on a GPU, if FAISS has one.
    low_memory
        Keep one shard's vectors resident at a time, as a Dask worker must.
    """

    def __init__(
        self,
        url: str,
        metadata: IndexMetadata | None = None,
        *,
        gpu: bool = True,
        low_memory: bool = False,
    ) -> None:
        reject_url_credentials(url)
        with wrap_read_errors(url):
            self.directory = Directory(url)
        metadata = metadata or read_index_metadata(self.directory)
        if metadata is None:
            raise InputError(
                f"{url} is not an index (a run's is OUT/index): no {INDEX_METADATA_FILE}"
            )
        self.metadata = metadata
        self.dimension = metadata.dimension
        self.encoder = metadata.encoder
        self._row_count = metadata.row_count
        self._is_gpu_allowed = gpu
        self._low_memory = low_memory

    def __len__(self) -> int:
        return self._row_count

    def __repr__(self) -> str:
        tuning = self.metadata.tuning
        quality = f"recall@10 {tuning.recall:.3f}" if tuning else "exact"
        return f"<Index {self.directory.get_url()}: {len(self):,} × {self.dimension}, {quality}>"

    @property
    def recall(self) -> float:
        """The fraction of the true 10 nearest neighbours that a search returns, as measured."""
        return self.metadata.tuning.recall if self.metadata.tuning else 1.0

    def search(
        self, vectors: ArrayLike, k: int = 10, among: Ids | None = None, effort: float = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the `k` most similar rows to each vector.

        Parameters
        ----------
        vectors
            One vector or an (n, dimension) matrix. They need not have unit length.
        k
            The number of results per vector.
        among
            If set, only rows with these ids are considered. Unknown ids are ignored.
        effort
            A factor on the number of rows examined. Larger values raise the recall.

        Returns
        -------
        similarities : ndarray
            (n, k) cosine similarities in descending order, padded with NaN.
        ids : ndarray
            (n, k) strings, padded with None.
        """
        queries = prepare_queries(vectors, self.dimension, self.directory.get_url())
        allowed_mask = None if among is None else self.contents.build_mask_from_ids(among)
        return self.find_nearest(queries, k, allowed_mask, effort, self.contents.get_ids)

    def vectors(self, ids: Ids) -> np.ndarray:
        """Return the float32 (n, dimension) unit vectors of `ids`; NaN for an unknown id."""
        return self.contents.read_vectors(self.contents.find_addresses(ids))

    def find_nearest(
        self,
        queries: np.ndarray,
        k: int,
        allowed_mask: np.ndarray | None = None,
        effort: float = 1,
        address_mapper: AddressMapper = lambda addresses: addresses,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Search like `search`, but return addresses.

        Parameters
        ----------
        queries
            float32 (n, dimension) unit vectors.
        k, effort
            As for `search`.
        allowed_mask
            If set, the addresses to consider, all of which must be live.
        address_mapper
            Applied to the resulting addresses, in the thread that found them.

        Returns
        -------
        similarities : ndarray
            (n, k) cosine similarities in descending order, padded with NaN.
        addresses : ndarray
            `address_mapper` of the (n, k) addresses, which are padded with -1.
        """
        if not (isinstance(k, Integral) and 1 <= k <= MAX_K):
            raise InputError(f"k is {k}, but must be an integer from 1 to {MAX_K:,}")
        if not 0 < effort < math.inf:
            raise InputError(f"effort is {effort}, but must be a positive number")
        hit_count = int(k)
        allowed_count = len(self) if allowed_mask is None else int(np.count_nonzero(allowed_mask))
        max_exact_rows = max(MAX_EXACT_FILTER_ROWS, MIN_ROWS_PER_HIT * hit_count)
        if self.metadata.tuning and len(queries) and allowed_count > max_exact_rows:
            hits = self._search_approximately(
                queries, hit_count, allowed_mask, allowed_count, effort, address_mapper
            )
            incomplete = np.flatnonzero(np.isinf(hits.squared_distances[:, -1]))
            if len(incomplete):
                exact_hits = self._search_exactly(queries[incomplete], hit_count, allowed_mask)
                hits.squared_distances[incomplete] = exact_hits.squared_distances
                hits.addresses[incomplete] = address_mapper(exact_hits.addresses)
        else:
            hits = self._search_exactly(queries, hit_count, allowed_mask)
            hits = hits.map_addresses(address_mapper)
        cosines = (1 - hits.squared_distances / 2).clip(-1, 1)
        return np.where(np.isinf(hits.squared_distances), np.nan, cosines), hits.addresses

    @cached_property
    def contents(self) -> IndexContents:
        return IndexContents(self.directory, self.metadata)

    def _search_exactly(self, queries: np.ndarray, k: int, allowed_mask: np.ndarray | None) -> Hits:
        if allowed_mask is None or np.count_nonzero(allowed_mask) > MAX_EXACT_FILTER_ROWS:
            self.contents.set_read_ahead(True)
        return ranking.scan_blocks(self._iterate_blocks(allowed_mask), queries, k)

    def _iterate_blocks(self, allowed_mask: np.ndarray | None) -> Iterator[VectorBlock]:
        contents = self.contents
        mask = contents.live_mask if allowed_mask is None else allowed_mask
        for shard, start in zip(contents.shards, contents.shard_starts, strict=False):
            yield from ranking.iterate_blocks(shard.vectors, start, mask)
            if self._low_memory:
                shard.release_pages()

    def _search_approximately(
        self,
        queries: np.ndarray,
        k: int,
        allowed_mask: np.ndarray | None,
        allowed_count: int,
        effort: float,
        address_mapper: AddressMapper,
    ) -> Hits:
        from splusdist.stores.index.gpu import MAX_GPU_SELECTION
        from splusdist.stores.index.threads import search_in_batches

        searcher, contents = self._candidate_searcher, self.contents
        if allowed_mask is not None:
            effort *= FILTER_EFFORT
        cell_count, candidate_count = self._scale_tuning(k, effort, allowed_count)

        if allowed_mask is None:
            gpu_cell_count = GPU_CELL_FACTOR * cell_count
            fits_gpu = max(k, gpu_cell_count) <= MAX_GPU_SELECTION
            if len(queries) >= MIN_GPU_QUERIES and fits_gpu and self._gpu_searcher:
                gpu_cell_count = min(gpu_cell_count, searcher.cell_count)
                hits = self._gpu_searcher.find_nearest(queries, k, gpu_cell_count)
                return hits.map_addresses(address_mapper)
            bitmap, cell_sizes = self._live_bitmap, None
            max_batch_size = max(MAX_BATCH_CANDIDATES // candidate_count, 1)
        else:
            bitmap = np.packbits(allowed_mask, bitorder="little")
            cell_sizes = searcher.estimate_cell_sizes(allowed_mask, allowed_count)
            max_batch_size = FILTERED_BATCH_SIZE

        def search_batch(batch: np.ndarray) -> Hits:
            visit_count = cell_count
            if cell_sizes is not None:  # scan as many allowed rows as an unfiltered search would
                row_count = cell_count * searcher.rows_per_cell
                visit_count = searcher.count_cells_to_visit(row_count, batch, cell_sizes)
            candidates = searcher.find_candidates(batch, visit_count, candidate_count, bitmap)
            hits = ranking.rerank_candidates(contents, batch, candidates, k, self._low_memory)
            return hits.map_addresses(address_mapper)

        return search_in_batches(search_batch, queries, max_batch_size, searcher.argsort_queries)

    def _scale_tuning(self, k: int, effort: float, allowed_count: int) -> tuple[int, int]:
        """Return the cell and candidate counts for `k` hits, from those tuned for ten."""
        tuning = self.metadata.tuning
        assert tuning
        k_ratio = max(k / 10, 1)
        candidate_count = math.ceil(
            tuning.candidate_count
            * k_ratio**CANDIDATE_K_EXPONENT
            * effort**CANDIDATE_EFFORT_EXPONENT
        )
        candidate_count = min(max(candidate_count, MIN_CANDIDATES_PER_HIT * k), allowed_count)
        min_scanned_rows = MIN_SCANNED_ROWS_PER_CANDIDATE * candidate_count
        cell_count = max(
            tuning.cell_count * k_ratio**CELL_K_EXPONENT * effort,
            min_scanned_rows / self._candidate_searcher.rows_per_cell,
        )
        return math.ceil(cell_count), candidate_count

    @cached_property
    def _candidate_searcher(self) -> "CandidateSearcher":
        from splusdist.stores.index.candidates import CandidateSearcher

        return CandidateSearcher(self.directory, self.metadata)

    @cached_property
    def _live_bitmap(self) -> np.ndarray | None:
        live_mask = self.contents.live_mask
        return None if live_mask is None else np.packbits(live_mask, bitorder="little")

    @cached_property
    def _gpu_searcher(self) -> "GpuSearcher | None":
        import faiss

        from splusdist.stores.index.gpu import GpuSearcher

        try:
            if self._is_gpu_allowed and faiss.get_num_gpus():
                self.contents.set_read_ahead(True)
                return GpuSearcher(self._candidate_searcher.indexes[0], self._iterate_blocks(None))
        except RuntimeError as error:
            warnings.warn(f"searching on the CPU, since the GPU failed: {error}", stacklevel=2)
        return None


def open_index(url: Any, encoder: str | None = None) -> Index:
    """Open an index of embeddings.

    Parameters
    ----------
    url
        The path or URL of the index, such as `OUT/index`.
    encoder
        The name or key of the encoder of your queries. If set, an index of any other encoder
        raises InputError.
    """
    index = Index(str(url))
    actual = " ".join(index.encoder.values())  # a run's encoder has a name and a key
    if encoder and encoder not in (actual, *actual.split()):
        actual = actual or "an unnamed encoder"
        raise InputError(f"{url} contains the embeddings of {actual}, not of {encoder}")
    return index
