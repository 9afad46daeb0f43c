"""The catalogue columns of the fits to all bands of one galaxy."""

from typing import Any

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.morphometry.cutout import Cutout
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.structure.bands import BandCells, compute_log_wavelength
from splusdist.kernels.structure.quantities import (
    CALIBRATED_QUANTITIES,
    compute_band_quantities,
    compute_galaxy_quantities,
)
from splusdist.kernels.structure.selection import fit_models
from splusdist.kernels.structure.uncertainty import compute_neighbour_error_fractions
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.window import Window

# The galaxy's wings raise the local sky by up to this many σ, times its area over the sky's.
_WING_ERROR_SIGMAS = 0.1


class StructureMeasurer:
    """Collects the binned bands of the galaxy in `window`, and fits them together."""

    def __init__(self, cube: ModelledCube, window: Window, apertures: Apertures) -> None:
        self._cube, self._apertures = cube, apertures
        self._centre = apertures.ellipse.translate(window.box.x0, window.box.y0)
        self._error_fractions = compute_neighbour_error_fractions(window.isolation, window.psf)
        target_mask = window.isolation.masks.target
        self._area_ratio = int(target_mask.sum()) / max(int((~target_mask).sum()), 1)
        self._cells_by_band: dict[str, BandCells] = {}

    def add_band(
        self, index: int, cutout: Cutout, psf: Psf, sky_error: float, neighbours: np.ndarray
    ) -> None:
        """Bin the `cutout` of one band.

        `sky_error` is the error of its sky level, and `neighbours` the image that was subtracted
        from the window. Both are in the unit of the cube.
        """
        cube, fractions = self._cube, self._error_fractions
        wing_error = _WING_ERROR_SIGMAS * self._area_ratio * cutout.sky.sigma * cutout.scale
        cells = BandCells.from_cutout(
            cutout,
            self._apertures,
            psf,
            sky_error + wing_error,
            compute_log_wavelength(cube.bands[index]),
            float(cube.gain[index]),
            None if fractions is None else fractions * neighbours,
        )
        self._cells_by_band[cube.bands[index]] = cells._replace(psf_error=cube.psf_errors[index])

    def measure_columns(self) -> tuple[dict[str, Any], Flag]:
        """Return the measured columns and the flags. Position angles are in the pixel frame."""
        if not (bands := list(self._cells_by_band.values())):
            return {}, Flag(0)
        if (structure := fit_models(bands, self._apertures)) is None:
            return {}, Flag.STRUCTURE_FAILED
        columns = compute_galaxy_quantities(structure, self._centre, self._cube.pixel_scale)
        omitted_names = set() if self._cube.calibrated else CALIBRATED_QUANTITIES
        columns = {name: columns[name] for name in columns.keys() - omitted_names}
        for band, row in zip(self._cells_by_band, compute_band_quantities(structure), strict=True):
            columns |= {f"{name}_{band}": row[name] for name in row.keys() - omitted_names}
        return columns, structure.flags
