"""Partial sorting: the first rows of a selection, without sorting the rest."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.explore.caching import cache_results

CHUNK_ROWS = 2**15  # fits in the CPU cache


class SortOrder:
    """A named value for each galaxy, and numeric keys that sort in the same order.

    `ranks`, if provided, are precomputed keys.
    """

    def __init__(self, name: str, values: pa.Array, ranks: np.ndarray | None = None) -> None:
        self.name = name
        self.values = values
        if ranks is not None:
            self._keys = pa.array(ranks)
        elif pa.types.is_string(values.type):
            encoded = values.dictionary_encode()
            self._keys = pc.rank(encoded.dictionary).cast(pa.int32()).take(encoded.indices)
        else:
            self._keys = values

    def get_keys(self, start: int, row_count: int, descending: bool) -> np.ndarray:
        """Return ascending float keys for a range of rows. Null is +inf in both directions."""
        chunk = self._keys.slice(start, row_count)
        if not pa.types.is_floating(chunk.type):
            chunk = chunk.cast(pa.float64(), safe=False)
        keys = chunk.to_numpy(zero_copy_only=False)
        return np.fmin(-keys if descending else keys, np.inf)


class GalaxySelection:
    """A Boolean mask over all rows, and the order in which the selected rows are listed.

    `candidate_count` is the number of rows that pass the filters, if a ranking omits some of them.
    """

    def __init__(
        self,
        mask: np.ndarray,
        order: SortOrder,
        descending: bool = False,
        candidate_count: int | None = None,
    ) -> None:
        self.candidate_count = candidate_count
        self.mask = mask
        self.order = order
        self.total = int(np.count_nonzero(mask))
        self._descending = descending
        # The gallery and both maps request the same page.
        self.get_first_rows = cache_results(self._find_first_rows, max_size=2)

    def _find_first_rows(self, count: int) -> np.ndarray:
        """Return the first `count` selected row numbers. Ties keep the catalogue's order."""
        top_rows, top_keys = np.zeros(0, int), np.zeros(0)
        if not count:
            return top_rows
        chunk_size = max(CHUNK_ROWS, min(4 * count, len(self.mask)))
        for start in range(0, len(self.mask), chunk_size):
            candidate_mask = self.mask[start : start + chunk_size]
            if not candidate_mask.any():
                continue
            chunk_keys = self.order.get_keys(start, chunk_size, self._descending)
            if len(top_keys) == count:
                candidate_mask = candidate_mask & (chunk_keys < top_keys[-1])
            indices = np.flatnonzero(candidate_mask)
            rows = np.append(top_rows, start + indices)
            keys = np.append(top_keys, chunk_keys[indices])
            top_indices = np.argsort(keys, kind="stable")[:count]
            top_rows, top_keys = rows[top_indices], keys[top_indices]
        return top_rows
