"""How an image differs from its header's conditions: an uneven sky and a varying PSF."""

from typing import NamedTuple

import numpy as np

from splusdist.core.bands import BANDS

# A smaller field gets the central part of the patterns: its few stars could not constrain them all.
_MIN_PATTERN_SIZE_PX = 1024
# Each range applies where the pattern's coordinates, which are 0 at the centre, reach ±1.
_SKY_GRADIENT_SIGMA = 0.3, 0.8
_SKY_CURVATURE_SIGMA = -0.5, 0.5
_FWHM_GRADIENT = 0.04, 0.12  # relative to the FWHM at the centre
_FWHM_CURVATURE = 0.0, 0.04  # the optics are sharpest on their axis
_MEAN_ELLIPTICITY = 0.02, 0.05
_ELLIPTICITY_GRADIENT = 0.01, 0.03
_HEADER_FWHM_ERROR = 0.03, 0.1  # relative, of either sign


class PsfShape(NamedTuple):
    """The local PSF, relative to a circular one."""

    fwhm_ratio: float = 1.0  # of the geometric mean of its axes
    ellipticity: float = 0.0  # 1 - b/a
    angle: float = 0.0  # of the major axis, in radians from +x


class BandDefects(NamedTuple):
    """Polynomials in u and v, which are x and y scaled to [-1, 1]. The defaults are no defects."""

    size_px: int
    sky_terms: tuple[float, ...] = (0, 0, 0, 0, 0)  # of u, v, u², uv and v², in sky σ
    fwhm_terms: tuple[float, ...] = (0, 0, 0)  # of u, v and u² + v²
    ellipticity_terms: tuple[complex, ...] = (0, 0, 0)  # of 1, u and v, as (1 - b/a) exp(2iθ)
    header_fwhm_ratio: float = 1.0  # to the true FWHM at the centre

    def compute_sky(self, rows: slice) -> np.ndarray:
        """Return the float32 (y, x) residual sky of `rows`, in sky σ. It is 0 at the centre."""
        u = self._scale_coordinate(np.arange(self.size_px, dtype=np.float32))
        v = u[rows, None]
        term_u, term_v, term_uu, term_uv, term_vv = map(float, self.sky_terms)
        return (term_u + term_uu * u + term_uv * v) * u + (term_v + term_vv * v) * v

    def compute_psf_shape(self, x: float, y: float) -> PsfShape:
        """Return the shape of the PSF at the pixel position (x, y)."""
        u, v = self._scale_coordinate(np.array([x, y]))
        ellipticity = np.dot(self.ellipticity_terms, (1, u, v))
        fwhm_ratio = 1 + np.dot(self.fwhm_terms, (u, v, u**2 + v**2))
        return PsfShape(fwhm_ratio, abs(ellipticity), np.angle(ellipticity) / 2)

    def _scale_coordinate(self, pixels: np.ndarray) -> np.ndarray:
        return (2 * pixels - (self.size_px - 1)) / max(self.size_px, _MIN_PATTERN_SIZE_PX)


def sample_defects(rng: np.random.Generator, size_px: int) -> dict[str, BandDefects]:
    """Sample the defects of a square field. Its bands are separate exposures, so independent."""
    return {band: _sample_band_defects(rng, size_px) for band in BANDS}


def _sample_band_defects(rng: np.random.Generator, size_px: int) -> BandDefects:
    def sample_vector(length_range: tuple[float, float]) -> complex:
        return rng.uniform(*length_range) * np.exp(2j * np.pi * rng.uniform())

    sky_gradient, fwhm_gradient = sample_vector(_SKY_GRADIENT_SIGMA), sample_vector(_FWHM_GRADIENT)
    ellipticity_ranges = _MEAN_ELLIPTICITY, _ELLIPTICITY_GRADIENT, _ELLIPTICITY_GRADIENT
    return BandDefects(
        size_px,
        sky_terms=(sky_gradient.real, sky_gradient.imag, *rng.uniform(*_SKY_CURVATURE_SIGMA, 3)),
        fwhm_terms=(fwhm_gradient.real, fwhm_gradient.imag, rng.uniform(*_FWHM_CURVATURE)),
        ellipticity_terms=tuple(map(sample_vector, ellipticity_ranges)),
        header_fwhm_ratio=1 + rng.choice([-1, 1]) * rng.uniform(*_HEADER_FWHM_ERROR),
    )
