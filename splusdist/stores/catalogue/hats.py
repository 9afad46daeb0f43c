"""The HATS layout: Parquet files partitioned by HEALPix pixel, which lsdb opens."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from splusdist.core.columns import HEALPIX
from splusdist.core.coordinates import compute_unit_vectors
from splusdist.storage.directory import Directory

FINEST_ORDER = 29
BASE_PIXEL_COUNT = 12  # the pixels of order 0
MAX_PARTITION_ORDER = 19  # 0.4 arcsec: rows in one such cell are not split further
MAX_CELL_RADIUS_RAD = 1.08  # a cell of order k is within this / 2^k of its centre
PIXELS_PER_DIRECTORY = 10_000  # set by the HATS standard
PAGE_ROWS = 2048
ROW_ORDER = [(HEALPIX, "ascending"), ("id", "ascending")]


class Cell(NamedTuple):
    """A HEALPix pixel in the nested scheme."""

    order: int
    pixel: int

    @property
    def path(self) -> str:
        """The path of the cell's partition, relative to the catalogue."""
        directory = self.pixel // PIXELS_PER_DIRECTORY * PIXELS_PER_DIRECTORY
        return f"dataset/Norder={self.order}/Dir={directory}/Npix={self.pixel}.parquet"

    @property
    def name(self) -> str:
        return f"{self.order}-{self.pixel}"


def compute_healpix_index(ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Return the int64 nested HEALPix index of order 29 of positions in degrees."""
    from astropy.coordinates import Latitude, Longitude
    from cdshealpix.nested import lonlat_to_healpix

    if not (np.isfinite(ra).all() and np.isfinite(dec).all()):  # cdshealpix panics on NaN
        raise ValueError("a row without a finite position cannot be added to the catalogue")
    longitude, latitude = Longitude(ra, "deg"), Latitude(dec, "deg")
    return lonlat_to_healpix(longitude, latitude, FINEST_ORDER, num_threads=1).astype(np.int64)


def compute_cell_centres(order: int | np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the centres of nested HEALPix `pixels` as unit vectors of shape (n, 3)."""
    from cdshealpix.nested import healpix_to_lonlat

    ra, dec = healpix_to_lonlat(pixels, order, num_threads=1)
    return compute_unit_vectors(ra.deg, dec.deg)


def partition_rows(index: np.ndarray, max_rows: int) -> list[tuple[Cell, slice]]:
    """Divide the sky into the largest cells that contain at most `max_rows` rows.

    Parameters
    ----------
    index
        The HEALPix index of order 29 of each row, in ascending order.
    max_rows
        The maximum size of a partition. Only a cell of `MAX_PARTITION_ORDER` can exceed it.

    Returns
    -------
    list of (Cell, slice)
        Each non-empty cell and its rows. An empty catalogue has one empty cell, so that every
        reader finds the schema.
    """

    def split_cell(cell: Cell) -> Iterator[tuple[Cell, slice]]:
        shift = 2 * (FINEST_ORDER - cell.order)
        start, stop = index.searchsorted([cell.pixel << shift, (cell.pixel + 1) << shift]).tolist()
        if stop - start > max_rows and cell.order < MAX_PARTITION_ORDER:
            for child in range(4):
                yield from split_cell(Cell(cell.order + 1, 4 * cell.pixel + child))
        elif stop > start:
            yield cell, slice(start, stop)

    partitions = [part for pixel in range(BASE_PIXEL_COUNT) for part in split_cell(Cell(0, pixel))]
    return partitions or [(Cell(0, 0), slice(0, 0))]


def write_rows(directory: Directory, path: str, rows: pa.Table) -> None:
    """Write `rows` as a partition at `path` in `directory`, sorted by `ROW_ORDER`.

    A query parses the footer of every file, and a footer has an entry for each of a thousand
    columns in each row group, so the file has one group. Its pages are small, so
    that a cone search decodes only those that it needs. Floats hardly compress, so they use a fast
    codec.
    """
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows.sort_by(ROW_ORDER),
        sink,
        row_group_size=len(rows) or 1,
        write_batch_size=PAGE_ROWS,
        data_page_size=PAGE_ROWS * 3,
        compression={
            field.name: "snappy" if pa.types.is_floating(field.type) else "zstd"
            for field in rows.schema
        },
        use_dictionary=[
            field.name for field in rows.schema if field.type == pa.string() and field.name != "id"
        ],
    )
    directory.write(path, memoryview(sink.getvalue()))
