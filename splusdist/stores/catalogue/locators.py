"""Row locators, which identify a catalogue row as `partition_index << 32 | row_index`.

A row index counts from the start of its partition's file. A row number counts through the whole
catalogue, in the order of the manifest's partitions.
"""

import numpy as np
from numpy.typing import ArrayLike

ROW_INDEX_BITS = 32
ROW_INDEX_MASK = 2**ROW_INDEX_BITS - 1
# Valid in a DuckDB scan of all partitions, in the manifest's order.
LOCATOR_SQL = f"(file_index::BIGINT << {ROW_INDEX_BITS}) | file_row_number"


def encode_locators(partition_indices: ArrayLike, row_indices: ArrayLike) -> np.ndarray:
    """Return int64 locators. The arguments are broadcast against each other."""
    high_bits = np.asarray(partition_indices, np.int64) << ROW_INDEX_BITS
    return high_bits | np.asarray(row_indices, np.int64)


def decode_locators(locators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the partition indices and the row indices of `locators`."""
    return locators >> ROW_INDEX_BITS, locators & ROW_INDEX_MASK


def locators_to_row_numbers(locators: np.ndarray, partition_starts: np.ndarray) -> np.ndarray:
    """Convert locators to row numbers, given the first row number of each partition."""
    partition_indices, row_indices = decode_locators(locators)
    return partition_starts[partition_indices] + row_indices


def row_numbers_to_locators(row_numbers: np.ndarray, partition_starts: np.ndarray) -> np.ndarray:
    """Convert row numbers to locators, given the first row number of each partition."""
    partition_indices = partition_starts.searchsorted(row_numbers, "right") - 1
    return encode_locators(partition_indices, row_numbers - partition_starts[partition_indices])
