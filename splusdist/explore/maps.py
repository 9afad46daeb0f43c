"""The two maps, of the sky and of the embeddings, as counts of galaxies on a grid."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import SplusdistError
from splusdist.explore.caching import cache_results
from splusdist.explore.columns import ColumnCache
from splusdist.explore.projection import project_embeddings
from splusdist.explore.view import MapPlane

MapLimits = tuple[float, float, float, float]  # x0, x1, y0, y1; degrees on the sky

GRID_WIDTH, GRID_HEIGHT = 180, 120  # cells
TILE_SIZE = 15  # cells; a tile shows one galaxy's thumbnail
OUTSIDE_CELL = GRID_WIDTH * GRID_HEIGHT  # the cell index of a galaxy outside the limits
MAX_TILE_CANDIDATES = 20_000
PADDING_FACTOR = 1.12
MIN_EXTENT = 1e-3
MIN_COS_DEC = 0.2  # limits the aspect correction near the poles
PROJECTION_TIMEOUT_SECONDS = 1.0


class MapBuilder:
    """Bins a run's galaxies on either plane, with caches of coordinates and recent grids."""

    def __init__(self, columns: ColumnCache) -> None:
        self._columns = columns
        self.get_coordinates = cache_results(self._compute_coordinates, max_size=2)
        self._get_projection_thread = cache_results(self._start_projection, max_size=1)
        self._get_grid = cache_results(self._bin_galaxies, max_size=4)
        self._get_class_indices = cache_results(self._compute_class_indices, max_size=1)

    def wait_for_projection(self) -> bool:
        """Return whether the embeddings are projected within `PROJECTION_TIMEOUT_SECONDS`.

        Projecting millions takes too long for one request, so it continues in a thread.
        """
        thread = self._get_projection_thread()
        thread.join(PROJECTION_TIMEOUT_SECONDS)
        return not thread.is_alive()

    def select_rectangle(self, plane: MapPlane, limits: MapLimits) -> np.ndarray:
        """Return the mask of the galaxies within `limits`, which on the sky may cross RA = 0."""
        x, y = self.get_coordinates(plane)
        x0, x1, y0, y1 = limits
        y_mask = (y >= y0) & (y <= y1)
        if plane == "map":
            return y_mask & (x >= x0) & (x <= x1)
        # The RA coordinates span 360°, somewhere between -360° and 360°.
        ra_starts = [x0 % 360 + shift for shift in (-720, -360, 0)]
        x_masks = [(x >= start) & (x <= start + x1 - x0) for start in ra_starts]
        return y_mask & np.logical_or.reduce(x_masks)

    def build_map(
        self,
        plane: MapPlane,
        zoom: MapLimits | None,
        selection_mask: np.ndarray,
        page_rows: np.ndarray,
    ) -> dict:
        """Build the JSON from which the page draws a map.

        Parameters
        ----------
        plane
            "sky", or "map" for the embeddings.
        zoom
            The region to show, or None for all galaxies.
        selection_mask
            Whether each galaxy is selected, shape (row_count,).
        page_rows
            The row numbers of the galaxies on the gallery's current page.

        Returns
        -------
        dict
            `cells`: the indices of the occupied cells; `counts`: all galaxies in each; `selected`:
            the selected ones, shape (class, cell); `markers`: (id, cell) of `page_rows`; `tiles`:
            (id, first cell) of one selected galaxy per tile; `limits` and `grid`: the geometry.
        """
        limits, cells, counts = self._get_grid(plane, zoom)
        class_indices, class_count = self._get_class_indices()
        rows = np.flatnonzero(selection_mask)
        selected_counts = np.bincount(
            cells[rows] * class_count + class_indices[rows],
            minlength=(OUTSIDE_CELL + 1) * class_count,
        ).reshape(-1, class_count)
        occupied_cells = np.flatnonzero(counts[:OUTSIDE_CELL])
        marker_rows = page_rows[cells[page_rows] != OUTSIDE_CELL]
        marker_ids = self._columns.get_ids(marker_rows)
        return {
            "limits": limits,
            "grid": [GRID_WIDTH, GRID_HEIGHT, TILE_SIZE],
            "cells": occupied_cells.tolist(),
            "counts": counts[occupied_cells].tolist(),
            "selected": selected_counts[occupied_cells].T.tolist(),
            "markers": list(zip(marker_ids, cells[marker_rows].tolist(), strict=True)),
            "tiles": self._select_tile_galaxies(cells, rows) if plane == "map" else [],
        }

    def _select_tile_galaxies(self, cells: np.ndarray, rows: np.ndarray) -> list[tuple[str, int]]:
        """Return (id, first cell) of the highest-S/N galaxy per tile, in a sample of `rows`."""
        rows = rows[:: len(rows) // MAX_TILE_CANDIDATES + 1]
        rows = rows[cells[rows] != OUTSIDE_CELL]
        snr = np.asarray(self._columns.get_column("sn").take(rows))
        rows = rows[np.argsort(-snr, kind="stable")]
        y, x = np.divmod(cells[rows], GRID_WIDTH)
        tile_cells = (y - y % TILE_SIZE) * GRID_WIDTH + x - x % TILE_SIZE
        tile_cells, first_indices = np.unique(tile_cells, return_index=True)
        ids = self._columns.get_ids(rows[first_indices])
        return list(zip(ids, tile_cells.tolist(), strict=True))

    def _start_projection(self) -> threading.Thread:
        def cache_projection() -> None:
            with suppress(SplusdistError, OSError):  # the next request raises it again
                self.get_coordinates("map")

        thread = threading.Thread(target=cache_projection, daemon=True)
        thread.start()
        return thread

    def _compute_coordinates(self, plane: MapPlane) -> Any:
        """Return the x and y arrays of all galaxies. RA is unwrapped to be contiguous."""
        if plane == "map":
            return project_embeddings(self._columns)
        ra, dec = self._columns.get_numbers("ra"), self._columns.get_numbers("dec")
        return np.where(ra >= _find_wrap_angle(ra), ra - 360, ra), dec

    def _bin_galaxies(
        self, plane: MapPlane, zoom: MapLimits | None
    ) -> tuple[MapLimits, np.ndarray, np.ndarray]:
        """Return the padded limits, each galaxy's cell index, and each cell's galaxy count."""
        x, y = self.get_coordinates(plane)
        limits = _pad_limits(plane, zoom or (*_get_finite_range(x), *_get_finite_range(y)))
        x0, x1, y0, y1 = limits
        if plane == "sky" and zoom:
            x = (x - x0) % 360 + x0
        grid_x = (x - x0) * (GRID_WIDTH / (x1 - x0))
        grid_y = (y - y0) * (GRID_HEIGHT / (y1 - y0))
        is_inside = (grid_x >= 0) & (grid_x < GRID_WIDTH) & (grid_y >= 0) & (grid_y < GRID_HEIGHT)
        cells = np.floor(grid_y) * GRID_WIDTH + np.floor(grid_x)
        cells = np.where(is_inside, cells, OUTSIDE_CELL).astype(np.int32)
        return limits, cells, np.bincount(cells, minlength=OUTSIDE_CELL + 1)

    def _compute_class_indices(self) -> tuple[np.ndarray, int]:
        """Return each galaxy's class index, and the class count. The last is for unclassified."""
        classifier = self._columns.run.manifest.classifier
        if not classifier:
            return np.zeros(len(self._columns), np.int16), 1
        indices = pc.index_in(
            self._columns.get_column("morph_class"), pa.array(classifier.classes, pa.string())
        )
        null_index = len(classifier.classes)
        return indices.fill_null(null_index).to_numpy().astype(np.int16), null_index + 1


def _find_wrap_angle(ra: np.ndarray) -> float:
    """Return the RA at which the widest gap in `ra` ends, or 360 if that gap contains RA = 0."""
    occupied_degrees = np.flatnonzero(np.bincount(ra.astype(np.int16), minlength=1))
    gaps = np.diff(occupied_degrees, prepend=occupied_degrees[-1:] - 360)
    return float(occupied_degrees[gaps.argmax()]) if len(gaps) and gaps.argmax() else 360.0


def _get_finite_range(values: np.ndarray) -> tuple[float, float]:
    if not np.isfinite(values).any():
        return 0, 0
    return float(np.nanmin(values)), float(np.nanmax(values))


def _pad_limits(plane: MapPlane, limits: MapLimits) -> MapLimits:
    """Add a margin. On the sky, also extend one axis so that both have the same angular scale."""
    x0, x1, y0, y1 = limits
    centre_x, centre_y = (x0 + x1) / 2, (y0 + y1) / 2
    width, height = (PADDING_FACTOR * max(extent, MIN_EXTENT) for extent in (x1 - x0, y1 - y0))
    if plane == "sky":
        aspect_ratio = GRID_WIDTH / GRID_HEIGHT / max(np.cos(np.radians(centre_y)), MIN_COS_DEC)
        width = min(max(width, height * aspect_ratio), max(x1 - x0 + MIN_EXTENT, 360))
        height = max(height, min(width / aspect_ratio, 180))
        max_abs_dec = 90 - height / 2
        centre_y = float(np.clip(centre_y, -max_abs_dec, max_abs_dec)) if height <= 180 else 0
    return centre_x - width / 2, centre_x + width / 2, centre_y - height / 2, centre_y + height / 2
