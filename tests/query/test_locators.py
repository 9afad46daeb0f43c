import numpy as np

from splusdist.stores.catalogue.locators import (
    decode_locators,
    encode_locators,
    locators_to_row_numbers,
    row_numbers_to_locators,
)


def test_locators_round_trip_32_bit_indices():
    partition_indices = np.array([0, 1, 2**31 - 1], np.int32)
    row_indices = np.array([0, 5, 2**32 - 1], np.uint32)
    locators = encode_locators(partition_indices, row_indices)
    assert locators.tolist() == [0, 2**32 + 5, 2**63 - 1]
    np.testing.assert_array_equal(decode_locators(locators), [partition_indices, row_indices])


def test_sql_locators_match_row_numbers(run):
    locators, starts = run.find_row_locators(None), run.manifest.partition_starts
    row_numbers = np.arange(run.manifest.row_count)
    np.testing.assert_array_equal(locators_to_row_numbers(locators, starts), row_numbers)
    np.testing.assert_array_equal(row_numbers_to_locators(row_numbers, starts), locators)
