"""The neighbours that overlap a target, and the assignment of the pixels that they share.

Pixel values are in units of the sky noise.
"""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.filters import dilate_mask, smooth_gaussian
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.image.regions import find_bounding_box, find_component
from splusdist.kernels.image.rings import RadialProfile
from splusdist.kernels.jit import Image, Mask, f32
from splusdist.kernels.profiles.components import Component
from splusdist.kernels.segmentation import halos
from splusdist.kernels.segmentation.detection_image import FINE_SIGMA_PX, DetectionImage
from splusdist.kernels.segmentation.footprints import (
    FOOTPRINT_MARGIN_PX,
    find_footprints,
    smooth_clipped_image,
)
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import Kind, Source

type Box = tuple[slice, slice]

# A fainter source stays in the target's mask: it cannot be told from a knot of a tail.
_MIN_NEIGHBOUR_HEIGHT = 7.0  # a star of about r = 20.3 in the r band alone
_MIN_NEIGHBOUR_FLUX_FRACTION = 0.02

# The error of a neighbour's model, over its brightness.
_MIN_GALAXY_ERROR, _STAR_ERROR, _HALO_ERROR, _FRAGMENT_ERROR = 0.04, 0.1, 0.2, 1.0
_MEAN_ABSOLUTE_SIGMAS = math.sqrt(2 / math.pi)
_MIN_CORRECTED_FLUX_RATIO = 3  # to the target, whose own residuals must not enter a correction
_CORRECTION_EXTENT = 1.5

# The assignment of pixels.
_DETECTION_LIMIT = 0.25
_MASK_SIGMA_PX = 1.3
_MAX_CONTAMINATION = 0.5  # the neighbours' brightness over the target's, in a pixel of its mask
_MAX_RELATIVE_ERROR = 0.4  # the neighbours' error over the target's brightness, in a used pixel
_MAX_CLEARED_ERROR = 0.1
_POINT_MARGIN_PX = 20
_MIN_GALAXY_BRIGHTNESS = 0.1  # of a neighbour's model, where its arms may be


class SourceModel(NamedTuple):
    """The light of one star or galaxy: a parametric part, and a measured radial profile."""

    component: Component | None  # None for a saturated star
    profile: RadialProfile | None
    error: float  # relative to its brightness

    @property
    def is_galaxy(self) -> bool:
        return bool(self.component and not self.component.is_point)

    def render(self, psf: Psf, limits: Box) -> tuple[Box, Image]:
        """Return the part of `limits` that the model covers, and its pixels there."""
        gaussians = self.component.convolve(psf) if self.component else None
        parts = [part for part in (gaussians, self.profile) if part is not None]
        (x, y), radius = parts[0].position, max(part.radius for part in parts)
        rows, columns = (
            slice(start := min(max(int(c - radius), axis.start), axis.stop),
                  max(min(int(c + radius) + 2, axis.stop), start))
            for c, axis in zip((y, x), limits, strict=True)
        )  # fmt: skip
        image = np.zeros((rows.stop - rows.start, columns.stop - columns.start), f32)
        for part in parts:
            part.translate(-columns.start, -rows.start).add_to_image(image)
        return (rows, columns), image


class Assignment(NamedTuple):
    """The result of `assign_pixels`."""

    target_mask: Mask  # the target's pixels, except those that a neighbour dominates
    neighbour_mask: Mask
    recoverable_mask: Mask  # the part of `neighbour_mask` that is usable after subtraction
    cleared_mask: Mask  # pixels near the target that are empty sky after subtraction
    error: Image  # of the neighbours' models


def model_neighbours(scene: Scene, target: Source) -> list[SourceModel]:
    """Return the models of the sources in `scene` that are not part of `target`.

    A bright star, and a much larger galaxy, get the ring medians of the residual as a correction.
    """
    neighbours = []
    for core, profile in scene.saturated_stars:
        if math.dist(core.centre[:2], target.position) > core.radius:
            profile.add_to_image(scene.residual)
            halo = halos.measure_halo(scene.residual, core, 0.0)
            halo.add_to_image(scene.residual, -1)
            neighbours.append(SourceModel(None, halo, _HALO_ERROR))
    min_flux = _MIN_NEIGHBOUR_FLUX_FRACTION * target.component.flux
    for source in scene.sources:
        if (
            source.get_owner() is target
            or not source.model.flux
            or (
                source.component.flux < min_flux
                and source.evaluate_at(*source.position) < _MIN_NEIGHBOUR_HEIGHT
            )
        ):
            continue
        if source.kind is Kind.GALAXY:
            neighbours.append(_model_galaxy(scene, source, target))
        elif source.kind is Kind.STAR:
            if aureole := halos.measure_aureole(scene.residual, source.component, source.psf.fwhm):
                aureole.add_to_image(scene.residual, -1)
            neighbours.append(SourceModel(source.component, aureole, _STAR_ERROR))
        else:
            neighbours.append(SourceModel(source.component, None, _FRAGMENT_ERROR))
    return neighbours


def _model_galaxy(scene: Scene, galaxy: Source, target: Source) -> SourceModel:
    ellipse, profile = galaxy.component.ellipse, None
    if galaxy.component.flux > _MIN_CORRECTED_FLUX_RATIO * target.component.flux:
        radius = _CORRECTION_EXTENT * galaxy.extent
        smoothed = smooth_gaussian(scene.residual, FINE_SIGMA_PX)
        profile = RadialProfile.from_ring_medians(smoothed, ellipse, radius).smooth()
        profile.add_to_image(scene.residual, -1)
    box = ellipse.to_circle().get_bounding_box(galaxy.extent, scene.residual.shape)
    model, residual = galaxy.model.render(box), smooth_gaussian(scene.residual[box], FINE_SIGMA_PX)
    is_bright = model > 1
    excess = abs(residual[is_bright]) - _MEAN_ABSOLUTE_SIGMAS * scene.smoothed_noise
    error = float(excess.sum()) / max(float(model[is_bright].sum()), 1) / _MEAN_ABSOLUTE_SIGMAS
    return SourceModel(galaxy.component, profile, max(error, _MIN_GALAXY_ERROR))


def select_overlapping(neighbours: list[SourceModel], segment: Mask) -> list[SourceModel]:
    """Omit the points that are too far from `segment` to add light to it. They stay masked."""
    if not segment.any():
        return neighbours
    rows, columns = find_bounding_box(segment, _POINT_MARGIN_PX)

    def is_overlapping(neighbour: SourceModel) -> bool:
        if neighbour.profile or not neighbour.component or neighbour.is_galaxy:
            return True
        x, y = neighbour.component.position
        return rows.start - 1 <= y <= rows.stop and columns.start - 1 <= x <= columns.stop

    return list(filter(is_overlapping, neighbours))


def assign_pixels(
    detection: DetectionImage,
    image: Image,
    region: Mask,
    target: Source,
    neighbours: list[SourceModel],
) -> Assignment:
    """Divide a blend between the target and its neighbours.

    Parameters
    ----------
    image
        The part of the detection image that the models' coordinates refer to.
    region
        The blend's footprint on `image`, False on the border.
    """
    ny, nx = image.shape
    limits = slice(0, ny), slice(0, nx)
    stars, galaxies, halo, error = np.zeros((4, ny, nx), f32)
    for neighbour in neighbours:
        box, model = neighbour.render(target.psf, limits)
        is_faint = neighbour.component and neighbour.component.flux < target.component.flux
        layer = galaxies if neighbour.is_galaxy else stars if is_faint else halo
        layer[box] += model
        error[box] += neighbour.error * abs(model)
    neighbour_image, target_model = stars + galaxies + halo, target.model.render(limits)
    residual = image - neighbour_image
    brightness = np.maximum(target_model, f32(_DETECTION_LIMIT))
    is_reliable = error < _MAX_RELATIVE_ERROR * brightness
    tail_brightness = np.maximum(brightness, smooth_clipped_image(residual))
    # The margin is for bands whose seeing is worse than that of the detection image.
    widened = np.maximum(neighbour_image, smooth_gaussian(neighbour_image, _MASK_SIGMA_PX))
    neighbour_mask = widened > _MAX_CONTAMINATION * tail_brightness
    x, y = (min(max(round(c), 1), n - 2) for c, n in zip(target.position, (nx, ny), strict=True))
    neighbour_mask[y - 1 : y + 2, x - 1 : x + 2] = False

    # Detect again without the neighbours, so that their wings do not connect sky to the target.
    cleaned = np.where(neighbour_mask & ~is_reliable, target_model, residual)
    target_mask = find_footprints(detection, cleaned, smooth_gaussian(cleaned, FINE_SIGMA_PX))
    cleared_mask = (error < _MAX_CLEARED_ERROR) & ~dilate_mask(target_mask, FOOTPRINT_MARGIN_PX)
    # What no model explains belongs to the nearer galaxy: a smooth profile has no arms.
    is_neighbour_dominated = galaxies + halo > np.maximum(target_model, _MIN_GALAXY_BRIGHTNESS)
    target_mask &= ~is_neighbour_dominated | (target_model > _DETECTION_LIMIT / 2)
    # A tail stays connected across a fainter star.
    star_mask = neighbour_mask & (stars > galaxies + halo)
    component = find_component((target_mask | star_mask) & region, y, x)
    target_mask = dilate_mask(target_mask & component, FOOTPRINT_MARGIN_PX) & region
    recoverable_mask = neighbour_mask & target_mask & is_reliable
    is_near = np.zeros_like(region)
    if target_mask.any():
        is_near[find_bounding_box(target_mask, _POINT_MARGIN_PX // 2)] = True
    cleared_mask &= is_near & region
    return Assignment(
        target_mask & ~neighbour_mask, neighbour_mask, recoverable_mask, cleared_mask, error
    )
