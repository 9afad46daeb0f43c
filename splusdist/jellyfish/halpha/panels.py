"""The three-panel images of a batch of galaxies."""

import numpy as np
import pyarrow as pa

from splusdist.rendering.colour import choose_stamp_size, compute_sky_axes, encode_image
from splusdist.rendering.halpha import render_three_panels
from splusdist.stages.conditions import ModelledCube
from splusdist.stores.cubes.cube import Box, Cube

INPUT_COLUMNS = ("id", "x", "y", "radius")
_STAMP_ENLARGEMENT = 1.5  # to include a tail
# At 1200 × 800 pixels, even pure noise keeps a JPEG under Zooniverse's limit of 1 MB.
_PANEL_SIZE_PX = 400


def read_tail_stamp(cube: Cube, galaxy: dict) -> np.ndarray:
    """Read a (band, y, x) stamp centred on `galaxy`, large enough to include a tail."""
    size_px = round(_STAMP_ENLARGEMENT * choose_stamp_size(galaxy["radius"], cube.pixel_scale))
    y0, x0 = (round(galaxy[axis]) - size_px // 2 for axis in "yx")
    return cube.read_window(Box(y0, y0 + size_px, x0, x0 + size_px))


def render_panels(
    cube: ModelledCube, galaxies: pa.Table, _galaxy_positions: np.ndarray
) -> pa.Table:
    """Return the columns `id` and `jpeg`, which is null for a galaxy without exposed pixels."""
    jpegs: list[bytes | None] = []
    for galaxy in galaxies.to_pylist():
        stamp = read_tail_stamp(cube, galaxy)
        if not np.isfinite(stamp).any():
            jpegs.append(None)
            continue
        axes = compute_sky_axes(cube.wcs, galaxy["x"], galaxy["y"])
        profiles = cube.get_moffat_profiles(galaxy["x"], galaxy["y"])
        image = render_three_panels(stamp, cube.bands, cube, axes, _PANEL_SIZE_PX, profiles)
        jpegs.append(encode_image(image, "jpeg"))
    return pa.table({"id": galaxies["id"], "jpeg": pa.array(jpegs, pa.binary())})
