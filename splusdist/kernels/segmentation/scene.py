"""An image as a sum of source models and a residual. Pixel values are in units of the sky noise."""

import math
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from scipy.spatial import KDTree

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.filters import smooth_gaussian
from splusdist.kernels.image.psf import FWHM_PER_SIGMA, Psf
from splusdist.kernels.image.rings import RadialProfile, compute_ring_median
from splusdist.kernels.jit import Image, Mask, Vector, kernel
from splusdist.kernels.profiles import cores
from splusdist.kernels.profiles.blend import Cells
from splusdist.kernels.profiles.components import Component, Gaussians
from splusdist.kernels.segmentation import halos
from splusdist.kernels.segmentation.detection_image import FINE_SIGMA_PX, DetectionImage
from splusdist.kernels.segmentation.footprints import MIN_PEAK_SNR
from splusdist.kernels.segmentation.peaks import find_peaks
from splusdist.kernels.segmentation.sources import MAX_POINT_BROADENING, Kind, Source

type PsfLookup = Callable[[float, float], Psf]  # of a pixel position (x, y)

_PEAK_THRESHOLD = 0.5
_MIN_HALO_SLOPE = 2.0
_POINT_EXTENT_FWHM = 3.0

# A point source.
_MAX_BROADENING_SIGMAS, _MAX_NOISY_BROADENING = 2.0, 0.7
_ENVELOPE_RADII_FWHM, _BACKGROUND_RADIUS_FWHM = (1.75, 2.5, 3.25), 5.0
_ENVELOPE_AREA_FWHM2 = 10 * math.pi  # from 1.5 to 3.5 FWHM
_MAX_ENVELOPE_FRACTION = 0.05  # of the core's flux
_MIN_ENVELOPE_LEVEL = 0.8  # 4σ of the ring medians

# A peak that appears when the stars are subtracted.
_MIN_HIDDEN_HEIGHT_FRACTION = 0.2  # of the image's brightness there
_MIN_HIDDEN_SEPARATION_FWHM = 1.0


class Scene:
    """The peaks of a detection image, each modelled by its core at first.

    Parameters
    ----------
    image, detection
        (y, x) pixels, and the detection image that they are a part of.
    region
        (y, x), True where peaks are searched for. It must be False on the border.

    Attributes
    ----------
    sources
        Each is a STAR or UNFITTED, until it is deblended.
    saturated_stars
        The core and the profile of each. They are not among `sources`.
    halo
        An upper limit to their light, which includes that of any galaxy under them.
    starless
        The image minus those profiles and the evident stars, smoothed by FINE_SIGMA_PX.
    residual
        The image minus those profiles and the models of all sources.
    """

    def __init__(
        self, image: Image, detection: DetectionImage, region: Mask, get_psf: PsfLookup
    ) -> None:
        self.region, self.get_psf = region, get_psf
        self.correlation = detection.sky.correlation
        self.smoothed_noise = detection.compute_smoothed_noise(FINE_SIGMA_PX)
        self.residual, self.halo = image.copy(), np.zeros_like(image)
        self.starless = smoothed = smooth_gaussian(image, FINE_SIGMA_PX)
        self.variance = cores.compute_variance(smoothed)
        self.sources: list[Source] = []
        self.saturated_stars: list[tuple[halos.StarCore, RadialProfile]] = []

        peaks = self._find_peaks(smoothed)
        broadenings, heights = self._fit_cores(peaks), _sample_pixels(smoothed, peaks)
        is_distorted = (broadenings > MAX_POINT_BROADENING) | (heights > halos.MAX_GALAXY_HEIGHT)
        self._subtract_saturated_stars(
            smoothed, peaks[is_distorted & (heights > halos.MIN_SATURATED_HEIGHT)]
        )
        stars = [source for source in self.sources if source.kind is Kind.STAR]
        if stars or self.saturated_stars:
            starless = image.copy()
            for _, profile in self.saturated_stars:
                profile.add_to_image(starless, -1)
            for star in stars:
                star.model.add_to_image(starless, -1)
            self.starless = smooth_gaussian(starless, FINE_SIGMA_PX)
            self._fit_cores(self._find_hidden_peaks(smoothed))

    def add_point(self, kind: Kind, point: Component, psf: Psf) -> Source:
        """Add a source that has no peak of its own, and subtract its model."""
        extent = _POINT_EXTENT_FWHM * psf.fwhm
        source = Source(kind, point, point.convolve(psf), psf, point.position, extent)
        source.has_maximum = False
        source.model.add_to_image(self.residual, -1)
        self.sources.append(source)
        return source

    def replace_model(self, source: Source, component: Component) -> None:
        """Model `source` by `component`, and update the residual."""
        source.model.add_to_image(self.residual)
        source.component, source.model = component, component.convolve(source.psf)
        source.model.add_to_image(self.residual, -1)

    def bin_pixels(self, sources: Sequence[Source]) -> Cells:
        """Return the pixels around `sources`, with only the other sources subtracted."""
        positions = np.array([source.position for source in sources])
        extents = np.array([[source.extent] for source in sources])
        x0, y0 = np.maximum((positions - extents).min(axis=0), 0).astype(int).tolist()
        x1, y1 = ((positions + extents).max(axis=0) + 2).astype(int).tolist()
        image = self.residual[y0:y1, x0:x1].copy()
        for source in sources:
            source.model.translate(-x0, -y0).add_to_image(image)
        return Cells.from_image(image, self.variance[y0:y1, x0:x1].copy(), (x0, y0), positions)

    def _find_peaks(self, smoothed: Image) -> Vector:
        peaks = find_peaks(
            smoothed, self.region, MIN_PEAK_SNR * self.smoothed_noise, _PEAK_THRESHOLD
        )
        return peaks[:, ::-1].astype(float, order="C")

    def _subtract_saturated_stars(self, smoothed: Image, peaks: Vector) -> None:
        """Replace the cores around each of `peaks` that is a saturated star by a radial profile."""
        positions = np.array([complex(*source.peak) for source in self.sources], complex)
        is_replaced, centres = np.zeros(positions.size, bool), np.empty(0, complex)
        for x, y in peaks.tolist():
            core = halos.find_star_core(smoothed, x, y)
            if not core or (abs(centres - complex(*core.centre[:2])) < core.radius).any():
                continue
            centres = np.append(centres, complex(*core.centre[:2]))
            for index in np.flatnonzero(
                (abs(positions - centres[-1]) < core.radius) & ~is_replaced
            ):
                self.sources[index].model.add_to_image(self.residual)
                is_replaced[index] = True
            halo = halos.measure_halo(self.residual, core, _MIN_HALO_SLOPE)
            halo.add_to_image(self.halo)
            profile = halos.remove_pedestal(halo, self.residual, core)
            profile.add_to_image(self.residual, -1)
            self.saturated_stars.append((core, profile))
        self.sources = list(compress(self.sources, ~is_replaced))

    def _find_hidden_peaks(self, smoothed: Image) -> Vector:
        """Return the peaks that the stars' wings conceal in the `smoothed` image."""
        peaks = self._find_peaks(self.starless)
        min_heights = _MIN_HIDDEN_HEIGHT_FRACTION * _sample_pixels(smoothed, peaks)
        peaks = peaks[_sample_pixels(self.starless, peaks) > min_heights]
        if not (self.sources and len(peaks)):
            return peaks
        distances, indices = KDTree([source.peak for source in self.sources]).query(peaks)
        fwhms = np.array([self.sources[index].psf.fwhm for index in indices])
        return peaks[distances > _MIN_HIDDEN_SEPARATION_FWHM * fwhms]

    def _fit_cores(self, peaks: Vector) -> Vector:
        """Add a source for each of (peak, 2) x and y; return their broadenings, inf if no fit."""
        broadenings = np.full(len(peaks), np.inf)
        if not len(peaks):
            return broadenings
        psfs = [self.get_psf(x, y) for x, y in peaks.tolist()]
        fitted_cores = cores.fit_cores(self.residual, self.variance, peaks, cores.stack_psfs(psfs))
        for index in np.flatnonzero(fitted_cores[:, cores.FLUX] > 0):
            core, psf = fitted_cores[index], psfs[index]
            flux, x, y, added_variance = core[: cores.S + 1].tolist()
            broadenings[index] = broadening = added_variance * (FWHM_PER_SIGMA / psf.fwhm) ** 2
            is_point = _is_point_source(self.residual, core, psf.fwhm, self.correlation)
            kind, point = Kind.STAR if is_point else Kind.UNFITTED, Component.from_point(x, y, flux)
            model = Gaussians(x, y, flux, cores.convolve_core(core, psf[:2]))
            extent = _POINT_EXTENT_FWHM * psf.fwhm
            self.sources.append(Source(kind, point, model, psf, (x, y), extent, broadening))
        return broadenings


def _sample_pixels(image: Image, positions: Vector) -> Image:
    return image[positions[:, 1].astype(int), positions[:, 0].astype(int)]


@kernel
def _is_point_source(residual: Image, core: Vector, fwhm: float, correlation: float) -> bool:
    """Return whether a core is as narrow as the PSF, and is not the nucleus of an envelope."""
    psf_variance = (fwhm / FWHM_PER_SIGMA) ** 2
    error = core[cores.S_ERROR] * math.sqrt(correlation) / psf_variance
    noise_limit = min(_MAX_BROADENING_SIGMAS * error, _MAX_NOISY_BROADENING)
    if core[cores.S] / psf_variance > max(MAX_POINT_BROADENING, noise_limit):
        return False
    centre, level = Ellipse(core[cores.X], core[cores.Y], 1.0, 0.0), 0.0
    for radius in _ENVELOPE_RADII_FWHM:
        level += compute_ring_median(residual, centre, radius * fwhm) / len(_ENVELOPE_RADII_FWHM)
    level -= compute_ring_median(residual, centre, _BACKGROUND_RADIUS_FWHM * fwhm)
    envelope_flux = level * _ENVELOPE_AREA_FWHM2 * fwhm**2
    return envelope_flux < _MAX_ENVELOPE_FRACTION * core[
        cores.FLUX
    ] or level < _MIN_ENVELOPE_LEVEL * math.sqrt(correlation)
