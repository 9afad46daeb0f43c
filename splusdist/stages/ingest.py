"""The ingest stage: from a patch's FITS images to its calibrated cube, one shard at a time."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.core.errors import InputError
from splusdist.inputs.fits.checksums import PartialSums
from splusdist.inputs.grids import Grid
from splusdist.inputs.patches import Patch
from splusdist.inputs.regridding import PixelsAndVariance, Regridding
from splusdist.inputs.sources import FitsSource, open_source
from splusdist.inputs.zero_point_models import OffsetGrid, VaryingZeroPoint, ZeroPoint
from splusdist.stages.cube_source import CubeSource, PublishedImage, open_cube_source
from splusdist.stores.cubes.cube import CubeInfo
from splusdist.stores.cubes.writing import (
    FileChecksums,
    create_cube,
    list_shard_rows,
    write_image,
    write_variance,
)

VERSION = 3
MAX_CONCURRENT_BANDS = 4


class CalibratedBand(NamedTuple):
    """A reader of one band on the cube's grid and in the cube's unit."""

    source: FitsSource | CubeSource
    grid: Grid
    regridding: Regridding | None
    zero_point: float  # at the centre; NaN if uncalibrated
    offsets: OffsetGrid | None  # mag, 0 at the centre
    noise_ratio: float = 1.0  # σ after regridding over σ before

    @property
    def flux_factor(self) -> float:
        return _compute_flux_factor(self.zero_point)

    @property
    def sigma(self) -> float:
        source_sigma = self.source.sigma if self.source.is_exposed else math.nan
        return source_sigma * self.flux_factor * self.noise_ratio

    @property
    def saturation(self) -> float:
        pixel_area = self.regridding.area if self.regridding else 1
        return self.source.saturation * self.flux_factor * pixel_area

    def read_rows(
        self, rows: range, out: np.ndarray | None = None, partial_sums: PartialSums | None = None
    ) -> PixelsAndVariance:
        """Return calibrated (row, x) pixels and their sky variance; see `FitsSource.read_rows`."""

        def read_source(source_rows: range) -> PixelsAndVariance:
            return self.source.read_rows(source_rows, self.flux_factor, partial_sums=partial_sums)

        if self.regridding:
            pixels, variance = self.regridding.regrid_rows(read_source, rows)
            if variance is not None:
                variance *= self.noise_ratio**2
            if out is not None:
                out[:] = pixels
                pixels = out
        else:
            pixels, variance = self.source.read_rows(rows, self.flux_factor, out, partial_sums)
        if offsets := self.offsets:
            factors = offsets.compute_flux_factors(self.grid, rows)
            pixels *= factors
            if variance is not None:
                variance *= factors**2
        return pixels, variance


class ShardChecksums(NamedTuple):
    """The checksums of what `ingest_shard` read and wrote, so that neither is read again."""

    inputs: PartialSums
    outputs: FileChecksums


def ingest_patch(
    url: str, patch: Patch, zero_points: Sequence[ZeroPoint] | None, exact: bool = False
) -> None:
    """Write a complete cube in this process. The parameters are those of `begin_cube`.

    A run distributes the same three steps over its workers.
    """
    bands = begin_cube(url, patch, zero_points, exact)
    shard_rows = list_shard_rows(patch.shape[0])
    finish_cube(bands, [ingest_shard(url, bands, rows) for rows in shard_rows])


def begin_cube(
    url: str, patch: Patch, zero_points: Sequence[ZeroPoint] | None, exact: bool
) -> list[CalibratedBand]:
    """Estimate each band's noise from a sample of rows, and create the empty cube.

    Parameters
    ----------
    url
        Where to create the cube.
    patch
        The images to ingest.
    zero_points
        One AB zero point per image, which converts it to nanomaggies; None if uncalibrated.
    exact
        Store float32 pixels instead of quantising them.

    Returns
    -------
    list[CalibratedBand]
        The input of `ingest_shard` and `finish_cube`, in the order of `patch.bands`.
    """
    band_zero_points = zero_points or [math.nan] * len(patch.images)
    bands = _map_bands(
        lambda index: _open_band(patch, index, band_zero_points[index]),
        [image.file.url for image in patch.images],
    )
    info = CubeInfo(
        field=patch.field,
        bands=patch.bands,
        shape=patch.shape,
        wcs=patch.wcs,
        calibrated=zero_points is not None,
        zero_point=np.array([band.zero_point for band in bands]),
        sky_sigma=np.array([band.sigma for band in bands]),
        psf_fwhm=np.array([image.psf_fwhm for image in patch.images]),
        psf_beta=np.array([image.psf_beta for image in patch.images]),
        gain=np.array([band.source.gain / band.flux_factor for band in bands]),
        saturation=np.array([band.saturation for band in bands]),
    )
    create_cube(url, info, exact, variance=any(band.source.has_variance for band in bands))
    return bands


def ingest_shard(url: str, bands: Sequence[CalibratedBand], rows: range) -> ShardChecksums:
    """Decode, calibrate and store one shard of every band. It is idempotent.

    Parameters
    ----------
    url, bands
        The cube that `begin_cube` created, and its result.
    rows
        One of the ranges of `list_shard_rows`.
    """
    image = np.empty((len(bands), len(rows), bands[0].grid.shape[1]), np.float32)
    variances = np.empty_like(image) if any(band.source.has_variance for band in bands) else None
    partial_sums = PartialSums()

    def read_band(index: int) -> None:
        pixels, variance = bands[index].read_rows(rows, image[index], partial_sums)
        if variances is not None:
            if variance is None:
                variance = pixels * 0 + bands[index].sigma ** 2  # propagates the NaNs of `pixels`
            variances[index] = variance

    _map_bands(read_band, [band.source.url for band in bands])
    try:
        checksums = write_image(url, rows, image)
    except InputError:  # an out-of-range pixel usually means a corrupt file, so name that first
        finish_cube(bands, [])
        raise
    if variances is not None:
        checksums = checksums | write_variance(url, rows, variances)
    return ShardChecksums(partial_sums, checksums)


def finish_cube(bands: Sequence[CalibratedBand], shards: Sequence[ShardChecksums]) -> FileChecksums:
    """Verify the DATASUM of each input, and return the checksums of all stored shards by path.

    Raises InputError if an input does not match its DATASUM.
    """
    partial_sums = {key: total for shard in shards for key, total in shard.inputs.items()}
    for band in bands:
        band.source.verify_checksums(partial_sums)
    return {path: checksum for shard in shards for path, checksum in shard.outputs.items()}


def _map_bands[T](function: Callable[[int], T], urls: Sequence[str]) -> list[T]:
    """Call `function` on each band index: concurrently for remote files, else on one core."""
    if not any("://" in url for url in urls):
        return [function(index) for index in range(len(urls))]
    with ThreadPoolExecutor(MAX_CONCURRENT_BANDS) as pool:
        return list(pool.map(function, range(len(urls))))


def _compute_flux_factor(zero_point: float) -> float:
    """Return nanomaggies per image unit; 1 for the NaN of an uncalibrated image."""
    return 1.0 if math.isnan(zero_point) else 10 ** (0.4 * (NANOMAGGY_ZERO_POINT - zero_point))


def _split_zero_point(patch: Patch, zero_point: ZeroPoint) -> tuple[float, OffsetGrid | None]:
    """Return the zero point at the centre of `patch`, and the offsets from it, in mag."""
    if not isinstance(zero_point, VaryingZeroPoint):
        return zero_point, None
    grid = zero_point.read_grid()
    central_offset = float(grid.interpolate_offsets(*np.array(patch.centre)[:, None])[0])
    return zero_point.median + central_offset, grid._replace(offsets=grid.offsets - central_offset)


def _open_band(patch: Patch, index: int, zero_point: ZeroPoint) -> CalibratedBand:
    image = patch.images[index]
    zero_point, offsets = _split_zero_point(patch, zero_point)
    if isinstance(image, PublishedImage):
        if not image.cube_url:
            raise InputError(f"{image.file.url} and its cube are both missing")
        applied = math.nan if image.applied_zero_point is None else image.applied_zero_point
        applied_zero_point, applied_offsets = _split_zero_point(patch, applied)
        applied_factor = _compute_flux_factor(applied_zero_point)
        cube_source = open_cube_source(image.cube_url, image, applied_factor, applied_offsets)
        return CalibratedBand(cube_source, patch.grid, None, zero_point, offsets)
    source = open_source(image, patch.weights[index])
    if image.grid == patch.grid:
        return CalibratedBand(source, patch.grid, None, zero_point, offsets)
    regridding = Regridding.from_grids(image.grid, patch.grid)
    noise_ratio = regridding.measure_noise_ratio(source._replace(noise_map=None).read_rows)
    return CalibratedBand(source, patch.grid, regridding, zero_point, offsets, noise_ratio)
