"""Keeping the predictions of galaxies that are measured again while their model does not run."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.flags import Flag
from splusdist.core.hashing import compute_digest
from splusdist.pipeline.publish.detections import (
    ARCSEC_RAD,
    CENTRE_SCATTER_FRACTION,
    MAX_MATCH_RADIUS_ARCSEC,
)
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker, write_marker
from splusdist.stores.run.manifest import PatchRecord
from splusdist.stores.run.paths import get_predictions_path

_COLUMNS = ["id", "ra", "dec", "radius"]


def transfer_predictions(
    output_directory: Directory,
    published: Collection[PatchRecord],
    record: PatchRecord,
    model_key: str,
    match_radius_arcsec: float,
) -> str | None:
    """Copy the published predictions of its galaxies to a newly measured patch.

    Those come from its predecessor, or from an overlapping patch whose rows it may supersede.
    Galaxies are matched by position, and those without a match are unclassified. The file does
    not have the name of the model's own output, so the next run with inference replaces it.

    Returns
    -------
    str or None
        The path of the predictions; None if no patch that overlaps `record` has any.
    """
    sources = [
        other
        for other in _find_overlapping(
            record, [patch for patch in published if model_key in patch.predictions]
        )
        if read_valid_marker(output_directory, other.predictions[model_key])
        and (marker := read_valid_marker(output_directory, other.galaxies))
        and marker.files[other.galaxies][1] == other.crc
    ]
    if not sources:
        return None
    paths = [source.predictions[model_key] for source in sources]
    predictions = pa.concat_tables(
        map(output_directory.read_table, paths), promote_options="default"
    )
    old_rows = pa.concat_tables(
        output_directory.read_table(source.galaxies, _COLUMNS) for source in sources
    )
    has_embedding = predictions["embedding"].is_valid()
    new_rows = output_directory.read_table(record.galaxies, _COLUMNS)
    matches = _match_rows(old_rows.filter(has_embedding), new_rows, match_radius_arcsec)
    predictions = predictions.filter(has_embedding).take(matches)

    columns = dict(zip(predictions.column_names, predictions.columns, strict=True))
    columns["id"] = new_rows["id"]
    if "flags" in columns:
        columns["flags"] = pc.fill_null(columns["flags"], int(Flag.UNCLASSIFIED))
    path = get_predictions_path(record.galaxies, compute_digest(paths))
    checksum = output_directory.write_table(path, pa.table(columns))
    write_marker(output_directory, path, known_checksums={path: checksum})
    return path


def _find_overlapping(record: PatchRecord, others: list[PatchRecord]) -> list[PatchRecord]:
    ra, dec, radius = np.array([patch.circle for patch in (record, *others)]).T
    points = compute_unit_vectors(ra, dec)
    overlaps = np.linalg.norm(points[1:] - points[0], axis=1) <= np.radians(radius[1:] + radius[0])
    return [others[index] for index in np.flatnonzero(overlaps)]


def _match_rows(old_rows: pa.Table, new_rows: pa.Table, match_radius_arcsec: float) -> pa.Array:
    """Return the index in `old_rows` of the same galaxy for each new row, or null."""
    old_points, new_points = (
        compute_unit_vectors(rows["ra"].to_numpy(), rows["dec"].to_numpy())
        for rows in (old_rows, new_rows)
    )
    distances, indices = KDTree(old_points).query(new_points)
    scatter_arcsec = CENTRE_SCATTER_FRACTION * new_rows["radius"].fill_null(0).to_numpy()
    max_distances = (
        np.clip(scatter_arcsec, match_radius_arcsec, MAX_MATCH_RADIUS_ARCSEC) * ARCSEC_RAD
    )
    return pa.array(indices, pa.int64(), mask=distances > max_distances)
