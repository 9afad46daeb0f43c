"""Detection of fill values: pixels that encode missing data without being NaN."""

import numpy as np

from splusdist.kernels.jit import Mask, kernel

_MIN_RUN_LENGTH = 12  # equal consecutive pixels
_MAX_SAMPLE_ROWS = 24
_MIN_EXCESS_REVERSALS = 20  # of the gradient's sign: fewer indicate a noise-free image
_MAX_REPEAT_FRACTION = 0.15  # above it, the image is coarsely quantised
_OUTLIER_SIGMAS = 12  # below the 16th percentile


def replace_fill_values(image: np.ndarray) -> np.ndarray:
    """Return `image` with NaN for constant margins and columns, and for values such as -9999.

    They can be identified only against noise, so a noise-free image is returned unchanged.
    """
    sample = image[:: len(image) // _MAX_SAMPLE_ROWS + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.diff(sample)
        sign_products = np.sign(differences[:, 1:]) * np.sign(differences[:, :-1])
    reversal_count = np.count_nonzero(sign_products < 0)
    if reversal_count <= _MIN_EXCESS_REVERSALS + np.count_nonzero(sign_products > 0):
        return image

    is_varying = (differences != 0) & np.isfinite(differences)
    values = np.sort(sample[:, 1:][is_varying])
    lower_quantile, median = (float(values[int(level * values.size)]) for level in (0.16, 0.5))
    sigma = median - lower_quantile
    min_value = lower_quantile - _OUTLIER_SIGMAS * sigma if median > lower_quantile else -np.inf

    # Coarsely quantised pixels repeat by chance, so their runs are ignored.
    repeat_count = np.count_nonzero(~is_varying[:, 1:] & is_varying[:, :-1])
    is_continuous = repeat_count < _MAX_REPEAT_FRACTION * values.size
    min_run_length = _MIN_RUN_LENGTH if is_continuous else max(image.shape) + 1
    fill_mask = _find_fill_values(image, min_value, min_run_length)
    return np.where(fill_mask, np.nan, image) if fill_mask.any() else image


@kernel
def _find_fill_values(image: np.ndarray, min_value: float, min_run_length: int) -> Mask:
    ny, nx = image.shape
    fill_mask, repeat_count = np.empty((ny, nx), np.bool_), 0
    for y in range(ny):
        row, shifted_row, previous_row = image[y], image[y, 1:], image[y - 1]
        for x in range(nx):
            fill_mask[y, x] = row[x] < min_value
            repeat_count += row[x] == previous_row[x]
        for x in range(nx - 1):
            repeat_count += row[x] == shifted_row[x]
    if repeat_count >= min_run_length - 1:
        _mark_runs(image, fill_mask, min_run_length)
        _mark_runs(image.T, fill_mask.T, min_run_length)
    return fill_mask


@kernel
def _mark_runs(image: np.ndarray, fill_mask: Mask, min_run_length: int) -> None:
    """Set `fill_mask` on each horizontal run of at least `min_run_length` equal pixels."""
    for y in range(image.shape[0]):
        start = 0
        for x in range(1, image.shape[1] + 1):
            if x == image.shape[1] or image[y, x] != image[y, start]:
                if x - start >= min_run_length:
                    for i in range(start, x):
                        fill_mask[y, i] = True
                start = x
