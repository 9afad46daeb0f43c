"""One Sérsic profile for all bands, with ln n and ln R linear in ln λ.

The parameters are those of `sersic_model` at the wavelength of r, with the slope of ln R at the
index of the flux, followed by the slope of ln n and by each band's flux.
"""

import math

import numpy as np

from splusdist.kernels.jit import Vector
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.profiles.sersic_model import E1, E2, FLUX, LOG_N, LOG_R, MAX_STEPS, X, Y
from splusdist.kernels.structure.joint_fit import (
    PROFILE_SIZE,
    JointData,
    JointFit,
    JointModel,
    fit_joint_model,
)

R_SLOPE, N_SLOPE, FIRST_FLUX = FLUX, PROFILE_SIZE, PROFILE_SIZE + 1

MIN_RADIUS_PX = 0.1
MAX_E = 10.0  # an axis ratio of 0.05
_MAX_RADIUS_FACTOR = 3  # times the Petrosian aperture
_N_RANGE = 0.35, 8.0
_MAX_SLOPE = 1.0

# Gaussian priors. That of ln n matters only where the pixels do not constrain n, and there keeps
# the total flux from following the noise.
_TYPICAL_N, _LOG_N_SIGMA = 1.5, 1.0
_R_SLOPE_SIGMA, _N_SLOPE_SIGMA = 0.15, 0.25
_E_SIGMA = 3.0
_MIN_SLOPE_SNR = 100  # below it the slopes are 0, since they would only add noise to colours


def fit_single_sersic(data: JointData, apertures: Apertures) -> JointFit:
    """Fit all bands of `data`, starting from the shape in `apertures`."""
    model = _build_model(data, apertures)
    parameters = np.zeros(model.max_steps.size)
    parameters[:PROFILE_SIZE] = _estimate_shape(apertures)
    parameters = np.clip(parameters, *model.bounds)
    # The model is linear in the fluxes, so one evaluation at zero flux solves for them.
    matrices, _ = data.compute_band_matrices(model.mapping @ parameters)
    with np.errstate(divide="ignore", invalid="ignore"):
        parameters[FIRST_FLUX:] = matrices[:, FLUX, -1] / matrices[:, FLUX, FLUX]
    return fit_joint_model(data, model, np.nan_to_num(parameters, posinf=0, neginf=0))


def _estimate_shape(apertures: Apertures) -> Vector:
    """Return initial parameters of `sersic_model`, with zero flux and centre."""
    if apertures.fit is not None:
        shape = apertures.fit.parameters.copy()
        shape[[FLUX, X, Y]] = 0
        return shape
    shape, ellipse = np.zeros(PROFILE_SIZE), apertures.ellipse
    e = (ellipse.elongation - 1 / ellipse.elongation) / 2
    shape[LOG_R] = math.log(apertures.petrosian_radius / 4 / math.sqrt(ellipse.elongation))
    shape[LOG_N] = math.log(_TYPICAL_N)
    shape[E1], shape[E2] = e * math.cos(2 * ellipse.theta), e * math.sin(2 * ellipse.theta)
    return shape


def _build_model(data: JointData, apertures: Apertures) -> JointModel:
    band_count = len(data.bands)
    size, bands = FIRST_FLUX + band_count, np.arange(band_count)
    log_wavelengths = np.array([band.log_wavelength for band in data.bands])
    mapping = np.zeros((band_count, 1, PROFILE_SIZE, size))
    mapping[:, 0, LOG_R:, LOG_R:PROFILE_SIZE] = np.eye(PROFILE_SIZE - 1)
    mapping[:, 0, LOG_R, R_SLOPE] = mapping[:, 0, LOG_N, N_SLOPE] = log_wavelengths
    mapping[bands, 0, FLUX, FIRST_FLUX + bands] = 1

    has_slopes = np.ptp(log_wavelengths) > 0 and data.snr > _MIN_SLOPE_SNR
    max_slope, max_offset = _MAX_SLOPE * has_slopes, apertures.petrosian_radius / 2 + 1
    bounds = np.tile([[-np.inf], [np.inf]], size)
    bounds[:, LOG_R] = np.log([MIN_RADIUS_PX, _MAX_RADIUS_FACTOR * apertures.petrosian_radius])
    bounds[:, LOG_N] = np.log(_N_RANGE)
    bounds[:, X] = bounds[:, Y] = -max_offset, max_offset
    bounds[:, E1] = bounds[:, E2] = -MAX_E, MAX_E
    bounds[:, R_SLOPE] = bounds[:, N_SLOPE] = -max_slope, max_slope

    max_steps = np.full(size, np.inf)
    max_steps[:PROFILE_SIZE] = MAX_STEPS
    sigmas = {
        LOG_N: _LOG_N_SIGMA,
        R_SLOPE: _R_SLOPE_SIGMA,
        N_SLOPE: _N_SLOPE_SIGMA,
        E1: _E_SIGMA,
        E2: _E_SIGMA,
    }
    priors = np.zeros((len(sigmas), size + 1))
    for row, (index, sigma) in enumerate(sigmas.items()):
        priors[row, index] = 1 / sigma
    priors[0, -1] = math.log(_TYPICAL_N) / _LOG_N_SIGMA
    return JointModel(mapping, bounds, max_steps, priors)
