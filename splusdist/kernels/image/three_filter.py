"""The three-filter method for H-alpha (Pascual et al. 2007; Vilella-Rojo et al. 2015).

The *excess* is J0660 minus a weighted sum of r and i, all in nanomaggies.
"""

import numpy as np

from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT

NARROW_BAND = "j0660"

_AB_ZERO_POINT = 48.6
_SPEED_OF_LIGHT = 2.99792458e18  # Angstrom/s
# For the survey's curves T: α = ∫Tλ² / ∫Tλ in Angstrom, and β = λT / ∫Tλ at 6562.8 Angstrom.
_ALPHA = {"r": 6295.68, NARROW_BAND: 6614.31, "i": 7709.95}
_BETA = {"r": 7.5655e-4, NARROW_BAND: 6.6096e-3}
R_WEIGHT = (_ALPHA[NARROW_BAND] - _ALPHA["i"]) / (_ALPHA["r"] - _ALPHA["i"])
# Angstrom. It exceeds the filter's width, because r contains the line too.
EFFECTIVE_WIDTH = 1 / (_BETA[NARROW_BAND] - R_WEIGHT * _BETA["r"])
_NANOMAGGY_FLUX_DENSITY = (  # erg/s/cm²/Angstrom
    10 ** (-0.4 * (NANOMAGGY_ZERO_POINT + _AB_ZERO_POINT))
    * _SPEED_OF_LIGHT
    / BANDS[NARROW_BAND].pivot ** 2
)

# The continuum is linear in f_λ.
CONTINUUM_WEIGHTS = {
    band: weight * (BANDS[NARROW_BAND].pivot / BANDS[band].pivot) ** 2
    for band, weight in (("r", R_WEIGHT), ("i", 1 - R_WEIGHT))
}
# erg/s/cm² of H-alpha + [NII] per nanomaggy of excess
LINE_FLUX = EFFECTIVE_WIDTH * _NANOMAGGY_FLUX_DENSITY


def compute_equivalent_width(excess: np.ndarray, narrow_flux: np.ndarray) -> np.ndarray:
    """Return the observed equivalent width in Angstrom; NaN where the continuum is not positive.

    `excess` and the J0660 flux `narrow_flux` must have the same unit.
    """
    continuum = narrow_flux - _BETA[NARROW_BAND] * EFFECTIVE_WIDTH * excess
    return EFFECTIVE_WIDTH * excess / np.where(continuum > 0, continuum, np.nan)
