"""The transmission curves of the twelve bands. Wavelengths are in Angstrom.

Each is a least-squares fit of six parameters to the S-PLUS collaboration's curve, as distributed
with s-cubes (github.com/elacerda/s-cubes). Narrow telluric bands are not modelled.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

_WAVELENGTHS = np.arange(2800.0, 12500.0)


class FilterShape(NamedTuple):
    """A parabolic plateau between two Gaussian edges."""

    blue_edge: float  # the wavelength at half height
    blue_sigma: float
    red_edge: float
    red_sigma: float
    rise: float  # of the plateau from edge to edge, relative to its middle
    curvature: float


FILTER_SHAPES = {
    "u": FilterShape(3224.3, 16.4, 3738.0, 27.0, 1.287, 0.404),
    "j0378": FilterShape(3690.1, 7.5, 3845.8, 9.7, 0.395, 0.032),
    "j0395": FilterShape(3888.1, 10.8, 3990.9, 11.2, 0.130, 0.103),
    "j0410": FilterShape(3991.5, 9.0, 4194.1, 11.7, 0.137, -0.038),
    "j0430": FilterShape(4190.5, 9.7, 4392.0, 13.1, 0.060, 0.129),
    "g": FilterShape(3958.9, 43.9, 5533.4, 49.3, 0.239, -0.581),
    "j0515": FilterShape(5028.7, 8.8, 5236.6, 10.7, 0.042, -0.088),
    "r": FilterShape(5496.4, 78.3, 6988.2, 64.5, 0.186, -0.429),
    "j0660": FilterShape(6540.7, 11.2, 6687.2, 11.2, 0.006, 0.082),
    "i": FilterShape(6943.7, 107.0, 8454.3, 94.9, -0.110, 0.089),
    "j0861": FilterShape(8406.8, 25.4, 8819.3, 27.6, -0.140, 0.003),
    "z": FilterShape(8303.1, 179.9, 10198.0, 600.0, -1.583, 0.447),
}


def compute_transmission(band: str, wavelength: np.ndarray) -> np.ndarray:
    """Return the transmission of `band`, relative to the middle of its plateau."""
    shape = FILTER_SHAPES[band]
    offset = (wavelength - shape.blue_edge) / (shape.red_edge - shape.blue_edge) - 0.5
    plateau = np.maximum(1 + shape.rise * offset + shape.curvature * offset**2, 0)
    blue_taper = ndtr((wavelength - shape.blue_edge) / shape.blue_sigma)
    return plateau * blue_taper * ndtr((shape.red_edge - wavelength) / shape.red_sigma)


def compute_line_response(band: str, wavelength: np.ndarray) -> np.ndarray:
    """Return a unit-flux line's contribution to the band's mean f_λ, for a photon counter."""
    return wavelength * compute_transmission(band, wavelength) / _integrate_response(band)


@cache
def _integrate_response(band: str) -> float:
    return float(_WAVELENGTHS @ compute_transmission(band, _WAVELENGTHS))
