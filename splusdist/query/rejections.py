"""Reading the detections of a run that got no catalogue row."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree

from splusdist.core.coordinates import compute_unit_vectors
from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.stores.run.rejections import OUTPUT_SCHEMA

if TYPE_CHECKING:
    from splusdist.query.run import Run

MAX_LISTED_FIELDS = 10


def stream_rejections(run: "Run", fields: Sequence[str] | None) -> pa.RecordBatchReader:
    """Return the rejections of `fields`, or of all, with one patch in memory at a time.

    Raises InputError at once if a selected patch has no stored rejections.
    """
    patches = _select_patches(run, fields)

    def iterate_batches() -> Iterator[pa.RecordBatch]:
        for patch in patches:
            yield from read_patch_rejections(run, patch).to_batches()

    return pa.RecordBatchReader.from_batches(OUTPUT_SCHEMA, iterate_batches())


def read_patch_rejections(run: "Run", patch: str) -> pa.Table:
    """Return the rejections of `patch`, except those where another patch supplies a row."""
    record, directory = run.manifest.patches[patch], run.published.output_directory
    assert record.rejections is not None
    with run.published.detect_expiry(), wrap_read_errors(directory.get_url(record.rejections)):
        rejections = directory.read_table(record.rejections)
    ra_deg, dec_deg, radius_deg = record.circle
    galaxies = run.catalogue(["ra", "dec", "patch"], cone=(ra_deg, dec_deg, 3600 * radius_deg))
    galaxies = galaxies.filter(pc.field("patch") != patch)  # also drops targets without a patch
    chords, _ = KDTree(_compute_vectors(galaxies)).query(_compute_vectors(rejections))
    rejections = rejections.filter(
        np.degrees(chords) * 3600 > run.manifest.settings["match_radius"]
    )
    columns = {name: rejections[name] for name in rejections.column_names}
    names = {"field": record.field, "patch": patch}
    columns |= {name: pa.repeat(value, len(rejections)) for name, value in names.items()}
    return pa.table(columns, OUTPUT_SCHEMA)


def _select_patches(run: "Run", fields: Sequence[str] | None) -> list[str]:
    """Return the sorted names of the patches of `fields` in which galaxies were detected."""
    from splusdist.inputs.names import normalise_field_name  # its package is slow to import

    url, all_fields = run.published.output_directory.get_url(), run.fields
    selected_fields = set(all_fields if fields is None else map(normalise_field_name, fields))
    if unknown_fields := selected_fields.difference(all_fields):
        raise InputError(
            f"{url} has no field {min(unknown_fields)}; choose among: {_format_fields(all_fields)}"
        )
    records = {
        name: record
        for name, record in run.manifest.patches.items()
        if record.field in selected_fields and record.mag_limit is not None
    }
    if selected_fields and not records:
        raise InputError(
            f"{url} has no rejections in {_format_fields(sorted(selected_fields))}: targets were "
            "measured there, and each target has a row, with flags if it could not be measured"
        )
    if outdated := sorted({record.field for record in records.values() if not record.rejections}):
        raise InputError(
            f"{url} has no record of the rejections in {_format_fields(outdated)}, since "
            "splusdist 0.1.0 did not store them: repeat `splusdist run` on those fields' images, "
            "or select other fields"
        )
    return sorted(records)


def _format_fields(fields: Sequence[str]) -> str:
    omitted_count = len(fields) - MAX_LISTED_FIELDS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(fields[:MAX_LISTED_FIELDS]) + suffix


def _compute_vectors(rows: pa.Table) -> np.ndarray:
    return compute_unit_vectors(rows["ra"].to_numpy(), rows["dec"].to_numpy())
