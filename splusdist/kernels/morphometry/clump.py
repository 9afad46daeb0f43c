"""Detection of a star that is too close to a galaxy's centre to form a separate peak."""

import math

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.filters import (
    GAUSSIAN_TRUNCATION,
    correlate_separable,
    crop_image,
    smooth_gaussian,
)
from splusdist.kernels.image.psf import FWHM_PER_SIGMA, Psf
from splusdist.kernels.image.regions import find_maximum
from splusdist.kernels.jit import f32
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.sersic import SersicFit
from splusdist.kernels.profiles import cores

_SEARCH_RADIUS_FWHM = 3.0  # beyond it, segmentation detects the star
_FILTER_SIGMA_FWHM = 0.3
_MIN_FILTER_SIGMA_PX = 0.7
_MIN_FLUX_FRACTION = 0.05
_MIN_SNR = 5.0
_MIN_CENTRAL_FRACTION, _MAX_CENTRAL_FRACTION = 0.2, 0.8  # above, the source is just unresolved
_MAX_CORE_AREA_FWHM2 = 2.0  # a narrow core's flux over the peak of the image
_BROADENING_PER_FRACTION, _BROADENING_SIGMAS = 0.75, 1.0
_FILTER_POWER = 0.1125  # the filter's Σ taps² is this / (π σ²), for the narrower σ


def compute_clump_flag(galaxy: GalaxyGeometry, fit: SersicFit | None, psf: Psf) -> Flag:
    """Return CLUMP if an unmasked point source is on the galaxy's centre, or close to it."""
    has_clump = _has_central_point(galaxy, psf) or _has_offset_point(galaxy, fit, psf)
    return Flag.CLUMP if has_clump else Flag(0)


def _has_central_point(galaxy: GalaxyGeometry, psf: Psf) -> bool:
    """Return whether the peak is narrower than that of any galaxy with as much flux in its core.

    The limit lies between Sérsic profiles up to n = 6, and real spirals with a star added.
    """
    cutout, radius = galaxy.cutout, math.ceil(_SEARCH_RADIUS_FWHM * psf.fwhm)
    x, y = round(galaxy.centre.x), round(galaxy.centre.y)
    box = y - radius, y + radius + 1, x - radius, x + radius + 1
    image = crop_image(galaxy.image, *box)
    if (
        image.max() * _MAX_CORE_AREA_FWHM2 * psf.fwhm**2
        < _MIN_CENTRAL_FRACTION * galaxy.moments.flux
    ):
        return False
    noise = f32(math.sqrt(cutout.variance[cutout.segment].min()))
    image /= noise
    variance = np.where(
        crop_image(cutout.good_mask, *box), cores.compute_variance(image), f32(np.inf)
    )
    peak = np.array([find_maximum(smooth_gaussian(image, 1.0))[::-1]], float)
    (core,) = cores.fit_cores(image, variance, peak, cores.stack_psfs([psf]))
    fraction = core[cores.FLUX] * noise / galaxy.moments.flux
    error = _BROADENING_SIGMAS * core[cores.S_ERROR] * math.sqrt(cutout.sky.correlation)
    max_broadening = (core[cores.S] + error) * (FWHM_PER_SIGMA / psf.fwhm) ** 2
    is_narrow = max_broadening < 1 - _BROADENING_PER_FRACTION * fraction
    return bool(is_narrow and _MIN_CENTRAL_FRACTION < fraction < _MAX_CENTRAL_FRACTION)


def _has_offset_point(galaxy: GalaxyGeometry, fit: SersicFit | None, psf: Psf) -> bool:
    """Return whether a point source near the centre exceeds its opposite by 5% of the flux.

    A difference of Gaussians retains structure as sharp as a star. Subtracting its 180° rotation
    then cancels the galaxy's core, bar and arms, whatever their profile.
    """
    cutout, centre = galaxy.cutout, fit.ellipse if fit else galaxy.centre
    sigmas = max(_FILTER_SIGMA_FWHM * psf.fwhm, _MIN_FILTER_SIGMA_PX) * np.array([1, 2])
    x, y = round(centre.x), round(centre.y)
    margin = int(GAUSSIAN_TRUNCATION * sigmas[1]) + 1
    half_size = int(_SEARCH_RADIUS_FWHM * psf.fwhm) + margin
    box = y - half_size, y + half_size + 1, x - half_size, x + half_size + 1
    interior = np.s_[margin:-margin, margin:-margin]

    # The taps have the galaxy's sub-pixel offset, so that the rotation is an array reversal.
    offsets = np.arange(-margin, margin + 1) - np.array([[centre.y - y], [centre.x - x]])
    taps = np.exp(-0.5 * (offsets / sigmas[:, None, None]) ** 2)  # (σ, axis, tap)
    taps /= taps.sum(axis=2, keepdims=True)
    image = crop_image(galaxy.image, *box)
    fine, coarse = (correlate_separable(image, y_taps, x_taps) for y_taps, x_taps in taps)
    filtered, good_mask = (fine - coarse)[interior], crop_image(cutout.good_mask, *box)[interior]
    excess = (filtered - filtered[::-1, ::-1]) * (good_mask & good_mask[::-1, ::-1])
    peak_index = excess.argmax()

    variances = (psf.covariances[:, :1] + psf.covariances[:, 2:]) / 2 + sigmas**2
    peak_per_flux = psf.weights @ (1 / variances[:, 0] - 1 / variances[:, 1]) / (2 * math.pi)
    noise_gain = _FILTER_POWER / (math.pi * sigmas[0] ** 2)
    pixel_variance = crop_image(cutout.variance, *box)[interior].flat[peak_index]
    excess_variance = 2 * noise_gain * cutout.sky.correlation * pixel_variance
    threshold = max(
        _MIN_FLUX_FRACTION * galaxy.moments.flux * peak_per_flux,
        _MIN_SNR * math.sqrt(excess_variance),
    )
    return bool(excess.flat[peak_index] > threshold)
