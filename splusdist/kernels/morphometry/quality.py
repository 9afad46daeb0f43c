"""Flags that follow from the deblending, each set where it changes a flux by about 5% or more."""

import math

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.apertures import select_aperture_pixels
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.morphometry.clump import compute_clump_flag
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.segmentation.isolate import Isolation, NeighbourOverlap

# Fractions of the galaxy's flux.
_MAX_NEIGHBOUR_ERROR = 0.05
_MAX_AMBIGUOUS_FRACTION = 0.1
_MIN_COMPARABLE_FRACTION = 0.25
_MAX_COMPARABLE_DISTANCE_RHALF = 1.3


def compute_source_flags(
    galaxy: GalaxyGeometry, apertures: Apertures, isolation: Isolation, psf: Psf
) -> Flag:
    """Return the flags that apply to all bands of `galaxy`, a cut-out of the detection image."""
    flags = galaxy.flags & Flag.OFF_CENTRE | compute_clump_flag(galaxy, apertures.fit, psf)
    if isolation.ambiguous_fraction > _MAX_AMBIGUOUS_FRACTION:
        flags |= Flag.DISTURBED
    if overlap := isolation.overlap:
        rows, columns = overlap.box
        ellipse = apertures.ellipse.translate(-columns.start, -rows.start)
        box, is_inside = select_aperture_pixels(ellipse, apertures.kron_radius, overlap.error.shape)
        is_used = is_inside & (overlap.recoverable_mask | isolation.masks.target[overlap.box])[box]
        flux = galaxy.moments.flux * galaxy.cutout.scale
        flux_error = np.sum(overlap.error[box], where=is_used)
        if flux_error > _MAX_NEIGHBOUR_ERROR * flux or _has_comparable_neighbour(overlap):
            flags |= Flag.BLENDED
    return flags


def _has_comparable_neighbour(overlap: NeighbourOverlap) -> bool:
    """Return whether a comparable galaxy is so close that a fit can trade flux between the two."""
    target = overlap.target.component
    galaxies = [model.component for model in overlap.neighbours if model.is_galaxy]
    return any(
        other.flux > _MIN_COMPARABLE_FRACTION * target.flux
        and math.dist(other.position, target.position)
        < _MAX_COMPARABLE_DISTANCE_RHALF * max(other.rhalf, target.rhalf)
        for other in galaxies
        if other and target
    )
