"""Reducing an image to a grid of sky levels, from which compact sources are excluded."""

import numpy as np

from splusdist.kernels.image.filters import bin_image
from splusdist.kernels.jit import Image, f32, kernel

SUBCELL_PX = 8
_MAX_GRID_SIZE = 192  # cells along an axis, until a cell has the maximum size
_MAX_CELL_PX = 32
_CLIP_SIGMAS = 0.5  # of a pixel: 4σ of a subcell's mean, or about 3σ if the noise is correlated


def select_cell_size(shape: tuple[int, int]) -> int:
    """Return the size in pixels of the sky cells of an image: 8, 16 or 32."""
    cell_px = SUBCELL_PX
    while cell_px < _MAX_CELL_PX and max(shape) > _MAX_GRID_SIZE * cell_px:
        cell_px *= 2
    return cell_px


def measure_sky_cells(image: Image, sigma: float, cell_px: int) -> Image:
    """Return the level of each cell of `image`, whose noise is `sigma`; NaN where unexposed."""
    subcells = bin_image(image, SUBCELL_PX)
    return _average_subcells(subcells, cell_px // SUBCELL_PX, _CLIP_SIGMAS * sigma)


@kernel
def _average_subcells(subcells: Image, factor: int, max_deviation: float) -> Image:
    """Average the subcells of each `factor` × `factor` square that are close to their median."""
    ny, nx = subcells.shape
    cells, values = np.empty((-(-ny // factor), -(-nx // factor)), f32), np.empty(factor**2, f32)
    for j in range(cells.shape[0]):
        for i in range(cells.shape[1]):
            count = 0
            for y in range(j * factor, min(j * factor + factor, ny)):
                for x in range(i * factor, min(i * factor + factor, nx)):
                    value, index = subcells[y, x], count
                    if np.isfinite(value):  # an insertion sort
                        while index and values[index - 1] > value:
                            values[index] = values[index - 1]
                            index -= 1
                        values[index], count = value, count + 1
            total = kept_count = 0.0
            for index in range(count):
                if abs(values[index] - values[(count - 1) // 2]) <= max_deviation:
                    total, kept_count = total + values[index], kept_count + 1
            cells[j, i] = total / kept_count if kept_count else np.nan
    return cells
