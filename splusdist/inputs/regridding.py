"""Resampling a band onto another grid, strip by strip, with astropy's WCS and SciPy's splines."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from astropy.wcs import WCS
from scipy import ndimage

from splusdist.inputs.exposure import measure_noise_ratio, select_sample_strips
from splusdist.inputs.grids import Grid, interpolate_from_mesh, is_icrs

SHIFT_TOLERANCE_PX = 0.02  # grids that differ by an integer shift to within this are not resampled
SPLINE_ORDER = 5  # a cubic would widen the sharpest stars by 2%
HALO_PX = 16  # beyond which the effect of an edge on the spline is under 1e-5
BLOCK_WIDTH_PX = 1024  # columns resampled at once
MAX_BUFFERED_ROWS = 1500  # of the source; only a rotated grid needs more

PixelsAndVariance = tuple[np.ndarray, np.ndarray | None]  # the variance is None if unknown
StripReader = Callable[[range], PixelsAndVariance]


class Regridding(NamedTuple):
    """The transformation of pixels from a source grid to a target grid."""

    source: Grid
    target: Grid
    shift: tuple[int, int] | None  # source (y, x) of the target's first pixel, if pixels coincide
    area: float  # of a target pixel, in source pixels
    has_variable_area: bool = False  # `area` is only the value at the centre

    @classmethod
    def from_grids(cls, source: Grid, target: Grid) -> "Regridding":
        """Compare the grids at 9 × 9 points, and select an integer shift or resampling."""
        height, width = target.shape
        x, y = np.meshgrid(np.linspace(0, width - 1, 9), np.linspace(0, height - 1, 9))
        offsets = _map_to_source(source.wcs, target.wcs, x, y) - [y, x]
        shift = offsets[:, 4, 4].round()
        if abs(offsets - shift[:, None, None]).max() <= SHIFT_TOLERANCE_PX:
            return cls(source, target, (int(shift[0]), int(shift[1])), 1.0)
        source_placement = source.compute_placement()
        if source_placement.rectified:
            area = _compute_pixel_area(source.wcs, target.wcs, x, y)[4, 4]
            return cls(source, target, None, float(area), has_variable_area=True)
        scale_ratio = target.compute_placement().scale / source_placement.scale
        return cls(source, target, None, scale_ratio**2)

    def regrid_rows(self, read_source: StripReader, rows: range) -> PixelsAndVariance:
        """Compute rows of the target grid, conserving flux.

        Parameters
        ----------
        read_source
            Returns rows of the source grid.
        rows
            Rows of the target grid.

        Returns
        -------
        pixels, variance
            (row, x) float32, NaN outside the source. The variance is that of the nearest source
            pixel: multiply it by the square of `measure_noise_ratio`.
        """
        planes = np.full((2, len(rows), self.target.shape[1]), np.nan, np.float32)
        if self.shift:
            has_variance = self._shift_rows(read_source, rows, self.shift, planes)
        else:
            has_variance = self._resample_rows(read_source, rows, planes)
        return planes[0], planes[1] if has_variance else None

    def measure_noise_ratio(self, read_source: StripReader) -> float:
        """Return a pixel's σ after `regrid_rows` over its σ before, from a sample of rows."""
        if self.shift:
            return 1.0

        def read_pixels_twice(rows: range) -> PixelsAndVariance:
            """Pass the pixels as the variance too, which is copied without interpolation."""
            pixels, _ = read_source(rows)
            return pixels, pixels

        uniform = self._replace(has_variable_area=False)
        sample_rows = select_sample_strips(self.target.shape[0])
        strips = [uniform.regrid_rows(read_pixels_twice, rows) for rows in sample_rows]
        sample = [np.stack([after, before]) for after, before in strips if before is not None]
        ratio = measure_noise_ratio(*np.concatenate(sample, axis=1)) if sample else np.nan
        return ratio if ratio > 0 else self.area

    def _shift_rows(
        self, read_source: StripReader, rows: range, shift: tuple[int, int], out: np.ndarray
    ) -> bool:
        """Fill `out`, (2, row, x), by copying; return whether the source has a variance."""
        (height, width), top, left = self.source.shape, rows.start + shift[0], shift[1]
        y0, y1 = max(top, 0), min(top + len(rows), height)
        x0, x1 = max(left, 0), min(left + out.shape[2], width)
        if y0 >= y1 or x0 >= x1:
            return False
        arrays = [array for array in read_source(range(y0, y1)) if array is not None]
        for plane, array in zip(out, arrays, strict=False):
            plane[y0 - top : y1 - top, x0 - left : x1 - left] = array[:, x0:x1]
        return len(arrays) == 2

    def _resample_rows(self, read_source: StripReader, rows: range, out: np.ndarray) -> bool:
        """Fill `out`, (2, row, x), by interpolation; return whether the source has a variance."""
        (height, width), columns = self.source.shape, range(self.target.shape[1])
        map_to_source = partial(_map_to_source, self.source.wcs, self.target.wcs)
        coordinates = interpolate_from_mesh(map_to_source, rows, columns)
        buffered_rows, variance = range(0), None
        for left in columns[::BLOCK_WIDTH_PX]:
            block = coordinates[:, :, left : left + BLOCK_WIDTH_PX]
            y_range = _get_padded_range(block[0], height)
            x_range = _get_padded_range(block[1], width)
            if not (y_range and x_range):
                continue
            if y_range[0] not in buffered_rows or y_range[-1] not in buffered_rows:
                strip_rows = _get_padded_range(coordinates[0], height)
                buffered_rows = strip_rows if len(strip_rows) <= MAX_BUFFERED_ROWS else y_range
                pixels, variance = read_source(buffered_rows)
            top = y_range.start - buffered_rows.start
            box = np.s_[top : top + len(y_range), x_range.start : x_range.stop]
            block = block - np.array([y_range.start, x_range.start])[:, None, None]
            target, target_variance = out[:, :, left : left + BLOCK_WIDTH_PX]
            target[:] = _interpolate_pixels(pixels[box], block) * self.area
            if variance is not None:
                nearest = ndimage.map_coordinates(variance[box], block, order=0, mode="nearest")
                target_variance[:] = np.where(np.isnan(target), np.nan, nearest)
        if self.has_variable_area:
            compute_area = partial(_compute_pixel_area, self.source.wcs, self.target.wcs)
            relative_area = interpolate_from_mesh(compute_area, rows, columns) / self.area
            out[0] *= relative_area
            out[1] *= relative_area**2
        return variance is not None


def _map_to_source(source: WCS, target: WCS, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the source (y, x) coordinates of the target's pixels."""
    if not is_icrs(source):
        return np.array(source.world_to_pixel(target.pixel_to_world(x, y))[::-1])
    return np.array(source.all_world2pix(*target.all_pix2world(x, y, 0), 0, quiet=True)[::-1])


def _compute_pixel_area(source: WCS, target: WCS, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the area of the target's pixels, in source pixels."""
    along_x, along_y = (
        _map_to_source(source, target, x + dx, y + dy)
        - _map_to_source(source, target, x - dx, y - dy)
        for dx, dy in ((0.5, 0), (0, 0.5))
    )
    return abs(along_x[0] * along_y[1] - along_x[1] * along_y[0])


def _get_padded_range(coordinates: np.ndarray, axis_length: int) -> range:
    start, stop = int(coordinates.min()) - HALO_PX, int(coordinates.max()) + HALO_PX + 1
    return range(max(start, 0), min(stop, axis_length))


def _interpolate_pixels(pixels: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Sample `pixels` at (2, ...) `coordinates`; NaN outside them and next to a missing pixel."""
    is_missing = np.isnan(pixels)
    result = np.full(coordinates.shape[1:], np.nan, np.float32)
    if is_missing.all():
        return result
    padded_y, padded_x = (
        np.clip(np.rint(axis).astype(int) + 1, 0, length + 1)
        for axis, length in zip(coordinates, pixels.shape, strict=True)
    )
    if is_missing.any():  # a spline oscillates at a step, so fill holes with the nearest value
        nearest = ndimage.distance_transform_edt(
            is_missing, return_distances=False, return_indices=True
        )
        pixels, is_missing = pixels[tuple(nearest)], ndimage.maximum_filter(is_missing, 3)
    is_valid = ~np.pad(is_missing, 1, constant_values=True)[padded_y, padded_x]
    result[is_valid] = ndimage.map_coordinates(
        pixels, coordinates[:, is_valid], order=SPLINE_ORDER, mode="reflect"
    )
    return result
