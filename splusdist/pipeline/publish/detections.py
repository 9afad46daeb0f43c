"""Deduplicating detections: of all the patches that cover a galaxy, the best supplies its row.

That detection is the galaxy's primary detection. The ids of the others become aliases of its id.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree

from splusdist.core.bands import BANDS
from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.pipeline.publish.duplicates import COMPARED_COLUMNS

# The columns of a patch's galaxy table that `build_detection_table` reads.
INPUT_COLUMNS = [
    *("id", "ra", "dec", "flags", "radius", "sn"),
    *(f"flags_{band}" for band in BANDS),
    *COMPARED_COLUMNS,
]
DETECTION_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "field": pa.string(),
        "patch": pa.string(),
        "row": pa.int64(),  # the index in the patch's galaxy table
        "ra": pa.float64(),
        "dec": pa.float64(),
        "radius": pa.float32(),
        "targeted": pa.bool_(),
        "defects": pa.int64(),  # a bit for each of DEFECT_FLAGS, the most severe highest
        "band_count": pa.int64(),
        "is_cutout": pa.bool_(),
        "has_bright_star": pa.bool_(),
        "sn": pa.float32(),
        **dict.fromkeys(COMPARED_COLUMNS, pa.float32()),
    }
)
# In order of decreasing severity.
DEFECT_FLAGS = (Flag.NOT_COVERED, Flag.RUINED, Flag.UNCALIBRATED, Flag.EDGE)
RANKING_KEYS = [
    ("targeted", "descending"),
    ("defects", "ascending"),
    ("band_count", "descending"),
    ("is_cutout", "ascending"),
    ("has_bright_star", "ascending"),
    ("sn", "descending"),
    ("patch", "ascending"),
    ("row", "ascending"),
]
# The maximum offset between two detections of a galaxy, as a fraction of its Petrosian radius.
CENTRE_SCATTER_FRACTION = 0.25
MAX_MATCH_RADIUS_ARCSEC = 30.0
# Rows with the same id and a larger separation are two different targets.
MAX_SAME_ID_SEPARATION_ARCSEC = 2 * MAX_MATCH_RADIUS_ARCSEC
SAME_CENTRE_RADIUS_ARCSEC = 1.0  # smaller than any seeing resolves
ARCSEC_RAD = np.radians(1 / 3600)


def remove_duplicate_detections(galaxies: pa.Table) -> pa.Table:
    """Return one patch's detections, without those that have the centre of an earlier row."""
    tree = KDTree(compute_row_vectors(galaxies))
    pairs = tree.query_pairs(SAME_CENTRE_RADIUS_ARCSEC * ARCSEC_RAD, output_type="ndarray")
    is_unique = ~np.isin(np.arange(len(galaxies)), pairs[:, 1])
    return galaxies if is_unique.all() else galaxies.filter(is_unique)


def compute_row_vectors(rows: pa.Table) -> np.ndarray:
    """Return the unit vectors, of shape (row count, 3), of the columns `ra` and `dec`."""
    return compute_unit_vectors(rows["ra"].to_numpy(), rows["dec"].to_numpy())


def build_detection_table(
    galaxies: pa.Table, field: str, patch: str, is_targeted: bool, is_cutout: bool
) -> pa.Table:
    """Return the columns by which a patch's galaxies are ranked against those of other patches.

    Parameters
    ----------
    galaxies : pa.Table
        The patch's galaxy table. Only INPUT_COLUMNS are used; absent bands are allowed.
    field, patch : str
        The names of the field and the patch.
    is_targeted : bool
        Whether the rows are targets and not detections.
    is_cutout : bool
        Whether a larger patch of the same field contains this patch's centre.

    Returns
    -------
    pa.Table
        A row for each galaxy, with DETECTION_SCHEMA.
    """
    row_count, flags = len(galaxies), galaxies["flags"].to_numpy()
    defects = np.zeros(row_count, int)
    for flag in DEFECT_FLAGS:
        defects = 2 * defects + (flags & flag > 0)
    band_counts = np.zeros(row_count, int)
    for name in galaxies.column_names:
        if name.startswith("flags_"):
            band_counts += galaxies[name].to_numpy() & (Flag.NOT_COVERED | Flag.RUINED) == 0

    columns = dict.fromkeys(COMPARED_COLUMNS, pa.nulls(row_count, pa.float32()))
    columns |= dict(zip(galaxies.column_names, galaxies.columns, strict=True))
    columns |= {
        "field": [field] * row_count,
        "patch": [patch] * row_count,
        "row": np.arange(row_count),
        "radius": galaxies["radius"].fill_null(0),
        "targeted": [is_targeted] * row_count,
        "defects": defects,
        "band_count": band_counts,
        "is_cutout": [is_cutout] * row_count,
        "has_bright_star": flags & Flag.BRIGHT_STAR > 0,
        "sn": galaxies["sn"].fill_null(0),
    }
    return pa.table(columns, DETECTION_SCHEMA)


def select_primary_detections(
    detections: pa.Table, match_radius_arcsec: float
) -> tuple[pa.Table, np.ndarray]:
    """Rank detections, and assign each to the primary detection of its galaxy.

    Targets are identified by id, so two targets at one position both keep their rows. Other
    detections are matched by position. The result does not depend on the order of `detections`.

    Parameters
    ----------
    detections : pa.Table
        Rows with DETECTION_SCHEMA, from any number of patches.
    match_radius_arcsec : float
        The minimum match radius; it grows with the size of the galaxy.

    Returns
    -------
    ranked : pa.Table
        `detections`, best first.
    primary_indices : np.ndarray
        For each row of `ranked`, the index in `ranked` of its primary detection.

    Raises
    ------
    InputError
        If one id is used for two distant targets.
    """
    ranked = detections.sort_by(RANKING_KEYS)
    points = compute_row_vectors(ranked)
    id_codes = pc.dictionary_encode(ranked["id"].combine_chunks()).indices.to_numpy()
    primary_indices = np.unique(id_codes, return_index=True)[1][id_codes]  # the best with that id

    separations = np.linalg.norm(points - points[primary_indices], axis=1)
    is_distant = separations > MAX_SAME_ID_SEPARATION_ARCSEC * ARCSEC_RAD
    if is_distant.any():
        index = is_distant.argmax()
        raise make_duplicate_id_error(*ranked.take([primary_indices[index], index]).to_pylist())

    for better, worse in _find_matching_pairs(ranked, points, match_radius_arcsec):
        if primary_indices[better] == better and primary_indices[worse] == worse:
            primary_indices[worse] = better
    return ranked, primary_indices[primary_indices]


def _find_matching_pairs(
    ranked: pa.Table, points: np.ndarray, match_radius_arcsec: float
) -> list[list[int]]:
    """Return the (better, worse) indices of matches between patches, where `worse` is no target.

    The pairs are sorted by `worse`, then by separation.
    """
    is_targeted = ranked["targeted"].to_numpy()
    if is_targeted.all():
        return []
    tree = KDTree(points)
    better, worse = tree.query_pairs(MAX_MATCH_RADIUS_ARCSEC * ARCSEC_RAD, output_type="ndarray").T
    separations = np.linalg.norm(points[better] - points[worse], axis=1) / ARCSEC_RAD
    radii = ranked["radius"].to_numpy()
    centre_scatter = CENTRE_SCATTER_FRACTION * np.minimum(radii[better], radii[worse])
    patch_codes = pc.dictionary_encode(ranked["patch"].combine_chunks()).indices.to_numpy()
    is_match = (
        (separations <= np.maximum(match_radius_arcsec, centre_scatter))
        & (patch_codes[better] != patch_codes[worse])
        & ~is_targeted[worse]
    )
    pairs = np.column_stack([better, worse])[is_match]
    return pairs[np.lexsort((separations[is_match], pairs[:, 1]))].tolist()


def make_duplicate_id_error(first: dict[str, Any], second: dict[str, Any]) -> InputError:
    """Return the error for two rows that have the same `id` and distant `ra` and `dec`."""
    return InputError(
        f"the id {first['id']!r} names two targets, at {first['ra']:.5f} {first['dec']:+.5f} and "
        f"at {second['ra']:.5f} {second['dec']:+.5f}, one of them from an earlier run into this "
        "directory: make the ids unique, or run all the fields with one table"
    )
