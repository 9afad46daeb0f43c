"""Noise-free images: source profiles convolved with a Moffat PSF and integrated over pixels.

A cell is one sample of the oversampled grid on which a galaxy is evaluated.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from splusdist.core.bands import BANDS
from splusdist.simulation.conditions import PIXEL_SCALE, BandConditions
from splusdist.simulation.defects import PsfShape
from splusdist.simulation.sources import GalaxyModel, StarModel, TailModel

# A source is truncated at the radius where both of these limits are met.
_MIN_INTENSITY = 5e-4  # nanomaggies per pixel: 1% of the sky noise in r
_MAX_LOST_FLUX_FRACTION = 0.003
_OVERSAMPLING = 2  # cells per pixel along each axis
_REFINED_RADIUS_CELLS = 6  # central cells that are resampled on a grid three times finer
_MAX_MOFFAT_WAVENUMBER = 40.0  # in units of 1 / α; the transform is negligible beyond it

Profile = Callable[[np.ndarray, np.ndarray], np.ndarray]


class _Moffat(NamedTuple):
    """The PSF (1 + r²/α²)^-β, stretched at constant area. `alpha` is in pixels."""

    alpha: float
    beta: float
    axis_ratio: float
    angle: float

    def compute_squared_radii(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the squared elliptical radii, as float32 (y, x), on the grid of `x` and `y`."""
        cos, sin, ratio = np.cos(self.angle), np.sin(self.angle), self.axis_ratio
        x_terms = (ratio * cos**2 + sin**2 / ratio) * x**2
        y_terms = (ratio * sin**2 + cos**2 / ratio) * y**2
        cross_terms = 2 * (ratio - 1 / ratio) * cos * sin * y
        radii = np.outer(cross_terms.astype(np.float32), x.astype(np.float32))
        radii += x_terms.astype(np.float32)
        radii += y_terms.astype(np.float32)[:, None]
        return radii


def draw_sources(
    shape: tuple[int, int],
    sources: Iterable[StarModel | GalaxyModel],
    band: str,
    conditions: BandConditions,
    compute_psf_shape: Callable[[float, float], PsfShape] = lambda x, y: PsfShape(),
) -> np.ndarray:
    """Draw `sources` in one band, without noise.

    The PSF of a source is that of `conditions`, modified by `compute_psf_shape` at its centre.

    Returns
    -------
    (y, x) float32 array of `shape`
        In nanomaggies. Pixel centres have integer coordinates, starting at 0.
    """
    alpha = conditions.fwhm / PIXEL_SCALE / (2 * np.sqrt(2 ** (1 / conditions.beta) - 1))
    image = np.zeros(shape, np.float32)
    for source in sources:
        fwhm_ratio, ellipticity, angle = compute_psf_shape(source.x, source.y)
        psf = _Moffat(alpha * fwhm_ratio, conditions.beta, 1 - ellipticity, angle)
        if isinstance(source, StarModel):
            stamp = _draw_star(source, band, psf)
        else:
            stamp = _draw_galaxy(source, band, psf)
        y0, x0 = (round(centre) - len(stamp) // 2 for centre in (source.y, source.x))
        window = image[max(y0, 0) : max(y0 + len(stamp), 0), max(x0, 0) : max(x0 + len(stamp), 0)]
        window += stamp[max(-y0, 0) :, max(-x0, 0) :][: window.shape[0], : window.shape[1]]
    return image


def _compute_psf_radius(flux: float, psf: _Moffat) -> float:
    """Return the truncation radius of a point source, in pixels."""
    alpha, beta = psf.alpha, psf.beta
    peak = flux * (beta - 1) / (np.pi * alpha**2)
    return alpha * max(
        (peak / _MIN_INTENSITY) ** (0.5 / beta), _MAX_LOST_FLUX_FRACTION ** (0.5 / (1 - beta))
    )


def _draw_star(star: StarModel, band: str, psf: _Moffat) -> np.ndarray:
    """Integrate a Moffat profile over each pixel by three-point Gauss-Legendre quadrature."""
    nodes, weights = np.sqrt(0.15) * np.array([-1, 0, 1]), np.array([5, 8, 5], np.float32) / 18
    radius_px = int(_compute_psf_radius(star.fluxes[band], psf)) + 1
    points = np.add.outer(nodes, np.arange(-radius_px, radius_px + 1)).ravel()
    x, y = ((points - (centre - round(centre))) / psf.alpha for centre in (star.x, star.y))
    samples = (1 + psf.compute_squared_radii(x, y)) ** np.float32(-psf.beta)
    size_px = 2 * radius_px + 1
    stamp = weights @ (weights @ samples.reshape(3, -1)).reshape(size_px, 3, size_px)
    return stamp * np.float32(star.fluxes[band] * (psf.beta - 1) / (np.pi * psf.alpha**2))


def _draw_galaxy(galaxy: GalaxyModel, band: str, psf: _Moffat) -> np.ndarray:
    """Sample the profile on cells centred on its cusp, then convolve and shift it by FFT."""
    n, flux = galaxy.sersic_n, galaxy.fluxes[band]
    b = special.gammaincinv(2 * n, 0.5)  # of the Sérsic profile exp(-b (r / rhalf) ** (1 / n))
    area = 2 * np.pi * galaxy.axis_ratio * galaxy.rhalf**2 * n * special.gamma(2 * n) / b ** (2 * n)
    max_exponent = max(
        special.gammainccinv(2 * n, _MAX_LOST_FLUX_FRACTION), np.log(flux / area / _MIN_INTENSITY)
    )
    radius_px = galaxy.rhalf * (max_exponent / b) ** n
    if galaxy.tail:
        dx, dy, sigma, _ = galaxy.tail.blobs.T
        radius_px = max(radius_px, np.max(np.hypot(dx, dy) + 4 * sigma))
    radius_cells = max(int(_OVERSAMPLING * radius_px) + 1, _REFINED_RADIUS_CELLS)
    profile = partial(_evaluate_profile, galaxy, band, b)
    cells = _compute_cell_means(profile, radius_cells, 1 / _OVERSAMPLING, level_count=int(n) + 2)
    cells *= flux / area / _OVERSAMPLING**2
    if galaxy.tail:
        cells += _draw_tail(galaxy.tail, band, radius_cells)

    padded_radius_px = int(radius_px + _compute_psf_radius(flux, psf) / 2 + 2)
    size_px = fft.next_fast_len(2 * padded_radius_px, real=True)
    size_cells = _OVERSAMPLING * size_px
    shift_y, shift_x = (
        _OVERSAMPLING * (size_px // 2 + centre - round(centre) + 0.5) - 0.5 - radius_cells
        for centre in (galaxy.y, galaxy.x)
    )
    modes = fft.rfft2(cells, (size_cells, size_cells))
    modes *= _compute_moffat_transform(size_cells, psf)
    modes *= np.exp(-2j * np.pi * shift_y * fft.fftfreq(size_cells)).astype(np.complex64)[:, None]
    modes *= np.exp(-2j * np.pi * shift_x * fft.rfftfreq(size_cells)).astype(np.complex64)
    return _sum_blocks(fft.irfft2(modes, (size_cells, size_cells)), _OVERSAMPLING)


def _evaluate_profile(
    galaxy: GalaxyModel, band: str, b: float, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Evaluate the Sérsic profile with its arms, normalised to 1 at the centre."""
    cos = np.float32(np.cos(galaxy.angle) / galaxy.rhalf)
    sin = np.float32(np.sin(galaxy.angle) / galaxy.rhalf)
    elongation = np.float32(1 / galaxy.axis_ratio)
    major, minor = x * cos + y * sin, y * (cos * elongation) - x * (sin * elongation)
    radius_squared = major**2 + minor**2 + np.float32(1e-20)
    log_radius = np.log(radius_squared) / 2
    intensity = np.exp(np.float32(-b) * np.exp(log_radius / np.float32(galaxy.sersic_n)))
    if arms := galaxy.arms:
        # Young stars and gas trace the arms, so their contrast is higher in blue bands and H-alpha.
        band_factor = 1.25 if band == "j0660" else (BANDS["r"].pivot / BANDS[band].pivot) ** 0.5
        contrast = np.float32(arms.contrast * band_factor)
        azimuth = np.arctan2(minor, major) - np.float32(arms.winding) * log_radius
        fundamental = np.cos(arms.arm_count * azimuth + np.float32(arms.phase))
        # The second harmonic narrows the arms.
        modulation = fundamental + 0.35 * (2 * fundamental**2 - 1)
        intensity *= 1 + contrast * radius_squared / (radius_squared + 0.25) * modulation
    return intensity


def _compute_cell_means(
    profile: Profile, radius_cells: int, cell_size_px: float, level_count: int
) -> np.ndarray:
    """Average `profile` over each cell of a square grid, refining the centre recursively."""
    coordinates = np.arange(-radius_cells, radius_cells + 1, dtype=np.float32) * cell_size_px
    means = profile(coordinates, coordinates[:, None])
    if level_count:
        core = slice(radius_cells - _REFINED_RADIUS_CELLS, radius_cells + _REFINED_RADIUS_CELLS + 1)
        refined_means = _compute_cell_means(
            profile, 3 * _REFINED_RADIUS_CELLS + 1, cell_size_px / 3, level_count - 1
        )
        means[core, core] = _sum_blocks(refined_means, 3) / 9
    return means


def _sum_blocks(image: np.ndarray, block_size: int) -> np.ndarray:
    row_sums = np.add.reduce([image[offset::block_size] for offset in range(block_size)])
    return np.add.reduce([row_sums[:, offset::block_size] for offset in range(block_size)])


def _draw_tail(tail: TailModel, band: str, radius_cells: int) -> np.ndarray:
    """Integrate the tail's Gaussian blobs over each cell."""
    dx, dy, sigma, flux_fraction = tail.blobs.T
    edges = (np.arange(-radius_cells, radius_cells + 2)[:, None] - 0.5) / _OVERSAMPLING
    y_integrals, x_integrals = (
        np.diff(special.ndtr((edges - offset) / sigma), axis=0) for offset in (dy, dx)
    )
    return (y_integrals * flux_fraction * tail.fluxes[band]) @ x_integrals.T


def _compute_moffat_transform(size_cells: int, psf: _Moffat) -> np.ndarray:
    """Return the real FFT of the PSF, with unit flux, on a square grid of cells."""
    scale = 2 * np.pi * _OVERSAMPLING * psf.alpha
    # The transform of an ellipse is the same ellipse, rotated by 90°.
    wavenumbers = psf._replace(angle=psf.angle + np.pi / 2).compute_squared_radii(
        scale * fft.rfftfreq(size_cells), scale * fft.fftfreq(size_cells)
    )
    np.sqrt(wavenumbers, out=wavenumbers)
    return np.interp(wavenumbers, *_tabulate_moffat_transform(psf.beta)).astype(np.float32)


@lru_cache(maxsize=32)
def _tabulate_moffat_transform(beta: float) -> tuple[np.ndarray, np.ndarray]:
    """Return kα, and the transform of a circular Moffat: 2 (kα/2)^ν K_ν(kα) / Γ(ν), ν = β - 1."""
    k_alpha = np.linspace(1e-4, 1, 1024) ** 2 * _MAX_MOFFAT_WAVENUMBER
    order = beta - 1
    return k_alpha, 2 * (k_alpha / 2) ** order * special.kv(order, k_alpha) / special.gamma(order)
