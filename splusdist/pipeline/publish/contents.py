"""The contents of a version: the completed patches, and those of earlier runs."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.pipeline.models import ModelSelection, SelectedModel
from splusdist.pipeline.planning.jobs import Job
from splusdist.pipeline.publish.predictions import transfer_predictions
from splusdist.storage.directory import Directory
from splusdist.storage.markers import get_marker_path, read_marker
from splusdist.stores.run.manifest import Fault, InputRecord, ModelRecord, PatchRecord
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

_PROVENANCE_FIELDS = ("inputs", "bands", "grid", "targets")  # may change while the outputs do not


class VersionContents(NamedTuple):
    """The manifest fields that determine a version's files, under their names in Manifest."""

    patches: dict[str, PatchRecord]
    target_list_path: str | None
    classifier: ModelRecord | None
    encoder: ModelRecord | None
    dust_maps: list[InputRecord]
    faults: list[Fault]
    target_tables: list[str]


def collect_patch_records(
    output_directory: Directory,
    jobs: Iterable[Job],
    published: Mapping[str, PatchRecord],
    models: ModelSelection,
    match_radius_arcsec: float,
) -> dict[str, PatchRecord]:
    """Return the records of the next version, by patch name.

    They are those of the completed `jobs`, and of the `published` patches that no job replaces,
    with the counts, timings and predictions that the output directory has for them.
    """
    records = dict(published)
    for job in jobs:
        for name in job.predecessors:
            del records[name]
        records[job.patch.name] = job.record

    def complete_record(name: str) -> PatchRecord:
        return _complete_record(
            output_directory,
            records[name],
            published.get(name),
            published.values(),
            models,
            match_radius_arcsec,
        )

    names = sorted(records)
    with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        return dict(zip(names, pool.map(complete_record, names), strict=True))


def _complete_record(
    output_directory: Directory,
    record: PatchRecord,
    previous: PatchRecord | None,
    published: Collection[PatchRecord],
    models: ModelSelection,
    match_radius_arcsec: float,
) -> PatchRecord:
    if not (marker := read_marker(output_directory, record.galaxies)):
        raise InputError(
            f"{output_directory.get_url(record.galaxies)} is missing: repeat the run on the "
            f"images of {record.field}"
        )
    _, crc = marker.files[record.galaxies]
    row_count, circle = marker.metadata["rows"], tuple(marker.metadata["circle"])
    record = record.model_copy(update={"crc": crc, "row_count": row_count, "circle": circle})
    if previous and (previous.galaxies, previous.crc) != (record.galaxies, crc):
        previous = None

    def find_predictions(model: SelectedModel) -> str | None:
        key = model.record.key
        for path in (
            model.get_predictions_path(record),
            previous and previous.predictions.get(key),
        ):
            if path and output_directory.exists(get_marker_path(path)):
                return path
        if previous:
            return None
        return transfer_predictions(output_directory, published, record, key, match_radius_arcsec)

    predictions = {
        model.record.key: path for model in models.distinct if (path := find_predictions(model))
    }
    if previous and previous.predictions == predictions:
        return previous.model_copy(
            update={name: getattr(record, name) for name in _PROVENANCE_FIELDS}
        )
    seconds = Counter[str]()
    for output_path in (record.cube, record.galaxies, *predictions.values()):
        if stage_marker := read_marker(output_directory, output_path):
            seconds.update(stage_marker.seconds)
    return record.model_copy(update={"predictions": predictions, "seconds": dict(seconds)})
