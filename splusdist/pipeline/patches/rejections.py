"""Collecting the rejections of a patch from detection, measurement and deduplication."""

import pyarrow as pa
from astropy.wcs import WCS
from scipy.spatial import KDTree

from splusdist.core.rejections import Rejection
from splusdist.pipeline.publish.detections import (
    ARCSEC_RAD,
    SAME_CENTRE_RADIUS_ARCSEC,
    compute_row_vectors,
)
from splusdist.stages.detect import CANDIDATE_SCHEMA
from splusdist.stores.run.rejections import STORED_SCHEMA


def select_rows(table: pa.Table, is_rejected: bool) -> pa.Table:
    """Return the rows of `table` that have a `reason`, or those that have none."""
    # A filter expression would run in Acero, which warns about buffers from another worker.
    return table.filter(table["reason"].is_valid() if is_rejected else table["reason"].is_null())


def pack_batch(galaxies: pa.Table, rejections: pa.Table) -> pa.Table:
    """Return both results of a measured batch as one table, so that one write stores them."""
    return pa.concat_tables([galaxies, rejections], promote_options="default")


def unpack_batches(batches: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the galaxies and the rejections in concatenated results of `pack_batch`."""
    galaxies = select_rows(batches, is_rejected=False).drop_columns(["mag", "reason"])
    return galaxies, select_rows(batches.select(CANDIDATE_SCHEMA.names), is_rejected=True)


def find_lost_duplicates(galaxies: pa.Table, unique_galaxies: pa.Table) -> pa.Table:
    """Return, with CANDIDATE_SCHEMA, the `galaxies` that have none of `unique_galaxies` nearby.

    That happens at the end of a chain of duplicates, each of which has the centre of the previous.
    """
    chords, _ = KDTree(compute_row_vectors(unique_galaxies)).query(compute_row_vectors(galaxies))
    rows = [
        {"x": row["x"], "y": row["y"], "mag": row.get("mag_r"), "reason": Rejection.KNOT}
        for row in galaxies.filter(chords > SAME_CENTRE_RADIUS_ARCSEC * ARCSEC_RAD).to_pylist()
    ]
    return pa.Table.from_pylist(rows, CANDIDATE_SCHEMA)


def build_rejection_table(candidates: pa.Table, wcs: WCS) -> pa.Table:
    """Return the `candidates` that have a reason, sorted by position, with STORED_SCHEMA."""
    rejections = select_rows(candidates, is_rejected=True).sort_by(
        [("y", "ascending"), ("x", "ascending")]
    )
    ra, dec = wcs.all_pix2world(rejections["x"].to_numpy(), rejections["y"].to_numpy(), 0)
    columns = {name: rejections[name] for name in ("reason", "x", "y")}
    return pa.table(columns | {"ra": ra, "dec": dec, "mag_r": rejections["mag"]}, STORED_SCHEMA)
