"""Deciding the job of one patch, whether it is among the inputs or only published."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.inputs.grids import Grid
from splusdist.inputs.patches import Patch
from splusdist.inputs.targets import Targets
from splusdist.inputs.zero_points import MissingZeroPointError, ZeroPointSource
from splusdist.pipeline.models import SelectedModel
from splusdist.pipeline.planning.baseline import Baseline
from splusdist.pipeline.planning.calibration import (
    Calibration,
    calibrate_patch,
    get_recorded_calibration,
    is_from_table,
    is_same_zero_point,
)
from splusdist.pipeline.planning.jobs import (
    Job,
    Selection,
    compute_cube_key,
    create_job,
    describe_images,
    describe_selection,
)
from splusdist.pipeline.planning.published_images import (
    add_published_bands,
    list_bands,
    list_unavailable_bands,
    locate_pixels,
    replace_bands,
    restore_patch,
)
from splusdist.pipeline.planning.target_list import select_targets
from splusdist.storage.markers import read_valid_marker
from splusdist.stores.run.manifest import PatchRecord
from splusdist.stores.run.paths import get_output_key

NO_PIXELS = "their cubes are missing or cannot be used for this, so pass their images as INPUT"


class PublishedPatchPlan(NamedTuple):
    """The plan for a published patch that is not among the inputs."""

    record: PatchRecord  # what is published if there is no job, or the job fails
    job: Job | None = None
    calibration_mismatch: str | None = None  # why the run's zero points are not applied
    selection_mismatch: str | None = None  # why the run's selection is not applied
    lacks_pixels: bool = False  # a model has to run on it, and cannot
    calibration: Calibration | None = None  # None if there is a mismatch


@dataclass(frozen=True, eq=False)
class PatchPlanner:
    """Creates jobs for one run. Its methods may be called from several threads."""

    settings: Settings
    explicit: Collection[str]  # the names of the settings that the command specifies
    has_inputs: bool
    zero_points: ZeroPointSource | None
    targets: Targets | None
    baseline: Baseline | None
    models: Sequence[SelectedModel]

    def __post_init__(self) -> None:
        if self.targets:
            _ = self.targets.tree  # built once here, and not by every thread

    def plan_input_patch(self, patch: Patch, predecessors: tuple[str, ...]) -> Job | None:
        """Return the job of an input patch, with the published bands that the inputs omit.

        Returns None if the patch is published as it is and its cube cannot be rebuilt.
        Raises InputError if a band has no usable zero point.
        """
        if not (self.baseline and predecessors):
            return self._create_input_job(patch, None)
        record = self.baseline.patches[predecessors[0]]
        patch = add_published_bands(patch, restore_patch(predecessors[0], record))
        patch = locate_pixels(self.baseline.output_directory, patch, record)
        job = self._create_input_job(patch, record)
        has_cube = job.record.cube == record.cube and self._has_cube(record)
        if (unavailable := list_unavailable_bands(patch)) and not has_cube:
            if job.record.galaxies == record.galaxies and not self._needs_cube_to_infer(record):
                return None
            available = [pair for pair in list_bands(patch) if pair[0].band not in unavailable]
            if not available:
                raise InputError(f"the weight maps of {patch.name} are missing: pass them as INPUT")
            job = self._create_input_job(replace_bands(patch, available), record)
        return replace(job, predecessors=predecessors)

    def plan_published_patch(self, name: str, record: PatchRecord) -> PublishedPatchPlan:
        """Apply the run's explicit settings and its models to a patch outside the inputs."""
        patch, recorded_calibration = restore_patch(name, record), get_recorded_calibration(record)
        selection = self._get_run_selection(record)
        is_reselected = selection is not None and any(
            getattr(record, key) != value for key, value in describe_selection(selection).items()
        )
        selection_mismatch = self._explain_reselection(record) if is_reselected else None
        calibration_mismatch = None
        try:
            patch, calibration = self._calibrate_published_patch(patch, record)
        except InputError as error:
            calibration, calibration_mismatch = recorded_calibration, str(error)
        is_recalibrated = not _has_same_zero_points(calibration, recorded_calibration)
        if is_recalibrated and "zero_points" not in self.explicit:
            calibration_mismatch = "pass --zero-points to apply its values to them"
        elif is_recalibrated and list_unavailable_bands(patch):
            calibration_mismatch = NO_PIXELS
        if calibration_mismatch:
            calibration, is_recalibrated = recorded_calibration, False
        elif calibration and not is_recalibrated:  # the same values may have a new source
            record = record.model_copy(update=describe_images(patch, calibration))

        plan = PublishedPatchPlan(record, None, calibration_mismatch, selection_mismatch)
        plan = plan if calibration_mismatch else plan._replace(calibration=calibration)
        is_reselected = is_reselected and not selection_mismatch
        if not (is_recalibrated or is_reselected or self._needs_cube_to_infer(record)):
            return plan
        has_cube = self._has_cube(record)
        if not has_cube and list_unavailable_bands(patch := self._locate_pixels(patch, record)):
            mismatch = NO_PIXELS if is_reselected else selection_mismatch
            return plan._replace(selection_mismatch=mismatch, lacks_pixels=True)
        if has_cube and not (is_recalibrated or is_reselected):
            return plan  # inference alone needs no job
        if not is_reselected:
            selection = record.mag_limit or self._select_published_targets(record)
        cube_key = (
            compute_cube_key(patch, calibration, self.settings.exact_cubes)
            if is_recalibrated or not has_cube
            else get_output_key(record.cube)
        )
        assert selection is not None and cube_key
        job = create_job(patch, calibration, selection, cube_key, drop_cube=not has_cube)
        return plan._replace(job=replace(job, predecessors=(name,)))

    def _create_input_job(self, patch: Patch, record: PatchRecord | None) -> Job:
        settings, published_bands = self.settings, record.bands if record else {}
        calibration = calibrate_patch(
            patch, self.zero_points, published_bands, settings.uncalibrated
        )
        selection = select_targets(self.targets, patch.grid) if self.targets else settings.mag_limit
        cube_key = compute_cube_key(patch, calibration, settings.exact_cubes)
        return create_job(patch, calibration, selection, cube_key, settings.drop_cubes)

    def _calibrate_published_patch(
        self, patch: Patch, record: PatchRecord
    ) -> tuple[Patch, Calibration]:
        """Return the patch, with its pixels located if they are needed, and its calibration."""
        recorded_calibration = get_recorded_calibration(record)

        def find_calibration(patch: Patch) -> Calibration:
            try:
                return calibrate_patch(patch, self.zero_points, record.bands, False)
            except MissingZeroPointError:
                return recorded_calibration

        needs_headers = "zero_points" in self.explicit and (
            not recorded_calibration
            if self.zero_points
            else any(is_from_table(band.source) for band in recorded_calibration.values())
        )
        calibration = find_calibration(patch)
        if needs_headers or not _has_same_zero_points(calibration, recorded_calibration):
            patch = self._locate_pixels(
                patch, record
            )  # the headers may have values that the record omits
            calibration = find_calibration(patch)
        return patch, calibration

    def _get_run_selection(self, record: PatchRecord) -> Selection | None:
        """Return the run's selection on a published patch; None if the run makes no selection."""
        if not (self.has_inputs or {"targets", "mag_limit"} & {*self.explicit}):
            return None
        if self.targets:
            return select_targets(self.targets, record.grid and Grid(*record.grid), record.circle)
        return None if self.settings.targets else self.settings.mag_limit

    def _select_published_targets(self, record: PatchRecord) -> Targets:
        assert self.baseline and self.baseline.targets
        return select_targets(
            self.baseline.targets, record.grid and Grid(*record.grid), record.circle
        )

    def _explain_reselection(self, record: PatchRecord) -> str | None:
        """Return why the run's selection is not applied to a published patch; None if it is."""
        if self.targets and record.mag_limit is None:
            explicit = "targets" in self.explicit
            return None if explicit else "pass --targets to measure the table's changes in them"
        # Adding a field must not start to measure a whole survey again.
        return "pass the selection without INPUT to apply it to them" if self.has_inputs else None

    def _locate_pixels(self, patch: Patch, record: PatchRecord) -> Patch:
        assert self.baseline
        return locate_pixels(self.baseline.output_directory, patch, record)

    def _needs_cube_to_infer(self, record: PatchRecord) -> bool:
        """Return whether a model has yet to run on the patch, and cannot use stored stamps."""
        assert self.baseline
        directory = self.baseline.output_directory
        return any(
            path not in record.predictions.values()
            and not read_valid_marker(directory, path)
            and model.needs_cube(directory, record)
            for model in self.models
            for path in [model.get_predictions_path(record)]
        )

    def _has_cube(self, record: PatchRecord) -> bool:
        return bool(
            self.baseline and read_valid_marker(self.baseline.output_directory, record.cube)
        )


def _has_same_zero_points(first: Calibration, second: Calibration) -> bool:
    return first.keys() == second.keys() and all(
        is_same_zero_point(first[band].zero_point, second[band].zero_point) for band in first
    )
