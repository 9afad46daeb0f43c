"""Measuring one galaxy in each band, with the mask and apertures that all bands share."""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from splusdist.core.flags import Flag
from splusdist.core.quantities import FLUX, MAG, PER_BAND_QUANTITIES
from splusdist.kernels.image.apertures import select_aperture_pixels
from splusdist.kernels.image.noise import SkyStatistics
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.morphometry.cutout import Cutout, QuantityValues, UnmeasurableError
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry, compute_aperture_flags
from splusdist.kernels.morphometry.photometry import (
    Apertures,
    compute_magnitude,
    measure_photometry,
)
from splusdist.kernels.morphometry.shapes import convert_to_catalogue_units, measure_shapes
from splusdist.kernels.segmentation.sky import MIN_SKY_PIXELS, find_sky_mask, measure_local_sky
from splusdist.kernels.segmentation.subtraction import get_measurement_masks, subtract_neighbours
from splusdist.stages import optics
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.structure import StructureMeasurer
from splusdist.stages.window import Window

_SURVEY_SKY_ERROR_SIGMAS = 0.1  # the residual of the survey's sky subtraction
_WING_ERROR_SIGMAS = 0.01  # the galaxy's flux in the local sky, an error term of the fit
_DEPTH_SIGMAS, _DEPTH_RADIUS_ARCSEC = 5, 1.5
_MAX_SKY_FRACTION, _SKY_RESIDUAL_SIGMAS = 0.05, 3
_MIN_CURVATURE_RADIUS_PX, _CURVATURE_RADII = 48, 3
_ADJACENT_SKY_FACTOR = 2.2  # times the radius of the galaxy's mask
_FORCED_FLAGS = Flag.NO_SIGNAL | Flag.NO_PETROSIAN | Flag.RUINED
_POSITION_ANGLE_PERIODS = {
    "trail_pa": 360,
    **dict.fromkeys(("sersic_pa", "multiband_pa", "bulge_pa", "disc_pa"), 180),
}
_CALIBRATED_QUANTITIES = {
    quantity.name for quantity in PER_BAND_QUANTITIES if quantity.unit in (FLUX, MAG)
}


class CleanBand(NamedTuple):
    """One band minus its local sky and its neighbours."""

    cutout: Cutout
    sky_error: float  # in the unit of the cube
    flags: Flag
    neighbours: np.ndarray  # (y, x) subtracted from the window


class BandMeasurer:
    """Measures the galaxy in `window`, in any band of `cube`.

    With NO_SIGNAL, NO_PETROSIAN or RUINED among `flags`, only forced fluxes are measured.
    """

    def __init__(
        self, cube: ModelledCube, window: Window, apertures: Apertures, flags: Flag
    ) -> None:
        self._cube, self._window, self._apertures, self._flags = cube, window, apertures, flags
        self._centre = apertures.ellipse.translate(window.box.x0, window.box.y0)
        self._psfs = cube.get_band_psfs(self._centre.x, self._centre.y)
        self._reference_index = optics.sort_bands_by_depth(cube)[0]
        self._is_forced = bool(flags & _FORCED_FLAGS)
        masks = window.isolation.masks
        self._segment, self._ignored_mask = get_measurement_masks(window.isolation)
        self._sky_mask = find_sky_mask(masks)
        if self._is_forced:
            box, is_inside = select_aperture_pixels(
                apertures.ellipse, apertures.kron_radius, masks.target.shape
            )
            self._segment = np.zeros_like(masks.target)
            self._segment[box] = is_inside
            self._ignored_mask = (masks.neighbours | masks.target) & ~self._segment
        self._adjacent_sky_indices = np.flatnonzero(find_sky_mask(masks, _ADJACENT_SKY_FACTOR))
        self._band_weights = np.nan_to_num(optics.compute_detection_weights(cube) * cube.sky_sigma)
        self._sky_variance = cube.read_sky_variance(window.box)
        self._structure = StructureMeasurer(cube, window, apertures)

    def measure_reference_magnitude(self) -> float:
        """Return the magnitude in r, or else in the deepest measurable band; NaN if none is."""
        for index in optics.sort_bands_by_depth(self._cube):
            with suppress(UnmeasurableError):
                return measure_photometry(self.build_cutout(index).cutout, self._apertures)["mag"]
        return math.nan

    def measure_all_bands(self) -> dict[str, Any]:
        """Return `<quantity>_<band>` and `flags_<band>`, and the reference band's as `flags`."""
        columns: dict[str, Any] = {}
        for index, band in enumerate(self._cube.bands):
            values, flags = self._measure_band(index)
            if psf := self._psfs[index]:
                values["seeing"] = psf.seeing * self._cube.pixel_scale
                values["psf_ellip"] = psf.ellipticity
            if not self._cube.calibrated:
                values = {name: values[name] for name in values.keys() - _CALIBRATED_QUANTITIES}
                flags |= Flag.UNCALIBRATED
            columns |= {f"{name}_{band}": value for name, value in values.items()}
            columns[f"flags_{band}"] = int(flags)
        band_flags = [Flag(columns[f"flags_{band}"]) for band in self._cube.bands]
        is_ruined = any(Flag.RUINED in flags for flags in band_flags)
        flags = band_flags[self._reference_index] | (Flag.BAND_RUINED if is_ruined else Flag(0))
        structure, structure_flags = self._structure.measure_columns()
        columns |= structure | self._convert_position_angles(structure)
        return columns | {"flags": int(flags | structure_flags)}

    def _measure_band(self, index: int) -> tuple[QuantityValues, Flag]:
        psf, box, apertures = self._psfs[index], self._window.box, self._apertures
        values: QuantityValues = {}
        flags, structure_inputs = self._flags | (Flag(0) if psf else Flag.NO_PSF), None
        try:
            cutout, sky_error, sky_flags, neighbours = self.build_cutout(index)
            ellipse = apertures.ellipse.translate(-cutout.x0, -cutout.y0)
            flags |= sky_flags | compute_aperture_flags(cutout, ellipse, apertures.kron_radius)
            flags |= self._saturation_flags[index]
            corrections = self._compute_seeing_corrections(psf)
            values = measure_photometry(
                cutout, apertures, sky_error, corrections, self._band_weights[index]
            )
            area = max(ellipse.compute_area(apertures.kron_radius), int(cutout.segment.sum()))
            residual = max(self._measure_sky_residual(index, cutout), self._sky_curvatures[index])
            if residual * area > _MAX_SKY_FRACTION * abs(values["flux"]):
                flags |= Flag.SKY
            values["depth"] = self._compute_depth(cutout)
            if not self._is_forced:
                wing_error = _WING_ERROR_SIGMAS * cutout.sky.sigma * cutout.scale
                fit_sky_error = math.hypot(sky_error, wing_error)
                structure_inputs = cutout, psf or self._window.psf, fit_sky_error, neighbours
                galaxy = GalaxyGeometry(cutout)
                shapes = measure_shapes(galaxy, psf or Psf.from_pixel_response(), fit_sky_error)
                origin = box.y0, box.x0
                values |= convert_to_catalogue_units(shapes, cutout, self._cube.pixel_scale, origin)
                values |= self._convert_position_angles(values)
                flags |= galaxy.flags
        except UnmeasurableError as error:
            flags |= error.flag
        if structure_inputs and not flags & Flag.RUINED:
            self._structure.add_band(index, *structure_inputs)
        return {} if flags & Flag.RUINED else values, flags

    def _measure_sky_residual(self, index: int, cutout: Cutout) -> float:
        """Return how far the sky next to the galaxy differs from the model, beyond its noise."""
        values = self._window.pixels[index].take(self._adjacent_sky_indices)
        if not (values := values[np.isfinite(values)]).size:
            return 0.0
        error = cutout.scale * cutout.sky.sigma * math.sqrt(cutout.sky.correlation / values.size)
        return abs(float(values.mean())) - _SKY_RESIDUAL_SIGMAS * error

    def build_cutout(self, index: int) -> CleanBand:
        """Subtract the local sky and the neighbours from one band, and crop it."""
        cube, pixels, apertures = self._cube, self._window.pixels[index], self._apertures
        sky, flags = measure_local_sky(pixels, self._sky_mask), Flag(0)
        sky_level, sigma, sky_error = sky.level, sky.sigma, sky.level_error
        if sky.pixel_count < MIN_SKY_PIXELS:
            sky_level, sigma, flags = 0.0, float(cube.sky_sigma[index]), Flag.SKY
            sky_error = _SURVEY_SKY_ERROR_SIGMAS * sigma
        image = pixels - np.float32(sky_level)
        variance = self._compute_sky_variance(index, sky._replace(sigma=sigma))
        if cube.gain[index] > 0:
            variance = variance + np.maximum(image, 0) / np.float32(cube.gain[index])
        noise = np.sqrt(variance) if isinstance(variance, np.ndarray) else math.sqrt(variance)
        cleaned = subtract_neighbours(
            image, self._window.isolation, self._psfs[index] or self._window.psf
        )
        max_radius = max(apertures.kron_radius, apertures.petrosian_radius)
        aperture_box = apertures.ellipse.get_bounding_box(max_radius, image.shape)
        cutout = Cutout.from_image(cleaned, noise, self._segment, self._ignored_mask, aperture_box)
        return CleanBand(cutout, sky_error, flags, image - cleaned)

    def _compute_depth(self, cutout: Cutout) -> float:
        """Return the magnitude of 5σ of the sky in a circle of 3 arcsec diameter."""
        area = math.pi * (_DEPTH_RADIUS_ARCSEC / self._cube.pixel_scale) ** 2
        noise = cutout.scale * cutout.sky.sigma * math.sqrt(cutout.sky.correlation * area)
        return compute_magnitude(_DEPTH_SIGMAS * noise, 0)[0]

    def _compute_sky_variance(self, index: int, sky: SkyStatistics) -> np.ndarray | float:
        """Scale the weight map's pattern to the measured level, which resampling lowers."""
        if self._sky_variance is not None:
            pattern = self._sky_variance[index]
            has_sky = sky.pixel_count >= MIN_SKY_PIXELS
            sample = pattern[self._sky_mask if has_sky else ~self._sky_mask]
            if (sample := sample[np.isfinite(sample)]).size:
                return pattern * np.float32(sky.sigma**2 / np.median(sample))
        return sky.sigma**2

    def _compute_seeing_corrections(self, psf: Psf | None) -> np.ndarray | None:
        """Return the factors that convert aperture fluxes to the seeing of the reference band."""
        if psf is None:
            return None
        return self._reference_fractions / self._apertures.compute_enclosed_fractions(psf)

    @cached_property
    def _sky_curvatures(self) -> np.ndarray:
        """The error of each band's sky model under a large galaxy, where it is interpolated.

        It is taken as twice the model's dip or rise there, as measured on oversubtracted skies.
        """
        radius = math.sqrt(np.count_nonzero(self._segment) / math.pi)
        if radius < _MIN_CURVATURE_RADIUS_PX:
            return np.zeros(len(self._cube.bands))
        (height, width), (x, y) = self._cube.shape, self._centre[:2]
        dx, dy = (
            min(_CURVATURE_RADII * radius, c, n - 1 - c) for c, n in ((x, width), (y, height))
        )
        offsets = (dx, 0), (-dx, 0), (0, dy), (0, -dy)
        levels = [self._cube.get_sky_levels(x + i, y + j) for i, j in offsets]
        return 2 * abs(np.mean(levels, axis=0) - self._cube.get_sky_levels(x, y))

    @cached_property
    def _reference_fractions(self) -> np.ndarray:
        x, y = self._centre.x, self._centre.y
        psf = self._psfs[self._reference_index] or self._cube.get_detection_psf(x, y)
        return self._apertures.compute_enclosed_fractions(psf)

    @cached_property
    def _saturation_flags(self) -> list[Flag]:
        segment_pixels = self._window.pixels[:, self._segment, None]
        is_saturated = optics.find_saturated_pixels(self._cube, segment_pixels)
        return [Flag.SATURATED if band.any() else Flag(0) for band in is_saturated]

    @cached_property
    def _sky_jacobian(self) -> np.ndarray:
        """The matrix from pixel offsets (x, y) to radians (east, north), at the galaxy."""
        x, y = self._centre.x + np.array([0, 1, 0]), self._centre.y + np.array([0, 0, 1])
        ra, dec = np.radians(self._cube.wcs.pixel_to_world_values(x, y))
        return np.array([np.sin(ra[1:] - ra[0]) * np.cos(dec[1:]), dec[1:] - dec[0]])

    def _convert_position_angles(self, values: QuantityValues) -> QuantityValues:
        """Convert the position angles from the pixel frame to degrees east of north."""
        sky_angles = {}
        for name in values.keys() & _POSITION_ANGLE_PERIODS.keys():
            angle = math.radians(values[name])
            east, north = self._sky_jacobian @ (-math.sin(angle), math.cos(angle))
            sky_angles[name] = math.degrees(math.atan2(east, north)) % _POSITION_ANGLE_PERIODS[name]
        return sky_angles
