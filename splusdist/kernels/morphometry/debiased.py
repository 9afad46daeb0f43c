"""An estimator of asymmetry that is not biased by noise."""

import math
from collections.abc import Sequence

import numpy as np

from splusdist.kernels.image.apertures import Ellipse, compute_radii
from splusdist.kernels.image.filters import (
    compute_gaussian_taps,
    correlate_separable,
    crop_image,
    smooth_gaussian,
)
from splusdist.kernels.image.noise import SkyStatistics
from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import CENTRE_TOLERANCE_PX, GalaxyGeometry
from splusdist.kernels.morphometry.rotation import RotatedImage

_NOISE_FRACTION = 0.06  # smoothing reduces the noise to this fraction of the mean brightness
_MIN_SIGMA_PX = 0.7
_MAX_SIGMA_FRACTION = 0.14  # of the aperture's radius
_MAX_CENTRING_SIGMA_PX = 3.0
_MIN_VARIANCE_SIGMA_PX = 3.0
_MIN_COVERAGE = 0.05
_HIGH_PASS_TAPS = np.array([1.0, 0, -2, 0, 1])  # passes noise, but little PSF-convolved signal
_SOFTNESS, _OVERSHOOT = 1.0, 2.1  # of the soft sign φ
_EPSILON = 1e-20  # prevents division by zero


def measure_debiased_asymmetry(galaxy: GalaxyGeometry) -> QuantityValues:
    """Estimate Σ|D| / ΣI within 1.5 Rp for the noise-free D = I - I180, from the noisy D.

    |D| = sign(D) D. The sign is estimated as φ(D̃), a soft sign of D smoothed according to the
    S/N. The noise of D̃ is correlated with that of D, which adds cov(D̃, D) φ'(D̃) to the expected
    product (Stein's lemma), so that term is subtracted. The expected result is zero for a symmetric
    galaxy at any S/N. Structure too faint or fine to appear in D̃ is missed, so it tends to be low.
    """
    cutout, radius, sky = galaxy.cutout, galaxy.asymmetry_radius, galaxy.cutout.sky
    flux, area = galaxy.growth_curve.measure_flux_and_area(galaxy.centre, radius)
    if flux <= 0:
        return {}
    noise = math.sqrt(2 * sky.correlation) * sky.sigma
    sigma = noise / (2 * math.sqrt(math.pi) * _NOISE_FRACTION * flux / area)
    sigma = min(max(sigma, _MIN_SIGMA_PX), max(_MAX_SIGMA_FRACTION * radius, 1.0))
    centring_sigma = min(max(sigma / 2, 1.0), _MAX_CENTRING_SIGMA_PX)
    centre = _find_smoothed_centre(galaxy, centring_sigma)

    # Resample so that the centre is on the middle pixel: the rotation is then an array reversal.
    half_size = int(min(radius + 2 * sigma, max(galaxy.image.shape))) + 3
    x, y = round(centre.x), round(centre.y)
    box = y - half_size, y + half_size + 1, x - half_size, x + half_size + 1
    shift_taps = _compute_cubic_taps(centre.y - y), _compute_cubic_taps(centre.x - x)
    image = correlate_separable(crop_image(galaxy.image, *box), *shift_taps)
    good_mask = crop_image(cutout.good_mask, *box)
    good_mask &= good_mask[::-1, ::-1]
    difference = (image - image[::-1, ::-1]) * good_mask
    variance = _estimate_variance(
        difference, good_mask, sky, shift_taps, max(sigma, _MIN_VARIANCE_SIGMA_PX)
    )

    taps = compute_gaussian_taps(sigma)
    covariance_factor = variance_factor = 1.0
    for axis_taps in shift_taps:
        autocorrelation = np.correlate(axis_taps, axis_taps, "full")
        covariance_factor *= sky.compute_covariance_factor(np.convolve(taps, autocorrelation))
        variance_factor *= sky.compute_variance_factor(np.convolve(taps, axis_taps))
    radii = compute_radii(Ellipse(float(half_size), float(half_size)), *good_mask.shape)
    aperture = good_mask & (radii <= radius)
    # Fitting the centre has already removed two degrees of freedom from the noise.
    leverage = _compute_leverage(image + image[::-1, ::-1], aperture, centring_sigma, sigma)
    covariance = variance * f32(covariance_factor) * (1 - leverage / f32(taps.max() ** 2))
    smoothed, smoothed_variance = (
        smooth_gaussian(difference, sigma),
        variance * f32(variance_factor),
    )
    asymmetry, error = _estimate_asymmetry(
        image, difference, smoothed, smoothed_variance, covariance, aperture
    )
    # Each pair of opposite pixels is summed twice.
    error *= math.sqrt(2 * sky.correlation / variance_factor)
    return {"asymmetry_debiased": asymmetry, "asymmetry_debiased_err": error}


def _compute_leverage(image: Image, aperture: Mask, centring_sigma: float, sigma: float) -> Image:
    """Return the part of each pixel's weight in D̃ that fitting the centre removes.

    A shift adds a multiple of the gradient to D. Each pixel counts twice, as D is antisymmetric.
    """
    leverage = np.zeros_like(image)
    centring_image, smoothed = smooth_gaussian(image, centring_sigma), smooth_gaussian(image, sigma)
    for forward, backward, interior in (
        (np.s_[2:], np.s_[:-2], np.s_[1:-1]),
        (np.s_[:, 2:], np.s_[:, :-2], np.s_[:, 1:-1]),
    ):
        gradient = (centring_image[forward] - centring_image[backward]) * aperture[interior]
        squared_norm = (gradient**2).sum() + _EPSILON
        leverage[interior] += 2 * gradient * (smoothed[forward] - smoothed[backward]) / squared_norm
    return leverage


def _estimate_variance(
    difference: Image,
    good_mask: Mask,
    sky: SkyStatistics,
    shift_taps: Sequence[Vector],
    sigma: float,
) -> Image:
    """Estimate the local variance of I - I180 before resampling, from its high frequencies.

    A supplied σ with a 20% error would bias the result by 0.04, and this includes shot noise
    without a gain.
    """
    noise_gain = math.prod(
        sky.compute_variance_factor(np.convolve(_HIGH_PASS_TAPS, taps)) for taps in shift_taps
    )
    filtered = correlate_separable(difference, _HIGH_PASS_TAPS)
    coverage = np.maximum(smooth_gaussian(good_mask, sigma), f32(_MIN_COVERAGE))
    variance = smooth_gaussian(filtered * filtered, sigma)
    variance /= coverage * f32(max(noise_gain, 1))
    return variance


def _find_smoothed_centre(galaxy: GalaxyGeometry, sigma: float) -> Ellipse:
    """Find the centre of symmetry after smoothing, which removes its bias to quarter pixels."""
    radius = galaxy.asymmetry_radius
    rows, columns = box = galaxy.centre.get_bounding_box(radius + 4 + 2 * sigma, galaxy.image.shape)
    start = galaxy.centre.translate(-columns.start, -rows.start)
    smoothed = smooth_gaussian(galaxy.image[box], sigma)
    rotated = RotatedImage(smoothed, galaxy.cutout.good_mask[box], start, radius, max_offset=1)
    centre = rotated.find_symmetry_centre(radius, CENTRE_TOLERANCE_PX)
    return centre.translate(columns.start, rows.start)


def _compute_cubic_taps(offset: float) -> Vector:
    """Return five taps that interpolate at +`offset` pixels (Keys 1981)."""
    taps = np.zeros(5)
    for index, position in enumerate(range(-2, 3)):
        d = abs(position - offset)
        if d < 1:
            taps[index] = (1.5 * d - 2.5) * d * d + 1
        elif d < 2:
            taps[index] = ((2.5 - d / 2) * d - 4) * d + 2
    return taps


@kernel
def _estimate_asymmetry(
    image: Image,
    difference: Image,
    smoothed: Image,
    variance: Image,
    covariance: Image,
    aperture: Mask,
) -> tuple[float, float]:
    """Sum the debiased |D| with φ = u (1 + k (1 - u²)) and u = D̃ / sqrt(D̃² + w²).

    w² is proportional to the `variance` of D̃. φ overshoots slightly, which compensates for the
    signs that noise inverts.

    The second result is the error, if D had `variance` and independent pixels. The variance of a
    Stein estimate has a term in φ² and one in φ'² (Stein 1981).
    """
    total = flux = total_variance = f32(0)
    k = f32(_OVERSHOOT)
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            w2 = f32(_SOFTNESS**2) * variance[y, x] + f32(_EPSILON)
            inverse = f32(1) / np.sqrt(smoothed[y, x] * smoothed[y, x] + w2)
            u = smoothed[y, x] * inverse
            soft_sign = u * (f32(1) + k - k * u * u)
            derivative = (f32(1) + k - f32(3) * k * u * u) * (f32(1) - u * u) * inverse
            term = soft_sign * difference[y, x] - covariance[y, x] * derivative
            total += f32(aperture[y, x]) * term
            flux += f32(aperture[y, x]) * image[y, x]
            sensitivity = soft_sign**2 + variance[y, x] * derivative**2
            total_variance += f32(aperture[y, x]) * variance[y, x] * sensitivity
    if not flux > 0:
        return np.nan, np.nan
    return float(total / flux), math.sqrt(total_variance) / float(flux)
