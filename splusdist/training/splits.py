"""The test, validation and training splits."""

import hashlib
from collections.abc import Iterable

import numpy as np


def compute_test_mask(ids: Iterable[str], test_percent: int) -> np.ndarray:
    """Select the test split by a hash of each id, independently of seeds and other galaxies."""
    hashes = [int(hashlib.sha256(id.encode()).hexdigest()[:8], 16) for id in ids]
    return np.array(hashes) % 100 < test_percent


def split_folds(
    rows: np.ndarray, strata: np.ndarray, fold_count: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each fold's (training, validation) rows, stratified by `strata[rows]`."""
    shuffled_rows = np.random.default_rng(seed).permutation(rows)
    stratified_rows = shuffled_rows[np.argsort(strata[shuffled_rows], kind="stable")]
    validation_sets = [stratified_rows[index::fold_count] for index in range(fold_count)]
    return [(np.setdiff1d(rows, validation), np.sort(validation)) for validation in validation_sets]
