"""The χ² of arms and bars in the residuals of a fit.

Both modulate a galaxy by cos(2φ + phase) with a phase that depends on the radius. A test of those
few modes detects much fainter structure than the χ² of all cells.
"""

import math

import numpy as np

from splusdist.kernels.jit import Image, Vector, kernel
from splusdist.kernels.profiles import cells as fields
from splusdist.kernels.profiles.cells import CHUNK_SIZE
from splusdist.kernels.profiles.sersic_model import E1, E2, LOG_R, X, Y
from splusdist.kernels.structure.joint_fit import JointFit

# The amplitudes of cos 2φ and sin 2φ are piecewise linear in ln r, in the plane of the disc.
_NODE_COUNT = 12
_MIN_RADIUS, _MAX_RADIUS = 0.15, 3.2  # half-light radii
_NODE_STEP = math.log(_MAX_RADIUS / _MIN_RADIUS) / (_NODE_COUNT - 1)
_AMPLITUDE_SIGMA = 0.2  # a prior, which discounts the modes that the pixels do not constrain
_THRESHOLD_SIGMAS = 1.0
_MIN_RELATIVE_SNR = 0.4  # of a band, to the deepest


def measure_arm_chi2(fit: JointFit) -> float:
    """Return the decrease of χ² if the modes were fitted too, beyond that expected from noise."""
    data, profiles = fit.data, fit.profiles
    mode_count, min_snr = 2 * _NODE_COUNT, _MIN_RELATIVE_SNR * data.bands[data.deepest_index].snr
    matrix, projections = np.zeros((mode_count, mode_count)), np.zeros(mode_count)
    couplings = np.zeros((mode_count, fit.parameters.size))
    for index, band in enumerate(data.bands):
        if band.snr >= min_snr:
            terms = data.linearise_band(fit, index)
            modes = _compute_modes(band.cells, terms.model, profiles[data.deepest_index, -1])
            matrix += modes @ modes.T
            projections += modes @ terms.residuals
            couplings += modes @ terms.jacobian.T
    matrix -= couplings @ fit.covariance @ couplings.T
    inverse = np.linalg.inv(matrix + np.eye(mode_count) / _AMPLITUDE_SIGMA**2)
    resolution = inverse @ matrix
    threshold = resolution.trace()
    threshold += _THRESHOLD_SIGMAS * math.sqrt(abs(2 * (resolution * resolution.T).sum()))
    return max(float(projections @ inverse @ projections - threshold), 0.0)


@kernel
def _compute_modes(cells: Image, model: Vector, disc: Vector) -> Vector:
    """Return the (mode, cell) modulations of `model`, in the frame of the profile `disc`."""
    # The inverse square root of the shape matrix is [[a, b], [b, c]].
    t = math.sqrt(1 + disc[E1] ** 2 + disc[E2] ** 2)
    scale = math.exp(-disc[LOG_R]) / math.sqrt(2 * t + 2)
    a, b, c = scale * (t + 1 - disc[E1]), -scale * disc[E2], scale * (t + 1 + disc[E1])
    modes = np.zeros((2 * _NODE_COUNT, model.size))
    for cell in range(model.size):
        chunk, i = divmod(cell, CHUNK_SIZE)
        dx, dy = cells[chunk, fields.X, i] - disc[X], cells[chunk, fields.Y, i] - disc[Y]
        u, v = a * dx + b * dy, b * dx + c * dy
        r2 = u * u + v * v
        position = math.log(r2 / _MIN_RADIUS**2) / (2 * _NODE_STEP)
        if -1 < position < _NODE_COUNT:
            first = math.floor(position)
            for node in range(max(first, 0), min(first + 2, _NODE_COUNT)):
                weight = model[cell] * (1 - abs(position - node)) / r2
                modes[2 * node, cell] = weight * (u * u - v * v)
                modes[2 * node + 1, cell] = weight * 2 * u * v
    return modes
