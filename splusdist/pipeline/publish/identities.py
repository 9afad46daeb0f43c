"""The all-sky tables of a version: its ids, aliases, duplicates and footprint."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree

from splusdist.core.columns import HEALPIX
from splusdist.pipeline.publish.detections import (
    ARCSEC_RAD,
    compute_row_vectors,
    make_duplicate_id_error,
)
from splusdist.pipeline.publish.duplicates import compute_scatter
from splusdist.pipeline.publish.overlaps import (
    IS_PRIMARY,
    PRIMARY_ID,
    SELECTION_SCHEMA,
    read_footprint,
    read_pairs,
    read_selection,
)
from splusdist.stages.footprint import encode_moc_fits
from splusdist.storage.directory import Directory
from splusdist.stores.catalogue.lookup import write_ids, write_lookup
from splusdist.stores.run.manifest import Scatter
from splusdist.stores.run.paths import ALIASES, DUPLICATES, FOOTPRINT, IDS

RETIRED_IDS = "former-ids.parquet"  # the detections that are no longer in any patch
POSITION_COLUMNS = ["id", "ra", "dec"]


def write_duplicates(
    output_directory: Directory, version_directory: str, selection_paths: Sequence[str]
) -> list[Scatter]:
    """Write the differences between duplicate detections of all groups; return their scatter."""
    pairs = pa.concat_tables(read_pairs(output_directory, path) for path in selection_paths)
    sorted_pairs = pairs.sort_by([("id", "ascending"), ("other_field", "ascending")])
    output_directory.write_table(f"{version_directory}/{DUPLICATES}", sorted_pairs)
    return compute_scatter(pairs)


def write_footprint(
    output_directory: Directory, version_directory: str, selection_paths: Sequence[str]
) -> None:
    """Write the union of the groups' footprints as a MOC in FITS format."""
    footprints = (read_footprint(output_directory, path) for path in selection_paths)
    output_directory.write(f"{version_directory}/{FOOTPRINT}", encode_moc_fits(footprints))


def write_identities(
    output_directory: Directory,
    version_directory: str,
    selection_paths: Sequence[str],
    previous_directory: str | None,
    outdated_paths: Sequence[str],
    match_radius_arcsec: float,
) -> None:
    """Write a version's tables of ids, aliases and retired ids.

    Parameters
    ----------
    output_directory : Directory
    version_directory : str
        The new version's directory. All paths are relative to `output_directory`.
    selection_paths : Sequence[str]
        The directories of its resolved groups.
    previous_directory : str or None
        The previous version's directory.
    outdated_paths : Sequence[str]
        The previous version's groups that this version no longer uses.
    match_radius_arcsec : float
        A retired id becomes an alias of the nearest detection within this radius.

    Raises
    ------
    InputError
        If one id is used for two targets.
    """
    primaries, aliases = _read_primaries_and_aliases(output_directory, selection_paths)
    detections = pa.concat_tables(table.select(POSITION_COLUMNS) for table in (primaries, aliases))
    _require_unique_ids(detections)

    retired = _read_retired_candidates(output_directory, previous_directory, outdated_paths)
    active_ids = detections["id"].filter(pc.is_in(detections["id"], retired["id"]))
    retired = retired.filter(pc.invert(pc.is_in(retired["id"], active_ids)))
    output_directory.write_table(f"{version_directory}/{RETIRED_IDS}", retired)

    id_chunks = [*primaries["id"].chunks, *aliases[PRIMARY_ID].chunks]
    detections = detections.append_column(PRIMARY_ID, pa.chunked_array(id_chunks, pa.string()))
    successors = _match_retired_ids(retired, detections, match_radius_arcsec)
    alias_table = pa.concat_tables([aliases.select(["id", PRIMARY_ID]), successors])
    alias_table = alias_table.rename_columns(["alias", "id"])
    write_lookup(output_directory, f"{version_directory}/{ALIASES}", alias_table)
    write_ids(output_directory, f"{version_directory}/{IDS}", primaries)


def _read_primaries_and_aliases(
    output_directory: Directory, selection_paths: Sequence[str]
) -> tuple[pa.Table, pa.Table]:
    """Return the primary detections, and a row for each id that resolves to a different id."""
    primary_tables, alias_tables = [], []
    for path in selection_paths:
        columns = [*POSITION_COLUMNS, HEALPIX]
        rows = read_selection(output_directory, path, [*columns, IS_PRIMARY, PRIMARY_ID])
        primary_tables.append(rows.filter(rows[IS_PRIMARY]).select(columns))
        alias_tables.append(rows.filter(pc.not_equal(rows["id"], rows[PRIMARY_ID])))
    alias_groups = pa.concat_tables(alias_tables).group_by(["id", PRIMARY_ID])
    aliases = alias_groups.aggregate([("ra", "max"), ("dec", "max")])
    aliases = aliases.rename_columns({"ra_max": "ra", "dec_max": "dec"})
    return pa.concat_tables(primary_tables), aliases


def _require_unique_ids(detections: pa.Table) -> None:
    ids = detections["id"].take(pc.sort_indices(detections["id"]))
    if len(duplicate_ids := ids[1:].filter(pc.equal(ids[1:], ids[:-1]))):
        rows = detections.filter(pc.equal(detections["id"], duplicate_ids[0]))
        raise make_duplicate_id_error(*rows.to_pylist()[:2])


def _read_retired_candidates(
    output_directory: Directory, previous_directory: str | None, outdated_paths: Sequence[str]
) -> pa.Table:
    """Return the ids that were retired earlier, and the detections of the outdated groups.

    A detection's id encodes its centre, which may move when its patch is measured again.
    """
    tables = [SELECTION_SCHEMA.empty_table().select(POSITION_COLUMNS)]
    if previous_directory and output_directory.exists(f"{previous_directory}/{RETIRED_IDS}"):
        tables.append(output_directory.read_table(f"{previous_directory}/{RETIRED_IDS}"))
    for path in filter(output_directory.exists, outdated_paths):
        rows = read_selection(output_directory, path, [*POSITION_COLUMNS, "targeted"])
        tables.append(rows.filter(pc.invert(rows["targeted"])).select(POSITION_COLUMNS))
    id_groups = pa.concat_tables(tables).group_by("id", use_threads=False)
    candidates = id_groups.aggregate([("ra", "first"), ("dec", "first")])
    candidates = candidates.rename_columns({"ra_first": "ra", "dec_first": "dec"})
    return candidates.select(POSITION_COLUMNS)


def _match_retired_ids(
    retired: pa.Table, detections: pa.Table, match_radius_arcsec: float
) -> pa.Table:
    """Return each retired id that has a detection at its position, with that one's primary id."""
    nearest_indices = np.full(len(retired), len(detections))  # KDTree's index for no match
    if len(retired) and len(detections):
        tree = KDTree(compute_row_vectors(detections), balanced_tree=False)
        _, nearest_indices = tree.query(
            compute_row_vectors(retired), distance_upper_bound=match_radius_arcsec * ARCSEC_RAD
        )
    has_match = nearest_indices < len(detections)
    primary_ids = detections[PRIMARY_ID].take(nearest_indices[has_match])
    return pa.table({"id": retired["id"].filter(has_match), PRIMARY_ID: primary_ids})
