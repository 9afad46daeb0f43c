"""Multi-resolution binning of a cut-out into a few thousand cells, for profile fitting.

Cells are single pixels at the centre, and double in size with each doubling of the distance. The
cost of a fit is then nearly independent of the galaxy's size, and the smooth outskirts lose no
information that constrains the model.
"""

import math

import numpy as np

from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel

CHUNK_SIZE = 64  # cells evaluated together; a compile-time constant, so that the loop is pure SIMD

# The fields of a cell. The last five give the χ² of its pixels about a plane.
_FIELD_COUNT = 10
X, Y, VALUE, WEIGHT, PIXEL_COUNT = range(5)
CHI2_WITHIN, SLOPE_X, SLOPE_Y, SPREAD_X, SPREAD_Y = range(5, _FIELD_COUNT)

# The rows of the column sums, over good pixels of value I and weight w = 1/σ².
_SUM_COUNT = 10
_N, _N_Y, _FLUX, _VARIANCE, _W, _W_Y, _W_YY, _WI, _WI_Y, _WII = range(_SUM_COUNT)


@kernel
def bin_cells(
    image: Image, variance: Image, good_mask: Mask, x0: int, y0: int, core_radius: int
) -> tuple[Image, Vector]:
    """Bin the pixels in `good_mask` into cells. A cell with under half of its pixels is dropped.

    Parameters
    ----------
    x0, y0
        The centre, which is the origin of the cells' coordinates.
    core_radius
        The half-width in pixels of the unbinned central square.

    Returns
    -------
    cells
        (chunk, field, CHUNK_SIZE). Unused cells have zero weight.
    chunks
        (chunk, 2): the size of each chunk's cells, and their minimum distance from the centre.
    """
    ny, nx = image.shape
    max_distance = max(x0, nx - x0, y0, ny - y0)
    level_count = 1 + max(math.ceil(math.log2(max_distance / core_radius)), 0)
    chunks_per_level = 4 * core_radius * core_radius // CHUNK_SIZE + 1
    cells = np.zeros((level_count * chunks_per_level, _FIELD_COUNT, CHUNK_SIZE), f32)
    chunks = np.zeros((cells.shape[0], 2))
    sums = np.empty((_SUM_COUNT, nx), f32)
    cell_count = 0
    for level in range(level_count):
        cell_size = 1 << level
        left, right = max(x0 - core_radius * cell_size, 0), min(x0 + core_radius * cell_size, nx)
        for j in range(-core_radius, core_radius):
            top = y0 + j * cell_size
            if top + cell_size <= 0 or top >= ny:
                continue
            _sum_columns(image, variance, good_mask, top, cell_size, left, right, sums)
            crosses_finer_level = level > 0 and -core_radius <= 2 * j < core_radius
            for i in range(-core_radius, core_radius):
                if crosses_finer_level and -core_radius <= 2 * i < core_radius:
                    continue
                start = x0 + i * cell_size
                chunk, index = divmod(cell_count, CHUNK_SIZE)
                if _fill_cell(sums, start, cell_size, nx, cells, chunk, index):
                    cells[chunk, X, index] += i * cell_size
                    cells[chunk, Y, index] += j * cell_size
                    chunks[chunk, 0] = cell_size
                    chunks[chunk, 1] = core_radius * cell_size // 2 if level else 0
                    cell_count += 1
        cell_count = -(-cell_count // CHUNK_SIZE) * CHUNK_SIZE  # each level starts a new chunk
    return cells[: cell_count // CHUNK_SIZE], chunks[: cell_count // CHUNK_SIZE]


@kernel
def _sum_columns(
    image: Image,
    variance: Image,
    good_mask: Mask,
    top: int,
    cell_size: int,
    left: int,
    right: int,
    sums: Image,
) -> None:
    """Write the sums over each pixel column of one row of cells to `sums`."""
    sums[:, left:right] = 0
    n, n_y, flux = sums[_N, left:right], sums[_N_Y, left:right], sums[_FLUX, left:right]
    variance_sum = sums[_VARIANCE, left:]
    w, w_y, w_yy = sums[_W, left:], sums[_W_Y, left:], sums[_W_YY, left:]
    wi, wi_y, wii = sums[_WI, left:], sums[_WI_Y, left:], sums[_WII, left:]
    for y in range(max(top, 0), min(top + cell_size, image.shape[0])):
        dy = f32(y - top)
        values, variances, is_good = image[y, left:], variance[y, left:], good_mask[y, left:]
        for x in range(n.size):
            n[x] += f32(is_good[x])
            n_y[x] += f32(is_good[x]) * dy
            flux[x] += f32(is_good[x]) * values[x]
            variance_sum[x] += f32(is_good[x]) * variances[x]
        for x in range(n.size):
            weight = f32(is_good[x]) / variances[x]
            w[x] += weight
            w_y[x] += weight * dy
            w_yy[x] += weight * dy * dy
        for x in range(n.size):
            weighted_value = f32(is_good[x]) / variances[x] * values[x]
            wi[x] += weighted_value
            wi_y[x] += weighted_value * dy
            wii[x] += weighted_value * values[x]


@kernel
def _fill_cell(
    sums: Image, start: int, cell_size: int, nx: int, cells: Image, chunk: int, index: int
) -> bool:
    """Reduce column sums to one cell; return False if under half of its pixels are good."""
    n = n_x = n_y = flux = variance = 0.0
    w = w_x = w_y = w_xx = w_yy = wi = wi_x = wi_y = wii = 0.0
    for column in range(max(start, 0), min(start + cell_size, nx)):
        dx = column - start
        n += sums[_N, column]
        n_x += sums[_N, column] * dx
        n_y += sums[_N_Y, column]
        flux += sums[_FLUX, column]
        variance += sums[_VARIANCE, column]
        w += sums[_W, column]
        w_x += sums[_W, column] * dx
        w_y += sums[_W_Y, column]
        w_xx += sums[_W, column] * dx * dx
        w_yy += sums[_W_YY, column]
        wi += sums[_WI, column]
        wi_x += sums[_WI, column] * dx
        wi_y += sums[_WI_Y, column]
        wii += sums[_WII, column]
    if 2 * n < cell_size * cell_size:
        return False
    x, y, value = n_x / n, n_y / n, flux / n
    cells[chunk, X, index], cells[chunk, Y, index], cells[chunk, PIXEL_COUNT, index] = x, y, n
    cells[chunk, VALUE, index], cells[chunk, WEIGHT, index] = value, n * n / variance
    if cell_size > 1:
        cells[chunk, CHI2_WITHIN, index] = max(wii - 2 * value * wi + value * value * w, 0.0)
        cells[chunk, SLOPE_X, index] = wi_x - x * wi - value * (w_x - x * w)
        cells[chunk, SLOPE_Y, index] = wi_y - y * wi - value * (w_y - y * w)
        cells[chunk, SPREAD_X, index] = w_xx - 2 * x * w_x + x * x * w
        cells[chunk, SPREAD_Y, index] = w_yy - 2 * y * w_y + y * y * w
    return True
