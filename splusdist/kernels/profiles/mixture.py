"""A Sérsic profile as a mixture of Gaussians, so that convolution is an addition of variances.

The method is that of Hogg & Lang 2013. The widths and weights are fitted here, on first use.
"""

import math
from functools import cache

import numpy as np
from scipy.special import gammainc, gammaincinv

from splusdist.kernels.jit import Vector

N_MIN, N_MAX = 0.3, 10.0

_COMPONENT_COUNT = 14
_NODE_COUNT = 96  # of the table in ln n
_LOG_N_STEP = math.log(N_MAX / N_MIN) / (_NODE_COUNT - 1)
_RADIUS_COUNT = 120
_OUTER_E_FOLDS = 8  # below I(Re)
_SIGMA_LIMIT = 30  # Re
_BRIGHTNESS_FLOOR = 0.02  # times I(Re) / n²
_RIDGE_WEIGHT = 0.003  # suppresses ringing


def compute_amplitude_per_flux(n: float) -> float:
    """Return I(Re) of a circular profile with flux 1 and Re = 1 (Graham & Driver 2005)."""
    b = float(gammaincinv(2 * n, 0.5))
    return math.exp(2 * n * math.log(b) - b - math.lgamma(2 * n)) / (2 * math.pi * n)


def _fit_mixture(n: float) -> Vector:
    """Return (2, component) flux fractions and variances for Sérsic index `n`."""
    b = gammaincinv(2 * n, 0.5)
    # An empirical range of widths, in Re.
    min_sigma = 0.004 + 0.28 * math.exp(-2.9 * (n - N_MIN))
    outer_radius = (1 + _OUTER_E_FOLDS / b) ** n
    outer_sigma = 0.6 + outer_radius * math.sqrt(n / (b + _OUTER_E_FOLDS))
    max_sigma = 1 / (1 / outer_sigma + 1 / _SIGMA_LIMIT)
    variances = np.geomspace(min_sigma, max_sigma, _COMPONENT_COUNT) ** 2

    r = np.geomspace(1.5 * min_sigma, 2.5 * max_sigma, _RADIUS_COUNT)[:, None]
    amplitude = compute_amplitude_per_flux(n)
    brightness = amplitude * np.exp(-b * (r ** (1 / n) - 1))
    enclosed_flux = gammainc(2 * n, b * r ** (1 / n))
    # Minimise the relative errors of the brightness and of the enclosed flux.
    scale = brightness + amplitude * _BRIGHTNESS_FLOOR / n**2
    gaussians = np.exp(-0.5 * r**2 / variances)
    design = [gaussians / (2 * np.pi * variances * scale), (1 - gaussians) / enclosed_flux]
    targets = [brightness / scale, np.ones_like(r)]
    weights = np.linalg.lstsq(
        np.vstack([*design, _RIDGE_WEIGHT * np.eye(_COMPONENT_COUNT)]),
        np.vstack([*targets, np.zeros((_COMPONENT_COUNT, 1))]),
    )[0]
    return np.stack([weights[:, 0], variances])


@cache
def _build_table() -> Vector:
    return np.stack([_fit_mixture(n) for n in np.geomspace(N_MIN, N_MAX, _NODE_COUNT)])


def interpolate_mixture(log_n: float) -> tuple[Vector, Vector]:
    """Interpolate the mixture for the Sérsic index exp(`log_n`).

    Returns
    -------
    mixture
        (2, component): flux fractions, and variances in Re².
    derivative
        (2, component): its derivative with respect to ln n.
    """
    position = (log_n - math.log(N_MIN)) / _LOG_N_STEP
    node = min(max(int(position), 0), _NODE_COUNT - 2)
    table = _build_table()
    difference = table[node + 1] - table[node]
    return table[node] + (position - node) * difference, difference / _LOG_N_STEP
