"""Concentration, asymmetry and smoothness (Conselice 2003; Lotz et al. 2004)."""

import math

import numpy as np

from splusdist.kernels.image.apertures import GrowthCurve
from splusdist.kernels.image.filters import smooth_boxcar
from splusdist.kernels.jit import Image
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import CAS_EXTENT, GalaxyGeometry

_SMOOTHING_WIDTH = 0.25  # Petrosian radii


def measure_concentration(galaxy: GalaxyGeometry) -> QuantityValues:
    """Measure C = 5 log10(r80 / r20), where r80 encloses 80% of the flux within 1.5 Rp."""
    outer_radius = CAS_EXTENT * galaxy.rpetro_circ
    r20, r50, r80 = (
        galaxy.growth_curve.find_fraction_radius(galaxy.centre, fraction, outer_radius)
        for fraction in (0.2, 0.5, 0.8)
    )
    return {"r20": r20, "r50": r50, "r80": r80, "concentration": 5 * math.log10(r80 / r20)}


def measure_asymmetry(galaxy: GalaxyGeometry) -> QuantityValues:
    """Measure A = (Σ|I - I180| - N B) / Σ|I| within 1.5 Rp; B is the sky box's mean |I - I180|.

    Also A²rms = (Σ(I - I180)² - 2 N σ²) / (ΣI² - N σ²) (Sazonova et al. 2024). A pixel is
    excluded if it or its opposite is missing. Both become negative at low S/N: see
    `measure_debiased_asymmetry`.
    """
    sums = galaxy.rotated_image.compute_sums(galaxy.centre, galaxy.asymmetry_radius)
    noise_power = sums.area * float(galaxy.sky_box.var()) if galaxy.sky_box.size else 0.0
    signal_power = sums.squared_flux - noise_power
    residual_power = sums.squared_difference - 2 * noise_power
    return {
        "asymmetry": sums.compute_asymmetry(galaxy.sky_asymmetry),
        "rms_asymmetry2": residual_power / signal_power if signal_power > 0 else math.nan,
    }


def measure_smoothness(galaxy: GalaxyGeometry) -> QuantityValues:
    """Measure S = (Σ max(I - I_S, 0) - the sky box's contribution) / ΣI, from 0.25 to 1.5 Rp.

    I_S is I smoothed by a boxcar of int(0.25 Rp) pixels, so S is undefined for Rp under 8 pixels.
    """
    inner_radius = _SMOOTHING_WIDTH * galaxy.rpetro_circ
    outer_radius = CAS_EXTENT * galaxy.rpetro_circ
    width = int(inner_radius)
    inner_flux = galaxy.growth_curve.measure_flux(galaxy.centre, inner_radius)
    flux = galaxy.growth_curve.measure_flux(galaxy.centre, outer_radius) - inner_flux
    if flux <= 0 or width < 2:
        return {"smoothness": math.nan}

    rows, columns = galaxy.centre.get_bounding_box(outer_radius + width, galaxy.image.shape)
    residual_curve = GrowthCurve(_compute_positive_residual(galaxy.image[rows, columns], width))
    centre = galaxy.centre.translate(-columns.start, -rows.start)
    residual_flux, area = np.subtract(
        residual_curve.measure_flux_and_area(centre, outer_radius),
        residual_curve.measure_flux_and_area(centre, inner_radius),
    )
    sky_residual = 0.0
    if galaxy.sky_box.size:
        sky_residual = float(_compute_positive_residual(galaxy.sky_box, width).mean())
    return {"smoothness": (residual_flux - area * sky_residual) / flux}


def _compute_positive_residual(image: Image, width: int) -> Image:
    """Return max(I - I_S, 0) for a boxcar of `width` pixels."""
    smoothed = smooth_boxcar(image, width, reflect=True)
    if width % 2:
        return np.maximum(image - smoothed, 0)
    # An even boxcar is off centre. The mean of its four alignments is invariant under reflection.
    residual = np.zeros_like(image)
    for dy, dx in ((0, 0), (0, 1), (1, 0), (1, 1)):
        ny, nx = smoothed[dy:, dx:].shape
        residual[:ny, :nx] += np.maximum(image[:ny, :nx] - smoothed[dy:, dx:], 0)
    residual[-1] *= 2
    residual[:, -1] *= 2
    residual /= 4
    return residual
