"""The margin cache of a HATS catalogue: for each cell, the rows just outside its border.

lsdb needs it to cross-match galaxies that a border separates from their counterparts.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from cdshealpix.nested import neighbours

from splusdist.core.columns import HEALPIX
from splusdist.query.run import Run
from splusdist.stores.catalogue.hats import BASE_PIXEL_COUNT, FINEST_ORDER, Cell

MARGIN_ARCSEC = 15
_MARGIN_ORDER = 13  # cells that do not touch are at least 16 arcsec apart


def iterate_margins(run: Run) -> Iterator[tuple[Cell, pa.Table]]:
    """Yield each cell that has rows of other partitions within `MARGIN_ARCSEC`, with those rows.

    Some rows are further away, as the format allows. Empty sky has cells too, since a counterpart
    may lie there. Each partition is read once, and a cell's rows are released once complete.
    """
    partition_cells = [partition.cell for partition in run.manifest.partitions]
    cells = _tile_sky(partition_cells)
    starts = np.array([pixel << 2 * (FINEST_ORDER - order) for order, pixel in cells])
    selections = [
        _select_border_rows(run.read_partition(index, [HEALPIX])[HEALPIX].to_numpy(), starts)
        for index in range(len(partition_cells))
    ]
    last_partitions = {
        cell_index: index for index, selection in enumerate(selections) for cell_index in selection
    }
    parts = defaultdict[int, list[pa.Table]](list)
    for index, selection in enumerate(selections):
        if not selection:
            continue
        rows = run.read_partition(index)
        for cell_index, row_indices in selection.items():
            parts[cell_index].append(rows.take(row_indices))
            if last_partitions[cell_index] == index:
                yield cells[cell_index], pa.concat_tables(parts.pop(cell_index))


def _tile_sky(cells: Sequence[Cell]) -> list[Cell]:
    """Return `cells` and the largest cells that cover the rest of the sky, in HEALPix order."""
    ancestors = {
        Cell(order, cell.pixel >> 2 * (cell.order - order))
        for cell in cells
        for order in range(cell.order)
    }

    def split_cell(cell: Cell) -> list[Cell]:
        if cell not in ancestors:
            return [cell]
        children = (Cell(cell.order + 1, 4 * cell.pixel + child) for child in range(4))
        return [leaf for child in children for leaf in split_cell(child)]

    return [leaf for pixel in range(BASE_PIXEL_COUNT) for leaf in split_cell(Cell(0, pixel))]


def _select_border_rows(healpix: np.ndarray, cell_starts: np.ndarray) -> dict[int, np.ndarray]:
    """Return the indices of one partition's rows near each other cell, by that cell's index."""
    shift = 2 * (FINEST_ORDER - _MARGIN_ORDER)
    pixels = neighbours(healpix >> shift, _MARGIN_ORDER, num_threads=1).astype(np.int64)
    first_cells = cell_starts.searchsorted(pixels << shift, "right") - 1
    last_cells = cell_starts.searchsorted((pixels + 1) << shift) - 1  # if smaller than a pixel
    own_cell = cell_starts.searchsorted(healpix[0], "right") - 1
    rows_by_cell = defaultdict[int, set[int]](set)
    is_other = (pixels >= 0) & ((first_cells != own_cell) | (last_cells != own_cell))
    for row, first, last in zip(
        is_other.nonzero()[0], first_cells[is_other], last_cells[is_other], strict=True
    ):
        for cell_index in {*range(first, last + 1)} - {own_cell}:
            rows_by_cell[cell_index].add(row)
    return {index: np.array(sorted(rows)) for index, rows in sorted(rows_by_cell.items())}
