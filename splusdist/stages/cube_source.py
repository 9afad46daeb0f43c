"""Reading a band from a published cube, where its FITS file is no longer available."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from splusdist.inputs.fits.checksums import PartialSums
from splusdist.inputs.grids import Grid
from splusdist.inputs.images import Image
from splusdist.inputs.zero_point_models import OffsetGrid, ZeroPoint
from splusdist.stores.cubes.cube import Box, open_cube


@dataclass(frozen=True, eq=False, slots=True)
class PublishedImage(Image):
    """An image that is restored from the record of its patch. Its `file` need not exist."""

    applied_zero_point: ZeroPoint | None = None  # in the published cube; None if uncalibrated
    cube_url: str | None = None  # of that cube, if it is to supply the pixels


class CubeSource(NamedTuple):
    """One band of a cube with its calibration reverted. It has the interface of `FitsSource`."""

    url: str
    band: str
    grid: Grid
    applied_factor: float
    applied_offsets: OffsetGrid | None
    has_variance: bool
    sigma: float  # in the unit of the original image, as are the next two
    gain: float
    saturation: float

    @property
    def is_exposed(self) -> bool:
        return math.isfinite(self.sigma)

    def read_rows(
        self,
        rows: range,
        factor: float = 1.0,
        out: np.ndarray | None = None,
        partial_sums: PartialSums | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return (row, x) pixels times `factor`, and their sky variance if the cube has one."""
        cube = open_cube(self.url)
        box = Box(rows.start, rows.stop, 0, cube.shape[1])
        scale = np.full((1, 1), factor / self.applied_factor, np.float32)
        if self.applied_offsets:
            scale = scale / self.applied_offsets.compute_flux_factors(self.grid, rows)
        pixels = np.multiply(cube.read_window(box, [self.band])[0], scale, out=out)
        variance = cube.read_sky_variance(box, [self.band])
        return pixels, None if variance is None else variance[0] * scale**2

    def verify_checksums(self, partial_sums: PartialSums) -> None:
        """Do nothing: the image's checksum was compared when the cube was made."""


def open_cube_source(
    url: str, image: Image, applied_factor: float, applied_offsets: OffsetGrid | None
) -> CubeSource:
    """Return the band of `image` in the cube at `url`, which was calibrated by these factors."""
    cube = open_cube(url)
    index = cube.bands.index(image.band)
    return CubeSource(
        url=url,
        band=image.band,
        grid=image.grid,
        applied_factor=applied_factor,
        applied_offsets=applied_offsets,
        has_variance="sky_variance" in cube.group,
        sigma=cube.sky_sigma[index] / applied_factor,
        gain=cube.gain[index] * applied_factor,
        saturation=cube.saturation[index] / applied_factor,
    )
