"""Subtraction of overlapping neighbours from each band, by a linear fit of their fluxes."""

import numpy as np

from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel
from splusdist.kernels.segmentation.isolate import Isolation

_RIDGE = 1e-6  # of each diagonal element: keeps coincident or unexposed models solvable


def subtract_neighbours(image: Image, isolation: Isolation, psf: Psf) -> Image:
    """Return one sky-subtracted band minus its neighbours, convolved with the band's `psf`.

    The shapes are those fitted to the detection image. The fluxes of the target and of its
    neighbours are fitted together, so each has its own colours.
    """
    if (overlap := isolation.overlap) is None:
        return image
    cleaned = image.copy()
    pixels = cleaned[overlap.box]
    is_finite = np.isfinite(pixels)
    values, weights = np.where(is_finite, pixels, 0).astype(f32), is_finite * overlap.weights
    limits = slice(0, pixels.shape[0]), slice(0, pixels.shape[1])
    models = [model.render(psf, limits) for model in (overlap.target, *overlap.neighbours)]

    boxes = np.array(
        [[rows.start, rows.stop, columns.start, columns.stop] for (rows, columns), _ in models]
    )
    flat_models = np.concatenate([model.ravel() for _, model in models])
    normal_matrix, projections = _compute_normal_equations(flat_models, boxes, values, weights)
    normal_matrix += np.diag(_RIDGE * (normal_matrix.diagonal() + 1))
    factors = np.linalg.solve(normal_matrix, projections)
    for (box, model), factor in zip(models[1:], factors[1:], strict=True):
        pixels[box] -= f32(factor) * model
    return cleaned


@kernel
def _compute_normal_equations(
    flat_models: Image, boxes: np.ndarray, values: Image, weights: Image
) -> tuple[Vector, Vector]:
    """Return MᵀWM and MᵀW `values`, for concatenated models that cover (y0, y1, x0, x1) `boxes`."""
    count, models, start = boxes.shape[0], [], 0
    for y0, y1, x0, x1 in boxes:
        stop = start + (y1 - y0) * (x1 - x0)
        models.append(flat_models[start:stop].reshape(y1 - y0, x1 - x0))
        start = stop
    normal_matrix, projections = np.zeros((count, count)), np.zeros(count)
    for j in range(count):
        y0, y1, x0, x1 = boxes[j]
        for y in range(y0, y1):
            for x in range(x0, x1):
                projections[j] += (
                    models[j][y - y0, x - x0] * weights[y, x] * np.float64(values[y, x])
                )
        for k in range(j + 1):
            top, bottom, left, right = boxes[k]
            first, second, total = models[j], models[k], 0.0
            for y in range(max(y0, top), min(y1, bottom)):
                for x in range(max(x0, left), min(x1, right)):
                    total += first[y - y0, x - x0] * weights[y, x] * second[y - top, x - left]
            normal_matrix[j, k] = normal_matrix[k, j] = total
    return normal_matrix, projections


def get_measurement_masks(isolation: Isolation) -> tuple[Mask, Mask]:
    """Return the segment and the pixels to ignore, for the result of `subtract_neighbours`."""
    segment, ignored_mask = isolation.masks.target.copy(), isolation.masks.neighbours.copy()
    if (overlap := isolation.overlap) is not None:
        segment[overlap.box] |= overlap.recoverable_mask
        ignored_mask[overlap.box] &= ~overlap.cleared_mask
    return segment, ignored_mask & ~segment
