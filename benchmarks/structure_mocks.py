"""Bulges, discs, arms and bars in any S-PLUS bands, rendered by GalSim independently of splusdist.

Pixels are nanomaggies and lengths are pixels. The noise is resampled as in the survey's coadds.
"""

from typing import NamedTuple

import galsim
import numpy as np
from scipy.special import gamma, gammaincinv

from benchmarks.mocks import BETA, PIXEL_SCALE, draw_resampled_noise
from splusdist.core.bands import BANDS
from splusdist.simulation.conditions import TYPICAL_CONDITIONS

# A spiral is a bulge plus a disc with arms; half of them have a bar. An armed disc has no bulge.
# A graded galaxy is one Sérsic profile whose radius and index depend on the wavelength.
KINDS = "disc", "elliptical", "sersic", "bulge_disc", "spiral", "armed_disc", "graded"
_BULGE_SLOPE, _DISC_SLOPE = 2.3, 1.4  # d ln flux / d ln λ: g - i of 1.2 and 0.7
_PSF_SIZE = 31
_RADIUS_RATIOS = np.geomspace(1e-4, 4, 600)  # of the true curves of growth


class StructureMock(NamedTuple):
    image: np.ndarray  # (band, y, x)
    psf: np.ndarray  # (band, y, x)
    sigma: np.ndarray  # (band, y, x) sky and shot noise
    model: np.ndarray  # (band, y, x) `image` without noise
    truth: dict  # by the keys of `fit_structure`
    seeing: list  # FWHM of each band, in arcsec


def simulate_structure(seed, kind, bands="gri", mag_range=(14.5, 16)):
    """Simulate one galaxy of one of `KINDS`, with a total r magnitude in `mag_range`."""
    rng = np.random.default_rng(seed)
    mag, q, theta = rng.uniform(*mag_range), rng.uniform(0.4, 0.95), rng.uniform(0, np.pi)
    area = 10 ** (0.4 * (rng.uniform(20, 21.7) - mag)) / 2 / PIXEL_SCALE**2
    rhalf, size = np.sqrt(area / np.pi / q), 192 if mag < 17 else 96
    shape = {"rhalf": rhalf, "ellip": 1 - q, "pa": (np.degrees(theta) - 90) % 180}

    def build_profile(n, rhalf, q, theta=theta):
        profile = galsim.Sersic(n, half_light_radius=rhalf * np.sqrt(q))
        return profile.shear(q=q, beta=theta * galsim.radians)

    if kind in ("bulge_disc", "spiral"):
        fraction, bulge_n = rng.uniform(0.1, 0.6), rng.choice([2.0, 3.0, 4.0])
        bulge_rhalf, bulge_q = rng.uniform(0.15, 0.4) * rhalf, rng.uniform(max(q, 0.6), 1)
        disc, disc_parts = build_profile(1, rhalf, q), [(1.0, 1, rhalf, q, theta)]
        if kind == "spiral":
            disc = _add_arms(rng, rhalf, q, theta, disc)
            if rng.random() < 0.5:
                bar_fraction = rng.uniform(0.04, 0.12)
                bar_shape = 0.5, 0.5 * rhalf, 0.3, rng.uniform(0, np.pi)
                disc = (1 - bar_fraction) * disc + bar_fraction * build_profile(*bar_shape)
                disc_parts = [(1 - bar_fraction, 1, rhalf, q, theta), (bar_fraction, *bar_shape)]
        bulge = build_profile(bulge_n, bulge_rhalf, bulge_q)
        components = [(bulge, fraction, _BULGE_SLOPE), (disc, 1 - fraction, _DISC_SLOPE)]
        smooth_parts = [[(1.0, bulge_n, bulge_rhalf, bulge_q, theta)], disc_parts]
        truth = {f"disc_{name}": value for name, value in shape.items()}
        truth |= {"bulge_n": bulge_n, "bulge_rhalf": bulge_rhalf, "bulge_ellip": 1 - bulge_q}
        truth["bulge_pa"] = shape["pa"]
    else:
        n = {"elliptical": 4.0, "sersic": rng.choice([0.8, 1, 1.5, 2, 3, 4])}.get(kind, 1.0)
        n = rng.uniform(0.8, 4) if kind == "graded" else n
        profile = build_profile(n, rhalf, q)
        if kind == "armed_disc":
            profile = _add_arms(rng, rhalf, q, theta, profile)
        slope = _DISC_SLOPE if n < 2 else _BULGE_SLOPE
        components, smooth_parts = [(profile, 1.0, slope)], [[(1.0, n, rhalf, q, theta)]]
        truth = {f"multiband_{name}": value for name, value in (shape | {"n": n}).items()}
        if kind == "graded":
            n_slope, rhalf_slope = rng.normal(0, 0.2), rng.normal(0, 0.15)
            truth |= {"multiband_n_slope": n_slope, "multiband_rhalf_slope": rhalf_slope}
        elif kind == "armed_disc":
            truth |= {"multiband_n_slope": 0.0, "multiband_rhalf_slope": 0.0}

    offset, seeing_factor = rng.uniform(-0.5, 0.5, 2), rng.lognormal(0, 0.1)
    planes, fluxes, flux_r = [], [], 10 ** (-0.4 * (mag - 22.5))
    for band in bands:
        conditions, ratio = TYPICAL_CONDITIONS[band], BANDS[band].pivot / BANDS["r"].pivot
        psf = galsim.Moffat(BETA, fwhm=seeing_factor * conditions.fwhm / PIXEL_SCALE)
        if kind == "graded":
            band_n = round(n * ratio**n_slope, 3)
            components = [(build_profile(band_n, rhalf * ratio**rhalf_slope, q), 1.0, slope)]
        parts = [flux_r * share * ratio**slope * profile for profile, share, slope in components]
        fluxes.append([part.flux for part in parts])
        galaxy = galsim.Add(parts)
        convolved = galsim.Convolve(galaxy, psf, gsparams=galsim.GSParams(maximum_fft_size=16384))
        pixels = convolved.drawImage(nx=size, ny=size, scale=1, offset=offset, dtype=float).array
        shot_variance = np.maximum(pixels, 0) / (conditions.gain * conditions.nanomaggy)
        sigma = np.sqrt((conditions.sky_sigma / conditions.nanomaggy) ** 2 + shot_variance)
        psf_image = psf.drawImage(nx=_PSF_SIZE, ny=_PSF_SIZE, scale=1, dtype=float).array
        noise = sigma * draw_resampled_noise(rng, pixels.shape)
        planes.append((pixels + noise, psf_image, sigma, pixels))
    totals = np.sum(fluxes, axis=1)
    truth["mag_total"] = 22.5 - 2.5 * np.log10(totals)
    if len(components) == 2:
        truth["bulge_fraction"] = np.array(fluxes)[:, 0] / totals
    radii = rhalf * _RADIUS_RATIOS
    curves = [sum(_integrate_part(radii, q, theta, *p) for p in parts) for parts in smooth_parts]
    curve_by_band = {
        band: sum(
            flux_r * share * (BANDS[band].pivot / BANDS["r"].pivot) ** slope * curve
            for (_, share, slope), curve in zip(components, curves, strict=True)
        )
        for band in "gri"
    }
    truth["model_rhalf"] = radius = np.interp(flux_r / 2, curve_by_band["r"], radii)
    truth["surface_brightness"] = mag + 2.5 * np.log10(2 * np.pi * q * radius**2)
    if kind == "graded":
        for band in "gi":
            ratio = BANDS[band].pivot / BANDS["r"].pivot
            part = 1.0, n * ratio**n_slope, rhalf * ratio**rhalf_slope, q, theta
            curve_by_band[band] = _integrate_part(radii, q, theta, *part)
    g, i = (np.diff(np.interp([0, radius, 2 * radius], radii, curve_by_band[b])) for b in "gi")
    truth["colour_gradient"] = np.diff(-2.5 * np.log10(g / i)).item()
    arrays = (np.array(part, np.float32) for part in zip(*planes, strict=True))
    seeing = [seeing_factor * TYPICAL_CONDITIONS[band].fwhm for band in bands]
    return StructureMock(*arrays, truth, seeing)


def _integrate_part(radii, aperture_q, aperture_theta, flux, n, rhalf, q, theta):
    """Return the flux of a Sérsic profile in ellipses, by quadrature. Arms do not change it."""
    angles, b = np.linspace(0, np.pi, 32, endpoint=False), gammaincinv(2 * n, 0.5)
    points = np.outer(
        np.sqrt(radii[1:] * radii[:-1]), np.cos(angles) + 1j * aperture_q * np.sin(angles)
    )
    points *= np.exp(1j * (aperture_theta - theta))
    brightness = np.exp(-b * (np.hypot(points.real, points.imag / q) / rhalf) ** (1 / n))
    brightness *= flux * b ** (2 * n) / (2 * np.pi * n * gamma(2 * n) * q * rhalf**2)
    return np.append(0, np.cumsum(brightness.mean(axis=1) * np.pi * aperture_q * np.diff(radii**2)))


def _add_arms(rng, rhalf, q, theta, disc):
    """Add two logarithmic arms that modulate `disc` by 20 to 50% and conserve its flux."""
    step = rhalf / 16
    y, x = step * np.mgrid[-80:81, -80:81]
    position = (x + 1j * y) * np.exp(-1j * theta)
    position = position.real + 1j * position.imag / q
    radius, pitch = np.maximum(abs(position) / rhalf, 1e-3), np.radians(rng.uniform(12, 30))
    phase = 2 * (np.angle(position) - np.log(radius) / np.tan(pitch)) + rng.uniform(0, 2 * np.pi)
    brightness = 1.678**2 / (2 * np.pi * q * rhalf**2) * np.exp(-1.678 * radius) * step**2
    arms = rng.uniform(0.2, 0.5) * np.cos(phase) * (1 - np.exp(-((radius / 0.4) ** 2)))
    # GalSim needs a positive flux, so the arms are the difference of two interpolated images.
    modulated, smooth = (
        galsim.InterpolatedImage(
            galsim.Image(image, scale=step), calculate_stepk=False, calculate_maxk=False
        )
        for image in (brightness * (1 + arms), brightness)
    )
    return disc + modulated - smooth
