"""Galaxy models for a cluster field: jellyfish, their contaminants, and undisturbed galaxies."""

from typing import NamedTuple

import numpy as np

from splusdist.core.spectra import Fluxes
from splusdist.simulation.emission import compute_observed_fluxes
from splusdist.simulation.sources import GalaxyModel, TailModel, sample_galaxy, sample_tail_blobs

EBV = 0.05  # Milky Way E(B-V)
# Kind, cluster membership, and fraction of all galaxies.
POPULATIONS = (
    ("jellyfish", True, 0.05),
    ("merger", True, 0.07),
    ("irregular", True, 0.08),
    ("spiral", True, 0.20),
    ("elliptical", True, 0.16),
    ("emitter", False, 0.06),  # [OIII] is redshifted into J0660
    ("spiral", False, 0.22),
    ("elliptical", False, 0.16),
)


class ClusterGalaxy(NamedTuple):
    model: GalaxyModel
    z: float
    is_member: bool
    nii_ratio: float  # both [NII] lines over H-alpha
    jclass: float  # the mean of the simulated votes


def sample_cluster_galaxy(
    rng: np.random.Generator, x: float, y: float, kind: str, z: float | None
) -> ClusterGalaxy:
    """Sample a cluster member at redshift `z`, or a background galaxy if `z` is None.

    All kinds of member have the same magnitude range, so that magnitude does not predict `kind`.
    """
    is_member, is_passive = z is not None, kind == "elliptical"
    if z is None:
        z = rng.uniform(0.31, 0.33) if kind == "emitter" else rng.uniform(0.016, 0.12)
    mag = rng.uniform(14.8, 16.6) if is_member else rng.uniform(16.5, 19.0) + 0.4 * (z > 0.3)
    model = sample_galaxy(rng, x, y, mag, "elliptical" if is_passive else "spiral")
    redness = rng.normal(1, 0.12) if is_passive else rng.uniform(-0.2, 0.6)
    equivalent_width = 0.0 if is_passive else rng.uniform(15, 50)
    nii_ratio = 0.2 + 0.3 * min(redness, 0.6)

    direction, blobs, blob_fraction, jclass = 0.0, None, 0.0, 0.0
    blob_redness, blob_equivalent_width = -0.5, rng.uniform(100, 400)
    if kind == "jellyfish":
        blob_fraction = rng.uniform(0.04, 0.15)
        direction, blobs = sample_tail_blobs(rng, model.rhalf, rng.uniform(3.0, 5.5) * model.rhalf)
        jclass = 1.5 + 20 * blob_fraction
    elif kind == "merger":
        blob_fraction = rng.uniform(0.25, 0.5)
        blobs, jclass = _sample_companion_blobs(rng, model.rhalf), 1.0
        blob_redness, blob_equivalent_width = redness - 0.1, equivalent_width * rng.uniform(0.5, 2)
    elif kind == "irregular":
        model = model._replace(sersic_n=rng.uniform(0.6, 1.0), arms=None)
        blob_fraction = rng.uniform(0.1, 0.25)
        blobs, jclass = _sample_clump_blobs(rng, model), 0.8
    elif kind == "emitter":
        model = model._replace(rhalf=model.rhalf / 2, arms=None)
        blob_fraction, blobs = 0.3, _sample_clump_blobs(rng, model)
        equivalent_width = rng.uniform(60, 250)

    def compute_component_fluxes(
        fraction: float, redness: float, equivalent_width: float
    ) -> tuple[Fluxes, float]:
        component_mag = mag - 2.5 * np.log10(fraction)
        return compute_observed_fluxes(component_mag, redness, equivalent_width, nii_ratio, z, EBV)

    fluxes, halpha = compute_component_fluxes(1 - blob_fraction, redness, equivalent_width)
    tail = None
    if blobs is not None:
        blob_fluxes = compute_component_fluxes(blob_fraction, blob_redness, blob_equivalent_width)
        tail = TailModel(direction, blobs, *blob_fluxes)
    model = model._replace(kind=kind, fluxes=fluxes, halpha=halpha, tail=tail)
    return ClusterGalaxy(model, z, is_member, nii_ratio, jclass)


def _sample_companion_blobs(rng: np.random.Generator, rhalf: float) -> np.ndarray:
    """Sample a second nucleus, its envelope, and a curved tidal tail that starts there."""
    separation = rng.uniform(0.8, 1.8) * rhalf
    arc_positions = np.linspace(0.1, 1, 10)
    arc_radii = separation + arc_positions * rng.uniform(2, 3.5) * rhalf
    arc_offsets = arc_radii * np.exp(1j * rng.uniform(-1, 1) * arc_positions)
    offsets = np.r_[separation, separation, arc_offsets] * np.exp(2j * np.pi * rng.uniform())
    sigmas = np.r_[0.2, 0.7, np.full(10, 0.4)] * rhalf
    flux_fractions = np.r_[0.2, 0.45, np.linspace(0.05, 0.02, 10)]
    return np.column_stack([offsets.real, offsets.imag, sigmas, flux_fractions])


def _sample_clump_blobs(rng: np.random.Generator, galaxy: GalaxyModel) -> np.ndarray:
    """Sample star-forming regions out to the edge of the disc, concentrated in one direction."""
    clump_count = int(rng.integers(3, 8))
    azimuths = rng.vonmises(rng.uniform(-np.pi, np.pi), 1.0, clump_count)
    unit_ellipse = np.cos(azimuths) + 1j * galaxy.axis_ratio * np.sin(azimuths)
    radii = rng.uniform(0.3, 2.0, clump_count) * galaxy.rhalf
    offsets = radii * unit_ellipse * np.exp(1j * galaxy.angle)
    sigmas = np.maximum(rng.uniform(0.08, 0.25, clump_count) * galaxy.rhalf, 0.5)
    flux_fractions = rng.dirichlet(np.full(clump_count, 2.0))
    return np.column_stack([offsets.real, offsets.imag, sigmas, flux_fractions])
