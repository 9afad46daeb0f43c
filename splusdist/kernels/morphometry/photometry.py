"""Kron and Petrosian photometry, in apertures that all bands share."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.kernels.image.apertures import (
    PETROSIAN_RATIO,
    Ellipse,
    GrowthCurve,
    compute_quadratic_form,
)
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Vector, kernel
from splusdist.kernels.morphometry.cutout import Cutout, QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.sersic import SersicFit
from splusdist.kernels.profiles.mixture import interpolate_mixture
from splusdist.kernels.profiles.sersic_model import LOG_N, compute_shape_matrix

_SCAN_RADII = 1.118 ** np.arange(-18, 13)  # in Rp; two steps are the annulus's factor of 1.25
_FIRST_SEARCHED_INDEX = 12  # of `_SCAN_RADII`: about Rp / 2
_MAX_PETROSIAN_FACTOR = 1.5  # times the galaxy's `rpetro_ellip`
_KRON_FACTOR = 2.5
_KRON_EXTENT = 2.5  # Petrosian radii
_KRON_RING_COUNT = 25
_MIN_KRON_FRACTION = 0.4  # of the Petrosian radius
_MIN_SEMI_MINOR_AXIS_PX = 3.5
_MIN_EXCLUDED_SNR = 15
_EXPANDED_FLUX_FRACTION = 0.97
_ANGLE_COUNT = 12
_EPSILON = 1e-30  # prevents division by zero


def _compute_aperture_radii(galaxy: GalaxyGeometry, sky_offset: float) -> Vector:
    """Return 2.5 Kron radii and 2 Petrosian radii, for the image plus `sky_offset`.

    The Petrosian ratio uses an annulus from 0.8 to 1.25 r, as in SDSS, which is much less noisy
    than statmorph's one-pixel ring. Kron's (1980) r1 = Σ r I / Σ I is summed within 2.5 Rp.
    SExtractor's 6 isophotal σ have a similar extent, but depend on depth.
    """
    radii = galaxy.rpetro_ellip * _SCAN_RADII
    flux, area = galaxy.growth_curve.measure_curve(galaxy.ellipse, radii)
    flux = flux + sky_offset * area
    with np.errstate(invalid="ignore", divide="ignore"):
        # ratios[k] is the Petrosian ratio at radii[k + 2].
        ratios = (flux[4:] - flux[:-4]) / (area[4:] - area[:-4]) * (area / flux)[2:-2]
    monotonic_ratios = np.minimum.accumulate(np.nan_to_num(ratios[_FIRST_SEARCHED_INDEX - 2 :]))
    crossing = np.interp(-PETROSIAN_RATIO, -monotonic_ratios, radii[_FIRST_SEARCHED_INDEX:-2])
    petrosian_radius = min(float(crossing), _MAX_PETROSIAN_FACTOR * galaxy.rpetro_ellip)

    edges = np.linspace(0, _KRON_EXTENT * petrosian_radius, _KRON_RING_COUNT + 1)
    ring_fluxes = np.diff(np.interp(edges, np.append(0, radii), np.append(0, flux)))
    r1 = ring_fluxes @ (edges[1:] + edges[:-1]) / 2 / max(ring_fluxes.sum(), _EPSILON)
    # Noise can give r1 any value; for real profiles it is near half the Petrosian radius.
    r1 = min(max(r1, _MIN_KRON_FRACTION * petrosian_radius), petrosian_radius)
    kron_radius = max(_KRON_FACTOR * r1, _MIN_SEMI_MINOR_AXIS_PX * galaxy.ellipse.elongation)
    return np.array([kron_radius, 2 * petrosian_radius])


def _expand_kron_radius(galaxy: GalaxyGeometry, radius: float) -> float:
    """Enlarge `radius` if a bright nucleus makes it exclude a third of the segment's flux."""
    cutout, ellipse = galaxy.cutout, galaxy.ellipse
    excluded_flux = galaxy.moments.flux - galaxy.growth_curve.measure_flux(ellipse, radius)
    noise = cutout.sky.sigma * math.sqrt(cutout.sky.correlation * np.count_nonzero(cutout.segment))
    if excluded_flux < max(galaxy.moments.flux / 3, _MIN_EXCLUDED_SNR * noise):
        return radius
    max_radius = math.hypot(*galaxy.image.shape) * ellipse.elongation
    curve = GrowthCurve(galaxy.image * cutout.segment)
    return max(radius, curve.find_fraction_radius(ellipse, _EXPANDED_FLUX_FRACTION, max_radius))


class Apertures(NamedTuple):
    """The Kron and Petrosian apertures: one ellipse and two semi-major axes, in pixels."""

    ellipse: Ellipse  # in the coordinates of the image that the cut-out was taken from
    kron_radius: float
    petrosian_radius: float
    jitter: tuple[float, ...] = (0.0, 0.0)  # relative flux errors due to the errors of the radii
    fit: SersicFit | None = None

    @classmethod
    def from_galaxy(cls, galaxy: GalaxyGeometry, fit: SersicFit | None = None) -> "Apertures":
        """Compute the apertures of `galaxy`, and their jitter.

        Noise that brightens the outskirts also enlarges the apertures. The effect on the fluxes is
        measured by a finite difference in the sky level.
        """
        cutout, ellipse, sky = galaxy.cutout, galaxy.ellipse, galaxy.cutout.sky
        radii = _compute_aperture_radii(galaxy, 0.0)
        # The noise in the mean of the pixels that determine each radius: 2.5 Rp for Kron's.
        areas = np.array([ellipse.compute_area(1.25 * radii[1]), ellipse.compute_area(radii[0])])
        noises = np.hypot(sky.sigma * np.sqrt(sky.correlation / areas), sky.level_error)
        step = max(noises[1], _EPSILON)
        upper_fluxes, lower_fluxes = (
            galaxy.growth_curve.measure_curve(ellipse, _compute_aperture_radii(galaxy, offset))[0]
            for offset in (step, -step)
        )
        flux_sums = np.maximum(np.abs(upper_fluxes + lower_fluxes), _EPSILON)
        jitter = noises / step * np.abs(upper_fluxes - lower_fluxes) / flux_sums
        return cls(
            ellipse.translate(cutout.x0, cutout.y0),
            _expand_kron_radius(galaxy, float(radii[0])),
            float(radii[1]),
            tuple(jitter),
            fit,
        )

    def compute_enclosed_fractions(self, psf: Psf) -> Vector:
        """Return the fraction of the fitted profile, convolved with `psf`, in each aperture.

        Without a fit, the profile is a circular Gaussian.
        """
        if self.fit is None:
            mixture = np.array([[1.0], [(self.petrosian_radius / 4) ** 2]])
            shape_matrix = (1.0, 0.0, 1.0)
        else:
            mixture = interpolate_mixture(self.fit.parameters[LOG_N])[0]
            shape_matrix = compute_shape_matrix(self.fit.parameters)
        radii = np.array([self.kron_radius, self.petrosian_radius])
        return _integrate_mixture(
            mixture, shape_matrix, psf.weights, psf.covariances, self.ellipse, radii
        )


@kernel
def _integrate_mixture(
    mixture: Vector,
    shape_matrix: tuple[float, float, float],
    psf_weights: Vector,
    psf_covariances: Vector,
    aperture: Ellipse,
    radii: Vector,
) -> Vector:
    """Average the enclosed fraction 1 - exp(-R²/2) over 12 angles in each Gaussian's own frame."""
    a, b, c = compute_quadratic_form(aperture)
    fractions = np.zeros(radii.size)
    for k in range(mixture.shape[1]):
        for m in range(psf_weights.size):
            xx = mixture[1, k] * shape_matrix[0] + psf_covariances[m, 0]
            xy = mixture[1, k] * shape_matrix[1] + psf_covariances[m, 1]
            yy = mixture[1, k] * shape_matrix[2] + psf_covariances[m, 2]
            mean = (a * xx + 2 * b * xy + c * yy) / 2
            amplitude = math.sqrt(max(mean**2 - (a * c - b * b) * (xx * yy - xy * xy), 0.0))
            for angle_index in range(_ANGLE_COUNT):
                variance = mean + amplitude * math.cos(math.pi * (angle_index + 0.5) / _ANGLE_COUNT)
                for i in range(radii.size):
                    enclosed = 1 - math.exp(-0.5 * radii[i] ** 2 / variance)
                    fractions[i] += mixture[0, k] * psf_weights[m] * enclosed / _ANGLE_COUNT
    return fractions


def measure_photometry(
    cutout: Cutout,
    apertures: Apertures,
    sky_error: float = 0.0,
    seeing_factors: Vector | None = None,
    jitter_correlation: float = 1.0,
) -> QuantityValues:
    """Measure the Kron and Petrosian fluxes and magnitudes, with their errors.

    The variance of a flux is f Σσ² + (N δsky)², for N pixels and the sky's correlation factor f,
    plus the apertures' jitter.

    Parameters
    ----------
    sky_error
        δsky, the error of the subtracted sky level, in the unit of the input image.
    seeing_factors
        (2,) factors that correct the two fluxes for this band's seeing.
    jitter_correlation
        The correlation of this band's noise with that of the image that defined `apertures`.

    Returns
    -------
    dict
        Fluxes in the unit of the input image, and magnitudes for nanomaggies. A magnitude is NaN
        if its flux is not positive.
    """
    max_radius = max(apertures.kron_radius, apertures.petrosian_radius)
    cutout_ellipse = apertures.ellipse.translate(-cutout.x0, -cutout.y0)
    rows, columns = box = cutout_ellipse.get_bounding_box(max_radius, cutout.image.shape)
    ellipse = apertures.ellipse.translate(-cutout.x0 - columns.start, -cutout.y0 - rows.start)
    flux_curve = GrowthCurve(np.ascontiguousarray(cutout.image[box]))
    # A filled pixel duplicates its opposite, which adds three times its variance to the sum.
    variance_weights = (1 + 2 * ~cutout.good_mask[box]).astype(np.float32)
    variance_curve = GrowthCurve(cutout.variance[box] * variance_weights)
    values = {}
    radii = {"": apertures.kron_radius, "_petro": apertures.petrosian_radius}
    for k, (suffix, radius) in enumerate(radii.items()):
        scale = cutout.scale * (1.0 if seeing_factors is None else float(seeing_factors[k]))
        total, area = flux_curve.measure_flux_and_area(ellipse, radius)
        variance = cutout.sky.correlation * variance_curve.measure_flux(ellipse, radius)
        flux = scale * total
        error = scale * math.hypot(variance**0.5, area * sky_error / cutout.scale)
        jitter = abs(flux) * apertures.jitter[k]
        error = math.sqrt(error**2 + jitter**2 + 2 * jitter_correlation * error * jitter)
        values[f"flux{suffix}"], values[f"flux{suffix}_err"] = flux, error
        values[f"mag{suffix}"], values[f"mag{suffix}_err"] = compute_magnitude(flux, error)
    return values


def compute_magnitude(flux: float, error: float) -> tuple[float, float]:
    """Convert `flux` and `error` from nanomaggies to AB magnitudes; NaN unless `flux` > 0."""
    if not flux > 0:
        return math.nan, math.nan
    return NANOMAGGY_ZERO_POINT - 2.5 * math.log10(flux), 2.5 / math.log(10) * error / flux
