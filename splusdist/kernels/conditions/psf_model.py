"""The PSF of each band: a Moffat shape that is a polynomial in position."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.conditions.polynomials import TERM_COUNT, compute_terms, fit_polynomial
from splusdist.kernels.conditions.star_fit import StarEquations, StarFitter
from splusdist.kernels.conditions.stellar_locus import MIN_STAR_COUNT, find_inliers, find_stars
from splusdist.kernels.jit import Mask, Vector
from splusdist.kernels.profiles import moffat
from splusdist.kernels.profiles.moffat import E1, E2, LOG_BETA, LOG_FWHM

_VARYING = np.array([LOG_FWHM, E1, E2])  # β is one number a band
_INITIAL_FWHM_PX = 3.0  # without a header value
_LOG_FWHM_RANGE = math.log(0.8), math.log(20.0)  # pixels
_MAX_ELLIPTICITY = 1.0
_LOG_BETA_RANGE = math.log(moffat.BETA_MIN), math.log(moffat.BETA_MAX)
_LOG_BETA_PRIOR_SIGMA = 0.25  # it dominates if the stars are faint
_MAX_STEP = 0.4  # of any element of a shape
_TOLERANCE = 0.01  # of the last step; the error that remains is of second order
_SINGLE_ITERATIONS, _MAX_ITERATIONS = 5, 8
_ERROR_FLOOR = 0.005  # of one star's ln FWHM, e1 and e2
_MAX_ERROR, _MAX_ERROR_WITHOUT_HEADER = 0.02, 0.06  # of a band's mean ln FWHM
_MAX_EXTRAPOLATION = 0.3  # times the range of the model among the stars


class PsfModel(NamedTuple):
    """The Moffat shapes of a patch, and the stars from which they were fitted."""

    coefficients: Vector  # (band, 4, term); NaN for a band whose PSF is unknown
    limits: Vector  # (2, band, 4): the lowest and highest values of the polynomials
    star_positions: Vector  # (star, 2) x and y
    star_residuals: Vector  # (band, star, 3) ln FWHM, e1 and e2 minus the model's; NaN if unused

    def compute_shapes(self, x: float, y: float, image_shape: tuple[int, int]) -> Vector:
        """Return the (band, 4) Moffat shapes at a pixel."""
        shapes = self.coefficients @ compute_terms(x, y, image_shape)
        return np.minimum(np.maximum(shapes, self.limits[0]), self.limits[1])


def build_header_model(fwhms_px: Vector, betas: Vector) -> PsfModel:
    """Return constant circular PSFs with these (band,) values, which are NaN if unknown."""
    shapes = np.zeros((len(betas), 4))
    shapes[:, LOG_FWHM] = np.log(np.where(fwhms_px > 0, fwhms_px, np.nan))
    shapes[:, LOG_BETA] = np.log(np.where(betas > 1, betas, moffat.TYPICAL_BETA))
    shapes[:, LOG_BETA] = shapes[:, LOG_BETA].clip(*_LOG_BETA_RANGE)
    coefficients = np.pad(shapes[:, :, None], ((0, 0), (0, 0), (0, TERM_COUNT - 1)))
    no_residuals = np.empty((len(betas), 0, _VARYING.size))
    return PsfModel(coefficients, np.array([shapes, shapes]), np.empty((0, 2)), no_residuals)


def fit_psf_model(
    positions: Vector,
    stamps: np.ndarray,
    image_shape: tuple[int, int],
    reference_band: int,
    header_model: PsfModel,
) -> PsfModel:
    """Fit the PSF of every band; one with too few stars keeps the header's circular PSF.

    Parameters
    ----------
    positions, stamps
        The results of `cut_star_stamps`, with positions in an image of `image_shape`.
    reference_band
        The index of the band in which stars are separated from galaxies.
    header_model
        The result of `build_header_model`, which is the prior.
    """
    coefficients, limits = header_model.coefficients.copy(), header_model.limits.copy()
    band_count, priors = len(coefficients), header_model.coefficients[:, :, 0]
    terms = compute_terms(positions[:, 0], positions[:, 1], image_shape)
    is_star, offsets, shapes = _select_stars(
        stamps[:, reference_band], terms, priors[reference_band]
    )
    stamps, terms, offsets = stamps[is_star], terms[is_star], offsets[is_star]
    residuals = np.full((band_count, len(stamps), _VARYING.size), np.nan)
    for band in range(band_count if len(stamps) else 0):
        initial_shapes = np.tile(priors[band], (len(stamps), 1))
        if band == reference_band or np.isnan(priors[band, LOG_FWHM]):
            initial_shapes[:, LOG_FWHM] = shapes[is_star, LOG_FWHM]
        fitter = StarFitter(stamps[:, band], offsets)
        if fit := _fit_band(fitter, terms, initial_shapes, priors[band]):
            coefficients[band], residuals[band] = fit
            values = terms[np.isfinite(residuals[band, :, 0])] @ coefficients[band].T
            margin = _MAX_EXTRAPOLATION * np.ptp(values, axis=0)
            limits[:, band] = values.min(axis=0) - margin, values.max(axis=0) + margin
    return PsfModel(coefficients, limits, positions[is_star] + offsets, residuals)


def _select_stars(stamps: np.ndarray, terms: Vector, prior: Vector) -> tuple[Mask, Vector, Vector]:
    """Fit each source alone; return which are stars, and the offsets and shapes of all."""
    fitter = StarFitter(stamps, np.zeros((len(stamps), 2)))
    shapes = np.tile(np.nan_to_num(prior, nan=math.log(_INITIAL_FWHM_PX)), (len(stamps), 1))
    if len(stamps) < MIN_STAR_COUNT:
        return np.zeros(len(stamps), bool), fitter.offsets, shapes
    errors = np.zeros_like(shapes)
    for _ in range(_SINGLE_ITERATIONS):
        equations = fitter.linearise(shapes)
        steps, errors[:, _VARYING] = _solve_varying(equations, 0.0)
        shapes[:, _VARYING] += steps.clip(-_MAX_STEP, _MAX_STEP)
        shapes = _clip_shapes(shapes)
    is_star = equations.is_detected & (shapes[:, LOG_FWHM] > _LOG_FWHM_RANGE[0])
    is_star[is_star] = find_stars(
        terms[is_star], shapes[is_star], errors[is_star], fitter.peaks[is_star], prior[LOG_FWHM]
    )
    return is_star, fitter.offsets, shapes


def _fit_band(
    fitter: StarFitter, terms: Vector, shapes: Vector, prior: Vector
) -> tuple[Vector, Vector] | None:
    """Fit one band by Gauss-Newton steps from (star, 4) `shapes`; None if it is too uncertain.

    Returns the (4, term) coefficients and the (star, 3) residuals, which are NaN for outliers.
    """
    coefficients, is_inlier = np.zeros((4, TERM_COUNT)), np.ones(len(shapes), bool)
    for iteration in range(_MAX_ITERATIONS):
        equations = fitter.linearise(shapes)
        if (is_used := equations.is_detected & is_inlier).sum() < MIN_STAR_COUNT:
            return None
        log_beta = shapes[0, LOG_BETA]
        # The first widths may be too far from the stars' for a step in β to be linear.
        beta_step = _solve_beta(equations, is_used, prior[LOG_BETA] - log_beta) if iteration else 0
        coefficients[LOG_BETA, 0] = np.clip(log_beta + beta_step, *_LOG_BETA_RANGE)
        steps, errors = _solve_varying(equations, coefficients[LOG_BETA, 0] - log_beta)
        values = shapes[:, _VARYING] + steps.clip(-_MAX_STEP, _MAX_STEP)
        for column, index in enumerate(_VARYING):
            coefficients[index] = fit_polynomial(
                terms[is_used], values[is_used, column], errors[is_used, column], index != LOG_FWHM
            )
        previous_shapes, shapes = shapes, _clip_shapes(terms @ coefficients.T)
        residuals = values - shapes[:, _VARYING]
        columns = zip(residuals.T, errors.T, strict=True)
        is_inlier = np.all([find_inliers(*column, is_used) for column in columns], axis=0)
        change = abs(shapes - previous_shapes)[is_used] * [1, 0.25, 1, 1]  # β matters less
        if iteration and change.max() < _TOLERANCE and is_inlier[is_used].mean() > 0.99:
            break
    max_error = _MAX_ERROR_WITHOUT_HEADER if np.isnan(prior[LOG_FWHM]) else _MAX_ERROR
    if (errors[is_used, 0] ** -2).sum() < max_error**-2:
        return None
    return coefficients, np.where(is_used[:, None], residuals, np.nan)


def _solve_beta(equations: StarEquations, is_used: Mask, prior_offset: float) -> float:
    """Return the step in the ln β that all stars share, each with a width of its own."""
    matrices, vectors = equations.matrices[is_used], equations.vectors[is_used]
    coupling = matrices[:, LOG_BETA, LOG_FWHM] / matrices[:, LOG_FWHM, LOG_FWHM]
    precision = (matrices[:, LOG_BETA, LOG_BETA] - coupling * matrices[:, LOG_BETA, LOG_FWHM]).sum()
    gradient = (vectors[:, LOG_BETA] - coupling * vectors[:, LOG_FWHM]).sum()
    prior_precision = _LOG_BETA_PRIOR_SIGMA**-2
    step = (gradient + prior_precision * prior_offset) / (precision + prior_precision)
    return float(np.clip(step, -_MAX_STEP, _MAX_STEP))


def _solve_varying(equations: StarEquations, beta_step: float) -> tuple[Vector, Vector]:
    """Return each star's (star, 3) steps in ln FWHM, e1 and e2, and their errors."""
    matrices = equations.matrices[:, _VARYING]
    vectors = equations.vectors[:, _VARYING] - beta_step * matrices[:, :, LOG_BETA]
    covariances = np.linalg.inv(matrices[:, :, _VARYING] + 1e-3 * np.eye(_VARYING.size))
    variances = abs(np.diagonal(covariances, axis1=1, axis2=2)) + _ERROR_FLOOR**2
    return (covariances @ vectors[:, :, None])[:, :, 0], np.sqrt(variances)


def _clip_shapes(shapes: Vector) -> Vector:
    ellipticity_range = -_MAX_ELLIPTICITY, _MAX_ELLIPTICITY
    return shapes.clip(*np.transpose([_LOG_FWHM_RANGE, _LOG_BETA_RANGE, *[ellipticity_range] * 2]))
