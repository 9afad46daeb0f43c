"""The geometry that all statistics share: centre, ellipse, Petrosian radii and sky box."""

import math

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.apertures import Ellipse, GrowthCurve, Moments, select_aperture_pixels
from splusdist.kernels.image.regions import find_maximum
from splusdist.kernels.jit import Mask, kernel
from splusdist.kernels.morphometry.cutout import Cutout, QuantityValues, UnmeasurableError
from splusdist.kernels.morphometry.rotation import RotatedImage

CAS_EXTENT = 1.5  # Petrosian radii
CENTRE_TOLERANCE_PX = 0.02

_MIN_SNR = 4.0  # of the segment's flux
_SKY_BOX_SIZES = (32, 16, 8, 4, 2)
# Fractions of an aperture's area.
_MIN_COVERED_FRACTION = 0.97
_MAX_BAD_FRACTION = 0.2
_MAX_MISSING_FRACTION = 0.75
_MAX_MASKED_AREA_FRACTION = 0.3
_MAX_MASKED_FRACTION = 0.1  # of its flux
# Limits for the flag SKY.
_MIN_SKY_PIXELS = 256
_MIN_SKY_BOX_PIXELS = 64
_SKY_LEVEL_SIGMAS = 3
_MAX_SKY_FRACTION = 0.03  # of the flux within 1.5 Rp; about 5% of that in the photometric apertures
# Limits for the flag SATURATED: in a noisy image, only clipping repeats the maximum value.
_MIN_NOISY_SIGMA = 1e-3
_MAX_PIXELS_AT_MAXIMUM = 4


class GalaxyGeometry:
    """A cut-out with its geometry, following Rodriguez-Gomez et al. 2019 (sections 4.1 to 4.5).

    Positions and lengths are in the cut-out's pixels.

    Attributes
    ----------
    centroid
        The segment's second-moment ellipse about its centroid.
    ellipse, centre
        The second-moment ellipse, and the circle, about the centre of minimum asymmetry.
    rpetro_circ, rpetro_ellip
        The Petrosian radii of `centre` and `ellipse`.
    sky_box
        A square of sky pixels, of size 0 if none fits.
    flags
        Quality flags. Measurement functions add to them.

    Raises
    ------
    UnmeasurableError
        If there is no significant flux, no Petrosian radius, or too few good pixels.
    """

    def __init__(self, cutout: Cutout) -> None:
        self.cutout, self.image, self.flags = cutout, cutout.image, Flag(0)
        self.moments = Moments.from_image(self.image, cutout.segment)
        noise = math.sqrt(float(cutout.variance[cutout.segment].sum()) * cutout.sky.correlation)
        ny, nx = self.image.shape
        is_detected = self.moments.flux > _MIN_SNR * noise
        if not (is_detected and 0 <= self.moments.x <= nx - 1 and 0 <= self.moments.y <= ny - 1):
            is_ruined = cutout.bad_mask[cutout.segment].mean() > _MAX_BAD_FRACTION
            raise UnmeasurableError(Flag.RUINED if is_ruined else Flag.NO_SIGNAL)
        self.centroid = self.moments.to_ellipse()
        self.growth_curve = GrowthCurve(self.image)

        sky_mask = cutout.sky_mask | (cutout.outlier_mask & ~cutout.segment)
        self.sky_box = self.image[_find_sky_box(sky_mask)]
        self.sky_asymmetry = 0.0
        if self.sky_box.size:
            self.sky_asymmetry = float(np.abs(self.sky_box - self.sky_box[::-1, ::-1]).mean())

        self.asymmetry_radius = CAS_EXTENT * self._find_petrosian_radius(self.centroid.to_circle())
        self.ellipse = self.moments.to_ellipse(self._find_symmetry_centre())
        self.centre = self.ellipse.to_circle()
        self.rpetro_circ = self._find_petrosian_radius(self.centre)
        self.rpetro_ellip = self._find_petrosian_radius(self.ellipse)
        self._check_aperture()

    def _find_petrosian_radius(self, ellipse: Ellipse) -> float:
        radius = self.growth_curve.find_petrosian_radius(ellipse)
        if math.isnan(radius):
            sky = self.cutout.sky
            sky_flag = Flag.SKY if sky.level > sky.sigma / 2 else Flag(0)
            raise UnmeasurableError(Flag.NO_PETROSIAN | sky_flag)
        return radius

    def _find_symmetry_centre(self) -> Ellipse:
        """Search from the centroid, then from the brightest pixel, and set `rotated_image`.

        A search that moves over Rp / 4 is rejected. If both are, the centroid is returned.
        """
        radius, max_offset = self.asymmetry_radius, self.asymmetry_radius / 6
        good_mask = self.cutout.good_mask
        peak_y, peak_x = find_maximum(self.image * self.cutout.segment)
        for start in (self.centroid, Ellipse(float(peak_x), float(peak_y))):
            self.rotated_image = RotatedImage(self.image, good_mask, start, radius, max_offset)
            centre = self.rotated_image.find_symmetry_centre(
                radius, CENTRE_TOLERANCE_PX, self.sky_asymmetry
            )
            if math.hypot(centre.x - start.x, centre.y - start.y) <= max_offset:
                return centre
            self.flags |= Flag.OFF_CENTRE
        self.rotated_image = RotatedImage(self.image, good_mask, self.centroid, radius)
        return self.centroid

    def _check_aperture(self) -> None:
        """Flag missing pixels, saturation and residual sky within 1.5 Rp."""
        cutout, sky, radius = self.cutout, self.cutout.sky, CAS_EXTENT * self.rpetro_ellip
        flux, area = self.growth_curve.measure_flux_and_area(self.ellipse, radius)
        self.flags |= compute_aperture_flags(cutout, self.ellipse, radius)
        if flux <= 0:
            raise UnmeasurableError(Flag.NO_SIGNAL)
        values = self.image[cutout.segment & cutout.good_mask]
        maximum_count = np.count_nonzero(values == values.max(initial=0))
        if sky.sigma > _MIN_NOISY_SIGMA and maximum_count > _MAX_PIXELS_AT_MAXIMUM:
            self.flags |= Flag.SATURATED
        sky_offset = max(abs(sky.level) - _SKY_LEVEL_SIGMAS * sky.level_error, 0)
        if (
            sky.pixel_count < _MIN_SKY_PIXELS
            or self.sky_box.size < _MIN_SKY_BOX_PIXELS
            or sky_offset * area > _MAX_SKY_FRACTION * flux
        ):
            self.flags |= Flag.SKY

    def get_quantities(self) -> QuantityValues:
        """Return centres, ellipses, Petrosian radii and fluxes, sky statistics and the extent."""
        values = {
            "rpetro_circ": self.rpetro_circ,
            "rpetro_ellip": self.rpetro_ellip,
            "flux_circ": self.growth_curve.measure_flux(self.centre, 2 * self.rpetro_circ),
            "flux_ellip": self.growth_curve.measure_flux(self.ellipse, 2 * self.rpetro_ellip),
        }
        for name, ellipse in (("centroid", self.centroid), ("asymmetry", self.ellipse)):
            values[f"xc_{name}"], values[f"yc_{name}"] = ellipse.x, ellipse.y
            values[f"elongation_{name}"] = ellipse.elongation
            values[f"ellipticity_{name}"] = 1 - 1 / ellipse.elongation
            values[f"orientation_{name}"] = ellipse.theta
        for axis, size in zip("yx", self.image.shape, strict=True):
            values[f"{axis}min_stamp"], values[f"{axis}max_stamp"] = 0, size - 1
            values[f"n{axis}_stamp"] = size
        if self.sky_box.size:
            sorted_sky = np.sort(self.sky_box, axis=None)
            middle = sorted_sky.size // 2
            values["sky_median"] = float(sorted_sky[middle - 1] + sorted_sky[middle]) / 2
            values["sky_mean"] = float(sorted_sky.mean())
            values["sky_sigma"] = float(sorted_sky.std())
        return values


def compute_aperture_flags(cutout: Cutout, aperture: Ellipse, radius: float) -> Flag:
    """Return the flags EDGE, BAD_PIXELS and BLENDED for the missing pixels within `radius`.

    Raises
    ------
    UnmeasurableError
        If the centre or 20% of the aperture is bad, or over 75% of it is missing.
    """
    box, aperture_mask = select_aperture_pixels(aperture, radius, cutout.image.shape)
    area = np.count_nonzero(aperture_mask)
    is_truncated = area < _MIN_COVERED_FRACTION * aperture.compute_area(radius) - radius
    flags = Flag.EDGE if is_truncated else Flag(0)
    if cutout.good_mask.all():
        return flags

    core_box, core_mask = select_aperture_pixels(aperture.to_circle(), 1.0, cutout.image.shape)
    bad_count = np.count_nonzero(cutout.bad_mask[box] & aperture_mask)
    missing_count = np.count_nonzero(~cutout.good_mask[box] & aperture_mask)
    if cutout.bad_mask[core_box][core_mask].any() or bad_count >= _MAX_BAD_FRACTION * area:
        raise UnmeasurableError(Flag.RUINED)
    if missing_count > _MAX_MISSING_FRACTION * area:
        raise UnmeasurableError(Flag.RUINED | Flag.BLENDED)
    if bad_count or ((cutout.bad_mask | cutout.outlier_mask) & cutout.segment).any():
        flags |= Flag.BAD_PIXELS
    masked_core = ~(cutout.good_mask[core_box] | cutout.outlier_mask[core_box]) & core_mask
    # Masked pixels were filled, so this is the part of the flux that is not observed.
    pixels, is_masked = cutout.image[box], ~(cutout.good_mask[box] | cutout.bad_mask[box])
    filled_flux = np.sum(pixels, where=is_masked & aperture_mask)
    flux = max(float(pixels[aperture_mask].sum()), _MIN_SNR * cutout.sky.sigma * math.sqrt(area))
    is_filled = filled_flux > _MAX_MASKED_FRACTION * flux
    if is_filled or missing_count > _MAX_MASKED_AREA_FRACTION * area or masked_core.any():
        flags |= Flag.BLENDED
    return flags


def _find_sky_box(sky_mask: Mask) -> tuple[slice, slice]:
    """Return the first square of sky in raster order, of the largest size that fits."""
    for size in _SKY_BOX_SIZES:
        y, x = _find_first_square(sky_mask, size)
        if y >= 0:
            return slice(y, y + size), slice(x, x + size)
    return slice(0), slice(0)


@kernel
def _find_first_square(mask: Mask, size: int) -> tuple[int, int]:
    """Return (y, x) of the first `size` × `size` square within `mask`, or (-1, -1)."""
    heights = np.zeros(mask.shape[1], np.int32)
    for y in range(mask.shape[0] - 1):
        run_length = 0
        for x in range(mask.shape[1] - 1):
            heights[x] = heights[x] + 1 if mask[y, x] else 0
            run_length = run_length + 1 if heights[x] >= size else 0
            if run_length == size:
                return y + 1 - size, x + 1 - size
    return -1, -1
