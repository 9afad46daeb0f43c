"""Separable filters, written as long flat loops so that they vectorise."""

import numpy as np

from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel

GAUSSIAN_TRUNCATION = 3.5  # in σ

_BLOCK_SIZE = 2048  # elements: a block fits the L1 cache
_MIN_DOWNSAMPLED_SIGMA = 1.8  # in pixels of the downsampled image
# A smoothed straight edge falls to `_DILATION_THRESHOLD` at a distance of `_DILATION_SIGMAS` σ.
_DILATION_SIGMAS = 1.5
_DILATION_THRESHOLD = 0.067


@kernel
def _correlate_strided(source: Image, taps: Image, stride: int, out: Image) -> None:
    """Compute out[i] = Σ taps[k] source[i + k stride], three taps per pass over each block."""
    for start in range(0, out.size, _BLOCK_SIZE):
        block = out[start : start + _BLOCK_SIZE]
        for i in range(block.size):
            block[i] = 0
        for k in range(0, taps.size, 3):
            k1, k2 = min(k + 1, taps.size - 1), min(k + 2, taps.size - 1)
            source0 = source[start + k * stride :]
            source1 = source[start + k1 * stride :]
            source2 = source[start + k2 * stride :]
            weight0 = taps[k]
            weight1 = taps[k1] if k1 > k else f32(0)
            weight2 = taps[k2] if k2 > k1 else f32(0)
            for i in range(block.size):
                block[i] += weight0 * source0[i] + weight1 * source1[i] + weight2 * source2[i]


def crop_image(image: np.ndarray, y0: int, y1: int, x0: int, x1: int) -> np.ndarray:
    """Return a copy of image[y0:y1, x0:x1], zero-padded where the box is outside the image."""
    ny, nx = image.shape
    cropped = np.zeros((y1 - y0, x1 - x0), image.dtype)
    top, bottom, left, right = max(y0, 0), min(y1, ny), max(x0, 0), min(x1, nx)
    if top < bottom and left < right:
        cropped[top - y0 : bottom - y0, left - x0 : right - x0] = image[top:bottom, left:right]
    return cropped


def correlate_separable(
    image: Image | Mask, taps: Vector, x_taps: Vector | None = None, reflect: bool = False
) -> Image:
    """Correlate an image with a separable filter.

    Parameters
    ----------
    image
        (y, x) pixels.
    taps
        The filter along y, centred on index `size // 2`.
    x_taps
        The filter along x, of the same size. By default `taps`.
    reflect
        Whether to pad with the image's reflection instead of zeros.
    """
    ny, nx = image.shape
    offset, padding = taps.size // 2, taps.size - 1
    if reflect:
        padded = np.pad(image.astype(f32), (offset, padding - offset), "symmetric")
    else:
        padded = np.zeros((ny + padding, nx + padding), f32)
        padded[offset : offset + ny, offset : offset + nx] = image
    stride, flat = nx + padding, padded.reshape(-1)
    y_filtered = np.empty(ny * stride, f32)
    _correlate_strided(flat, taps.astype(f32), stride, y_filtered)
    x_taps = taps if x_taps is None else x_taps
    _correlate_strided(y_filtered, x_taps.astype(f32), 1, flat[: y_filtered.size - padding])
    return np.ascontiguousarray(padded[:ny, :nx])


def smooth_boxcar(image: Image | Mask, width: int, reflect: bool = False) -> Image:
    """Average over squares of `width` pixels, aligned as in scipy.ndimage.uniform_filter."""
    return correlate_separable(image, np.full(width, 1 / width), reflect=reflect)


def compute_gaussian_taps(sigma: float) -> Vector:
    """Return the normalised taps of a 1-D Gaussian filter of `sigma` pixels."""
    radius = int(GAUSSIAN_TRUNCATION * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


def smooth_gaussian(image: Image | Mask, sigma: float) -> Image:
    """Smooth by a Gaussian of `sigma` pixels with zero padding, at a cost independent of it."""
    factor = int(sigma / _MIN_DOWNSAMPLED_SIGMA)
    if factor < 2:
        return correlate_separable(image, compute_gaussian_taps(sigma))
    # Subtract the variances that block averaging and linear interpolation add.
    remaining_sigma = np.sqrt(sigma**2 - (factor**2 - 1) / 12 - factor**2 / 6) / factor
    coarse = _downsample_image(image.astype(f32, copy=False), factor)
    coarse = correlate_separable(coarse, compute_gaussian_taps(remaining_sigma))
    return _upsample_image(coarse, factor, *image.shape)


@kernel
def _downsample_image(image: Image, factor: int) -> Image:
    """Return block means, padded by one block of zeros."""
    ny, nx = image.shape
    coarse = np.zeros((-(-ny // factor) + 2, -(-nx // factor) + 2), f32)
    column_sums = np.empty((coarse.shape[1] - 2) * factor, f32)
    for j in range(coarse.shape[0] - 2):
        column_sums[:] = 0
        for y in range(j * factor, min(ny, (j + 1) * factor)):
            for x in range(nx):
                column_sums[x] += image[y, x]
        for k in range(factor):
            for i in range(coarse.shape[1] - 2):
                coarse[j + 1, i + 1] += column_sums[i * factor + k] * f32(1 / factor**2)
    return coarse


@kernel
def _upsample_image(coarse: Image, factor: int, ny: int, nx: int) -> Image:
    """Interpolate the output of `_downsample_image` bilinearly to shape (`ny`, `nx`)."""
    rows = np.empty((coarse.shape[0], nx), f32)
    for x in range(nx):
        position = (x + 0.5) / factor + 0.5
        i, t = int(position), f32(position - int(position))
        for j in range(coarse.shape[0]):
            rows[j, x] = coarse[j, i] + t * (coarse[j, i + 1] - coarse[j, i])
    image = np.empty((ny, nx), f32)
    for y in range(ny):
        position = (y + 0.5) / factor + 0.5
        j, t = int(position), f32(position - int(position))
        lower_row, upper_row, row = rows[j], rows[j + 1], image[y]
        for x in range(nx):
            row[x] = lower_row[x] + t * (upper_row[x] - lower_row[x])
    return image


def dilate_mask(mask: Mask, radius: float) -> Mask:
    """Dilate `mask` by about `radius` pixels at straight edges, and less around small regions."""
    return mask | (smooth_gaussian(mask, radius / _DILATION_SIGMAS) > _DILATION_THRESHOLD)


@kernel
def bin_image(image: Image, cell_size: int) -> Image:
    """Average the finite pixels in square cells; a cell is NaN if under half of it is finite."""
    ny, nx = image.shape
    cells = np.empty((-(-ny // cell_size), -(-nx // cell_size)), f32)
    totals, counts = np.empty(nx, f32), np.empty(nx, f32)
    for j in range(cells.shape[0]):
        totals[:], counts[:] = 0, 0
        top, bottom = j * cell_size, min(j * cell_size + cell_size, ny)
        for y in range(top, bottom):
            row = image[y]
            for x in range(nx):
                is_finite = abs(row[x]) < f32(np.inf)
                totals[x] += row[x] if is_finite else f32(0)
                counts[x] += f32(is_finite)
        for i in range(cells.shape[1]):
            left, right = i * cell_size, min(i * cell_size + cell_size, nx)
            total = count = f32(0)
            for x in range(left, right):
                total, count = total + totals[x], count + counts[x]
            is_valid = 2 * count >= (bottom - top) * (right - left)
            cells[j, i] = total / count if is_valid else np.nan
    return cells
