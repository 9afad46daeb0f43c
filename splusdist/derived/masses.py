"""Stellar masses from g - i and the absolute magnitude in i (Taylor et al. 2011, eq. 8)."""

import numpy as np

_COLOUR_SLOPE, _MAGNITUDE_SLOPE = 0.7, -0.4
_SCATTER_DEX = 0.1


def compute_log_mass(colour: np.ndarray, abs_mag_i: np.ndarray) -> np.ndarray:
    """Return log10(M / M☉) for a Chabrier IMF, from dereddened AB magnitudes."""
    return 1.15 + _COLOUR_SLOPE * colour + _MAGNITUDE_SLOPE * abs_mag_i


def compute_log_mass_error(
    colour_err: np.ndarray, abs_mag_err_i: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the error in dex, from the two inputs' errors and `covariance`, and the scatter."""
    return np.sqrt(
        _SCATTER_DEX**2
        + (_COLOUR_SLOPE * colour_err) ** 2
        + (_MAGNITUDE_SLOPE * abs_mag_err_i) ** 2
        + 2 * _COLOUR_SLOPE * _MAGNITUDE_SLOPE * covariance
    )
