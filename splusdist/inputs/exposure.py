"""Detecting unexposed pixels, and estimating the sky noise in the exposed ones.

The survey writes 0 where nothing was exposed, and its compression then dithers those zeros by up
to 1/8 of the sky's σ (1/4 in cut-outs, which are compressed twice). An unexposed margin is
therefore detected by its amplitude, which is far lower than that of any sky.
"""

import numpy as np

from splusdist.kernels.image.supplied_noise import LAG_PX, compute_second_differences
from splusdist.kernels.jit import Image, kernel

NEAR_ZERO_SIGMAS = 0.35  # a sky pixel is this close to zero 27% of the time
MIN_RUN_PX, MIN_EDGE_RUN_PX = 32, 12  # consecutive near-zero pixels that sky does not produce
CELL_HEIGHT_PX, CELL_WIDTH_PX = 8, 32
MAX_STRIP_COUNT = 24
MAX_CELLS_PER_STRIP = 64  # enough for σ to 0.3%
MIN_CELL_COUNT = 12  # determines a region's σ to about 4%
MAD_TO_SIGMA = 1.4826
CLIP_SIGMAS = 4
SIGMA_PER_DITHER_RMS = 4 * 12**0.5  # the survey quantises in steps of σ/4
MAX_DITHER_KURTOSIS = 2.3  # uniform dither has 1.8, and Gaussian sky 3
MAX_DITHER_MEAN_FRACTION = 0.05  # the squared mean over the mean square
_EIGHT_ONES = np.uint64(0x0101010101010101)  # eight bytes that are each 1


def select_sample_strips(height: int) -> list[range]:
    """Return the rows from which the sky noise is estimated: at most 192, evenly spaced."""
    row_count = min(CELL_HEIGHT_PX, height)
    strip_count = min(MAX_STRIP_COUNT, height // row_count)
    starts = np.linspace(0, height - row_count, strip_count).astype(int)
    return [range(start, start + row_count) for start in starts]


def estimate_sky_sigma(strips: list[np.ndarray]) -> float:
    """Estimate the sky's σ per pixel.

    The estimate uses second differences, which cancel smooth flux, in the faintest third of the
    image. It is therefore valid even if a galaxy fills the image.

    Parameters
    ----------
    strips
        float32 (row, x) arrays. Their unexposed pixels are set to NaN in place.

    Returns
    -------
    float
        σ in the unit of the pixels; NaN if they have no measurable noise.
    """
    cells = _split_into_cells(strips)
    if not cells.size:
        return np.nan
    cell_levels = np.median(cells, axis=(1, 2))
    cell_sigmas = _estimate_robust_sigma(_compute_scaled_differences(cells))
    background_sigmas = cell_sigmas[abs(cell_levels) <= 2 * cell_sigmas]  # sky or margin
    max_sigma = np.quantile(background_sigmas, 0.99) if background_sigmas.size else 0.0
    initial_sigma = _estimate_faint_sigma(cells[abs(cells).max(axis=(1, 2)) > max_sigma / 2])
    # A cut-out with almost no sky still implies σ through the amplitude of its dither.
    implied_sigma = SIGMA_PER_DITHER_RMS * _measure_dither_rms(cells)
    for strip in strips:
        mask_unexposed(strip, initial_sigma if initial_sigma > implied_sigma / 5 else implied_sigma)
    # Repeat without the cells that overlap the margin, unless there are no others.
    final_sigma = _estimate_faint_sigma(_split_into_cells(strips))
    return final_sigma or max(initial_sigma, implied_sigma) or np.nan


def measure_noise_ratio(first: np.ndarray, second: np.ndarray) -> float:
    """Return σ of `first` over σ of `second`, two versions of the same rows; NaN if undefined."""
    differences = _compute_scaled_differences(np.stack([first, second]))
    differences = differences[:, np.isfinite(differences).all(axis=0)]
    first_sigma, second_sigma = _estimate_robust_sigma(differences) if differences.size else (0, 0)
    return float(first_sigma / second_sigma) if second_sigma else np.nan


def compare_noise_pattern(
    strips: list[np.ndarray], sigma_strips: list[np.ndarray]
) -> tuple[float, float]:
    """Compare the sky's noise between the regions where a noise map is high and where it is low.

    Parameters
    ----------
    strips, sigma_strips
        The same (row, x) strips of the image and of the map's σ, in any scale. NaN is ignored.

    Returns
    -------
    expected, measured
        The ratio of σ between the two regions, in the map and in the pixels. Both are 1 if
        either region has fewer than `MIN_CELL_COUNT` cells of sky.
    """
    pairs = np.array([strips, sigma_strips])
    pairs[:, ~np.isfinite(pairs).all(axis=0)] = np.nan
    cells, sigma_cells = (_split_into_cells(list(plane)) for plane in pairs)
    if len(cells) < 2 * MIN_CELL_COUNT:
        return 1.0, 1.0
    measured = _estimate_robust_sigma(_compute_scaled_differences(cells))
    expected = np.median(sigma_cells, axis=(1, 2))
    is_sky = abs(np.median(cells, axis=(1, 2))) < 2 * measured
    measured, expected = measured[is_sky], expected[is_sky].astype(float)
    if len(measured) < 2 * MIN_CELL_COUNT:
        return 1.0, 1.0
    threshold = np.sqrt(np.sort(expected)[[MIN_CELL_COUNT - 1, -MIN_CELL_COUNT]].prod())
    is_high = expected > threshold
    if is_high.sum() < MIN_CELL_COUNT:
        return 1.0, 1.0
    expected_ratio, measured_ratio = (
        float(np.median(sigma[is_high]) / np.median(sigma[~is_high]))
        for sigma in (expected, measured)
    )
    return expected_ratio, measured_ratio


def mask_unexposed(rows: Image, sigma: float, factor: float = 1.0) -> None:
    """Set unexposed and infinite pixels to NaN, and multiply the rest by `factor`, in place.

    `sigma` is the sky noise before multiplication. Each row is processed independently, so the
    result does not depend on the division into shards.
    """
    threshold = np.float32(NEAR_ZERO_SIGMAS * np.nan_to_num(sigma))
    _mask_near_zero_runs(rows, threshold, np.float32(factor))


@kernel
def _mask_near_zero_runs(rows: Image, threshold: np.float32, factor: np.float32) -> None:
    width = rows.shape[1]
    is_near_zero = np.zeros(width // 8 * 8 + 8, np.uint8)
    words = is_near_zero.view(np.uint64)
    for y in range(len(rows)):
        row = rows[y]
        for x in range(width):
            amplitude = abs(row[x])
            is_near_zero[x] = amplitude <= threshold
            row[x] = row[x] * factor if amplitude < np.inf else np.float32(np.nan)
        # A run of the minimum length fills a whole word, or extends into the last one.
        end = 0
        for word_index in range(words.size):
            start = 8 * word_index
            if (words[word_index] == _EIGHT_ONES or start + 8 > width) and start >= end:
                end = start = min(start, width - 1)
                while start and is_near_zero[start - 1]:
                    start -= 1
                while is_near_zero[end]:
                    end += 8 if end % 8 == 0 and words[end // 8] == _EIGHT_ONES else 1
                if end - start >= (MIN_EDGE_RUN_PX if start == 0 or end == width else MIN_RUN_PX):
                    row[start:end] = np.nan


def _split_into_cells(strips: list[np.ndarray]) -> np.ndarray:
    """Return the (cell, y, x) cells of `strips` in which every pixel is finite."""
    height, width = strips[0].shape
    cell_width = min(CELL_WIDTH_PX, width)
    step = -(-(width // cell_width) // MAX_CELLS_PER_STRIP)
    used_width = width - width % cell_width
    divided_strips = [strip[:, :used_width].reshape(height, -1, cell_width) for strip in strips]
    cells = np.concatenate([strip[:, ::step].transpose(1, 0, 2) for strip in divided_strips])
    return cells[np.isfinite(cells).all(axis=(1, 2)) & (cell_width > 2 * LAG_PX)]


def _measure_dither_rms(cells: np.ndarray) -> float:
    """Return the RMS of `cells` if most are dithered zeros, which are uniform; otherwise 0."""
    squares = np.square(cells, dtype=float)
    mean, second_moment, fourth_moment = (
        powers.mean(axis=(1, 2)) for powers in (cells, squares, squares**2)
    )
    is_dither = fourth_moment < MAX_DITHER_KURTOSIS * second_moment**2
    is_dither &= mean**2 < MAX_DITHER_MEAN_FRACTION * second_moment
    if is_dither.sum() > (second_moment > 0).sum() / 2:
        return float(np.median(second_moment[is_dither]) ** 0.5)
    return 0.0


def _compute_scaled_differences(cells: np.ndarray) -> np.ndarray:
    """Return (cell, n) second differences, scaled to the σ of one pixel."""
    return compute_second_differences(cells).reshape(len(cells), -1) / np.sqrt(6)


def _estimate_robust_sigma(values: np.ndarray) -> np.ndarray:
    return MAD_TO_SIGMA * np.median(abs(values), axis=-1)


def _estimate_faint_sigma(cells: np.ndarray) -> float:
    """Return the clipped σ of the faintest third of `cells`; 0 if there are none."""
    if not len(cells):
        return 0.0
    faintest = np.argsort(cells.mean(axis=(1, 2)), kind="stable")[: len(cells) // 3 + 1]
    differences = _compute_scaled_differences(cells[faintest]).ravel()
    inliers = differences[abs(differences) <= CLIP_SIGMAS * _estimate_robust_sigma(differences)]
    return float(np.sqrt(np.mean(inliers**2)))
