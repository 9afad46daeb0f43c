"""Rest-frame magnitudes, from a non-negative fit of kcorrect's five template spectra.

The templates and their fit are those of Blanton & Roweis (2007). kcorrect's own K-correction scales
each band to its own measurement, and so ignores the band into which the light has been shifted.
Here a Gaussian process interpolates the fit's residuals in all bands instead.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.optimize import nnls

from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT
from splusdist.core.derived_columns import REST_BANDS
from splusdist.core.filters import compute_line_response, compute_transmission
from splusdist.core.spectra import get_nanomaggy_flux_density

TEMPLATE_FILE = "kcorrect-default-v4.fits"
MAG_PER_RELATIVE_FLUX = 2.5 / np.log(10)
_REDSHIFTS = np.linspace(-0.01, 0.6, 306)  # a step moves a line by a filter edge's σ
_WAVELENGTH_LIMITS = (1500, 12500)  # Angstrom
_BROAD_INDICES = [list(BANDS).index(band) for band in REST_BANDS]
_MIN_BROAD_BAND_COUNT = 2
_FIT_ERROR_FLOOR = 0.05  # relative; otherwise the deepest bands alone would decide the fit
# The relative errors of the zero points, and of the templates' lines in the narrow bands.
_RESIDUAL_FLOORS = np.array([0.01 if band in REST_BANDS else 0.03 for band in BANDS])
# The prior of the spectrum over the fitted templates: its σ, and its scale in ln(wavelength).
_RESIDUAL_SIGMA, _RESIDUAL_LOG_SCALE = 0.1, 0.3
_LINE_ERROR_MAG = 0.015  # of emission lines that move between the broad bands
_NORMALISATION_SIGMA = 1.0  # the measurements alone set the overall scale
# A rest-frame band needs a measured broad band within this difference of ln(wavelength).
_MAX_LOG_DISTANCE = 0.2
_MIN_SNR = 2  # of a rest-frame flux that is converted to a magnitude


class RestFramePhotometry(NamedTuple):
    """The magnitudes of galaxies as they would be observed at their distance without a redshift."""

    magnitudes: np.ndarray  # (n, rest band), AB; NaN if unconstrained
    covariances: np.ndarray  # (n, rest band, rest band), of the magnitudes
    chi2_per_band: np.ndarray  # (n,); NaN if there was no fit


def compute_rest_frame_photometry(
    z: np.ndarray, fluxes: np.ndarray, flux_errors: np.ndarray
) -> RestFramePhotometry:
    """K-correct galaxies to the five broad bands.

    Parameters
    ----------
    z : (n,) array
    fluxes, flux_errors : (n, 12) arrays
        Dereddened nanomaggies in the order of `BANDS`; NaN where a band was not measured. The
        errors are treated as independent.
    """
    is_measured = np.isfinite(fluxes) & (flux_errors > 0)
    is_fitted = is_measured[:, _BROAD_INDICES].sum(1) >= _MIN_BROAD_BAND_COUNT
    is_fitted &= (z >= _REDSHIFTS[0]) & (z <= _REDSHIFTS[-1])
    shapes = (len(REST_BANDS),), (len(REST_BANDS),) * 2, ()
    result = RestFramePhotometry(*(np.full((len(z), *shape), np.nan) for shape in shapes))
    if is_fitted.any():
        values = _correct_fluxes(
            z[is_fitted],
            np.where(is_measured, fluxes, 0)[is_fitted],
            np.where(is_measured, flux_errors, np.inf)[is_fitted],
        )
        for array, fitted_values in zip(result, values, strict=True):
            array[is_fitted] = fitted_values
    return result


def _correct_fluxes(z: np.ndarray, fluxes: np.ndarray, errors: np.ndarray) -> RestFramePhotometry:
    """Implement `compute_rest_frame_photometry`. A missing band has an infinite error."""
    project_templates = _tabulate_template_fluxes()
    template_fluxes = project_templates(z)  # (n, band, template)
    sigmas = np.hypot(errors, _FIT_ERROR_FLOOR * fluxes)
    problems = zip(template_fluxes / sigmas[..., None], fluxes / sigmas, strict=True)
    coefficients = np.array([nnls(matrix, vector, maxiter=100)[0] for matrix, vector in problems])
    coefficients[~coefficients.any(1)] = np.nan  # no positive flux
    model = np.einsum("nbt,nt->nb", template_fluxes, coefficients)
    chi2_per_band = np.square((model - fluxes) / sigmas).sum(1) / np.isfinite(errors).sum(1)

    rest_model = coefficients @ project_templates(0)[_BROAD_INDICES].T
    scales, covariances = _interpolate_residuals(z, fluxes / model - 1, errors / model)
    log_pivots = np.log([BANDS[band].pivot for band in REST_BANDS])
    log_distances = abs(log_pivots - (log_pivots + np.log1p(z)[:, None])[..., None])
    is_near = (log_distances <= _MAX_LOG_DISTANCE) & np.isfinite(errors[:, None, _BROAD_INDICES])
    is_significant = scales > _MIN_SNR * np.sqrt(np.einsum("nrr->nr", covariances))
    scales[~(is_near.any(2) & is_significant)] = np.nan
    covariances *= MAG_PER_RELATIVE_FLUX**2 / (scales[:, None] * scales[..., None])
    covariances += _LINE_ERROR_MAG**2 * np.eye(len(REST_BANDS))
    magnitudes = NANOMAGGY_ZERO_POINT - 2.5 * np.log10(scales * rest_model)
    return RestFramePhotometry(magnitudes, covariances, chi2_per_band)


def _interpolate_residuals(
    z: np.ndarray, residuals: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the true flux over the model's in each redshifted rest band, and its covariance."""
    band_covariance, get_cross_covariances = _tabulate_residual_covariances()
    cross_covariances = get_cross_covariances(z)  # (n, band, rest band)
    variances = np.fmin(errors**2 + _RESIDUAL_FLOORS**2, 1e12)  # finite for a missing band
    matrices = band_covariance + variances[..., None] * np.eye(len(BANDS))
    weights = np.linalg.solve(matrices, cross_covariances)
    prior_covariance = band_covariance[np.ix_(_BROAD_INDICES, _BROAD_INDICES)]
    scales = 1 + np.einsum("nb,nbr->nr", residuals, weights)
    return scales, prior_covariance - cross_covariances.mT @ weights


@cache
def _tabulate_residual_covariances() -> tuple[np.ndarray, BSpline]:
    """Return the prior covariance of the bands, and with the rest bands as a function of z."""
    log_wavelengths = np.linspace(np.log(3000), np.log(_WAVELENGTH_LIMITS[1]), 700)
    windows = np.array([compute_transmission(band, np.exp(log_wavelengths)) for band in BANDS])
    windows /= windows.sum(1, keepdims=True)
    offsets = log_wavelengths[:, None] - log_wavelengths

    def compute_covariance(z: float) -> np.ndarray:
        kernel = _RESIDUAL_SIGMA**2 * np.exp(-abs(offsets - np.log1p(z)) / _RESIDUAL_LOG_SCALE)
        return _NORMALISATION_SIGMA**2 + windows @ kernel @ windows.T

    redshifts = _REDSHIFTS[::5]
    cross_covariances = [compute_covariance(z)[:, _BROAD_INDICES] for z in redshifts]
    return compute_covariance(0), make_interp_spline(redshifts, cross_covariances)


@cache
def _tabulate_template_fluxes() -> BSpline:
    """Return the (band, template) fluxes at a fixed luminosity distance, as a function of z."""
    import kcorrect

    path = Path(kcorrect.KCORRECT_DIR, "data", "templates", TEMPLATE_FILE)
    templates = kcorrect.template.Template(filename=str(path))
    wavelengths = templates.restframe_wave.astype(float)
    is_in_range = (wavelengths > _WAVELENGTH_LIMITS[0]) & (wavelengths < _WAVELENGTH_LIMITS[1])
    bin_fluxes = (templates.restframe_flux * np.gradient(wavelengths))[:, is_in_range].T
    observed_wavelengths = np.outer(1 + _REDSHIFTS, wavelengths[is_in_range])
    responses = (
        compute_line_response(band, observed_wavelengths) / get_nanomaggy_flux_density(band)
        for band in BANDS
    )
    band_fluxes = np.stack([response @ bin_fluxes for response in responses], axis=1)
    return make_interp_spline(_REDSHIFTS, band_fluxes / band_fluxes.mean((0, 1)), k=1)
