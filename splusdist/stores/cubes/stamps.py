"""Cutting square stamps of many galaxies from their cubes."""

from collections.abc import Sequence
from multiprocessing.pool import ThreadPool

import numpy as np
import pyarrow as pa
import xarray

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.stores.cubes.cube import Box, Cube

REMOTE_THREAD_COUNT = 16
MAX_LOCAL_THREAD_COUNT = 4  # more threads would wait for the GIL


def cut_stamps(
    ids: Sequence[str],
    cubes: Sequence[Cube | None],
    xs: Sequence[float],
    ys: Sequence[float],
    size: int,
) -> xarray.DataArray:
    """Cut one stamp for each galaxy, with its centre in pixel `size // 2`.

    Parameters
    ----------
    ids
        The id of each galaxy.
    cubes
        The cube of each galaxy, or None for a stamp of NaN.
    xs, ys
        The centre of each galaxy in its cube, in pixels.
    size
        The width and height of a stamp, in pixels.

    Returns
    -------
    xarray.DataArray
        float32 (id, band, y, x), in the union of the cubes' bands; NaN where there are no data.
        The coordinates `x0` and `y0` are the position of each stamp's first pixel in its cube.
    """
    if size < 1:
        raise InputError(f"size is {size}, but must be at least 1")
    available_bands = {band for cube in cubes if cube for band in cube.bands}
    bands = [band for band in BANDS if band in available_bands or not available_bands]
    stamps = np.empty((len(ids), len(bands), size, size), np.float32)
    origins = np.zeros((2, len(ids)), int)

    def cut_stamp(index: int) -> None:
        cube = cubes[index]
        if cube is None or len(cube.bands) < len(bands):
            stamps[index] = np.nan
        if cube is None:
            return
        y0, x0 = round(ys[index]) - size // 2, round(xs[index]) - size // 2
        origins[:, index] = y0, x0
        box = Box(y0, y0 + size, x0, x0 + size)
        if list(cube.bands) == bands:  # avoid a temporary array, whose page faults are slow
            cube.read_window(box, out=stamps[index])
        else:
            stamps[index, [bands.index(band) for band in cube.bands]] = cube.read_window(box)

    is_remote = any("://" in cube.url for cube in cubes if cube)
    thread_count = REMOTE_THREAD_COUNT if is_remote else min(pa.cpu_count(), MAX_LOCAL_THREAD_COUNT)
    # `map` assigns long contiguous ranges, so that threads do not contend for the same pages.
    with ThreadPool(thread_count) as pool:
        pool.map(cut_stamp, range(len(ids)))
    is_calibrated = all(cube.calibrated for cube in cubes if cube)
    return xarray.DataArray(
        stamps,
        dims=("id", "band", "y", "x"),
        coords={"id": list(ids), "band": bands, "y0": ("id", origins[0]), "x0": ("id", origins[1])},
        name="image",
        attrs={"units": "nanomaggy"} if is_calibrated else {},
    )
