"""Parametric stars and galaxies. Lengths are in pixels, angles in radians from +x towards +y."""

from typing import NamedTuple

import numpy as np

from splusdist.core.errors import InputError
from splusdist.core.spectra import Fluxes, compute_spectrum
from splusdist.simulation.conditions import PIXEL_SCALE

GALAXY_KIND_FRACTIONS = {"elliptical": 0.4, "spiral": 0.5, "jellyfish": 0.1}
_MAX_RHALF_ARCSEC = 20
_DIFFUSE_BLOB_COUNT = 8


class StarModel(NamedTuple):
    x: float
    y: float
    fluxes: Fluxes


class SpiralArms(NamedTuple):
    """Logarithmic arms. They conserve the flux of each ellipse, so the growth curve is Sérsic's."""

    arm_count: int
    winding: float  # radians per e-fold of radius; the sign is the handedness
    phase: float
    contrast: float


class TailModel(NamedTuple):
    """Knots and diffuse emission, as a sum of Gaussian blobs."""

    direction: float
    blobs: np.ndarray  # (blob, 4): dx, dy, sigma, fraction of the tail's flux
    fluxes: Fluxes
    halpha: float  # erg/s/cm²


class GalaxyModel(NamedTuple):
    kind: str
    x: float
    y: float
    fluxes: Fluxes  # excluding the tail
    halpha: float  # erg/s/cm², excluding the tail
    sersic_n: float
    rhalf: float  # semi-major axis
    axis_ratio: float
    angle: float
    arms: SpiralArms | None = None
    tail: TailModel | None = None


def sample_star(rng: np.random.Generator, x: float, y: float, mag: float) -> StarModel:
    """Sample a star of r magnitude `mag`, with a random colour."""
    return StarModel(x, y, compute_spectrum(mag, redness=rng.uniform(-0.4, 1.8))[0])


def sample_galaxy(
    rng: np.random.Generator, x: float, y: float, mag: float, kind: str
) -> GalaxyModel:
    """Sample a galaxy of total r magnitude `mag`, with a size typical of that magnitude."""
    if kind not in GALAXY_KIND_FRACTIONS:
        raise InputError(
            f"unknown kind of galaxy {kind!r}: choose from {', '.join(GALAXY_KIND_FRACTIONS)}"
        )
    rhalf_arcsec = 4.5 * 10 ** (-0.16 * (mag - 16.5)) * rng.lognormal(0, 0.25)
    rhalf_px = min(rhalf_arcsec, _MAX_RHALF_ARCSEC) / PIXEL_SCALE
    angle = rng.uniform(0, np.pi)
    if kind == "elliptical":
        fluxes, halpha = compute_spectrum(mag, redness=rng.normal(1, 0.12))
        sersic_n, axis_ratio = rng.uniform(2.5, 4.5), rng.uniform(0.55, 0.98)
        return GalaxyModel(kind, x, y, fluxes, halpha, sersic_n, 0.75 * rhalf_px, axis_ratio, angle)

    tail = None
    if kind == "jellyfish":
        tail_fraction = rng.uniform(0.06, 0.15)
        tail = _sample_tail(rng, mag - 2.5 * np.log10(tail_fraction), rhalf_px)
        mag -= 2.5 * np.log10(1 - tail_fraction)
    fluxes, halpha = compute_spectrum(
        mag, redness=rng.uniform(-0.1, 0.7), equivalent_width=rng.uniform(8, 40)
    )
    arms = SpiralArms(
        arm_count=int(rng.choice([2, 2, 2, 3, 4])),
        winding=rng.choice([-1, 1]) / np.tan(np.radians(rng.uniform(15, 30))),
        phase=rng.uniform(0, 2 * np.pi),
        contrast=rng.uniform(0.35, 0.7),
    )
    sersic_n, axis_ratio = rng.uniform(0.8, 1.8), rng.uniform(0.3, 0.95)
    return GalaxyModel(
        kind, x, y, fluxes, halpha, sersic_n, rhalf_px, axis_ratio, angle, arms, tail
    )


def _sample_tail(rng: np.random.Generator, mag: float, rhalf: float) -> TailModel:
    """Sample a blue tail with strong H-alpha."""
    direction, blobs = sample_tail_blobs(rng, rhalf, length=rng.uniform(3.5, 5.5) * rhalf)
    fluxes, halpha = compute_spectrum(mag, redness=-0.5, equivalent_width=rng.uniform(150, 400))
    return TailModel(direction, blobs, fluxes, halpha)


def sample_tail_blobs(
    rng: np.random.Generator, rhalf: float, length: float
) -> tuple[float, np.ndarray]:
    """Sample `TailModel.direction`, and `TailModel.blobs` with their centroid exactly along it."""
    knot_count = int(rng.integers(8, 16))
    axial_offsets = np.r_[
        rng.uniform(1.2 * rhalf, length, knot_count),
        np.linspace(rhalf, length, _DIFFUSE_BLOB_COUNT),
    ]
    lateral_offsets = np.r_[rng.normal(0, 0.45 * rhalf, knot_count), np.zeros(_DIFFUSE_BLOB_COUNT)]
    sigmas = np.r_[rng.uniform(0.06, 0.14, knot_count), np.full(_DIFFUSE_BLOB_COUNT, 0.45)] * rhalf
    diffuse_weights = np.linspace(2, 1, _DIFFUSE_BLOB_COUNT)
    knot_fractions = rng.dirichlet(np.full(knot_count, 3.0))
    flux_fractions = np.r_[knot_fractions, diffuse_weights / diffuse_weights.sum()] / 2
    direction = rng.uniform(0, 2 * np.pi)
    lateral_offsets = lateral_offsets - flux_fractions @ lateral_offsets
    offsets = (axial_offsets + 1j * lateral_offsets) * np.exp(1j * direction)
    blobs = np.column_stack([offsets.real, offsets.imag, np.maximum(sigmas, 0.5), flux_fractions])
    return direction, blobs
