"""A galaxy's window of a cube, enlarged until it contains the galaxy and some sky."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.psf import Psf
from splusdist.kernels.image.regions import find_bounding_box
from splusdist.kernels.jit import Mask
from splusdist.kernels.segmentation.isolate import Isolation, isolate_at
from splusdist.kernels.segmentation.sources import Kind
from splusdist.kernels.segmentation.spikes import bridge_spikes
from splusdist.kernels.segmentation.trails import erase_trails
from splusdist.stages import optics
from splusdist.stages.bright_stars import BrightStars
from splusdist.stages.conditions import ModelledCube
from splusdist.stores.cubes.cube import Box, Cube

# Half-widths. With few sizes, nearby starting points converge to the same window.
_RADII_PX = (64, 96, 144, 216, 324, 486, 730, 1100, 1400)
_MAX_NEIGHBOUR_RADIUS_PX = 486  # a window is not enlarged beyond it for a neighbour or for sky
_MAX_RECENTRE_COUNT = 2
_SAME_CENTRE_PX, _SAME_CENTRE_RHALF = 4, 0.3
_EDGE_MARGIN_PX = 8  # a galaxy that is fitted this close to the edge is centred outside
_MIN_NEIGHBOUR_BRIGHTNESS = 0.1  # in σ, at the target's centre
MIN_CROWDING_STARS = 100
_MAX_SOURCE_FRACTION = 0.55  # of the pixels above 1σ, in a window that has enough sky


class Window(NamedTuple):
    """The pixels around one source, with its segmentation."""

    box: Box
    pixels: np.ndarray  # (band, y, x)
    isolation: Isolation
    y: int  # of the source, relative to `box`
    x: int
    psf: Psf  # of the detection image

    @property
    def is_galaxy(self) -> bool:
        """Whether the window's central pixel is on a source that is fitted best as a galaxy."""
        source, position = self.isolation.source, self.isolation.position
        if not (source and position and source.kind is Kind.GALAXY):
            return False
        offset = np.subtract((self.x, self.y), position)
        return source.evaluate_at(*(source.position + offset)) > _MIN_NEIGHBOUR_BRIGHTNESS


def find_window(
    cube: ModelledCube, bright_stars: BrightStars, x: int, y: int, is_candidate: bool
) -> Window:
    """Read and segment the smallest window that contains the source at a pixel.

    Parameters
    ----------
    cube, bright_stars
        The cube of a patch, and its bright stars.
    x, y
        A pixel of the cube.
    is_candidate
        Whether the position is a detection. If it proves to be no galaxy, its window is not
        enlarged; if a knot, the window moves to the centre of its host.
    """
    radius, recentre_count = _RADII_PX[0], 0
    while True:
        window = _isolate_source(cube, bright_stars, x, y, radius)
        isolation = window.isolation
        if not isolation.masks.target.any():
            return window
        is_largest = radius == _RADII_PX[-1] or window.pixels.shape[1:] == cube.shape
        is_largest |= _is_crowded(window, radius)
        is_truncated = not is_largest and radius < _MAX_NEIGHBOUR_RADIUS_PX
        is_truncated = is_truncated and (
            _has_truncated_galaxy(window) or _has_insufficient_sky(cube, window.pixels)
        )
        if is_candidate and not is_truncated:
            if not window.is_galaxy:
                return window
            if recentre_count < _MAX_RECENTRE_COUNT and (centre := _find_other_centre(window)):
                (x, y), radius, recentre_count = centre, _RADII_PX[0], recentre_count + 1
                continue
        min_radius = max(2 * _measure_target_extent(window), radius + is_truncated)
        if is_largest or min_radius <= radius:
            return window
        radius = next((step for step in _RADII_PX if step >= min_radius), _RADII_PX[-1])


def read_clean_pixels(
    cube: Cube,
    bright_stars: BrightStars,
    box: Box,
    x: int,
    y: int,
    psf_fwhm: float,
    bands: Sequence[str] | None = None,
) -> tuple[np.ndarray, Mask]:
    """Read `box`, centred on the cube's pixel (x, y), in `bands` or all, and remove artefacts.

    Returns
    -------
    pixels : np.ndarray
        (band, y, x), with NaN for dead pixels and satellite trails.
    is_inpainted : Mask
        (y, x), True where diffraction spikes and saturated cores were interpolated.
    """
    pixels, metadata = cube.read_window(box, bands), cube.select_bands(bands) if bands else cube
    masks = [optics.remove_defects(metadata, pixels)]
    erase_trails(pixels, metadata.sky_sigma, optics.get_typical_spectrum(metadata))
    nearby_stars = bright_stars.find_spike_sources(x, y, max(pixels.shape) / 2)
    stars = [star.translate(-box.x0, -box.y0) for star in nearby_stars]
    snr_image = optics.compute_snr_image(metadata, pixels)
    masks += [bridge_spikes(pixels, snr_image, star, psf_fwhm) for star in stars]
    return pixels, np.any(masks, axis=0)


def _isolate_source(
    cube: ModelledCube, bright_stars: BrightStars, x: int, y: int, radius: int
) -> Window:
    """Segment the source at (x, y). The window has NaN for dead pixels, trails and spikes."""
    (height, width), psf = cube.shape, cube.get_detection_psf(x, y)
    box = Box(
        max(y - radius, 0),
        min(y + radius + 1, height),
        max(x - radius, 0),
        min(x + radius + 1, width),
    )
    pixels, is_inpainted = read_clean_pixels(cube, bright_stars, box, x, y, psf.fwhm)
    local_y, local_x = y - box.y0, x - box.x0
    isolation = isolate_at(pixels, local_y, local_x, psf, cube.bands)
    pixels[:, is_inpainted] = np.nan
    return Window(box, pixels, isolation, local_y, local_x, psf)


def _find_other_centre(window: Window) -> tuple[int, int] | None:
    """Return the target's centre (x, y) in the cube, if it is not the window's own."""
    source, position = window.isolation.source, window.isolation.position
    assert source and position
    tolerance = max(
        _SAME_CENTRE_PX, _SAME_CENTRE_RHALF * min(source.component.rhalf, source.extent)
    )
    if math.dist(position, (window.x, window.y)) < tolerance:
        return None
    x, y = (
        np.clip(np.rint(position), 0, np.array(window.pixels.shape[:0:-1]) - 1).astype(int).tolist()
    )
    return x + window.box.x0, y + window.box.y0


def _measure_target_extent(window: Window) -> int:
    """Return the maximum distance along an axis from the source to the edge of its mask."""
    rows, columns = find_bounding_box(window.isolation.masks.target)
    y, x = window.y, window.x
    return max(y - rows.start, rows.stop - y, x - columns.start, columns.stop - x)


def _is_crowded(window: Window, radius: int) -> bool:
    """Return whether many stars connect to the galaxy, and outshine it at the window's edge."""
    isolation, source = window.isolation, window.isolation.source
    if not source or isolation.star_count < MIN_CROWDING_STARS:
        return False
    edge = complex(*source.position) + radius * np.exp(1j * source.component.ellipse.theta)
    return bool(source.model.evaluate(np.array([edge]))[0] < isolation.star_brightness / 2)


def _has_truncated_galaxy(window: Window) -> bool:
    """Return whether the source is on a galaxy whose centre is outside the window."""
    height, width = window.pixels.shape[1:]
    return any(
        min(galaxy.x, galaxy.y, width - 1 - galaxy.x, height - 1 - galaxy.y) < _EDGE_MARGIN_PX
        and math.dist(galaxy.position, (window.x, window.y)) > 2 * _EDGE_MARGIN_PX
        and galaxy.evaluate(np.array([complex(window.x, window.y)]))[0] > _MIN_NEIGHBOUR_BRIGHTNESS
        for galaxy in window.isolation.galaxies
    )


def _has_insufficient_sky(cube: Cube, pixels: np.ndarray) -> bool:
    """Return whether a larger source covers the whole window."""
    band = optics.sort_bands_by_depth(cube)[0]
    return bool((pixels[band, ::3, ::3] > cube.sky_sigma[band]).mean() > _MAX_SOURCE_FRACTION)
