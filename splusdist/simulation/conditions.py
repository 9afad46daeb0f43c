"""Observing conditions of each band (zero point, depth, seeing), and the resulting noise."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d

from splusdist.core.bands import NANOMAGGY_ZERO_POINT

PIXEL_SCALE = 0.55  # arcsec
EXPOSURE_COUNT = 3

# Applied along each axis, this gives white noise the autocorrelation of the survey's
# Lanczos-resampled coadds: 0.115, -0.078 and 0.03 at lags of 1, 2 and 3 pixels.
_RESAMPLING_KERNEL = np.array([0.018, -0.043, 0.061, 1.0, 0.061, -0.043, 0.018])
_RESAMPLING_KERNEL /= np.linalg.norm(_RESAMPLING_KERNEL)


class BandConditions(NamedTuple):
    """The conditions of one band of one field. Levels are in ADU/s, like the survey's pixels."""

    zero_point: float
    sky_sigma: float
    sky_residual: float  # after the survey's sky subtraction, in units of sky_sigma
    fwhm: float  # arcsec
    beta: float
    gain: float
    saturation: float
    exposure: float  # seconds

    @property
    def nanomaggy(self) -> float:
        """One nanomaggy in ADU/s."""
        return 10 ** (0.4 * (self.zero_point - NANOMAGGY_ZERO_POINT))


# The levels are those of the field STRIPE82-0002; the seeing is the survey's median.
TYPICAL_CONDITIONS = {
    "u": BandConditions(20.88, 0.015, 0.07, 1.77, 2.9, 650, 283, 681),
    "j0378": BandConditions(20.07, 0.011, 0.12, 1.72, 2.8, 633, 292, 660),
    "j0395": BandConditions(20.11, 0.018, 0.12, 1.68, 2.8, 338, 545, 354),
    "j0410": BandConditions(21.12, 0.041, 0.11, 1.65, 2.8, 169, 1089, 177),
    "j0430": BandConditions(21.26, 0.044, 0.12, 1.62, 2.8, 164, 1127, 171),
    "g": BandConditions(23.61, 0.131, 0.07, 1.56, 3.0, 95, 1946, 99),
    "j0515": BandConditions(21.54, 0.048, 0.11, 1.51, 2.8, 175, 1053, 183),
    "r": BandConditions(23.60, 0.149, 0.01, 1.41, 3.2, 115, 1604, 120),
    "j0660": BandConditions(21.11, 0.017, 0.07, 1.39, 3.3, 833, 221, 870),
    "i": BandConditions(23.41, 0.185, 0.04, 1.32, 3.2, 132, 1393, 138),
    "j0861": BandConditions(21.67, 0.083, 0.03, 1.28, 3.2, 229, 801, 240),
    "z": BandConditions(22.88, 0.213, 0.01, 1.26, 3.0, 160, 1140, 168),
}


def sample_conditions(rng: np.random.Generator) -> dict[str, BandConditions]:
    """Sample one field's conditions: a common seeing factor, and independent scatter by band."""
    seeing_factor = rng.lognormal(0, 0.1)
    return {
        band: typical._replace(
            zero_point=round(typical.zero_point + rng.normal(0, 0.08), 3),
            sky_sigma=typical.sky_sigma * rng.lognormal(0, 0.08),
            sky_residual=typical.sky_residual * rng.uniform(0.5, 1.5),
            fwhm=round(max(1.0, typical.fwhm * seeing_factor * rng.lognormal(0, 0.08)), 3),
            beta=round(typical.beta + rng.uniform(-0.4, 0.6), 3),
        )
        for band, typical in TYPICAL_CONDITIONS.items()
    }


def simulate_exposure(
    flux: np.ndarray,
    conditions: BandConditions,
    rng: np.random.Generator,
    coverage: np.ndarray | float = 1.0,
    sky_variation: np.ndarray | float = 0.0,
) -> np.ndarray:
    """Add correlated sky and shot noise, the sky residual and saturation to a noise-free image.

    Parameters
    ----------
    flux : (y, x) array
        In nanomaggies.
    coverage : (y, x) array or float
        The fraction of the exposures that cover each pixel.
    sky_variation : (y, x) array or float
        Added to `conditions.sky_residual`, in units of `conditions.sky_sigma`.

    Returns
    -------
    (y, x) array
        In ADU/s; 0 where `coverage` is 0.
    """
    noise = rng.standard_normal(flux.shape, dtype=np.float32)
    for axis in (0, 1):
        noise = correlate1d(noise, _RESAMPLING_KERNEL, axis, mode="wrap")
    signal = flux * conditions.nanomaggy
    variance = conditions.sky_sigma**2 + np.maximum(signal, 0) / conditions.gain
    signal += noise * np.sqrt(variance / np.maximum(coverage, 1 / EXPOSURE_COUNT))
    signal += (conditions.sky_residual + sky_variation) * conditions.sky_sigma
    return np.where(np.greater(coverage, 0), np.minimum(signal, conditions.saturation), 0)
