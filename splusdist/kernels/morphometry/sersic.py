"""The fit of I(r) = Ie exp(-b ((r / Re)^(1/n) - 1)) (Sérsic 1963), convolved with the PSF."""

import math
from dataclasses import dataclass

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.psf import FWHM_PER_SIGMA, Psf
from splusdist.kernels.jit import Vector
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.profiles.cells import PIXEL_COUNT, WEIGHT, bin_cells
from splusdist.kernels.profiles.mixture import (
    N_MAX,
    N_MIN,
    compute_amplitude_per_flux,
    interpolate_mixture,
)
from splusdist.kernels.profiles.optimiser import minimise_chi2, solve_linear_system
from splusdist.kernels.profiles.sersic_model import (
    E1,
    E2,
    FLUX,
    LOG_N,
    LOG_R,
    MAX_STEPS,
    RESIDUAL,
    SKY,
    X,
    Y,
    compute_normal_equations,
    get_ellipse,
)

_PARAMETER_COUNT = 7
_OUTPUT_NAMES = ("amplitude", "rhalf", "n", "xc", "yc", "ellip", "theta")
_UNIFORM_THETA_SIGMA = math.pi / math.sqrt(12)  # of a uniformly random orientation

# The half-width of the unbinned core. A large edge-on galaxy needs more for its minor axis.
_CORE_RADIUS_PX, _EDGE_ON_CORE_RADIUS_PX = 12, 24
_EDGE_ON_ELONGATION = 3

# Bounds of the parameters.
_MIN_RADIUS_PX = 0.1
_MAX_E = 10.0  # an axis ratio of 0.05
_MAX_FLUX_RATIO = 100  # to the initial estimate

_MAX_ITERATIONS = 60
_CHI2_TOLERANCE = 0.01  # times the χ² per cell


@dataclass
class SersicFit:
    """The result of `fit_sersic`, in the cut-out's pixels and scale."""

    parameters: Vector  # as in `sersic_model`
    covariance: Vector
    chi2: float
    pixel_count: int

    @property
    def ellipse(self) -> Ellipse:
        """The centre and shape of the profile before convolution."""
        return get_ellipse(self.parameters)

    @property
    def rhalf(self) -> float:
        """The semi-major half-light radius."""
        return math.exp(self.parameters[LOG_R]) * math.sqrt(self.ellipse.elongation)

    def get_flux(self, scale: float) -> tuple[float, float]:
        """Return the profile's total flux and its error, multiplied by `scale`."""
        return scale * self.parameters[FLUX], scale * math.sqrt(abs(self.covariance[FLUX, FLUX]))

    def get_quantities(self) -> QuantityValues:
        """Return statmorph's parameters and information criteria, with propagated 1σ errors.

        AIC = N ln(χ²/N) + 2k and BIC = N ln(χ²/N) + k ln N, for N pixels and k = 7.
        """
        parameters, ellipse = self.parameters, self.ellipse
        n = math.exp(parameters[LOG_N])
        amplitude = (
            parameters[FLUX] * compute_amplitude_per_flux(n) * math.exp(-2 * parameters[LOG_R])
        )
        ellipticity = 1 - 1 / ellipse.elongation
        estimates = (amplitude, self.rhalf, n, ellipse.x, ellipse.y, ellipticity, ellipse.theta)
        jacobian = self._compute_output_jacobian(amplitude, n)
        errors = np.sqrt(np.abs(((jacobian @ self.covariance) * jacobian).sum(axis=1))).tolist()
        errors[-1] = min(errors[-1], _UNIFORM_THETA_SIGMA)

        deviance = self.pixel_count * math.log(max(self.chi2, 1e-30) / self.pixel_count)
        values = {
            "sersic_chi2_dof": self.chi2 / (self.pixel_count - _PARAMETER_COUNT),
            "sersic_aic": deviance + 2 * _PARAMETER_COUNT,
            "sersic_bic": deviance + _PARAMETER_COUNT * math.log(self.pixel_count),
        }
        for name, value, error in zip(_OUTPUT_NAMES, estimates, errors, strict=True):
            values[f"sersic_{name}"], values[f"sersic_{name}_err"] = value, error
        return values

    def _compute_output_jacobian(self, amplitude: float, n: float) -> Vector:
        """Return the derivatives of `_OUTPUT_NAMES` (rows) with respect to the parameters."""
        ellipse, rhalf = self.ellipse, self.rhalf
        e = math.hypot(self.parameters[E1], self.parameters[E2])
        cos, sin = math.cos(2 * ellipse.theta), math.sin(2 * ellipse.theta)
        # ∂ ln amplitude / ∂ ln n by a finite difference, and ∂ ln elongation / ∂ (e1, e2).
        amplitude_ratio = compute_amplitude_per_flux(1.001 * n) / compute_amplitude_per_flux(n)
        amplitude_slope = math.log(amplitude_ratio) / 0.001
        elongation_gradient = np.array([cos, sin]) / math.hypot(1, e)

        jacobian = np.zeros((len(_OUTPUT_NAMES), _PARAMETER_COUNT))
        rows = dict(zip(_OUTPUT_NAMES, jacobian, strict=True))
        rows["amplitude"][FLUX] = amplitude / self.parameters[FLUX]
        rows["amplitude"][LOG_R] = -2 * amplitude
        rows["amplitude"][LOG_N] = amplitude_slope * amplitude
        rows["rhalf"][LOG_R] = rhalf
        rows["rhalf"][E1:] = rhalf / 2 * elongation_gradient
        rows["n"][LOG_N] = n
        rows["xc"][X] = rows["yc"][Y] = 1
        rows["ellip"][E1:] = elongation_gradient / ellipse.elongation
        rows["theta"][E1:] = -sin / max(2 * e, 1e-9), cos / max(2 * e, 1e-9)
        return jacobian


def fit_sersic(galaxy: GalaxyGeometry, psf: Psf, sky_error: float = 0.0) -> SersicFit | None:
    """Fit a Sérsic profile by weighted least squares (Levenberg-Marquardt).

    The model is integrated over pixels, so a cuspy centre does not bias n. Missing pixels are
    excluded. The covariance is scaled by the larger of the noise correlation and the reduced χ².

    Parameters
    ----------
    galaxy
        Its flags receive FIT_FAILED or FIT_ON_BOUND.
    sky_error
        The error of the subtracted sky level, in the cut-out's scale. It is propagated to the
        covariance.

    Returns
    -------
    SersicFit or None
        None if there are too few pixels or the fit does not converge.
    """
    cutout, centre = galaxy.cutout, galaxy.centre
    x0, y0 = math.ceil(centre.x), math.ceil(centre.y)
    is_large_edge_on = (
        galaxy.ellipse.elongation > _EDGE_ON_ELONGATION
        and galaxy.rpetro_ellip > _EDGE_ON_CORE_RADIUS_PX
    )
    core_radius = _EDGE_ON_CORE_RADIUS_PX if is_large_edge_on else _CORE_RADIUS_PX
    cells, chunks = bin_cells(galaxy.image, cutout.variance, cutout.good_mask, x0, y0, core_radius)
    cell_count = np.count_nonzero(cells[:, WEIGHT])

    def evaluate_model(parameters: Vector) -> tuple[Vector, float]:
        mixture, derivative = interpolate_mixture(parameters[LOG_N])
        return compute_normal_equations(
            cells, chunks, parameters, mixture, derivative, psf.weights, psf.covariances
        )

    initial_parameters = _estimate_initial_parameters(galaxy, psf, x0, y0)
    bounds = _compute_bounds(galaxy, initial_parameters[FLUX])
    solution = None
    if cell_count > 2 * _PARAMETER_COUNT:
        tolerance = _CHI2_TOLERANCE / cell_count
        solution = minimise_chi2(
            evaluate_model, initial_parameters, bounds, MAX_STEPS, tolerance, _MAX_ITERATIONS
        )
    if solution is None or not solution.is_converged:
        galaxy.flags |= Flag.FIT_FAILED
        return None

    parameters, normal_matrix, chi2_within, _ = solution
    chi2 = normal_matrix[RESIDUAL, RESIDUAL]
    if (parameters == bounds).any():
        galaxy.flags |= Flag.FIT_ON_BOUND
    covariance = solve_linear_system(normal_matrix[:SKY, :SKY].copy(), np.eye(_PARAMETER_COUNT))
    sky_shift = sky_error * covariance @ normal_matrix[:SKY, SKY]
    covariance *= max(cutout.sky.correlation, chi2 / cell_count)
    covariance += np.outer(sky_shift, sky_shift)
    parameters[X] += x0
    parameters[Y] += y0
    return SersicFit(parameters, covariance, chi2 + chi2_within, int(cells[:, PIXEL_COUNT].sum()))


def _compute_bounds(galaxy: GalaxyGeometry, initial_flux: float) -> Vector:
    """Return (2, parameter) lower and upper bounds."""
    max_offset = galaxy.rpetro_ellip + 1
    bounds = np.empty((2, _PARAMETER_COUNT))
    bounds[:, FLUX] = initial_flux / _MAX_FLUX_RATIO, initial_flux * _MAX_FLUX_RATIO
    bounds[:, LOG_R] = math.log(_MIN_RADIUS_PX), math.log(2 * max(galaxy.image.shape))
    bounds[:, LOG_N] = math.log(N_MIN), math.log(N_MAX)
    bounds[:, X] = bounds[:, Y] = -max_offset, max_offset
    bounds[:, E1] = bounds[:, E2] = -_MAX_E, _MAX_E
    return bounds


def _estimate_initial_parameters(galaxy: GalaxyGeometry, psf: Psf, x0: int, y0: int) -> Vector:
    """Estimate the parameters from the curve of growth, with the centre relative to (x0, y0)."""
    ellipse, outer_radius = galaxy.ellipse, 1.5 * galaxy.rpetro_ellip
    observed_rhalf = galaxy.growth_curve.find_fraction_radius(ellipse, 0.5, outer_radius)
    psf_rhalf_squared = 2 * math.log(2) * (psf.fwhm / FWHM_PER_SIGMA) ** 2
    # Subtract the PSF in quadrature, but keep at least a third of each axis.
    major, minor = (
        math.sqrt(max(r * r - psf_rhalf_squared, r * r / 9))
        for r in (observed_rhalf, observed_rhalf / ellipse.elongation)
    )
    e = (major / minor - minor / major) / 2
    # Empirical relations for n, and for the flux and radius that the aperture truncates.
    n = min(max((galaxy.rpetro_ellip / major / 2) ** 3, 1), 3)
    return np.array(
        [
            galaxy.growth_curve.measure_flux(ellipse, outer_radius) * (0.95 + 0.08 * n),
            math.log(major * minor) / 2 + 0.08 * (n - 1),
            math.log(n),
            ellipse.x - x0,
            ellipse.y - y0,
            e * math.cos(2 * ellipse.theta),
            e * math.sin(2 * ellipse.theta),
        ]
    )
