"""Tuning the search parameters against exact neighbours, and measuring the resulting recall."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from splusdist.storage.directory import Directory
from splusdist.stores.index.candidates import CandidateSearcher
from splusdist.stores.index.contents import build_live_mask
from splusdist.stores.index.metadata import IndexMetadata, Starmap, Tuning
from splusdist.stores.index.ranking import Hits, iterate_blocks, merge_hits, scan_blocks
from splusdist.stores.index.shards import IndexShard, sample_rows

TUNING_K = 10
TARGET_RECALL = 0.965  # three standard errors above the documented 0.95
MIN_VALIDATION_RECALL = 0.955  # below this the tuning has overfitted, and the search is widened
WIDENING_FACTOR = 1.2
QUERY_COUNT = 1000
QUERY_SEED = 2
TUNING_QUERIES, VALIDATION_QUERIES = slice(0, None, 2), slice(1, None, 2)
EXACT_NEIGHBOUR_COUNT = 32  # more than TUNING_K, so that a tie with the tenth counts as correct
TIE_TOLERANCE = 1e-5  # relative, on squared distances
DUPLICATE_TOLERANCE = 1e-7  # the squared distance between equal vectors after float16 rounding
MIN_CANDIDATES = 2 * TUNING_K
CANDIDATE_LIMITS = (1024, 16384)  # the second applies only if the first cannot reach the target
GRID_STEPS_PER_E_FOLD = 7  # of the cell counts that are tried

# The measured cost of a search, in units of scanning one code of COST_AXES axes.
COST_AXES = 64
CELL_COST = 200
CANDIDATE_COST = 70
CANDIDATE_COST_PER_DIMENSION = 0.12


def tune_search(directory: Directory, metadata: IndexMetadata, starmap: Starmap) -> Tuning:
    """Tune the search of a compressed index, using a sample of its own vectors as queries."""
    ((query_addresses, queries),) = starmap(
        sample_rows, [(directory, metadata.shards, QUERY_COUNT, QUERY_SEED)]
    )
    queries = queries.astype(np.float32)
    arguments = [(directory, metadata, index, queries) for index in range(len(metadata.shards))]
    exact_hits = merge_hits(starmap(find_exact_neighbours, arguments), EXACT_NEIGHBOUR_COUNT)
    (tuning,) = starmap(
        select_search_parameters, [(directory, metadata, query_addresses, queries, exact_hits)]
    )
    return tuning


def find_exact_neighbours(
    directory: Directory, metadata: IndexMetadata, shard_index: int, queries: np.ndarray
) -> Hits:
    """Return the `EXACT_NEIGHBOUR_COUNT` nearest live rows of one shard for each query."""
    shard_start = sum(shard.row_count for shard in metadata.shards[:shard_index])
    vectors = IndexShard(directory, metadata.shards[shard_index].vectors).vectors
    # A scan uses dot products, which resolve close vectors only if these are near the origin.
    centre = queries.mean(0)
    blocks = iterate_blocks(vectors, shard_start, build_live_mask(metadata.shards))
    centred_blocks = ((addresses, block - centre) for addresses, block in blocks)
    hits = scan_blocks(centred_blocks, queries - centre, EXACT_NEIGHBOUR_COUNT)
    for query, squared_distances, addresses in zip(queries, *hits, strict=True):
        is_valid = addresses >= 0
        neighbours = vectors[addresses[is_valid] - shard_start]
        squared_distances[is_valid] = np.square(neighbours - query).sum(1)
    return hits


def select_search_parameters(
    directory: Directory,
    metadata: IndexMetadata,
    query_addresses: np.ndarray,
    queries: np.ndarray,
    exact_hits: Hits,
) -> Tuning:
    """Select the cheapest parameters on half of `queries`, and measure the recall on the rest.

    Re-ranking is exact, so a true neighbour is returned if and only if it is a candidate.
    """
    searcher = CandidateSearcher(directory, metadata)
    live_mask = build_live_mask(metadata.shards)
    bitmap = None if live_mask is None else np.packbits(live_mask, bitorder="little")
    # Column TUNING_K is the last neighbour, since each query is its own nearest row.
    last_distances = exact_hits.squared_distances[:, TUNING_K, None]
    max_distances = np.maximum(last_distances * (1 + TIE_TOLERANCE), DUPLICATE_TOLERANCE)
    is_correct = exact_hits.squared_distances <= max_distances
    is_correct &= exact_hits.addresses != query_addresses[:, None]
    # Such a query has more duplicates than `exact_hits` lists, so any near row is correct.
    has_unlisted_ties = is_correct[:, -1]

    def measure_recall_curve(subset: slice, cell_count: int, candidate_count: int) -> np.ndarray:
        """Return the recall for each number of candidates from 0 to `candidate_count`."""
        counts_by_rank = np.zeros(candidate_count + 1)
        candidates = searcher.find_candidates(queries[subset], cell_count, candidate_count, bitmap)
        for query_candidates, exact_addresses, correct_mask in zip(
            candidates, exact_hits.addresses[subset], is_correct[subset], strict=True
        ):
            if not correct_mask[-1]:
                ranks = np.flatnonzero(np.isin(query_candidates, exact_addresses[correct_mask]))
                counts_by_rank[ranks[:TUNING_K] + 1] += 1
        tied_count = has_unlisted_ties[subset].sum()
        return (counts_by_rank.cumsum() / TUNING_K + tied_count) / len(candidates)

    cell_count, candidate_count = _find_cheapest_parameters(
        searcher, metadata.dimension, partial(measure_recall_curve, TUNING_QUERIES)
    )
    max_candidates = CANDIDATE_LIMITS[-1]
    while True:
        recall = measure_recall_curve(VALIDATION_QUERIES, cell_count, candidate_count)[-1]
        if recall >= MIN_VALIDATION_RECALL or candidate_count >= max_candidates:
            break
        cell_count = min(math.ceil(WIDENING_FACTOR * cell_count), searcher.cell_count)
        candidate_count = min(math.ceil(WIDENING_FACTOR * candidate_count), max_candidates)
    return Tuning(
        cell_count=cell_count,
        candidate_count=candidate_count,
        recall=round(recall, 4),
        query_count=len(queries) // 2,
        row_count=metadata.row_count,
    )


def _find_cheapest_parameters(
    searcher: CandidateSearcher,
    dimension: int,
    measure_recall_curve: Callable[[int, int], np.ndarray],
) -> tuple[int, int]:
    """Return the cheapest cell and candidate counts that reach `TARGET_RECALL`, or the largest."""
    cell_cost = CELL_COST + searcher.rows_per_cell * searcher.axis_count / COST_AXES
    candidate_cost = CANDIDATE_COST + CANDIDATE_COST_PER_DIMENSION * dimension
    grid_size = int(GRID_STEPS_PER_E_FOLD * np.log(searcher.cell_count)) + 1
    cell_counts = np.unique(np.geomspace(1, searcher.cell_count, grid_size).round()).astype(int)
    min_cost, best_parameters = np.inf, (searcher.cell_count, CANDIDATE_LIMITS[-1])
    for candidate_limit in CANDIDATE_LIMITS:
        for cell_count in cell_counts.tolist():
            remaining_cost = min_cost - cell_count * cell_cost
            max_candidates = min(remaining_cost / candidate_cost, candidate_limit)
            if max_candidates < MIN_CANDIDATES:
                break
            reaches_target = measure_recall_curve(cell_count, int(max_candidates)) >= TARGET_RECALL
            if reaches_target.any():
                candidate_count = max(int(reaches_target.argmax()), MIN_CANDIDATES)
                best_parameters = cell_count, candidate_count
                min_cost = cell_count * cell_cost + candidate_count * candidate_cost
        if min_cost < np.inf:
            break
    return best_parameters
