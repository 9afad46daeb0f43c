"""The conditions stage: the sky and PSF models of a patch, and the cube that applies them."""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from splusdist.core.errors import InputError, check_format_version
from splusdist.kernels.conditions import sky_spline
from splusdist.kernels.conditions.psf_model import PsfModel, build_header_model, fit_psf_model
from splusdist.kernels.conditions.sky_cells import measure_sky_cells, select_cell_size
from splusdist.kernels.conditions.sky_fit import fit_sky
from splusdist.kernels.conditions.star_stamps import cut_star_stamps
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.profiles import moffat
from splusdist.kernels.segmentation.detection_image import GALAXY_SIGNAL
from splusdist.stages import optics
from splusdist.stores.cubes.cube import Box, Cube
from splusdist.stores.cubes.overview import OVERVIEW_CELL_PX

CONDITIONS_FORMAT = 1
BLOCK_SIZE_PX = 1024  # a fixed grid makes the result independent of the tiling

_STAR_COUNT = 900  # the candidates of a patch, divided equally among its blocks
_MIN_STARS_PER_BLOCK = 2
_STAMP_RADIUS_ARCSEC = 6.6
_MIN_STAMP_RADIUS_PX, _MAX_STAMP_RADIUS_PX = 12, 32
_TYPICAL_FWHM_ARCSEC = 1.5  # for detection in a band whose seeing is unknown


class BlockSample(NamedTuple):
    """What one block of a cube contributes to the models."""

    y: int  # of its first pixel
    x: int
    sky_cells: np.ndarray  # (band, y, x)
    star_positions: np.ndarray  # (star, 2) x and y, in pixels of the cube
    star_stamps: np.ndarray  # (star, band, y, x)


type ConditionSamples = list[BlockSample]  # the lists of several tiles are concatenated


class Conditions(NamedTuple):
    """The sky and PSF models of one cube."""

    sky: np.ndarray  # (band, y, x) spline coefficients, in the unit of the cube
    knot_px: int  # their spacing
    psf: PsfModel

    def to_bytes(self) -> bytes:
        """Return a NumPy `.npz` archive."""
        file = io.BytesIO()
        arrays = {"sky": self.sky, "knot_px": self.knot_px, **self.psf._asdict()}
        np.savez_compressed(file, format=CONDITIONS_FORMAT, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, url: str) -> "Conditions":
        """Decode the result of `to_bytes`. `url` names the file in error messages."""
        try:
            with np.load(io.BytesIO(content)) as archive:
                arrays = dict(archive)
        except (EOFError, ValueError, zipfile.BadZipFile, zlib.error):
            raise InputError(
                f"{url} is corrupt: delete it, and the next run recomputes it"
            ) from None
        check_format_version(url, int(arrays["format"]), CONDITIONS_FORMAT)
        psf = PsfModel(*(arrays[name] for name in PsfModel._fields))
        return cls(arrays["sky"], int(arrays["knot_px"]), psf)


@dataclass(frozen=True, eq=False)
class ModelledCube(Cube):
    """A cube minus its sky model, with a PSF at every position. Positions are pixels."""

    conditions: Conditions

    def read_window(
        self, box: Box, bands: Sequence[str] | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the pixels of `Cube.read_window` minus the sky model."""
        window, indices = super().read_window(box, bands, out), self._get_band_indices(bands)
        sky = self.conditions.sky if indices is None else self.conditions.sky[indices]
        sky_spline.subtract_splines(window, sky, self.conditions.knot_px, int(box[0]), int(box[2]))
        return window

    def read_overview(self) -> np.ndarray:
        """Return the cells of `Cube.read_overview` minus the sky model."""
        cells, band = super().read_overview(), optics.sort_bands_by_depth(self)[0]
        coefficients = self.conditions.sky[band] / self.sky_sigma[band]
        knots_per_cell = OVERVIEW_CELL_PX / self.conditions.knot_px
        y_basis, x_basis = (
            sky_spline.compute_basis((np.arange(size) + 0.5) * knots_per_cell, count)
            for size, count in zip(cells.shape, coefficients.shape, strict=True)
        )
        cells -= (y_basis @ coefficients).astype(np.float32) @ x_basis.T.astype(np.float32)
        return cells

    def get_sky_levels(self, x: float, y: float) -> np.ndarray:
        """Return the (band,) values of the sky model at the nearest pixel."""
        pixel = np.zeros((len(self.bands), 1, 1), np.float32)
        row, column = np.clip((round(y), round(x)), 0, np.subtract(self.shape, 1)).tolist()
        sky_spline.subtract_splines(
            pixel, self.conditions.sky, self.conditions.knot_px, row, column
        )
        return -pixel.ravel()

    def get_band_psfs(self, x: float, y: float) -> list[Psf | None]:
        """Return the PSF of each band; None if it has neither stars nor a header value."""
        psfs = moffat.build_psfs(self._compute_shapes(x, y))
        return [psf if has else None for psf, has in zip(psfs, self._has_psf.tolist(), strict=True)]

    def get_detection_psf(self, x: float, y: float) -> Psf:
        """Return the PSF of the detection image, assuming typical seeing where it is unknown."""
        shape = moffat.average_shapes(self._compute_shapes(x, y), self._detection_fractions)
        return moffat.build_psfs(shape)[0]

    def get_moffat_profiles(self, x: float, y: float) -> np.ndarray:
        """Return the (2, band) FWHM in pixels, which is NaN if unknown, and β."""
        shapes = self.conditions.psf.compute_shapes(x, y, self.shape)
        return np.exp(shapes.T[[moffat.LOG_FWHM, moffat.LOG_BETA]])

    @cached_property
    def psf_errors(self) -> list[float]:
        """The error of each band's ln FWHM, from the scatter of its stars; 0 for a header's PSF."""
        psf, errors = self.conditions.psf, []
        for coefficients, residuals in zip(psf.coefficients, psf.star_residuals, strict=True):
            residuals = residuals[np.isfinite(residuals[:, 0]), 0]
            term_count = np.count_nonzero(coefficients[moffat.LOG_FWHM])
            variance = (residuals @ residuals) / max(residuals.size - term_count, 1)
            errors.append(math.sqrt(variance * term_count / max(residuals.size, 1)))
        return errors

    def _compute_shapes(self, x: float, y: float) -> np.ndarray:
        shapes = self.conditions.psf.compute_shapes(x, y, self.shape)
        shapes[~self._has_psf, moffat.LOG_FWHM] = math.log(_TYPICAL_FWHM_ARCSEC / self.pixel_scale)
        return shapes

    @cached_property
    def _has_psf(self) -> np.ndarray:
        return np.isfinite(self.conditions.psf.coefficients[:, moffat.LOG_FWHM, 0])

    @cached_property
    def _detection_fractions(self) -> np.ndarray:
        """The contribution of each band to a typical galaxy's flux in the detection image."""
        fractions = np.array([GALAXY_SIGNAL[band] ** 2 for band in self.bands])
        return fractions * (self.sky_sigma > 0) if (self.sky_sigma > 0).any() else fractions


def model_cube(cube: Cube, conditions: Conditions | None = None) -> ModelledCube:
    """Return `cube` with its `conditions` applied. If None, they are fitted in this process."""
    if conditions is None:
        samples = sample_conditions(cube, Box(0, cube.shape[0], 0, cube.shape[1]))
        conditions = fit_conditions(cube, samples)
    cube_fields = {field.name: getattr(cube, field.name) for field in fields(Cube)}
    return ModelledCube(**cube_fields, conditions=conditions)


def build_header_conditions(cube: Cube) -> Conditions:
    """Return a sky of 0 and the header's PSFs, without reading any pixel."""
    psf = build_header_model(cube.psf_fwhm / cube.pixel_scale, cube.psf_beta)
    sky = np.zeros((len(cube.bands), sky_spline.ORDER, sky_spline.ORDER), np.float32)
    return Conditions(sky, max(cube.shape), psf)


def list_blocks(cube: Cube, tile: Box) -> list[tuple[int, int]]:
    """Return the (y, x) of the first pixel of each block that starts in `tile`."""
    return [
        (y, x)
        for y in range(0, cube.shape[0], BLOCK_SIZE_PX)
        for x in range(0, cube.shape[1], BLOCK_SIZE_PX)
        if tile.y0 <= y < tile.y1 and tile.x0 <= x < tile.x1
    ]


def sample_conditions(cube: Cube, tile: Box) -> ConditionSamples:
    """Read the blocks of `list_blocks`; return their sky cells and candidate PSF stars."""
    return [_sample_block(cube, y, x) for y, x in list_blocks(cube, tile)]


def fit_conditions(cube: Cube, samples: ConditionSamples) -> Conditions:
    """Fit the models to the `samples` of all blocks of `cube`, in any order."""
    samples = sorted(samples, key=lambda sample: (sample.y, sample.x))
    cell_px, band_order = select_cell_size(cube.shape), optics.sort_bands_by_depth(cube)
    cells = np.full((len(cube.bands), *(-(-size // cell_px) for size in cube.shape)), np.nan, "f4")
    for sample in samples:
        (_, height, width), row, column = sample.sky_cells.shape, sample.y, sample.x
        cells[:, row // cell_px :, column // cell_px :][:, :height, :width] = sample.sky_cells
    psf = fit_psf_model(
        np.concatenate([sample.star_positions for sample in samples]),
        np.concatenate([sample.star_stamps for sample in samples]),
        cube.shape,
        band_order[0],
        build_header_conditions(cube).psf,
    )
    sky = fit_sky(cells, cube.sky_sigma, band_order)
    return Conditions(sky, sky_spline.CELLS_PER_KNOT * cell_px, psf)


def _sample_block(cube: Cube, y: int, x: int) -> BlockSample:
    height, width = cube.shape
    box = Box(y, min(y + BLOCK_SIZE_PX, height), x, min(x + BLOCK_SIZE_PX, width))
    window, cell_px = cube.read_window(box), select_cell_size(cube.shape)
    sky_cells = [
        measure_sky_cells(plane, sigma, cell_px)
        for plane, sigma in zip(window, cube.sky_sigma.tolist(), strict=True)
    ]
    radius = 2 * round(_STAMP_RADIUS_ARCSEC / cube.pixel_scale / 2)
    positions, stamps = cut_star_stamps(
        window,
        optics.sort_bands_by_depth(cube)[0],
        cube.sky_sigma,
        cube.saturation,
        min(max(radius, _MIN_STAMP_RADIUS_PX), _MAX_STAMP_RADIUS_PX),
        max(math.ceil(_STAR_COUNT * window[0].size / (height * width)), _MIN_STARS_PER_BLOCK),
    )
    return BlockSample(y, x, np.array(sky_cells), np.add(positions, (x, y)), stamps)
