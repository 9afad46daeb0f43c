"""Distances from redshifts."""

from typing import Any

import numpy as np
from astropy import cosmology as astropy_cosmology
from astropy.cosmology import FLRW, FlatLambdaCDM

from splusdist.core.errors import InputError

DEFAULT_COSMOLOGY = FlatLambdaCDM(H0=70, Om0=0.3)
MIN_HUBBLE_FLOW_REDSHIFT = 0.001  # a smaller redshift does not constrain the distance
PECULIAR_VELOCITY_REDSHIFT = 0.001  # 300 km/s
SPEED_OF_LIGHT_KM_S = 299792.458
REDSHIFT_LIMITS = (-0.01, 8)  # of a value in a user's table
DISTANCE_LIMITS_MPC = (0.01, 1e5)
_GRID_REDSHIFTS = np.geomspace(MIN_HUBBLE_FLOW_REDSHIFT, 2 * REDSHIFT_LIMITS[1], 200)


def parse_cosmology(value: Any) -> FLRW:
    """Return the cosmology of `value`: an astropy one, its name, "H0,Om0" if flat, or None."""
    if value is None or isinstance(value, FLRW):
        return value or DEFAULT_COSMOLOGY
    names = astropy_cosmology.realizations.available
    for name in names:
        if name.lower() == str(value).lower():
            return getattr(astropy_cosmology, name)
    try:
        hubble_constant, matter_density = map(float, str(value).split(","))
    except ValueError:
        hubble_constant = matter_density = np.nan
    if not (30 <= hubble_constant <= 150 and 0 <= matter_density <= 1):
        raise InputError(
            f"cosmology is {value!r}: expected H0,Om0 of a flat universe, such as 70,0.3, or one "
            f"of {', '.join(names)}"
        )
    return FlatLambdaCDM(H0=hubble_constant, Om0=matter_density)


class DistanceTable:
    """Luminosity distances by interpolation, since astropy integrates most models row by row."""

    def __init__(self, cosmology: FLRW = DEFAULT_COSMOLOGY) -> None:
        from scipy.interpolate import CubicSpline

        distances_mpc = cosmology.luminosity_distance(_GRID_REDSHIFTS).to_value("Mpc")
        self._spline = CubicSpline(np.log(_GRID_REDSHIFTS), np.log(distances_mpc))

    def compute_distances(self, z: np.ndarray) -> np.ndarray:
        """Return luminosity distances in Mpc; NaN below `MIN_HUBBLE_FLOW_REDSHIFT`."""
        return np.exp(self._spline(_compute_log_redshifts(z)))

    def compute_log_slopes(self, z: np.ndarray) -> np.ndarray:
        """Return d ln(distance) / dz."""
        return self._spline(_compute_log_redshifts(z), 1) / np.maximum(z, MIN_HUBBLE_FLOW_REDSHIFT)


def compute_distance_modulus(distance_mpc: np.ndarray) -> np.ndarray:
    """Return m - M at the luminosity distance `distance_mpc`."""
    return 5 * np.log10(distance_mpc) + 25


def _compute_log_redshifts(z: np.ndarray) -> np.ndarray:
    return np.log(np.where(z >= MIN_HUBBLE_FLOW_REDSHIFT, z, np.nan))
