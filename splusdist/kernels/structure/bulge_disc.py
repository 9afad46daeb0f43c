"""A Sérsic bulge plus an exponential disc with one centre, and free fluxes in each band.

The parameters are the disc's in `sersic_model`, with ln(R of the bulge / R of the disc) at the
index of the flux and the bulge's ln n at that of ln n. The bulge's e1 and e2 follow, and then the
fluxes of the bulge and the disc in each band.
"""

import math

import numpy as np

from splusdist.kernels.jit import Vector
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.profiles.sersic_model import E1, E2, FLUX, LOG_N, LOG_R, MAX_STEPS, X, Y
from splusdist.kernels.structure import single
from splusdist.kernels.structure.joint_fit import (
    PROFILE_SIZE,
    JointData,
    JointFit,
    JointModel,
    fit_joint_model,
)

BULGE, DISC = range(2)
LOG_RADIUS_RATIO = FLUX
BULGE_E1, BULGE_E2, FIRST_FLUX = range(PROFILE_SIZE, PROFILE_SIZE + 3)

# The bulge is never larger than the disc, so the components cannot swap.
_RADIUS_RATIO_RANGE = 0.02, 1.0
_BULGE_N_RANGE = 0.7, 6.0
_MAX_BULGE_E = 2.0  # an axis ratio of 0.24

# Gaussian priors.
_TYPICAL_RADIUS_RATIO, _LOG_RADIUS_RATIO_SIGMA = 0.25, 0.7
_TYPICAL_BULGE_N, _LOG_BULGE_N_SIGMA = 3.0, 0.4
_BULGE_TO_DISC_E, _BULGE_E_SIGMA = 0.3, 0.4
_DISC_E_SIGMA = 3.0

# Initial values, interpolated in the index of the single profile.
_SINGLE_NS = 1.0, 2.0, 4.0
_INITIAL_BULGE_FRACTIONS = 0.05, 0.25, 0.55
_INITIAL_RADIUS_RATIOS = 0.2, 0.25, 0.3
_INITIAL_FLUX_RATIOS = 1.0, 0.95, 0.85
# Those of the second start, which does not depend on that index.
_COMPACT_BULGE_FRACTION, _COMPACT_RADIUS_RATIO = 0.1, 0.1
_MAX_INITIAL_RADIUS_FRACTION = 0.3  # of the disc, relative to the Petrosian aperture


def fit_bulge_disc(
    data: JointData, single_fit: JointFit, apertures: Apertures, is_compact: bool = False
) -> JointFit:
    """Fit all bands of `data`, starting from `single_fit`.

    With `is_compact`, the initial bulge is small and faint whatever the Sérsic index.
    """
    shape, n = single_fit.parameters[:PROFILE_SIZE].copy(), math.exp(single_fit.parameters[LOG_N])
    fraction, radius_ratio, flux_ratio = (
        float(np.interp(n, _SINGLE_NS, values))
        for values in (_INITIAL_BULGE_FRACTIONS, _INITIAL_RADIUS_RATIOS, _INITIAL_FLUX_RATIOS)
    )
    if is_compact:
        fraction, radius_ratio = _COMPACT_BULGE_FRACTION, _COMPACT_RADIUS_RATIO
    # A nucleus makes the single profile far too large and bright; its flux is about ∝ sqrt(R).
    max_radius = _MAX_INITIAL_RADIUS_FRACTION * apertures.petrosian_radius
    log_excess = max(shape[LOG_R] - math.log(max_radius), 0)
    fluxes = single_fit.parameters[single.FIRST_FLUX :] * flux_ratio * math.exp(-log_excess / 2)
    shape[LOG_R] -= log_excess
    shape[LOG_RADIUS_RATIO], shape[LOG_N] = math.log(radius_ratio), math.log(_TYPICAL_BULGE_N)
    parameters = np.concatenate(
        [shape, _BULGE_TO_DISC_E * shape[E1:], np.outer(fluxes, [fraction, 1 - fraction]).ravel()]
    )
    return fit_joint_model(data, _build_model(data, single_fit.model.bounds), parameters)


def _build_model(data: JointData, single_bounds: Vector) -> JointModel:
    band_count = len(data.bands)
    size, bands = FIRST_FLUX + 2 * band_count, np.arange(band_count)
    mapping = np.zeros((band_count, 2, PROFILE_SIZE, size))
    for index in (LOG_R, X, Y):
        mapping[:, :, index, index] = 1
    mapping[:, DISC, E1, E1] = mapping[:, DISC, E2, E2] = 1
    mapping[:, BULGE, E1, BULGE_E1] = mapping[:, BULGE, E2, BULGE_E2] = 1
    mapping[:, BULGE, LOG_R, LOG_RADIUS_RATIO] = mapping[:, BULGE, LOG_N, LOG_N] = 1
    for component in (BULGE, DISC):
        mapping[bands, component, FLUX, FIRST_FLUX + 2 * bands + component] = 1

    bounds = np.tile([[-np.inf], [np.inf]], size)
    bounds[:, :PROFILE_SIZE] = single_bounds[:, :PROFILE_SIZE]
    bounds[:, LOG_RADIUS_RATIO] = np.log(_RADIUS_RATIO_RANGE)
    bounds[:, LOG_N] = np.log(_BULGE_N_RANGE)
    bounds[:, BULGE_E1] = bounds[:, BULGE_E2] = -_MAX_BULGE_E, _MAX_BULGE_E
    # Other bands' fluxes may be negative, which keeps the totals of faint bands unbiased.
    deepest_flux = FIRST_FLUX + 2 * data.deepest_index
    bounds[0, deepest_flux : deepest_flux + 2] = 0

    max_steps = np.full(size, np.inf)
    max_steps[:PROFILE_SIZE] = MAX_STEPS
    max_steps[LOG_RADIUS_RATIO] = MAX_STEPS[LOG_R]
    constraints: list[tuple[dict[int, float], float, float]] = [  # coefficients, mean and σ
        ({LOG_RADIUS_RATIO: 1}, math.log(_TYPICAL_RADIUS_RATIO), _LOG_RADIUS_RATIO_SIGMA),
        ({LOG_N: 1}, math.log(_TYPICAL_BULGE_N), _LOG_BULGE_N_SIGMA),
        ({BULGE_E1: 1, E1: -_BULGE_TO_DISC_E}, 0, _BULGE_E_SIGMA),
        ({BULGE_E2: 1, E2: -_BULGE_TO_DISC_E}, 0, _BULGE_E_SIGMA),
        ({E1: 1}, 0, _DISC_E_SIGMA),
        ({E2: 1}, 0, _DISC_E_SIGMA),
    ]
    priors = np.zeros((len(constraints), size + 1))
    for row, (coefficients, mean, sigma) in zip(priors, constraints, strict=True):
        row[list(coefficients)], row[-1] = list(coefficients.values()), mean
        row /= sigma
    return JointModel(mapping, bounds, max_steps, priors)
