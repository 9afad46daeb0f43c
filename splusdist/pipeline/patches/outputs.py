"""The stage outputs of a patch in the output directory, and which of them are missing."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from splusdist.pipeline.models import SelectedModel
from splusdist.pipeline.planning.jobs import Job
from splusdist.storage.directory import Directory
from splusdist.storage.markers import get_dropped_marker_path, get_marker_path, read_valid_marker
from splusdist.stores.run.manifest import PatchRecord
from splusdist.stores.run.paths import get_conditions_path, get_output_key, get_patch_directory


class PendingPatch(NamedTuple):
    """The work that is left for one patch. Without a job, it is a published patch."""

    name: str
    record: PatchRecord
    job: Job | None
    needs_ingest: bool
    needs_measure: bool
    models: list[SelectedModel]  # those that have yet to run
    needs_drop: bool
    stale_paths: list[str]  # outputs that exist, and must be deleted before they are made again

    @property
    def stage_outputs(self) -> list[tuple[str, str]]:
        """Each stage that is left, with the path of its output."""
        outputs = [("ingest", self.record.cube)] if self.needs_ingest else []
        outputs += [("measure", self.record.galaxies)] if self.needs_measure else []
        return outputs + [("infer", m.get_predictions_path(self.record)) for m in self.models]

    @property
    def has_work(self) -> bool:
        return bool(self.stage_outputs) or self.needs_drop


def find_pending_work(
    output_directory: Directory,
    name: str,
    record: PatchRecord,
    job: Job | None,
    models: Sequence[SelectedModel],
    until: str,
) -> PendingPatch:
    """Compare the outputs that a patch needs up to the stage `until` with those that exist.

    A dropped cube is made again if a stage needs it, or if cubes are now to be kept.
    """
    directory = get_patch_directory(name)
    paths = {posixpath.join(directory, entry) for entry in output_directory.list_names(directory)}

    def is_complete(path: str) -> bool:
        return {path, get_marker_path(path)} <= paths

    is_measured = all(
        map(is_complete, (get_conditions_path(record.galaxies), *record.measure_outputs))
    )
    needs_measure = job is not None and until != "ingest" and not is_measured
    pending_models = [
        model
        for model in models
        if needs_measure or not is_complete(model.get_predictions_path(record))
    ]
    drops_cube = job is not None and job.drop_cube
    needs_cube = job is not None and (
        needs_measure
        or not drops_cube
        or any(model.needs_cube(output_directory, record) for model in pending_models)
    )
    needs_ingest = needs_cube and not (
        is_complete(record.cube) and read_valid_marker(output_directory, record.cube)
    )
    needs_drop = drops_cube and (needs_cube or record.cube in paths)

    stale_paths = []
    if needs_ingest and paths & {record.cube, get_marker_path(record.cube)}:
        stale_paths.append(record.cube)
    # Predictions match the galaxies row for row, so they cannot outlive that table.
    if needs_measure and not (
        is_complete(record.galaxies) and read_valid_marker(output_directory, record.galaxies)
    ):
        prefix = f"{directory}/predictions-{get_output_key(record.galaxies)}"
        stale_paths += sorted(path for path in paths if path.startswith(prefix))
    return PendingPatch(
        name, record, job, needs_ingest, needs_measure, pending_models, needs_drop, stale_paths
    )


def count_by_stage(patches: Sequence[PendingPatch]) -> dict[str, int]:
    """Return how many outputs each stage has to make."""
    return {
        "ingest": sum(patch.needs_ingest for patch in patches),
        "measure": sum(patch.needs_measure for patch in patches),
        "infer": sum(len(patch.models) for patch in patches),
    }


def discard_output(output_directory: Directory, path: str) -> None:
    """Delete a stage output, its completion marker first."""
    output_directory.remove(get_marker_path(path))
    output_directory.remove(path)


def drop_cube(output_directory: Directory, record: PatchRecord) -> None:
    """Delete the cube of a patch, and record that this was intended."""
    output_directory.write(get_dropped_marker_path(record.cube), b"")
    discard_output(output_directory, record.cube)
