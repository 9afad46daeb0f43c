"""Distributing queries over as many threads as FAISS would use.

Each thread runs every step for its own queries. FAISS's OpenMP threads would synchronise after each
step, which on a loaded machine takes far longer than the search.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import faiss
import numpy as np

from splusdist.stores.index.ranking import Hits

MIN_QUERIES_PER_THREAD = 32


@cache
def _get_thread_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a cached pool, since new threads allocate new memory. A fork needs its own pool."""
    return ThreadPoolExecutor(thread_count)


def search_in_batches(
    search_batch: Callable[[np.ndarray], Hits],
    queries: np.ndarray,
    max_batch_size: int,
    argsort_queries: Callable[[np.ndarray], np.ndarray],
) -> Hits:
    """Apply `search_batch` in parallel, and return the hits in the order of `queries`.

    Each batch has at most `max_batch_size` queries, which are adjacent in the order that
    `argsort_queries` returns.
    """
    max_threads = faiss.omp_get_max_threads()
    thread_count = min(max_threads, -(-len(queries) // MIN_QUERIES_PER_THREAD))
    batches_per_thread = -(-len(queries) // (thread_count * max_batch_size))
    is_single_batch = thread_count * batches_per_thread <= 1
    order = np.arange(len(queries)) if is_single_batch else argsort_queries(queries)

    def search_subset(query_indices: np.ndarray) -> list[Hits]:
        faiss.omp_set_num_threads(1)  # affects only the calling thread
        try:
            batches = np.array_split(query_indices, min(batches_per_thread, len(query_indices)))
            return [search_batch(queries[batch]) for batch in batches]
        finally:
            faiss.omp_set_num_threads(max_threads)

    caller_subset, *pool_subsets = np.array_split(order, thread_count)
    pool_results = _get_thread_pool(os.getpid(), max_threads).map(search_subset, pool_subsets)
    batch_hits = search_subset(caller_subset)
    for result in pool_results:
        batch_hits += result
    inverse_order = order.argsort()
    return Hits(*(np.vstack(arrays)[inverse_order] for arrays in zip(*batch_hits, strict=True)))
