"""Rendering the thumbnails of a report's galleries, from the run's cubes."""

import base64
from functools import cache
from typing import Any

import numpy as np
from scipy.ndimage import binary_erosion

from splusdist.core.errors import SplusdistError, wrap_read_errors
from splusdist.kernels.segmentation.masks import Masks
from splusdist.query.run import Run
from splusdist.rendering.colour import (
    choose_stamp_size,
    compute_sky_axes,
    encode_image,
    orient_north_up,
    render_galaxy_image,
    resize_image,
)
from splusdist.reports.blocks import Thumbnail

THUMBNAILS_PER_GALLERY = 10
_THUMBNAIL_SIZE_PX = 160
_MAX_STAMP_SIZE_PX = 400  # in pixels of the cube
_MASK_FRAME_FACTOR = 1.5  # a mask reaches beyond the radius that frames a galaxy
_TARGET_COLOUR, _NEIGHBOUR_COLOUR = (80, 230, 150), (255, 110, 200)
_MARKER_RADII_PX = 14, 26  # of the ticks that point at the centre, in pixels of the thumbnail


class ThumbnailRenderer:
    """Renders sources, each a dict with `patch`, `x`, `y` and optionally `radius`.

    A source whose files cannot be read gives no thumbnail, and sets `error_note`.
    """

    def __init__(self, run: Run) -> None:
        self.error_note = ""
        self._run, self._open_cube = run, cache(run.open_modelled_cube)

    def render_source(
        self,
        source: dict[str, Any],
        name: str,
        label: str,
        with_masks: bool = False,
        with_marker: bool = False,
    ) -> Thumbnail | None:
        """Return the thumbnail of `source`, with the image's width appended to `label`.

        `with_masks` outlines the masks of the galaxy `source["id"]`, and `with_marker` marks the
        centre.
        """
        x, y, radius_arcsec = source["x"], source["y"], source.get("radius") or 0
        try:
            with wrap_read_errors(source["patch"]):
                cube = self._open_cube(source["patch"])
                radius_arcsec *= _MASK_FRAME_FACTOR if with_masks else 1
                size_px = min(
                    choose_stamp_size(radius_arcsec, cube.pixel_scale), _MAX_STAMP_SIZE_PX
                )
                image = resize_image(render_galaxy_image(cube, x, y, size_px), _THUMBNAIL_SIZE_PX)
                if with_masks:
                    origin = round(y) - size_px // 2, round(x) - size_px // 2
                    axes = compute_sky_axes(cube.wcs, x, y)
                    _draw_outlines(image, self._run.mask(source["id"]), origin, size_px, axes)
        except SplusdistError as error:
            self.error_note = f" Some images are missing: {error}"
            return None
        if with_marker:
            _draw_marker(image)
        label = " · ".join(filter(None, [label, f"{size_px * cube.pixel_scale:.0f}″"]))
        return Thumbnail(base64.b64encode(encode_image(image, "jpeg")).decode(), name, label)


def select_ranks(source_count: int) -> np.ndarray:
    """Return distinct ranks, denser at the bright end, where sources are better resolved."""
    if source_count <= THUMBNAILS_PER_GALLERY:
        return np.arange(source_count)
    offsets = np.geomspace(1, source_count - THUMBNAILS_PER_GALLERY + 1, THUMBNAILS_PER_GALLERY)
    return np.arange(THUMBNAILS_PER_GALLERY) + offsets.round().astype(int) - 1


def format_label(mag: float | None, score: float | None = None) -> str:
    """Format the r magnitude and the class score, omitting either if it is None or NaN."""
    parts = (("r {:.1f}", mag), ("p {:.2f}", score))
    return " · ".join(
        template.format(value)
        for template, value in parts
        if value is not None and np.isfinite(value)
    )


def _draw_outlines(
    image: np.ndarray, masks: Masks, origin: tuple[int, int], size_px: int, axes: np.ndarray
) -> None:
    """Outline `masks` in `image`, which shows `size_px` pixels of the cube from `origin` (y, x)."""
    # The masks are resampled first, so that an outline is one thumbnail pixel wide at any scale.
    offsets = (np.arange(len(image)) + 0.5) * size_px // len(image)
    rows, columns = (offsets + start for start in np.subtract(origin, masks.origin))
    # The union gives a shared border one outline: JPEG would blend two into grey.
    union = masks.target | masks.neighbours
    for mask, colour in ((union, _NEIGHBOUR_COLOUR), (masks.target, _TARGET_COLOUR)):
        padded = np.pad(mask, 1)  # pixels beyond the mask's window index this border
        indices = (
            np.clip(pixels + 1, 0, length - 1).astype(int)
            for pixels, length in zip((rows, columns), padded.shape, strict=True)
        )
        resampled = orient_north_up(padded[np.ix_(*indices)], axes)
        image[resampled & ~binary_erosion(resampled, border_value=1)] = colour


def _draw_marker(image: np.ndarray) -> None:
    centre = len(image) // 2
    tick = slice(*(centre + radius for radius in _MARKER_RADII_PX))
    line = slice(centre - 1, centre + 1)
    image[line, tick] = image[tick, line] = _TARGET_COLOUR
