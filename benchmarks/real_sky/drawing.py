"""Drawing fields with GalSim at S-PLUS depth, independently of splusdist.

Pixels are nanomaggies, positions are 0-based pixels, lengths are arcsec, and angles are radians
from +x.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import galsim
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from benchmarks.mocks import BETA, GAIN, PIXEL_SCALE, SKY_SIGMA, compute_flux, draw_resampled_noise

SATURATION = 580.0  # nanomaggies per pixel, which a star reaches at about r = 13
SEEING_RATIO = {"g": 1.07, "r": 1.0, "i": 0.95}  # FWHM relative to r
STAR_RADIUS_PX = 32  # where a star of r = 11 is below 0.05 sky σ
STAR_PHASE_COUNT = 8  # stars are drawn at multiples of 1/8 pixel, so that they share stamps
GALAXY_RADIUS_RHALF = 16  # the half-width of a galaxy's stamp
_GS_PARAMS = galsim.GSParams(maximum_fft_size=16384)


class Seeing(NamedTuple):
    """A Moffat PSF in r. `fwhm` is the geometric mean of the axes, and `ellip` is 1 - b/a."""

    fwhm: float = 1.4
    ellip: float = 0.0
    theta: float = 0.0


class Star(NamedTuple):
    x: float
    y: float
    mag: float
    g_i: float


class Galaxy(NamedTuple):
    """A Sérsic profile. `mag` is its total in r, and `rhalf` the semi-major axis."""

    x: float
    y: float
    mag: float
    g_i: float
    n: float
    rhalf: float
    ellip: float
    theta: float


@dataclass(frozen=True)
class Scene:
    """The truth of a field. Scenes with the same `noise_seed` and `shape` have the same noise."""

    shape: tuple[int, int]
    galaxies: list[Galaxy]
    stars: list[Star]
    noise_seed: int
    bands: str = "gri"
    get_seeing: Callable[[float, float], Seeing] = field(default=lambda x, y: Seeing())
    header_fwhm: float = Seeing().fwhm
    sky: np.ndarray | float = 0.0  # the residual sky, in sky σ


def draw_band(scene, band):
    """Return the float32 image of one band of `scene`, with sky, noise and saturation."""
    model = np.zeros(scene.shape)
    for source in (*scene.galaxies, *scene.stars):
        seeing = scene.get_seeing(source.x, source.y)
        seeing = seeing._replace(fwhm=seeing.fwhm * SEEING_RATIO[band])
        x, y = round(source.x), round(source.y)
        if isinstance(source, Galaxy):
            stamp = _draw_galaxy(source, seeing)
        else:
            phases = np.round(np.multiply((source.x - x, source.y - y), STAR_PHASE_COUNT))
            stamp = _draw_star(seeing, *phases / STAR_PHASE_COUNT)
        _add_stamp(model, stamp * compute_flux(source.mag, source.g_i, band), x, y)
    noise = draw_resampled_noise(np.random.default_rng([scene.noise_seed, ord(band)]), scene.shape)
    noise *= np.sqrt(SKY_SIGMA[band] ** 2 + np.maximum(model, 0) / GAIN[band])
    return np.minimum(model + noise + scene.sky * SKY_SIGMA[band], SATURATION).astype(np.float32)


def write_scene(scene, output_directory):
    """Write one calibrated FITS image per band of `scene`."""
    for band in scene.bands:
        fwhm = scene.header_fwhm * SEEING_RATIO[band]
        cards = {"GAIN": GAIN[band], "SATURATE": SATURATION, "FWHMMEAN": fwhm, "FWHMBETA": BETA}
        write_image(output_directory, draw_band(scene, band), band, PIXEL_SCALE, cards)


def write_image(output_directory, image, band, pixel_scale, cards):
    """Write `image`, in nanomaggies, with a WCS and the header `cards`."""
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [30.0, -20.0]
    wcs.wcs.cdelt = [-pixel_scale / 3600, pixel_scale / 3600]
    header = wcs.to_header()
    header.update(OBJECT="SCENE-0001", FILTER=band.upper(), MAGZP=22.5, **cards)
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    fits.writeto(Path(output_directory, f"SCENE-0001_{band.upper()}.fits"), image, header)


def _build_psf(seeing):
    psf = galsim.Moffat(BETA, fwhm=seeing.fwhm)
    return psf.shear(q=1 - seeing.ellip, beta=seeing.theta * galsim.radians)


@lru_cache(maxsize=1024)  # variants of a scene share their galaxies
def _draw_galaxy(galaxy, seeing):
    axis_ratio = 1 - galaxy.ellip
    profile = galsim.Sersic(galaxy.n, half_light_radius=galaxy.rhalf * np.sqrt(axis_ratio))
    profile = profile.shear(q=axis_ratio, beta=galaxy.theta * galsim.radians)
    radius = max(round(GALAXY_RADIUS_RHALF * galaxy.rhalf / PIXEL_SCALE), STAR_RADIUS_PX)
    offset = galaxy.x - round(galaxy.x), galaxy.y - round(galaxy.y)
    convolved = galsim.Convolve(profile, _build_psf(seeing), gsparams=_GS_PARAMS)
    return _draw_stamp(convolved, radius, offset)


@lru_cache(maxsize=1024)
def _draw_star(seeing, offset_x, offset_y):
    return _draw_stamp(_build_psf(seeing), STAR_RADIUS_PX, (offset_x, offset_y))


def _draw_stamp(profile, radius, offset):
    size = 2 * radius + 1
    return profile.drawImage(nx=size, ny=size, scale=PIXEL_SCALE, offset=offset).array


def _add_stamp(image, stamp, x, y):
    """Add the part of `stamp`, centred on the pixel (x, y), that overlaps `image`."""
    y0, x0 = y - len(stamp) // 2, x - len(stamp) // 2
    view = image[max(y0, 0) : y0 + len(stamp), max(x0, 0) : x0 + len(stamp)]
    view += stamp[max(-y0, 0) :, max(-x0, 0) :][: view.shape[0], : view.shape[1]]
