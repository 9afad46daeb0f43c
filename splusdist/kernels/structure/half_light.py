"""The half-light ellipse of a fitted model, and the colour gradient across it.

Both describe the galaxy before convolution, so they do not depend on the bands' PSFs.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv

from splusdist.kernels.jit import Vector
from splusdist.kernels.profiles import cells as fields
from splusdist.kernels.profiles.sersic_model import E1, E2, FLUX, LOG_N, LOG_R, X, Y
from splusdist.kernels.structure.bands import compute_log_wavelength
from splusdist.kernels.structure.joint_fit import PROFILE_SIZE, JointFit

MAG_PER_LOG_FLUX = -2.5 / math.log(10)

_DOUBLE_ANGLE_COSINES = np.cos(np.pi * (np.arange(6) + 0.5) / 6)
_STEP = 1e-4  # of the finite differences
_STEPS = _STEP * np.eye(PROFILE_SIZE + 1, PROFILE_SIZE, -1)  # none, then one in each parameter
_SEARCH_FRACTIONS = np.linspace(0, 1, 24)  # of the range of ln R between the components
_SEARCH_MARGIN = 0.7  # in ln R, for components whose shapes differ
_COLOUR_LOG_WAVELENGTHS = compute_log_wavelength("g"), compute_log_wavelength("i")
_MIN_ZONE_SNR = 5  # of each of the four fluxes of the gradient


class HalfLightEllipse(NamedTuple):
    """The ellipse that contains half of a model's flux, with the shape of its last component."""

    profile: Vector  # as in `sersic_model`, with the total flux
    mapping: Vector  # (PROFILE_SIZE, parameter) derivatives of `profile`

    @classmethod
    def from_fit(cls, fit: JointFit, band_index: int) -> "HalfLightEllipse":
        """Find the ellipse in one band. Its radius is NaN unless the flux is positive."""
        profiles, mappings = fit.profiles[band_index], fit.model.mapping[band_index]
        profile, mapping = profiles[-1].copy(), mappings[-1].copy()
        profile[FLUX], mapping[FLUX] = profiles[:, FLUX].sum(), mappings[:, FLUX].sum(axis=0)
        if not profile[FLUX] > 0:
            profile[LOG_R] = math.nan
        elif len(profiles) > 1:
            low, high = profiles[0, LOG_R] - _SEARCH_MARGIN, profile[LOG_R] + _SEARCH_MARGIN
            log_radii = low + (high - low) * _SEARCH_FRACTIONS
            curve = _compute_enclosed_fluxes(profiles, profile, log_radii).sum(axis=-1)
            profile[LOG_R] = np.interp(profile[FLUX] / 2, curve, log_radii, math.nan, math.nan)
            log_radii = profile[LOG_R] + np.array([0, _STEP])
            fluxes, gradients = _linearise_enclosed_fluxes(fit, band_index, profile, log_radii)
            mapping[LOG_R] = (mapping[FLUX] / 2 - gradients[0]) * _STEP / (fluxes[1] - fluxes[0])
        return cls(profile, mapping)


def measure_colour_gradient(fit: JointFit, ellipse: HalfLightEllipse) -> tuple[float, float] | None:
    """Return g - i from 1 to 2 half-light radii minus g - i within 1, and its variance.

    Each flux is the model's before convolution plus the residuals, which contain any gradient that
    the model lacks. The result is None without g and i, or if one of the fluxes is too noisy.
    """
    log_wavelengths = [band.log_wavelength for band in fit.data.bands]
    if not set(_COLOUR_LOG_WAVELENGTHS) <= set(log_wavelengths):
        return None
    value = variance = 0.0
    model_gradient, absorbed_gradient = np.zeros((2, fit.parameters.size))
    log_radii = ellipse.profile[LOG_R] + np.log([1, 2])
    to_zones = np.array([[1, 0], [-1, 1]])  # from enclosed fluxes
    for sign, log_wavelength in zip((1, -1), _COLOUR_LOG_WAVELENGTHS, strict=True):
        index = log_wavelengths.index(log_wavelength)
        terms = fit.data.linearise_band(fit, index)
        # The factors that convert weighted residuals to fluxes.
        weights = to_zones @ _compute_enclosed_areas(fit, index, ellipse.profile, log_radii)
        weights /= np.where(terms.root_weights > 0, terms.root_weights, np.inf)
        fluxes, gradients = _linearise_enclosed_fluxes(fit, index, ellipse.profile, log_radii)
        fluxes = to_zones @ fluxes + weights @ terms.residuals
        if not (fluxes > _MIN_ZONE_SNR * np.linalg.norm(weights, axis=1)).all():
            return None
        value += sign * MAG_PER_LOG_FLUX * math.log(fluxes[1] / fluxes[0])
        factors = sign * MAG_PER_LOG_FLUX * np.array([-1, 1]) / fluxes
        cell_weights = factors @ weights
        model_gradient += factors @ to_zones @ gradients
        absorbed_gradient += terms.jacobian @ cell_weights
        sky_projection = terms.root_weights @ cell_weights
        variance += cell_weights @ cell_weights - terms.sky_variance * sky_projection**2
    # The residuals are independent of the parameters, and lack the noise that those absorb.
    variance = max(variance - float(absorbed_gradient @ fit.covariance @ absorbed_gradient), 0.0)
    return value, float(variance + model_gradient @ fit.covariance @ model_gradient)


def _compute_enclosed_fluxes(profiles: Vector, aperture: Vector, log_radii: Vector) -> Vector:
    """Return the (radius, ...) fluxes of (..., PROFILE_SIZE) `profiles` in concentric ellipses.

    These have the shape of the profile `aperture`, and the geometric mean radii exp(`log_radii`).
    The enclosed fraction of a Sérsic profile is averaged over the angle in its own circular frame.
    """
    e1, e2, n = profiles[..., E1], profiles[..., E2], np.exp(profiles[..., LOG_N, None])
    mean = np.sqrt((1 + e1**2 + e2**2) * (1 + aperture[E1] ** 2 + aperture[E2] ** 2))
    mean = (mean - e1 * aperture[E1] - e2 * aperture[E2])[..., None]
    stretch = mean + np.sqrt(np.maximum(mean**2 - 1, 0)) * _DOUBLE_ANGLE_COSINES
    log_ratios = np.subtract.outer(log_radii, profiles[..., LOG_R, None] + np.log(stretch) / 2)
    fractions = gammainc(2 * n, gammaincinv(2 * n, 0.5) * np.exp(log_ratios / n))
    return profiles[..., FLUX] * fractions.mean(axis=-1)


def _linearise_enclosed_fluxes(
    fit: JointFit, band_index: int, aperture: Vector, log_radii: Vector
) -> tuple[Vector, Vector]:
    """Return one band's (radius,) enclosed fluxes, and their (radius, parameter) derivatives."""
    profiles = fit.profiles[band_index, :, None] + _STEPS
    fluxes = _compute_enclosed_fluxes(profiles, aperture, log_radii)
    derivatives = (fluxes[:, :, 1:] - fluxes[:, :, :1]).reshape(log_radii.size, -1) / _STEP
    mapping = fit.model.mapping[band_index].reshape(-1, fit.parameters.size)
    return fluxes[:, :, 0].sum(axis=1), derivatives @ mapping


def _compute_enclosed_areas(
    fit: JointFit, band_index: int, aperture: Vector, log_radii: Vector
) -> Vector:
    """Return the (radius, cell) number of each cell's pixels in the ellipses, with a soft edge."""
    band = fit.data.bands[band_index]
    dx, dy = band.cells[:, fields.X] - aperture[X], band.cells[:, fields.Y] - aperture[Y]
    e1, e2, sizes = aperture[E1], aperture[E2], band.cell_sizes[:, None]
    t = math.sqrt(1 + e1**2 + e2**2)
    radii = np.sqrt((t - e1) * dx**2 - 2 * e2 * dx * dy + (t + e1) * dy**2)
    fractions = (0.5 + (np.exp(log_radii)[:, None, None] - radii) / sizes).clip(0, 1)
    return (fractions * sizes**2).reshape(log_radii.size, -1)
