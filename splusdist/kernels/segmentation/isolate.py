"""Separation of one source from the sky and from its neighbours."""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.kernels.image.arrays import convert_to_floats, convert_to_unit
from splusdist.kernels.image.missing import replace_fill_values
from splusdist.kernels.image.psf import Psf, render_moffat
from splusdist.kernels.image.regions import find_bounding_box, find_component
from splusdist.kernels.jit import Image, Mask
from splusdist.kernels.profiles.components import Component, Gaussians
from splusdist.kernels.segmentation.colours import is_star_forming
from splusdist.kernels.segmentation.deblending import Deblender
from splusdist.kernels.segmentation.detection_image import DetectionImage, build_detection_image
from splusdist.kernels.segmentation.footprints import find_source_mask
from splusdist.kernels.segmentation.masks import Masks
from splusdist.kernels.segmentation.overlap import (
    Box,
    SourceModel,
    assign_pixels,
    model_neighbours,
    select_overlapping,
)
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import Kind, Source

DEFAULT_FWHM_PX = 3.0  # 1.65" in S-PLUS

_DEFAULT_BETA = 3.0
_BOX_MARGIN_PX = 6
_MAX_PEAK_OFFSET_FWHM = 0.7  # up to it, a source is at the requested pixel


class NeighbourOverlap(NamedTuple):
    """The neighbours that touch the target, in the coordinates of `box`."""

    box: Box
    target: SourceModel
    neighbours: list[SourceModel]
    recoverable_mask: Mask  # neighbours' pixels that are usable after subtracting their models
    cleared_mask: Mask  # pixels that are then empty sky
    weights: Image  # of the pixels in a fit
    error: Image  # of the neighbours' models, in the detection image


class Isolation(NamedTuple):
    """The result of `isolate_at`."""

    masks: Masks
    detection: DetectionImage | None = None
    source: Source | None = None  # the target, unless it has no peak
    position: tuple[float, float] | None = None  # (x, y) of `source` in the masks
    overlap: NeighbourOverlap | None = None
    galaxies: Sequence[Gaussians] = ()  # the models of the target's blend, in the masks' pixels
    star_count: int = 0  # in that blend
    star_brightness: float = 0.0  # their mean, if each had the median flux
    ambiguous_fraction: float = 0.0  # of the target's flux, in a knot that may be a galaxy


def isolate(
    image: ArrayLike, psf_fwhm: float = DEFAULT_FWHM_PX, bands: Sequence[str] = ()
) -> Masks:
    """Compute masks of the source at the centre of an image, and of all other sources.

    Parameters
    ----------
    image
        (y, x) or (band, y, x) pixels with any sky level and linear unit. NaN marks bad pixels.
    psf_fwhm
        The FWHM of a star, in pixels.
    bands
        The names of the planes, which must then have a common unit. Colours are used to keep
        bright star-forming knots in the target.

    Returns
    -------
    Masks
        `target` contains the source with its arms, knots and tails down to about 0.2σ per pixel,
        and is empty if there is no source. `neighbours` contains stars and other galaxies,
        including where they overlap it.

    Raises
    ------
    InputError
        If an argument has an invalid shape, value or unit.
    """
    planes = convert_to_floats(image, "image", (2, 3))
    ny, nx = planes.shape[-2:]
    planes = np.stack([replace_fill_values(plane) for plane in planes.reshape(-1, ny, nx)])
    bands = tuple(bands)
    if bands and (len(bands) != len(planes) or not set(bands) <= set(BANDS)):
        raise InputError(f"bands must name the image's {len(planes)} planes, from {list(BANDS)}")
    psf_fwhm = convert_to_unit(psf_fwhm, "psf_fwhm", ["pix"])
    if not 0 < psf_fwhm < math.inf:
        raise InputError(f"psf_fwhm must be a positive number of pixels, not {psf_fwhm}")
    return isolate_at(planes, ny // 2, nx // 2, _build_moffat_psf(psf_fwhm), bands).masks


@lru_cache
def _build_moffat_psf(fwhm: float) -> Psf:
    return Psf.from_image(render_moffat(fwhm, _DEFAULT_BETA))


def isolate_at(planes: np.ndarray, y: int, x: int, psf: Psf, bands: Sequence[str]) -> Isolation:
    """Isolate the source at pixel (`y`, `x`) of (band, y, x) floats, as `isolate` does."""
    target_mask = np.zeros(planes.shape[1:], bool)
    detection = build_detection_image(planes, bands)
    if detection is None:
        return Isolation(Masks(target_mask, target_mask.copy()))
    source_mask = find_source_mask(detection)
    if not source_mask[y, x]:
        return Isolation(Masks(target_mask, source_mask), detection)

    # Only the target's component is deblended. The kernels require a border outside `region`.
    component = find_component(source_mask, y, x)
    isolation = Isolation(Masks(component, source_mask & ~component), detection)
    rows, columns = box = find_bounding_box(component, _BOX_MARGIN_PX)
    y0, x0 = rows.start, columns.start
    image, region = detection.image[box].copy(), component[box].copy()
    region[0] = region[-1] = region[:, 0] = region[:, -1] = False
    scene = Scene(image, detection, region, lambda *_: psf)
    is_knot = partial(is_star_forming, planes[:, rows, columns], bands)
    deblender = Deblender(scene, np.zeros(image.shape, np.int32), is_knot)
    deblender.fit_galaxies()
    deblender.find_point_knots()
    if not (target := _select_target(scene, x - x0, y - y0, psf)):
        return isolation

    star_fluxes = [s.model.flux for s in scene.sources if s.kind in (Kind.STAR, Kind.CONFUSED)]
    ambiguous_fluxes = [source.ambiguous_flux for source in scene.sources if source.host is target]
    isolation = isolation._replace(
        source=target,
        position=(target.position[0] + x0, target.position[1] + y0),
        galaxies=[s.model.translate(x0, y0) for s in scene.sources if s.kind is Kind.GALAXY],
        star_count=len(star_fluxes),
        star_brightness=len(star_fluxes) * statistics.median(star_fluxes or [0]) / image.size,
        ambiguous_fraction=max(ambiguous_fluxes, default=0) / max(target.component.flux, 1),
    )
    if not (neighbours := model_neighbours(scene, target)):
        return isolation
    assignment = assign_pixels(detection, image, region, target, neighbours)
    local_mask = assignment.target_mask
    for border, adjacent in ((0, 1), (-1, -2)):  # restore the border that `region` excludes
        local_mask[border] = local_mask[adjacent]
        local_mask[:, border] = local_mask[:, adjacent]
    target_mask[box] = local_mask
    source_mask[box] |= assignment.neighbour_mask
    overlap = NeighbourOverlap(
        box,
        SourceModel(target.component, None, 0.0),
        select_overlapping(neighbours, local_mask | assignment.recoverable_mask),
        assignment.recoverable_mask,
        assignment.cleared_mask,
        np.reciprocal(scene.variance),
        assignment.error,
    )
    return isolation._replace(masks=Masks(target_mask, source_mask & ~target_mask), overlap=overlap)


def _select_target(scene: Scene, x: int, y: int, psf: Psf) -> Source | None:
    """Return the source that is centred at (x, y), or else the one that is brightest there."""
    for core, profile in scene.saturated_stars:
        if math.dist(core.centre[:2], (x, y)) < core.radius:
            point = Component.from_point(*profile.position, profile.compute_flux())
            return Source(Kind.STAR, point, point.convolve(psf), psf, point.position, 0.0, 0.0)
    # A companion or a diffuse source that was rejected has no flux, and is no target.
    if not (sources := [source for source in scene.sources if source.get_owner().model.flux]):
        return None
    central = [
        source
        for source in sources
        if math.dist(source.position, (x, y)) < _MAX_PEAK_OFFSET_FWHM * psf.fwhm
    ]
    source = max(
        [source for source in central if source.kind is Kind.GALAXY] or central or sources,
        key=lambda source: (source.evaluate_at(x, y), -math.dist(source.position, (x, y))),
    )
    return source.get_owner()
