"""One-to-one matching of two samples in one quantity."""

import numpy as np


def match_pairs(
    sample: np.ndarray, pool: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Greedily match each value of `sample` to the nearest unused one of `pool` within `tolerance`.

    `sample` is visited in a shuffled order with a fixed seed, so that a small pool favours no part
    of the table. NaN matches nothing.

    Returns
    -------
    sample_indices, pool_indices : (pair,) int arrays
    """
    pool_order = np.argsort(pool, kind="stable")[: np.count_nonzero(~np.isnan(pool))]
    values = [-np.inf, *pool[pool_order].tolist(), np.inf]  # with a sentinel at each end
    # An unused index points to itself, and a used one towards the next unused one on that side.
    lower_links, upper_links = list(range(len(values))), list(range(len(values)))
    sample_order = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(sample)))
    queries, pairs = sample[sample_order], []
    insertion_indices = pool[pool_order].searchsorted(queries)
    for sample_index, value, insertion_index in zip(
        sample_order.tolist(), queries.tolist(), insertion_indices.tolist(), strict=True
    ):
        lower = _find_unused_index(lower_links, insertion_index)
        upper = _find_unused_index(upper_links, insertion_index + 1)
        nearest = lower if value - values[lower] <= values[upper] - value else upper
        if abs(value - values[nearest]) <= tolerance:
            lower_links[nearest], upper_links[nearest] = nearest - 1, nearest + 1
            pairs.append((sample_index, nearest - 1))
    sample_indices, pool_ranks = np.array(pairs, int).reshape(-1, 2).T
    return sample_indices, pool_order[pool_ranks]


def _find_unused_index(links: list[int], index: int) -> int:
    """Follow `links` with path halving, which keeps the whole matching nearly linear."""
    while (next_index := links[index]) != index:
        links[index] = links[next_index]
        index = links[next_index]
    return index
