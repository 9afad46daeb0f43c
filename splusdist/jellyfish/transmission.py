"""The fraction of H-alpha + [NII] that the three-filter method recovers at each redshift."""

import numpy as np
from scipy.optimize import brentq

from splusdist.core.filters import compute_line_response
from splusdist.core.spectra import HALPHA_WAVELENGTH, NII_LINES, SII_LINES
from splusdist.kernels.image.three_filter import EFFECTIVE_WIDTH, NARROW_BAND, R_WEIGHT

TYPICAL_NII_RATIO = 0.3  # both lines over H-alpha
_NII_RATIO_ERROR = 0.15
_REDSHIFT_ERROR = 5e-4  # 150 km/s: the gas's rotation, and the wavelength of the filter's edge
_MIN_TRANSMISSION = 0.5
_CENTRAL_REDSHIFT, _SEARCH_RADIUS = 0.007, 0.02


def compute_line_transmission(
    z: np.ndarray | float, nii_ratio: np.ndarray | float = TYPICAL_NII_RATIO
) -> np.ndarray:
    """Return the measured H-alpha + [NII] flux over the true one.

    Each line adds to J0660 by its transmission there. It also adds to r and i, from which it is
    subtracted as continuum, as is [SII].
    """

    def sum_responses(lines: dict[float, float]) -> np.ndarray:
        wavelengths = np.multiply.outer(1 + np.asarray(z), list(lines))
        weights = {NARROW_BAND: 1, "r": -R_WEIGHT, "i": R_WEIGHT - 1}
        responses = (
            weight * compute_line_response(band, wavelengths) for band, weight in weights.items()
        )
        return EFFECTIVE_WIDTH * sum(responses) @ np.array(list(lines.values()))

    response = sum_responses({HALPHA_WAVELENGTH: 1.0} | SII_LINES)
    return (response + nii_ratio * sum_responses(NII_LINES)) / (1 + nii_ratio)


def compute_transmission_error(z: np.ndarray, nii_ratio: np.ndarray) -> np.ndarray:
    """Return the relative 1σ error of `compute_line_transmission`. It vanishes on the plateau."""
    half_ranges = [
        compute_line_transmission(z + z_step, nii_ratio + ratio_step) / 2
        - compute_line_transmission(z - z_step, nii_ratio - ratio_step) / 2
        for z_step, ratio_step in ((_REDSHIFT_ERROR, 0), (0, _NII_RATIO_ERROR))
    ]
    return np.hypot(*half_ranges) / compute_line_transmission(z, nii_ratio)


def _find_redshift_limit(direction: int) -> float:
    return brentq(
        lambda z: compute_line_transmission(z) - _MIN_TRANSMISSION,
        _CENTRAL_REDSHIFT,
        _CENTRAL_REDSHIFT + direction * _SEARCH_RADIUS,
    )


# The redshifts between which at least half of the flux is recovered.
REDSHIFT_RANGE = (_find_redshift_limit(-1), _find_redshift_limit(1))
