"""A circle on the sky: the partitions that it overlaps, and the SQL that selects its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import cos, isfinite, radians

import numpy as np

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError
from splusdist.query.arguments import convert_angle
from splusdist.stores.catalogue.hats import (
    BASE_PIXEL_COUNT,
    FINEST_ORDER,
    MAX_CELL_RADIUS_RAD,
    MAX_PARTITION_ORDER,
    Cell,
    compute_cell_centres,
)

MAX_RADIUS_ARCSEC = 180 * 3600
CELLS_PER_RADIUS = 8  # the resolution of the HEALPix cover of a cone
ORDERS_PER_REFINEMENT = 4
ORDER_0_CELL_SIZE_ARCSEC = 58.6 * 3600
DEC_MARGIN_DEG = 1e-9  # so that rounding cannot exclude a row on the boundary


@dataclass
class Cone:
    """A circle with its centre in degrees and its radius in arcsec. Quantities are converted."""

    ra: float
    dec: float
    radius: float

    def __post_init__(self) -> None:
        self.ra = convert_angle(self.ra, "deg")
        self.dec = convert_angle(self.dec, "deg")
        self.radius = convert_angle(self.radius, "arcsec")
        if not (isfinite(self.ra) and -90 <= self.dec <= 90):
            raise InputError(f"RA {self.ra}, Dec {self.dec} is not a position in degrees")
        if not 0 < self.radius <= MAX_RADIUS_ARCSEC:
            raise InputError(f"a radius of {self.radius} arcsec is not between 0 and 180 degrees")

    def select_cells(self, cells: Sequence[Cell]) -> np.ndarray:
        """Return a mask of the `cells` that may overlap the cone."""
        cover_starts, cover_stops = _compute_index_ranges(*self._compute_cover())
        cell_starts, cell_stops = _compute_index_ranges(*np.transpose(cells))
        return cover_starts.searchsorted(cell_stops) > cover_stops.searchsorted(
            cell_starts, "right"
        )

    def _compute_cover(self) -> tuple[np.ndarray, np.ndarray]:
        """Return an order, and its pixels that may overlap the cone, in ascending order.

        The cone search of cdshealpix omits some pixels, especially near a pole.
        """
        centre = compute_unit_vectors(*np.array([self.ra, self.dec]))
        radius_rad = radians(self.radius / 3600)
        final_order = int(np.log2(CELLS_PER_RADIUS * ORDER_0_CELL_SIZE_ARCSEC / self.radius))
        final_order = min(final_order, MAX_PARTITION_ORDER)
        order, pixels = 0, np.arange(BASE_PIXEL_COUNT)
        while order < final_order:
            step = (final_order - order) % ORDERS_PER_REFINEMENT or ORDERS_PER_REFINEMENT
            order += step
            pixels = (pixels[:, None] * 4**step + np.arange(4**step)).ravel()
            separations_rad = np.arccos(
                np.clip(compute_cell_centres(order, pixels) @ centre, -1, 1)
            )
            pixels = pixels[separations_rad <= radius_rad + MAX_CELL_RADIUS_RAD / 2**order]
        return np.array(order), pixels

    @property
    def separation_sql(self) -> str:
        """SQL for a row's separation from the centre in arcsec, by the haversine formula."""
        ra, dec = f"({self.ra:.17e})", f"({self.dec:.17e})"
        dec_term = f"pow(sin(radians(dec - {dec}) / 2), 2)"
        ra_term = f"pow(sin(radians(ra - {ra}) / 2), 2) * cos(radians(dec))"
        haversine = f"{dec_term} + {ra_term} * {cos(radians(self.dec)):.17e}"
        return f"7200 * degrees(asin(sqrt(least({haversine}, 1))))"

    @property
    def condition_sql(self) -> str:
        """SQL that is true inside the cone. It tests the declination first, which is cheap."""
        radius_deg = self.radius / 3600 + DEC_MARGIN_DEG
        dec_range = f"dec BETWEEN {self.dec - radius_deg:.17e} AND {self.dec + radius_deg:.17e}"
        return f"{dec_range} AND {self.separation_sql} <= {self.radius:.17e}"


def _compute_index_ranges(orders: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the (2, n) starts and stops of the cells' HEALPix indices of order 29."""
    return (pixels.astype(np.int64) + np.array([[0], [1]])) << 2 * (
        FINEST_ORDER - orders.astype(int)
    )
