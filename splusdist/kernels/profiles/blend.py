"""The simultaneous fit of several sources, and of a constant background, to one image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Vector, f32, kernel
from splusdist.kernels.profiles import cells as fields
from splusdist.kernels.profiles.cells import CHUNK_SIZE
from splusdist.kernels.profiles.components import Component
from splusdist.kernels.profiles.optimiser import minimise_chi2
from splusdist.kernels.profiles.sersic_model import (
    E1,
    FLUX,
    LOG_N,
    LOG_R,
    MAX_STEPS,
    X,
    Y,
    fill_jacobian,
)

_PARAMETER_COUNT = MAX_STEPS.size
_MIN_CELL_DISTANCE = 3.5  # from the nearest source, in the cell's own widths
_MAX_ITERATIONS = 25
_CHI2_TOLERANCE = 0.3  # times the χ² per cell

# Bounds of the parameters.
_FLUX_RANGE = 1e-3, 1e3  # times the initial value
_MIN_RADIUS_PX = 0.2
_N_RANGE = 0.4, 6.0
_MAX_E = 6.0  # an axis ratio of 0.08


class BlendFit(NamedTuple):
    """The result of `fit_blend`."""

    components: list[Component]
    chi2: float
    cell_count: int


class Cells(NamedTuple):
    """A box of pixels, binned more coarsely with the distance from the nearest source."""

    values: Image  # (chunk, field, CHUNK_SIZE), with the fields X, Y, VALUE and WEIGHT of `cells`
    sizes: Vector  # (chunk,) pixels
    radius: float  # half of the box's longer side

    @classmethod
    def from_image(
        cls,
        image: Image,
        variance: Image,
        origin: tuple[int, int],
        centres: Vector,
    ) -> "Cells":
        """Bin an image whose first pixel is at `origin` around (n, 2) `centres`; all are (x, y)."""
        values, sizes = _bin_quadtree(image, variance, centres - origin)
        values[:, fields.X] += origin[0]
        values[:, fields.Y] += origin[1]
        return cls(values, sizes, max(image.shape) / 2)


def fit_blend(
    cells: Cells,
    components: Sequence[Component],
    max_shifts: Sequence[float],
    psf: Psf,
    background_sigma: float,
) -> BlendFit:
    """Fit all parameters of `components` together.

    Parameters
    ----------
    components
        The initial values.
    max_shifts
        For each component, how many pixels its centre may move along either axis.
    background_sigma
        The width of the prior on a constant background, whose mean is 0.
    """
    root_weights = np.sqrt(cells.values[:, fields.WEIGHT].ravel(), dtype=float)
    weighted_values = root_weights * cells.values[:, fields.VALUE].ravel()
    cell_count = max(int(np.count_nonzero(root_weights)), 1)
    # The rows are the parameters, the background and the residual. The last column is the prior.
    jacobian = np.zeros((_PARAMETER_COUNT * len(components) + 2, root_weights.size + 1))
    jacobian[-2] = np.append(root_weights, 1 / background_sigma)
    blocks = jacobian[:-2].reshape(len(components), _PARAMETER_COUNT, -1)

    def unpack_components(parameters: Vector) -> list[Component]:
        rows = parameters[:-1].reshape(len(components), -1)
        return [Component(row, old.is_point) for row, old in zip(rows, components, strict=True)]

    def evaluate_model(parameters: Vector) -> tuple[Vector, None]:
        for component, block in zip(unpack_components(parameters), blocks, strict=True):
            fill_jacobian(*cells[:2], component.parameters, component.profile, psf[:2], block)
        amplitudes = parameters[FLUX::_PARAMETER_COUNT]  # the fluxes, then the background
        jacobian[-1] = -(amplitudes @ jacobian[FLUX:-1:_PARAMETER_COUNT])
        jacobian[-1, :-1] += weighted_values
        return jacobian @ jacobian.T, None

    bounds = [
        _compute_bounds(component, max_shift, cells.radius)
        for component, max_shift in zip(components, max_shifts, strict=True)
    ]
    solution = minimise_chi2(
        evaluate_model,
        np.concatenate([*(component.parameters for component in components), [0.0]]),
        np.hstack([*bounds, [[-np.inf], [np.inf]]]),
        np.append(np.tile(MAX_STEPS, len(components)), np.inf),
        _CHI2_TOLERANCE / cell_count,
        _MAX_ITERATIONS,
    )
    chi2 = float(solution.normal_matrix[-1, -1])
    return BlendFit(unpack_components(solution.parameters), chi2, cell_count)


def _compute_bounds(component: Component, max_shift: float, max_radius: float) -> Vector:
    """Return (2, parameter) lower and upper bounds."""
    bounds = np.array([component.parameters, component.parameters])
    bounds[:, FLUX] *= _FLUX_RANGE
    bounds[:, X : Y + 1] += [[-max_shift], [max_shift]]
    if not component.is_point:
        bounds[:, LOG_R] = math.log(_MIN_RADIUS_PX), math.log(max_radius)
        bounds[:, LOG_N] = np.log(_N_RANGE)
        bounds[:, E1:] = [[-_MAX_E], [_MAX_E]]
    return bounds


@kernel
def _bin_quadtree(image: Image, variance: Image, centres: Vector) -> tuple[Image, Vector]:
    """Split squares into four until each is small for its distance from every centre."""
    bottom, right = image.shape
    size = 1 << math.ceil(math.log2(max(bottom, right, 1)))
    level_count = int(math.log2(size)) + 1
    max_square_count = 4 * int(_MIN_CELL_DISTANCE + 1) ** 2 * 4 * centres.shape[0]  # per level
    max_chunk_count = level_count * (max_square_count // CHUNK_SIZE + 1)
    cells = np.zeros((max_chunk_count, fields.WEIGHT + 1, CHUNK_SIZE), f32)
    sizes, cell_count = np.zeros(max_chunk_count), 0
    squares = [(0, 0)]
    while squares:
        smaller_squares = squares[:0]
        for y0, x0 in squares:
            squared_distance = np.inf
            for k in range(centres.shape[0]):
                dx, dy = x0 + (size - 1) / 2 - centres[k, 0], y0 + (size - 1) / 2 - centres[k, 1]
                squared_distance = min(squared_distance, dx * dx + dy * dy)
            if size > 1 and squared_distance < (_MIN_CELL_DISTANCE * size) ** 2:
                for y in range(y0, min(y0 + size, bottom), size // 2):
                    for x in range(x0, min(x0 + size, right), size // 2):
                        smaller_squares.append((y, x))
                continue
            count = total = total_variance = sum_x = sum_y = 0.0
            for y in range(y0, min(y0 + size, bottom)):
                for x in range(x0, min(x0 + size, right)):
                    if variance[y, x] < np.inf:
                        count, sum_x, sum_y = count + 1, sum_x + x, sum_y + y
                        total, total_variance = total + image[y, x], total_variance + variance[y, x]
            if 2 * count > size * size:
                chunk, i = divmod(cell_count, CHUNK_SIZE)
                cells[chunk, fields.X, i], cells[chunk, fields.Y, i] = sum_x / count, sum_y / count
                cells[chunk, fields.VALUE, i] = total / count
                cells[chunk, fields.WEIGHT, i] = count * count / total_variance
                sizes[chunk], cell_count = size, cell_count + 1
        cell_count = -(-cell_count // CHUNK_SIZE) * CHUNK_SIZE  # each size starts a new chunk
        squares, size = smaller_squares, size // 2
    return cells[: cell_count // CHUNK_SIZE], sizes[: cell_count // CHUNK_SIZE]
