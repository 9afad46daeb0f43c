"""The exposed sky, as a Multi-Order Coverage map (IVOA MOC 2.0)."""

import io
from collections.abc import Iterable

import numpy as np
from scipy.ndimage import binary_fill_holes, label

from splusdist.stores.cubes.cube import Cube
from splusdist.stores.cubes.overview import OVERVIEW_CELL_PX

MOC_ORDER = 14  # cells of 13 arcsec
_MAX_HOLE_CELLS = 16  # of the overview: the masked core of a star is still surveyed sky


def compute_footprint(cube: Cube) -> np.ndarray:
    """Return the cells whose centre is exposed in the deepest band: (n, 2) ranges of order 29."""
    from astropy.coordinates import Latitude, Longitude
    from cdshealpix.nested import healpix_to_lonlat
    from mocpy import MOC

    is_exposed = np.isfinite(cube.read_overview())
    hole_labels = label(binary_fill_holes(is_exposed) & ~is_exposed)[0]
    hole_sizes = np.bincount(hole_labels.ravel())[hole_labels]
    is_exposed |= (hole_labels > 0) & (hole_sizes <= _MAX_HOLE_CELLS)
    ra, dec = cube.wcs.calc_footprint(axes=cube.shape[::-1], center=False).T
    outline = MOC.from_polygon(Longitude(ra, "deg"), Latitude(dec, "deg"), max_depth=MOC_ORDER)
    cells = outline.flatten()
    ra, dec = (angle.deg for angle in healpix_to_lonlat(cells, MOC_ORDER, num_threads=1))
    x, y = np.round(cube.wcs.world_to_pixel_values(ra, dec)).astype(int)
    is_inside = (x >= 0) & (x < cube.shape[1]) & (y >= 0) & (y < cube.shape[0])
    rows, columns = y[is_inside] // OVERVIEW_CELL_PX, x[is_inside] // OVERVIEW_CELL_PX
    cells = cells[is_inside][is_exposed[rows, columns]]
    orders = np.full(cells.size, MOC_ORDER, np.uint8)
    return MOC.from_healpix_cells(cells, orders, MOC_ORDER).to_depth29_ranges


def encode_moc_fits(footprints: Iterable[np.ndarray]) -> bytes:
    """Return the FITS file of the union of `footprints`, each from `compute_footprint`."""
    from mocpy import MOC

    ranges = np.concatenate([np.empty((0, 2), np.uint64), *footprints]).astype(np.uint64)
    file = io.BytesIO()
    MOC.from_depth29_ranges(MOC_ORDER, ranges).serialize("fits").writeto(file)
    return file.getvalue()
