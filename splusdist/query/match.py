"""Cross-matching a user's table with the catalogue by position."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError
from splusdist.query.arguments import convert_angle
from splusdist.query.rows import LOCAL_READER_COUNT
from splusdist.query.user_table import infer_column_types, load_user_table
from splusdist.stores.catalogue.hats import MAX_CELL_RADIUS_RAD, compute_cell_centres
from splusdist.stores.catalogue.locators import encode_locators
from splusdist.stores.catalogue.schema import SEPARATION
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS
from splusdist.tables.column_search import resolve_columns
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions

if TYPE_CHECKING:
    from splusdist.query.run import Run

MAX_RADIUS_ARCSEC = 3600
MIN_STRIP_WIDTH_RAD = 5e-6  # bounds the number of declination strips
COSINE_TOLERANCE = 1e-12
TREE_LEAF_SIZE = 48  # large, since each tree is queried once and should be fast to build
CANDIDATES = pa.field(
    "candidates", pa.int64(), metadata={"description": "Galaxies within the radius of the match"}
)


def match_table(
    run: "Run", table: Any, radius: float, columns: Sequence[str] | None, keep_unmatched: bool
) -> pa.Table:
    """Implement `Run.match`."""
    names = resolve_columns(run.main_columns if columns is None else columns, run.schema.names)
    user_table = load_user_table(table, RA_ALIASES, DEC_ALIASES)
    locators, separations, candidate_counts = find_nearest_galaxies(
        run, *read_positions(user_table), convert_angle(radius, "arcsec")
    )
    is_matched = locators >= 0
    galaxies = run.take_rows(locators[is_matched], ["id", *names])
    galaxies = galaxies.add_column(1, SEPARATION, pa.array(separations[is_matched]))
    if keep_unmatched:
        galaxies = galaxies.take(pa.array(is_matched.cumsum() - 1, mask=~is_matched))
    output_mask = is_matched | keep_unmatched
    galaxies = galaxies.add_column(2, CANDIDATES, pa.array(candidate_counts[output_mask]))
    return _append_user_columns(galaxies, infer_column_types(user_table).filter(output_mask))


def summarise_match(joined: pa.Table, row_count: int, radius_arcsec: float) -> str:
    """Describe the result of matching `row_count` rows, including any ambiguous matches."""
    ids, separations = joined["id"].drop_null(), joined["separation"].drop_null().to_numpy()
    text = f"Matched {len(ids):,} of {row_count:,} rows within {radius_arcsec:g} arcsec"
    text += f", at a median separation of {np.median(separations):.2f}." if len(ids) else "."
    if ambiguous_count := int((joined["candidates"].to_numpy() > 1).sum()):
        text += (
            f" {ambiguous_count:,} had several galaxies in that radius, and matched the nearest."
        )
    if duplicate_count := len(ids) - len(ids.unique()):
        text += f" {duplicate_count:,} matched a galaxy that another row matched too."
    return text


def find_nearest_galaxies(
    run: "Run", ra: np.ndarray, dec: np.ndarray, radius_arcsec: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the nearest galaxy to each position, reading only the partitions near one.

    Parameters
    ----------
    run
        The catalogue to search.
    ra, dec
        (n,) positions in degrees.
    radius_arcsec
        The maximum separation.

    Returns
    -------
    locators : ndarray
        (n,) row locators of the nearest galaxies; -1 without a match.
    separations : ndarray
        (n,) separations in arcsec; 180 degrees without a match.
    counts : ndarray
        (n,) numbers of galaxies within the radius.
    """
    if not 0 < radius_arcsec <= MAX_RADIUS_ARCSEC:
        raise InputError(
            f"a radius of {radius_arcsec} arcsec is not between 0 and {MAX_RADIUS_ARCSEC}"
        )
    radius_rad = np.radians(radius_arcsec / 3600)
    max_chord = 2 * np.sin(radius_rad / 2)
    dec_order = np.argsort(dec)
    points = compute_unit_vectors(ra[dec_order], dec[dec_order])
    point_decs_rad = np.radians(dec[dec_order])
    partitions = run.manifest.partitions
    orders, pixels = np.transpose([partition.cell for partition in partitions])
    cell_centres = compute_cell_centres(orders, pixels)
    search_radii_rad = MAX_CELL_RADIUS_RAD / 2.0**orders + radius_rad

    def match_partition(partition_index: int) -> tuple[np.ndarray, ...] | None:
        """Return the indices of the matched positions, and their locators, chords and counts."""
        point_indices = _find_points_in_circle(
            points, point_decs_rad, cell_centres[partition_index], search_radii_rad[partition_index]
        )
        if not len(point_indices):
            return None
        positions = run.read_partition(partition_index, ["ra", "dec"])
        galaxy_ra, galaxy_dec = (column.to_numpy() for column in positions)
        row_indices = _find_rows_in_strips(
            np.radians(galaxy_dec), point_decs_rad[point_indices], radius_rad
        )
        if not len(row_indices):
            return None
        galaxies = compute_unit_vectors(galaxy_ra[row_indices], galaxy_dec[row_indices])
        tree = KDTree(galaxies, TREE_LEAF_SIZE, compact_nodes=False, balanced_tree=False)
        chords, neighbours = tree.query(points[point_indices], 2, distance_upper_bound=max_chord)
        counts = np.isfinite(chords).sum(1)
        is_matched, is_ambiguous = counts > 0, counts > 1
        counts[is_ambiguous] = tree.query_ball_point(
            points[point_indices[is_ambiguous]], max_chord, return_length=True
        )
        return (
            dec_order[point_indices[is_matched]],
            encode_locators(partition_index, row_indices[neighbours[is_matched, 0]]),
            chords[is_matched, 0],
            counts[is_matched],
        )

    best_locators = np.full(len(points), -1)
    best_chords = np.full(len(points), np.inf)
    total_counts = np.zeros(len(points), int)
    is_local = run.published.output_directory.is_local
    with ThreadPoolExecutor(LOCAL_READER_COUNT if is_local else MAX_CONCURRENT_REQUESTS) as pool:
        results = pool.map(match_partition, range(len(partitions)))
        for indices, locators, chords, counts in filter(None, results):
            total_counts[indices] += counts
            is_closer = chords < best_chords[indices]
            best_chords[indices[is_closer]] = chords[is_closer]
            best_locators[indices[is_closer]] = locators[is_closer]
    separations_arcsec = 7200 * np.degrees(np.arcsin(np.minimum(best_chords / 2, 1)))
    return best_locators, separations_arcsec, total_counts


def _append_user_columns(table: pa.Table, user_rows: pa.Table) -> pa.Table:
    """Append each column, with the suffix `_table` if its name collides with another.

    Names are compared case-insensitively, as in FITS and SQL.
    """
    used_names = {name.lower() for name in table.column_names}
    user_names = {name.lower() for name in user_rows.column_names}
    for field, column in zip(user_rows.schema, user_rows.columns, strict=True):
        name = field.name
        while name.lower() in used_names or (name != field.name and name.lower() in user_names):
            name += "_table"
        used_names.add(name.lower())
        table = table.append_column(field.with_name(name), column)
    return table


def _find_points_in_circle(
    points: np.ndarray, decs_rad: np.ndarray, centre: np.ndarray, radius_rad: float
) -> np.ndarray:
    """Return the indices of the unit vectors in a circle. They must be sorted by `decs_rad`."""
    start, stop = decs_rad.searchsorted(np.arcsin(centre[2]) + np.array([-radius_rad, radius_rad]))
    cosines = np.einsum("ij,j->i", points[start:stop], centre)
    return start + np.flatnonzero(cosines >= np.cos(radius_rad) - COSINE_TOLERANCE)


def _find_rows_in_strips(
    row_decs_rad: np.ndarray, point_decs_rad: np.ndarray, radius_rad: float
) -> np.ndarray:
    """Return the indices of the rows in or next to a declination strip that contains a point."""
    strip_width_rad = max(1.01 * radius_rad, MIN_STRIP_WIDTH_RAD)
    row_strips = np.floor(row_decs_rad / strip_width_rad).astype(int)
    point_strips = np.floor(point_decs_rad / strip_width_rad).astype(int)
    adjacent_strips = point_strips + np.array([[-1], [0], [1]])
    return np.flatnonzero(np.isin(row_strips, adjacent_strips, kind="table"))
