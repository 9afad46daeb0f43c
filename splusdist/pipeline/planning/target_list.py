"""The target list of an output directory: the union of all the tables that it was given."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.flags import Flag
from splusdist.core.hashing import compute_digest
from splusdist.inputs.grids import Grid
from splusdist.inputs.targets import Targets
from splusdist.pipeline.publish.detections import (
    ARCSEC_RAD,
    MAX_SAME_ID_SEPARATION_ARCSEC,
    make_duplicate_id_error,
)
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker, write_marker
from splusdist.stores.run.paths import UNCOVERED

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "ra": pa.float64(),
        "dec": pa.float64(),
        "ebv": pa.float64(),
        "table": pa.string(),  # the URL of the last table that listed the target; "" if unknown
    }
)


def merge_targets(target_list: pa.Table | None, targets: Targets, table_url: str) -> pa.Table:
    """Return `target_list` with the rows of `table_url` replaced by `targets`, sorted by id.

    A target that another table also lists takes its new position. Raises InputError if the two
    positions are too far apart to be one galaxy.
    """
    row_count = len(targets.ids)
    ebv = pa.nulls(row_count) if targets.ebv is None else pa.array(targets.ebv, from_pandas=True)
    urls = pa.repeat(table_url, row_count)
    new_rows = pa.table([targets.ids, targets.ra, targets.dec, ebv, urls], schema=SCHEMA)
    if target_list is None:
        return new_rows.sort_by("id")

    other_rows = target_list.filter(pc.field("table") != table_url)
    earlier_rows = other_rows.take(pc.index_in(new_rows["id"], other_rows["id"]))
    if (moved_indices := find_moved_rows(earlier_rows, new_rows)).size:
        raise make_duplicate_id_error(
            *(rows.take(moved_indices[:1]).to_pylist()[0] for rows in (earlier_rows, new_rows))
        )
    ebv = pc.coalesce(new_rows["ebv"], earlier_rows["ebv"])
    new_rows = new_rows.set_column(SCHEMA.get_field_index("ebv"), "ebv", ebv)
    retained_rows = other_rows.filter(~pc.field("id").isin(new_rows["id"]))
    return pa.concat_tables([retained_rows, new_rows]).sort_by("id")


def find_moved_rows(before: pa.Table, after: pa.Table) -> np.ndarray:
    """Return the indices at which two aligned tables name different galaxies. Nulls never do."""
    first, second = (
        compute_unit_vectors(rows["ra"].to_numpy(), rows["dec"].to_numpy())
        for rows in (before, after)
    )
    separations = np.linalg.norm(first - second, axis=1)
    return np.flatnonzero(separations > MAX_SAME_ID_SEPARATION_ARCSEC * ARCSEC_RAD)


def convert_to_targets(target_list: pa.Table) -> Targets:
    """Return the rows of a target list as Targets."""
    ra, dec, ebv = (target_list[name].to_numpy() for name in ("ra", "dec", "ebv"))
    return Targets(target_list["id"].to_pylist(), ra, dec, ebv=ebv)


def select_targets(
    targets: Targets, grid: Grid | None, circle: tuple[float, float, float] = (0, 0, 180)
) -> Targets:
    """Return the targets on `grid`, or in `circle` (RA, Dec, radius; degrees) without a grid."""
    if grid:
        selected = targets.select_within(grid.wcs, grid.shape)
    else:
        rows = targets.tree.query_ball_point(
            compute_unit_vectors(*circle[:2]), np.radians(circle[2])
        )
        selected = targets.take(np.sort(np.array(rows, int)))
    if selected.ebv is not None and np.isnan(selected.ebv).all():
        return Targets(selected.ids, selected.ra, selected.dec)  # ebv elsewhere is not in its key
    return selected


def list_target_tables(target_list: pa.Table | None) -> list[str]:
    """Return the URLs of the tables that have rows in `target_list`."""
    return sorted(filter(None, target_list["table"].unique().to_pylist())) if target_list else []


def store_target_list(output_directory: Directory, target_list: pa.Table | None) -> str | None:
    """Write the list, unless it is stored already, and return its path.

    Its rows are also the catalogue rows of the targets that no patch has measured.
    """
    if target_list is None:
        return None
    key = compute_digest(convert_to_targets(target_list).key, target_list["table"].to_pylist())
    path = f"{UNCOVERED}/{key}.parquet"
    if not read_valid_marker(output_directory, path):
        flags = np.full(len(target_list), Flag.NOT_COVERED, np.int32)
        checksum = output_directory.write_table(path, target_list.append_column("flags", [flags]))
        write_marker(output_directory, path, known_checksums={path: checksum})
    return path


def read_target_list(output_directory: Directory, path: str | None) -> pa.Table | None:
    """Return the stored list; None if it is missing or was written for manifest format 2."""
    if not (path and read_valid_marker(output_directory, path)):
        return None
    table = output_directory.read_table(path)
    return table.select(SCHEMA.names) if "table" in table.column_names else None
