"""1σ errors of the Petrosian and half-light radii, concentration, Gini and M20.

They are the scatter between exposures, by linear propagation of each pixel's noise, of the sky
level, and of the apertures that depend on both. They omit the bias that noise causes.
"""

import math

import numpy as np

from splusdist.kernels.image.apertures import Ellipse, Moments
from splusdist.kernels.image.regions import find_bounding_box
from splusdist.kernels.jit import Image, Mask, kernel
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import CAS_EXTENT, GalaxyGeometry
from splusdist.kernels.morphometry.gini_m20 import BRIGHTEST_FRACTION
from splusdist.kernels.morphometry.radius_errors import (
    CurveNoise,
    RadiusError,
    compute_elongation_error,
    compute_ratio_error,
)

_ISOPHOTE_EDGES = np.array([0.5, 0.7, 1.0])  # times rmax: two annuli that give the scale length
# The error of rmax in scale lengths is this over ln(pixels on the isophote), since it is an extreme
# value. Measured on simulations.
_ISOPHOTE_ERROR = 1.2
_MIN_ISOPHOTE_SLOPE = 1.5  # of -d ln I / d ln r
_AREA_ERROR_FACTOR = 2.3  # d ln area / d ln Rp of the Gini segment, plus its irregular border
_LOGISTIC_SLOPE = 1.7  # makes the logistic function approximate the normal distribution
_MAX_SWAP_SIGMAS = 5
_ROUNDING_VARIANCE = 1 / 12  # of the number of brightest pixels, which is an integer


def measure_errors(
    galaxy: GalaxyGeometry, noise: CurveNoise, gini_segment: Mask, values: QuantityValues
) -> QuantityValues:
    """Return `<quantity>_err` for the `values` that were measured on `galaxy`."""
    errors = {}
    # At a fixed area, the semi-major axis is proportional to the square root of the elongation.
    shape_errors = {"circ": 0.0, "ellip": compute_elongation_error(galaxy, noise) / 2}
    petrosian_errors = {}
    for name, ellipse in (("circ", galaxy.centre), ("ellip", galaxy.ellipse)):
        rpetro, rhalf, rmax = (values[f"{kind}_{name}"] for kind in ("rpetro", "rhalf", "rmax"))
        error = petrosian_errors[name] = noise.compute_petrosian_error(ellipse, rpetro)
        errors[f"rpetro_{name}_err"] = rpetro * math.hypot(*error, shape_errors[name])
        rmax_error = _compute_isophote_error(galaxy, ellipse, rmax)
        variance = noise.compute_log_covariance(ellipse, [rhalf], rmax, rmax_error).item()
        errors[f"rhalf_{name}_err"] = rhalf * math.sqrt(abs(variance) + shape_errors[name] ** 2)

    radii = [values[name] for name in ("r20", "r50", "r80")]
    covariance = noise.compute_log_covariance(
        galaxy.centre, radii, CAS_EXTENT * galaxy.rpetro_circ, petrosian_errors["circ"]
    )
    errors["r50_err"] = radii[1] * math.sqrt(abs(covariance[1, 1]))
    errors["concentration_err"] = 5 * compute_ratio_error(covariance, 0, 2)
    return errors | _compute_gini_m20_errors(galaxy, noise, gini_segment, petrosian_errors["ellip"])


def _compute_isophote_error(galaxy: GalaxyGeometry, ellipse: Ellipse, rmax: float) -> RadiusError:
    """Return the error of the distance to the farthest pixel above the sky's 1σ."""
    fluxes, areas = galaxy.growth_curve.measure_curve(ellipse, rmax * _ISOPHOTE_EDGES).tolist()
    inner, outer = (
        (fluxes[k + 1] - fluxes[k]) / max(areas[k + 1] - areas[k], 1e-9) for k in (0, 1)
    )
    slope = 4 * math.log(inner / outer) if inner > outer > 0 else 0.0
    error = _ISOPHOTE_ERROR / math.log(2 * math.pi * max(rmax, 1))
    return RadiusError(error / max(slope, _MIN_ISOPHOTE_SLOPE))


def _compute_gini_m20_errors(
    galaxy: GalaxyGeometry, noise: CurveNoise, segment: Mask, radius_error: RadiusError
) -> QuantityValues:
    box = find_bounding_box(segment)
    image, segment = np.ascontiguousarray(galaxy.image[box]), np.ascontiguousarray(segment[box])
    moments = Moments.from_image(image, segment)
    if not moments.flux > 0:
        return {}
    values, variances, squared_radii, is_border = _collect_pixels(
        image, np.ascontiguousarray(noise.variance[box]), segment, moments.x, moments.y
    )
    order = np.argsort(np.abs(values))
    pixels = values[order], variances[order], squared_radii[order], is_border[order]
    errors, correlation = {}, galaxy.cutout.sky.correlation
    for name, linearise in (("gini", _linearise_gini), ("m20", _linearise_m20)):
        variance, by_sky, by_log_area = linearise(*pixels, correlation)
        sky_shift = by_sky * noise.sky_error + 2 * by_log_area * radius_error.sky
        variance += sky_shift**2 + (by_log_area * _AREA_ERROR_FACTOR * radius_error.noise) ** 2
        errors[f"{name}_err"] = math.sqrt(abs(variance))
    return errors


@kernel
def _collect_pixels(
    image: Image, variance: Image, segment: Mask, x0: float, y0: float
) -> tuple[Image, Image, Image, Mask]:
    """Return the segment's values, variances, squared distances from (x0, y0) and border mask."""
    (ny, nx), count = image.shape, 0
    columns, is_border = np.empty((3, image.size), np.float32), np.empty(image.size, np.bool_)
    for y in range(ny):
        for x in range(nx):
            if segment[y, x]:
                columns[0, count], columns[1, count] = image[y, x], variance[y, x]
                columns[2, count] = (x - x0) ** 2 + (y - y0) ** 2
                is_inside = 0 < y < ny - 1 and 0 < x < nx - 1
                is_inside = is_inside and segment[y - 1, x] and segment[y + 1, x]
                is_border[count] = not (is_inside and segment[y, x - 1] and segment[y, x + 1])
                count += 1
    return columns[0, :count], columns[1, :count], columns[2, :count], is_border[:count]


@kernel
def _linearise_gini(
    values: Image, variances: Image, squared_radii: Image, is_border: Mask, correlation: float
) -> tuple[float, float, float]:
    """Return G's variance, and its derivatives by the sky level and by ln area.

    The pixels are in ascending order of absolute value.
    """
    n, total, gini = values.size, 0.0, 0.0
    for i in range(n):
        total += abs(values[i])
        gini += ((2 * i + 1) / n - 1) * abs(values[i])
    gini /= total
    variance = by_sky = by_border = cumulative = 0.0
    for i in range(n):
        value, rank = abs(values[i]), (2 * i + 1) / n - 1
        derivative = (rank - gini) / total
        variance += correlation * variances[i] * derivative**2
        by_sky += derivative if values[i] > 0 else -derivative
        cumulative += value
        if is_border[i]:  # the change of G if this pixel is duplicated, times n
            mean_difference = rank * value + (total - 2 * cumulative + value) / n
            by_border += n * (mean_difference - gini * value) / total - gini
    return variance, by_sky, by_border / is_border.sum()


@kernel
def _linearise_m20(
    values: Image, variances: Image, squared_radii: Image, is_border: Mask, correlation: float
) -> tuple[float, float, float]:
    """Return the same as `_linearise_gini`, for M20.

    Noise also exchanges pixels across the threshold of the brightest 20%.
    """
    n, flux, moment = values.size, 0.0, 0.0
    for i in range(n):
        flux += values[i]
        moment += values[i] * squared_radii[i]
    first, bright_flux, bright_moment = n, 0.0, 0.0
    while first > 0 and bright_flux <= BRIGHTEST_FRACTION * flux:
        first -= 1
        bright_flux += values[first]
        bright_moment += values[first] * squared_radii[first]
    threshold, sigma = values[first], math.sqrt(variances[first])

    # Moments of the squared radius, weighted by the variance p (1 - p) of each pixel's membership.
    weight_sum = mean = mean_square = 0.0
    for i in range(n):
        distance = abs(values[i] - threshold) / sigma
        if distance < _MAX_SWAP_SIGMAS:
            p = 1 / (1 + math.exp(_LOGISTIC_SLOPE * distance))
            weight_sum += p * (1 - p)
            mean += p * (1 - p) * squared_radii[i]
            mean_square += p * (1 - p) * squared_radii[i] ** 2
    mean /= weight_sum
    swap_variance = mean_square - weight_sum * mean**2
    swap_variance += min(weight_sum, _ROUNDING_VARIANCE) * mean**2
    swap_variance *= (threshold / bright_moment) ** 2

    variance = by_sky = by_border = 0.0
    for i in range(n):
        by_bright = BRIGHTEST_FRACTION * mean + (squared_radii[i] - mean if i >= first else 0.0)
        derivative = by_bright / bright_moment - squared_radii[i] / moment
        variance += correlation * variances[i] * derivative**2
        by_sky += derivative
        by_border += is_border[i] * n * values[i] * derivative
    scale = 1 / math.log(10)
    return (
        (variance + swap_variance) * scale**2,
        by_sky * scale,
        by_border * scale / is_border.sum(),
    )
