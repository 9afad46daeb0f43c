"""The least-squares fit of a sum of Sérsic components to several bands with shared parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.kernels.jit import Image, Vector, kernel
from splusdist.kernels.profiles import cells as fields
from splusdist.kernels.profiles.cells import CHUNK_SIZE
from splusdist.kernels.profiles.mixture import interpolate_mixture
from splusdist.kernels.profiles.optimiser import minimise_chi2, solve_linear_system
from splusdist.kernels.profiles.sersic_model import (
    FLUX,
    LOG_N,
    MAX_STEPS,
    compute_shape_matrix,
    fill_jacobian,
)
from splusdist.kernels.structure.bands import EXPECTED_CHI2, BandCells

PROFILE_SIZE = MAX_STEPS.size  # the parameters of one component in one band

_MAX_ITERATIONS = 40
# Times the χ² per cell. The second applies with a model error, where errors far exceed the noise's.
_CHI2_TOLERANCE, _MISFIT_CHI2_TOLERANCE = 0.2, 1.0
_MIN_CURVATURE = 1e-30
_UNRESOLVED_VARIANCE_RATIO = 0.1  # to the narrowest Gaussian of the PSF
# Residuals are tested for structure that the model lacks in cells above this model S/N.
_MIN_MISFIT_CELL_SNR = 3.0
_MISFIT_SIGMAS = 2.0
MISFIT_MODE_COUNT = 30


class JointModel(NamedTuple):
    """A linear map from the free parameters to each component's parameters in each band."""

    mapping: Vector  # (band, component, PROFILE_SIZE, parameter)
    bounds: Vector  # (2, parameter)
    max_steps: Vector  # (parameter,)
    # (constraint, parameter + 1) rows [a, b] of Gaussian priors; each adds (b - a·p)² to χ².
    priors: Vector


class JointFit(NamedTuple):
    """The result of `fit_joint_model`."""

    data: "JointData"
    model: JointModel
    parameters: Vector
    covariance: Vector  # due to noise and the sky level, without `misfit`
    chi2: float  # with the priors
    excess_chi2: float  # as from `JointData.compute_band_matrices`
    is_converged: bool

    @property
    def misfit(self) -> float:
        """The χ² per mode of the structure that the model lacks, plus 1 for the noise.

        Arms and bars are coherent over many cells, so their χ² is shared by a few modes only, each
        of which can shift a parameter.
        """
        return 1 + self.excess_chi2 / MISFIT_MODE_COUNT

    @property
    def profiles(self) -> Vector:
        """The (band, component, PROFILE_SIZE) parameters, as in `sersic_model`."""
        return self.model.mapping @ self.parameters


class BandTerms(NamedTuple):
    """One band's part of a fit, linearised. Cell values are multiplied by `root_weights`."""

    jacobian: Vector  # (parameter, cell), minus what the sky level absorbs
    model: Vector  # (cell,)
    residuals: Vector  # (cell,) after subtracting the fitted sky level
    root_weights: Vector  # (cell,)
    sky_variance: float  # of the fitted level, for fixed parameters


class JointData:
    """The cells and PSFs of all bands, concatenated for one kernel call per evaluation.

    The square of `model_error` times a cell's value is added to its variance.
    """

    def __init__(self, bands: Sequence[BandCells], model_error: float = 0.0) -> None:
        self.bands, self.model_error = bands, model_error
        self.snr = math.hypot(*(max(band.snr, 0) for band in bands))
        self.deepest_index = int(np.argmax([band.snr for band in bands]))
        cells = np.concatenate([band.cells for band in bands])
        model_variances = np.square(model_error * cells[:, fields.VALUE])
        noise_fractions = 1 / (1 + model_variances * cells[:, fields.WEIGHT])
        cells[:, fields.WEIGHT] *= noise_fractions
        cells[:, EXPECTED_CHI2] *= noise_fractions
        self.cell_count = int(np.count_nonzero(cells[:, fields.WEIGHT]))
        self.chi2_tolerance = _MISFIT_CHI2_TOLERANCE if model_error else _CHI2_TOLERANCE
        self._arrays = (
            cells,
            np.concatenate([band.cell_sizes for band in bands]),
            np.cumsum([0, *(len(band.cells) for band in bands)]),
            np.concatenate([band.psf.weights for band in bands]),
            np.concatenate([band.psf.covariances for band in bands]),
            np.cumsum([0, *(band.psf.weights.size for band in bands)]),
            np.array([band.sky_error for band in bands]),
        )

    def compute_band_matrices(self, profiles: Vector) -> tuple[Vector, float]:
        """Evaluate (band, component, PROFILE_SIZE) `profiles`.

        Returns
        -------
        matrices
            (band, k, k) JᵀWJ, marginalised over the sky. The columns of J are the components'
            parameters, then the residuals.
        excess_chi2
            The significant excess of χ² over its expectation, in cells where the model is bright.
        """
        return _compute_band_matrices(*self._arrays, profiles, _interpolate_mixtures(profiles))

    def linearise_band(self, fit: JointFit, index: int) -> BandTerms:
        """Evaluate `fit` on the cells of one band."""
        band, (cells, _, chunk_starts, *_) = self.bands[index], self._arrays
        mapping = fit.model.mapping[index]
        profiles, psf = mapping @ fit.parameters, (band.psf.weights, band.psf.covariances)
        band_cells = cells[chunk_starts[index] : chunk_starts[index + 1]]
        rows = _compute_jacobian(
            band_cells, band.cell_sizes, psf, profiles, _interpolate_mixtures(profiles)
        )
        model, root_weights = profiles[:, FLUX] @ rows[FLUX:-2:PROFILE_SIZE], rows[-1]
        sky_variance = 1 / (root_weights @ root_weights + band.sky_error**-2)
        rows[:-1] -= np.outer(sky_variance * (rows[:-1] @ root_weights), root_weights)
        jacobian = mapping.reshape(-1, fit.parameters.size).T @ rows[:-2]
        return BandTerms(jacobian, model, rows[-2], root_weights, sky_variance)


def _interpolate_mixtures(profiles: Vector) -> Vector:
    """Return the (profile, 2, 2, k) mixtures of (..., PROFILE_SIZE) `profiles`."""
    log_ns = profiles[..., LOG_N].ravel().tolist()
    mixture_by_log_n = {log_n: np.array(interpolate_mixture(log_n)) for log_n in set(log_ns)}
    return np.array([mixture_by_log_n[log_n] for log_n in log_ns])


def fit_joint_model(data: JointData, model: JointModel, initial_parameters: Vector) -> JointFit:
    """Minimise the sum of all bands' χ² and of the priors of `model`."""
    band_count, component_count, _, parameter_count = model.mapping.shape
    # The chain rule, extended so that it passes the residuals' row and column through.
    chain = np.zeros((band_count, component_count * PROFILE_SIZE + 1, parameter_count + 1))
    chain[:, :-1, :-1] = model.mapping.reshape(band_count, -1, parameter_count)
    chain[:, -1, -1] = 1
    flat_chain, priors = chain.reshape(-1, parameter_count + 1), model.priors.copy()

    def evaluate_model(parameters: Vector) -> tuple[Vector, float]:
        matrices, excess_chi2 = data.compute_band_matrices(model.mapping @ parameters)
        priors[:, -1] = model.priors[:, -1] - model.priors[:, :-1] @ parameters
        normal_matrix = flat_chain.T @ (matrices @ chain).reshape(flat_chain.shape)
        return normal_matrix + priors.T @ priors, excess_chi2

    parameters, normal_matrix, excess_chi2, is_converged = minimise_chi2(
        evaluate_model,
        initial_parameters,
        model.bounds,
        model.max_steps,
        data.chi2_tolerance / data.cell_count,
        _MAX_ITERATIONS,
    )
    is_free = np.diag(model.bounds[0] < model.bounds[1]).astype(float)
    identity = np.eye(parameter_count)
    curvature = is_free @ normal_matrix[:-1, :-1] @ is_free + _MIN_CURVATURE * identity
    covariance = solve_linear_system(curvature, is_free)
    is_converged = is_converged and bool(np.isfinite(covariance).all())
    chi2 = float(normal_matrix[-1, -1])
    return JointFit(data, model, parameters, covariance, chi2, excess_chi2, is_converged)


@kernel
def _compute_band_matrices(
    cells: Image,
    cell_sizes: Vector,
    chunk_starts: np.ndarray,
    psf_weights: Vector,
    psf_covariances: Vector,
    psf_starts: np.ndarray,
    sky_errors: Vector,
    profiles: Vector,
    mixtures: Vector,
) -> tuple[Vector, float]:
    """Implement `JointData.compute_band_matrices`; `mixtures` is (band × component, 2, 2, k)."""
    band_count, component_count, _ = profiles.shape
    residual = component_count * PROFILE_SIZE
    sky = residual + 1
    matrices = np.empty((band_count, sky, sky))
    excess_chi2 = chi2_variance = 0.0
    for band in range(band_count):
        start, stop = chunk_starts[band], chunk_starts[band + 1]
        band_cells, sizes = cells[start:stop], cell_sizes[start:stop]
        first, last = psf_starts[band], psf_starts[band + 1]
        psf = psf_weights[first:last], psf_covariances[first:last]
        band_mixtures = mixtures[band * component_count : (band + 1) * component_count]
        jacobian = _compute_jacobian(band_cells, sizes, psf, profiles[band], band_mixtures)
        for chunk in range(stop - start):
            for i in range(CHUNK_SIZE):
                cell = chunk * CHUNK_SIZE + i
                difference = jacobian[residual, cell]
                model = jacobian[sky, cell] * band_cells[chunk, fields.VALUE, i] - difference
                if model > _MIN_MISFIT_CELL_SNR:
                    expected_chi2 = band_cells[chunk, EXPECTED_CHI2, i]
                    excess_chi2 += difference**2 - expected_chi2
                    chi2_variance += 2 * expected_chi2**2
        _marginalise_sky(jacobian, sky_errors[band], matrices[band])
    return matrices, max(excess_chi2 - _MISFIT_SIGMAS * math.sqrt(chi2_variance), 0.0)


@kernel
def _compute_jacobian(
    cells: Image, cell_sizes: Vector, psf: tuple[Vector, Vector], profiles: Vector, mixtures: Vector
) -> Vector:
    """Return one band's weighted rows: each component's derivatives, the residuals and the sky."""
    component_count = profiles.shape[0]
    residual = component_count * PROFILE_SIZE
    jacobian = np.empty((residual + 2, cells.shape[0] * CHUNK_SIZE))
    for component in range(component_count):
        parameters, row = profiles[component], component * PROFILE_SIZE
        profile = _merge_unresolved_gaussians(mixtures[component], parameters, psf[1])
        fill_jacobian(
            cells, cell_sizes, parameters, profile, psf, jacobian[row : row + PROFILE_SIZE]
        )
    for chunk in range(cells.shape[0]):
        for i in range(CHUNK_SIZE):
            cell, model = chunk * CHUNK_SIZE + i, 0.0
            for component in range(component_count):
                model += profiles[component, FLUX] * jacobian[component * PROFILE_SIZE + FLUX, cell]
            root_weight = math.sqrt(cells[chunk, fields.WEIGHT, i])
            jacobian[residual, cell] = root_weight * cells[chunk, fields.VALUE, i] - model
            jacobian[residual + 1, cell] = root_weight
    return jacobian


@kernel
def _marginalise_sky(jacobian: Vector, sky_error: float, matrix: Vector) -> None:
    """Write J Jᵀ to `matrix`, with the sky, the last row of J, eliminated (Schur complement)."""
    sky = jacobian.shape[0] - 1
    products = np.empty((sky + 1, sky + 1))
    for j in range(sky + 1):
        for k in range(j + 1):
            total = 0.0
            for i in range(jacobian.shape[1]):
                total += jacobian[j, i] * jacobian[k, i]
            products[j, k] = total
    sky_variance = 1 / (products[sky, sky] + 1 / sky_error**2)
    for j in range(sky):
        for k in range(j + 1):
            matrix[j, k] = products[j, k] - products[sky, j] * products[sky, k] * sky_variance
            matrix[k, j] = matrix[j, k]


@kernel
def _merge_unresolved_gaussians(
    mixture: Vector, parameters: Vector, psf_covariances: Vector
) -> tuple[Vector, Vector]:
    """Replace the Gaussians much narrower than the PSF by one of equal flux and second moment.

    `mixture` is the stacked result of `interpolate_mixture`, whose form the result has.
    """
    xx, _, yy = compute_shape_matrix(parameters)
    psf_trace = psf_covariances[0, 0] + psf_covariances[0, 2]
    max_variance, size = _UNRESOLVED_VARIANCE_RATIO * psf_trace / (xx + yy), mixture.shape[2]
    last = 0
    while last + 1 < size and mixture[0, 1, last + 1] < max_variance:
        last += 1
    flux = moment = flux_derivative = moment_derivative = 0.0
    for k in range(last + 1):
        fraction, variance = mixture[0, 0, k], mixture[0, 1, k]
        flux, moment = flux + fraction, moment + fraction * variance
        flux_derivative += mixture[1, 0, k]
        moment_derivative += mixture[1, 0, k] * variance + fraction * mixture[1, 1, k]
    if not (flux > 0 and moment > 0):  # the fractions of n < 0.5 alternate in sign
        return mixture[0].copy(), mixture[1].copy()
    merged, derivative = mixture[0, :, last:].copy(), mixture[1, :, last:].copy()
    merged[0, 0], merged[1, 0], derivative[0, 0] = flux, moment / flux, flux_derivative
    derivative[1, 0] = (moment_derivative - merged[1, 0] * flux_derivative) / flux
    return merged, derivative
