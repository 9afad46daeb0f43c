"""Galactic extinction of each band, in magnitudes for E(B-V) = 1 (Fitzpatrick, Rv = 3.1)."""

from splusdist.core.bands import BANDS

_R_V = 3.1  # A_V / E(B-V)
# A_band / A_V, in the order of BANDS.
_RATIOS_TO_V = (1.610, 1.518, 1.459, 1.403, 1.334, 1.199, 1.098, 0.864, 0.798, 0.648, 0.539, 0.512)
EXTINCTION = {band: _R_V * ratio for band, ratio in zip(BANDS, _RATIOS_TO_V, strict=True)}
