"""The catalogue's quantities, with propagated errors, from the fits of one galaxy."""

import math

import numpy as np

from splusdist.core import quantities
from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.jit import Vector
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.photometry import compute_magnitude
from splusdist.kernels.profiles.sersic_model import E1, E2, FLUX, LOG_N, LOG_R, X, Y, get_ellipse
from splusdist.kernels.structure.bulge_disc import BULGE, DISC
from splusdist.kernels.structure.half_light import (
    MAG_PER_LOG_FLUX,
    HalfLightEllipse,
    measure_colour_gradient,
)
from splusdist.kernels.structure.selection import Structure
from splusdist.kernels.structure.single import N_SLOPE, R_SLOPE
from splusdist.kernels.structure.uncertainty import FitWithErrors

# Those that need a zero point. That of a band cancels in the colour gradient.
CALIBRATED_QUANTITIES = {
    name
    for name, unit, _, _ in (*quantities.BAND_STRUCTURE, *quantities.STRUCTURE)
    if unit in (quantities.FLUX, quantities.MAG, quantities.SURFACE_BRIGHTNESS)
} - {"colour_gradient", "colour_gradient_err"}

_UNIFORM_PA_SIGMA = 180 / math.sqrt(12)  # degrees, of a uniformly random orientation
_MIN_FRACTION_SNR = 3  # of a band's total flux, for its bulge fraction to be defined
_MIN_PROBABILITY = 1e-4  # of a rejected model that contributes to errors
# For `FitWithErrors.compute_variances`, calibrated on simulated arms and bars. A bar is fitted as
# an elongated bulge.
_SHAPE_SENSITIVITIES = {
    "multiband": {"n": 1.0, "rhalf": 1.0, "ellip": 3.0, "pa": 4.0},
    "bulge": {"n": 4.5, "rhalf": 3.5, "ellip": 26.0, "pa": 26.0},
    "disc": {"rhalf": 2.5, "ellip": 4.5, "pa": 6.5},
    "model": {"rhalf": 2.4},  # of two components
}
_FRACTION_SENSITIVITY, _FLUX_SENSITIVITY = 3.5, 0.4
_SURFACE_BRIGHTNESS_SENSITIVITY = 0.2
_SLOPE_SENSITIVITY = 0.0  # the shifts due to arms cancel between bands


def compute_galaxy_quantities(
    structure: Structure, origin: Ellipse, pixel_scale: float
) -> QuantityValues:
    """Return the measured quantities that all bands share.

    Radii are pixels times `pixel_scale`, and position angles are degrees from +y towards -x.
    `origin` is the centre of the apertures, in the pixels in which positions are returned.
    """
    single, best = structure.single.fit, structure.best
    x, y = best.fit.parameters[[X, Y]].tolist()
    values: QuantityValues = {"component_count": structure.component_count}
    values |= {"model_x": origin.x + x, "model_y": origin.y + y}
    mapping = single.model.mapping[0, 0].copy()
    mapping[:, [R_SLOPE, N_SLOPE]] = 0  # evaluates the profile at the wavelength of r
    values |= _describe_shape("multiband", structure.single, mapping, pixel_scale)
    for name, index in (("multiband_rhalf_slope", R_SLOPE), ("multiband_n_slope", N_SLOPE)):
        if single.covariance[index, index] > 0:
            gradient = np.eye(1, single.parameters.size, index)
            (variance,) = structure.single.compute_variances(gradient, _SLOPE_SENSITIVITY)
            values |= {name: float(single.parameters[index]), f"{name}_err": math.sqrt(variance)}
    if structure.component_count == 2:
        for name, component in (("bulge", BULGE), ("disc", DISC)):
            values |= _describe_shape(name, best, best.fit.model.mapping[0, component], pixel_scale)
    return values | _describe_half_light(structure, pixel_scale)


def compute_band_quantities(structure: Structure) -> list[QuantityValues]:
    """Return the measured quantities of each fitted band, with fluxes in the unit of the input.

    The variance of a total includes the squared difference between the two models' totals, times
    the probability of the model that was not selected.
    """
    best = structure.best.fit
    total_mapping = best.model.mapping[:, :, FLUX].sum(axis=1)
    totals = total_mapping @ best.parameters
    variances = structure.best.compute_variances(total_mapping, _FLUX_SENSITIVITY)
    if other := structure.rejected:
        differences = other.fit.profiles[:, :, FLUX].sum(axis=1) - totals
        variances += structure.rejected_probability * differences**2
    rows, errors = [], np.sqrt(variances)
    for band, total, error in zip(best.data.bands, totals.tolist(), errors.tolist(), strict=True):
        flux, flux_error = band.scale * total, band.scale * error
        mag, mag_error = compute_magnitude(flux, flux_error)
        rows.append(
            {
                "flux_total": flux,
                "flux_total_err": flux_error,
                "mag_total": mag,
                "mag_total_err": mag_error,
            }
        )
    if structure.component_count == 2:
        indices = np.flatnonzero(totals > _MIN_FRACTION_SNR * errors)
        bulge_mapping, total = best.model.mapping[indices, BULGE, FLUX], totals[indices, None]
        fractions = (bulge_mapping @ best.parameters)[:, None] / total
        gradients = (bulge_mapping - fractions * total_mapping[indices]) / total
        errors = np.sqrt(structure.best.compute_variances(gradients, _FRACTION_SENSITIVITY))
        for index, fraction, error in zip(indices, fractions[:, 0].clip(0, 1), errors, strict=True):
            rows[index] |= {"bulge_fraction": float(fraction), "bulge_fraction_err": float(error)}
    return rows


def _describe_half_light(structure: Structure, pixel_scale: float) -> QuantityValues:
    """Return the half-light radius, the mean surface brightness within it, and the gradient."""
    best, bands = structure.best.fit, structure.best.fit.data.bands
    index = min(range(len(bands)), key=lambda k: (abs(bands[k].log_wavelength), -bands[k].snr))

    def describe_fit(result: FitWithErrors, ellipse: HalfLightEllipse) -> QuantityValues:
        profile, mapping = ellipse
        prefix = "multiband" if result is structure.single else "model"
        shape = _describe_shape(prefix, result, mapping, pixel_scale, profile)
        values = {f"model_{name}": shape[f"{prefix}_{name}"] for name in ("rhalf", "rhalf_err")}
        area = math.pi * (pixel_scale * math.exp(profile[LOG_R])) ** 2
        intensity = bands[index].scale * profile[FLUX] / 2 / area
        gradient = MAG_PER_LOG_FLUX * (mapping[FLUX] / profile[FLUX] - 2 * mapping[LOG_R])
        (variance,) = result.compute_variances(gradient[None], _SURFACE_BRIGHTNESS_SENSITIVITY)
        values["surface_brightness"] = compute_magnitude(intensity, 0)[0]
        return values | {"surface_brightness_err": math.sqrt(variance)}

    if math.isnan((ellipse := HalfLightEllipse.from_fit(best, index)).profile[LOG_R]):
        return {}
    values: QuantityValues = {}
    if bands[index].log_wavelength == 0:
        values = describe_fit(structure.best, ellipse)
        other, probability = structure.rejected, structure.rejected_probability
        if other and probability > _MIN_PROBABILITY:
            other_values = describe_fit(other, HalfLightEllipse.from_fit(other.fit, index))
            for name in ("model_rhalf", "surface_brightness"):
                shift = math.sqrt(probability) * np.nan_to_num(other_values[name] - values[name])
                values[f"{name}_err"] = math.hypot(values[f"{name}_err"], shift)
    # Without free slopes, the model could not correct a gradient for the seeing.
    has_slopes = structure.single.fit.covariance[R_SLOPE, R_SLOPE] > 0
    if has_slopes and (gradient := measure_colour_gradient(best, ellipse)):
        values |= {
            "colour_gradient": gradient[0],
            "colour_gradient_err": math.sqrt(abs(gradient[1])),
        }
    return values


def _describe_shape(
    prefix: str,
    result: FitWithErrors,
    mapping: Vector,
    pixel_scale: float,
    profile: Vector | None = None,
) -> QuantityValues:
    """Return `<prefix>_<name>` and its error, for a `profile` with the derivatives `mapping`."""
    profile = mapping @ result.fit.parameters if profile is None else profile
    ellipse, e = get_ellipse(profile), math.hypot(profile[E1], profile[E2])
    cos, sin = math.cos(2 * ellipse.theta), math.sin(2 * ellipse.theta)
    n = math.exp(profile[LOG_N])
    rhalf = pixel_scale * math.exp(profile[LOG_R]) * math.sqrt(ellipse.elongation)
    log_elongation_gradient = (cos * mapping[E1] + sin * mapping[E2]) / math.hypot(1, e)
    theta_gradient = (cos * mapping[E2] - sin * mapping[E1]) / max(2 * e, 1e-9)
    estimates = {
        "n": (n, n * mapping[LOG_N]),
        "rhalf": (rhalf, rhalf * (mapping[LOG_R] + log_elongation_gradient / 2)),
        "ellip": (1 - 1 / ellipse.elongation, log_elongation_gradient / ellipse.elongation),
        "pa": ((math.degrees(ellipse.theta) - 90) % 180, np.degrees(theta_gradient)),
    }
    sensitivities, values = _SHAPE_SENSITIVITIES[prefix], {}
    gradients = np.array([estimates[name][1] for name in sensitivities])
    variances = result.compute_variances(gradients, np.array(list(sensitivities.values())))
    for name, error in zip(sensitivities, np.sqrt(variances).tolist(), strict=True):
        values[f"{prefix}_{name}"] = estimates[name][0]
        values[f"{prefix}_{name}_err"] = min(error, _UNIFORM_PA_SIGMA) if name == "pa" else error
    return values
