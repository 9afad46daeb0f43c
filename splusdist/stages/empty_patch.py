"""Distinguishing a patch that has no galaxy from one in which detection has failed."""

import numpy as np

from splusdist.core.errors import InputError
from splusdist.stores.cubes.cube import Cube
from splusdist.stores.cubes.overview import OVERVIEW_CELL_PX

GALAXIES_PER_SQUARE_DEGREE, AT_MAG_LIMIT, DEX_PER_MAG = 500, 19.5, 0.46
MIN_EXPECTED_COUNT = 20  # at which a count of 0 is improbable, even with clustering
MIN_PEAK_SIGNIFICANCE = 6  # of an overview cell, in robust standard deviations of the cells
MAD_TO_SIGMA = 1.4826


def estimate_galaxy_count(pixel_count: float, pixel_scale_arcsec: float, mag_limit: float) -> float:
    """Return the mean number of galaxies brighter than `mag_limit` in r on that many pixels."""
    square_degrees = pixel_count * (pixel_scale_arcsec / 3600) ** 2
    density = GALAXIES_PER_SQUARE_DEGREE * 10 ** (DEX_PER_MAG * (mag_limit - AT_MAG_LIMIT))
    return square_degrees * density


def check_empty_patch(cube: Cube, mag_limit: float) -> None:
    """Raise InputError unless it is plausible that `cube` has no galaxy to `mag_limit`.

    It is plausible for a small area that contains other sources, such as stars.
    """
    cells = cube.read_overview()
    cells = cells[np.isfinite(cells)]
    if not cells.size:
        raise InputError(f"the images of {cube.field} have no exposed pixel")
    advice = "check the images, their unit and their zero points"
    residuals = cells - np.median(cells)
    if residuals.max() <= MIN_PEAK_SIGNIFICANCE * MAD_TO_SIGMA * np.median(abs(residuals)):
        raise InputError(f"the exposed pixels of {cube.field} yield no detection at all: {advice}")
    expected_count = estimate_galaxy_count(
        cells.size * OVERVIEW_CELL_PX**2, cube.pixel_scale, mag_limit
    )
    if expected_count >= MIN_EXPECTED_COUNT:
        raise InputError(
            f"the exposed pixels of {cube.field} yield no detection of a galaxy, where about "
            f"{expected_count:,.0f} are expected to r = {mag_limit:g}: {advice}"
        )
