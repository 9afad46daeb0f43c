"""The bright stars of a cube, whose halos and spikes extend far beyond a galaxy's window."""

import math
from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates

from splusdist.kernels.image.filters import crop_image, smooth_gaussian
from splusdist.kernels.image.regions import find_maximum
from splusdist.kernels.segmentation.halos import find_star_core
from splusdist.kernels.segmentation.spikes import BrightStar, find_spikes
from splusdist.stages import optics
from splusdist.stages.conditions import ModelledCube
from splusdist.stores.cubes.cube import Box
from splusdist.stores.cubes.overview import OVERVIEW_CELL_PX

_MIN_PEAK_SIGMAS = 500.0  # in the mean of a cell: a star of about r = 14, at the survey's depth
_HALO_PX_PER_ROOT_FLUX = 4.0  # a halo radius of 1 arcmin at r = 14, and 8 arcmin at r = 8
_MIN_HALO_SIGMAS = 0.25  # of a pixel: about 26 mag per square arcsec in r
_MIN_HALO_FRACTION = 0.6  # of the path from a star to the circle that it contaminates
_MIN_LONG_SPIKE_HALO_PX = 200  # a star of about r = 12.5
_ADJACENT_GAP_PX = 3 * OVERVIEW_CELL_PX
_WINDOW_RADIUS_PX = 96
_PEAK_RADIUS_PX = 8  # the pixel maximum is this close to the centre of its overview cell


class BrightStars:
    """The peaks of a cube's overview. Each is measured only when a nearby galaxy needs it."""

    def __init__(self, cube: ModelledCube) -> None:
        self._cube, self._cells = cube, np.nan_to_num(cube.read_overview())
        peaks = []
        for row, column in np.argwhere(self._cells > _MIN_PEAK_SIGMAS):
            neighbourhood = crop_image(self._cells, row - 1, row + 2, column - 1, column + 2)
            if neighbourhood.argmax() == neighbourhood.size // 2:
                x, y = (column + 0.5) * OVERVIEW_CELL_PX, (row + 0.5) * OVERVIEW_CELL_PX
                peaks.append((x, y, _HALO_PX_PER_ROOT_FLUX * math.sqrt(abs(neighbourhood.sum()))))
        self._x, self._y, self._halo_radius = np.reshape(peaks, (-1, 3)).T
        self._get_star = cache(self._measure_star)

    def find_near(self, x: float, y: float, radius: float) -> list[BrightStar]:
        """Return the stars whose halo may overlap a circle, in pixels of the cube."""
        is_near = np.hypot(self._x - x, self._y - y) < self._halo_radius + radius
        return [star for index in np.flatnonzero(is_near) if (star := self._get_star(index))]

    def find_spike_sources(self, x: float, y: float, radius: float) -> list[BrightStar]:
        """Return the stars whose spikes may cross a circle. Those of a faint star are short."""
        is_long = self._halo_radius > _MIN_LONG_SPIKE_HALO_PX
        lengths = np.where(is_long, self._halo_radius, _WINDOW_RADIUS_PX / 2)
        is_near = np.hypot(self._x - x, self._y - y) < lengths + radius
        stars = (self._get_star(index) for index in np.flatnonzero(is_near))
        return [star for star in stars if star and star.spikes]

    def find_contaminating(self, x: float, y: float, radius: float) -> list[BrightStar]:
        """Return the stars whose halo is detected on the half of the gap next to a circle."""

        def is_contaminating(star: BrightStar) -> bool:
            distance = math.hypot(star.x - x, star.y - y)
            if (gap := distance - radius) < _ADJACENT_GAP_PX:
                # A star within the FWHM is the target.
                return distance > self._cube.get_detection_psf(x, y).fwhm
            steps = np.linspace(gap / 2, gap, int(gap / OVERVIEW_CELL_PX) + 1) / distance
            path = np.array([star.y + (y - star.y) * steps, star.x + (x - star.x) * steps])
            intensity = map_coordinates(self._cells, (path + 0.5) / OVERVIEW_CELL_PX - 0.5, order=1)
            return bool(np.mean(intensity > _MIN_HALO_SIGMAS) > _MIN_HALO_FRACTION)

        return list(filter(is_contaminating, self.find_near(x, y, radius)))

    def _measure_star(self, index: int) -> BrightStar | None:
        """Measure peak `index` at full resolution; return None if it is the core of a galaxy."""
        y0, x0 = int(self._y[index]) - _WINDOW_RADIUS_PX, int(self._x[index]) - _WINDOW_RADIUS_PX
        size_px = 2 * _WINDOW_RADIUS_PX
        window = self._cube.read_window(Box(y0, y0 + size_px, x0, x0 + size_px))
        optics.fill_saturated_cores(self._cube, window)
        image = optics.compute_snr_image(self._cube, window)
        centre = slice(_WINDOW_RADIUS_PX - _PEAK_RADIUS_PX, _WINDOW_RADIUS_PX + _PEAK_RADIUS_PX)
        y, x = np.add(find_maximum(image[centre, centre]), centre.start).tolist()
        if not (core := find_star_core(smooth_gaussian(image, 1.0), x, y)):
            return None
        x, y = core.centre[:2]
        core_radius = optics.measure_saturated_radius(self._cube, window, round(y), round(x))
        fwhm = self._cube.get_detection_psf(x0 + x, y0 + y).fwhm
        return BrightStar(x0 + x, y0 + y, core_radius, find_spikes(image, x, y, core_radius, fwhm))
