"""What a plan would lose or mix, compared with the published version."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.bands import BANDS
from splusdist.core.error_collection import format_truncated_list
from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.inputs.targets import Targets
from splusdist.inputs.zero_points import read_zero_points
from splusdist.kernels.segmentation.detection_image import GALAXY_SIGNAL
from splusdist.pipeline.models import SelectedModel
from splusdist.pipeline.planning.baseline import Baseline, read_published_rows
from splusdist.pipeline.planning.calibration import (
    get_recorded_calibration,
    is_from_table,
    is_same_zero_point,
)
from splusdist.pipeline.planning.jobs import Job
from splusdist.pipeline.planning.planner import NO_PIXELS, PublishedPatchPlan
from splusdist.pipeline.planning.target_list import find_moved_rows, select_targets
from splusdist.pipeline.publish.contents import VersionContents
from splusdist.pipeline.publish.dust import compute_dust_key
from splusdist.stores.run.manifest import Manifest, PatchRecord

ALLOW_LOSS, ALLOW_MIXED = "allow_loss", "allow_mixed"
MIN_UNCROPPED_RATIO = 0.99  # of the radii of a patch and its predecessor


class Conflict(NamedTuple):
    setting: str  # the one that permits it
    description: str  # completes "This run would"


class ConflictError(InputError):
    """The run would lose published data or mix it, and no option permits that."""


def require_permission(conflicts: Sequence[Conflict], settings: Settings) -> list[str]:
    """Return a note for each conflict; raise ConflictError if `settings` do not permit them all."""
    lines = [
        f"  {conflict.description}; --{conflict.setting.replace('_', '-')} permits this"
        for conflict in conflicts
        if not getattr(settings, conflict.setting)
    ]
    if lines:
        raise ConflictError("\n".join(["nothing was published, because this run would", *lines]))
    return [f"This run will {conflict.description}" for conflict in conflicts]


def find_conflicts(
    baseline: Baseline,
    jobs: Sequence[Job],
    plans: Mapping[str, PublishedPatchPlan],
    target_list: pa.Table | None,
    models: Sequence[SelectedModel],
) -> list[Conflict]:
    """Compare a plan with the published version.

    Parameters
    ----------
    baseline : Baseline
    jobs : Sequence[Job]
        All the jobs of the run.
    plans : Mapping[str, PublishedPatchPlan]
        For the published patches that are not among the inputs, by name.
    target_list : pa.Table or None
        The list that the run would publish.
    models : Sequence[Model]
        The models that the run applies.

    Returns
    -------
    list[Conflict]
    """
    return [
        *_find_row_loss(baseline, jobs, target_list),
        *_find_band_loss(baseline, jobs),
        *_find_cropped_rows(baseline, jobs),
        *_find_inapplicable_models(baseline, jobs, plans, models),
        *_find_mismatches(plans),
        *_find_contradicted_sources(baseline, jobs, plans),
    ]


def find_missing_predictions(previous: Manifest, contents: VersionContents) -> Iterator[Conflict]:
    """Yield a conflict if patches that had predictions would be published without them."""
    roles = (previous.classifier, contents.classifier), (previous.encoder, contents.encoder)
    records = [
        record
        for name, record in previous.patches.items()
        if name in contents.patches
        and any(
            old
            and new
            and old.key in record.predictions
            and new.key not in contents.patches[name].predictions
            for old, new in roles
        )
    ]
    reason = "their inference failed (see `splusdist status`), or its results are missing"
    yield from _describe_model_loss(records, reason)


def find_mixed_reddening(previous: Manifest, contents: VersionContents) -> Iterator[Conflict]:
    """Yield a conflict if only some patches' predictions are corrected for new dust maps."""
    if compute_dust_key(previous.dust_maps) == compute_dust_key(contents.dust_maps):
        return
    for key in {m.key for m in (contents.classifier, contents.encoder) if m and m.dereddens}:
        records = {name: r for name, r in contents.patches.items() if key in r.predictions}
        stale_records = [
            record
            for name, record in previous.patches.items()
            if name in records and record.predictions.get(key) == records[name].predictions[key]
        ]
        if 0 < len(stale_records) < len(records):
            yield Conflict(
                ALLOW_MIXED,
                f"leave the classes of {_describe_patches(stale_records)} corrected for the "
                "earlier dust maps: the model did not run on them",
            )


def find_failed_updates(
    published: Mapping[str, PatchRecord], failed_jobs: Iterable[Job]
) -> Iterator[Conflict]:
    """Yield a conflict if a job failed that was to change a patch's calibration or selection."""
    records = [
        record
        for job in failed_jobs
        for record in (published[name] for name in job.predecessors)
        if _list_recalibrated_bands(record, job.record) or _is_reselected(record, job.record)
    ]
    if records:
        yield Conflict(
            ALLOW_MIXED,
            f"leave {_describe_patches(records)} on the earlier calibration or selection: they "
            "failed, and `splusdist status` shows why",
        )


def _find_inapplicable_models(
    baseline: Baseline,
    jobs: Sequence[Job],
    plans: Mapping[str, PublishedPatchPlan],
    models: Sequence[SelectedModel],
) -> Iterator[Conflict]:
    def list_new_models(record: PatchRecord) -> list[SelectedModel]:
        return [model for model in models if model.record.key not in record.predictions]

    def has_embeddings(record: PatchRecord) -> bool:
        directory = baseline.output_directory
        paths = filter(directory.exists, record.predictions.values())
        return any(len(directory.read_table(path, ["embedding"]).drop_null()) for path in paths)

    records = [
        plan.record
        for plan in plans.values()
        if plan.lacks_pixels
        and any(
            model.needs_cube(baseline.output_directory, plan.record)
            for model in list_new_models(plan.record)
        )
    ]
    yield from _describe_model_loss(records, NO_PIXELS)
    new_bands = {name: job.record.bands for job in jobs for name in job.predecessors}
    records = [
        record
        for name, record in baseline.patches.items()
        if any(
            {*model.bands} - {*new_bands.get(name, record.bands)}
            for model in list_new_models(record)
        )
        and has_embeddings(record)
    ]
    yield from _describe_model_loss(records, "they lack bands that the new model needs")


def _describe_model_loss(records: Sequence[PatchRecord], reason: str) -> Iterator[Conflict]:
    if records := [record for record in records if record.predictions and record.row_count]:
        row_count = sum(record.row_count for record in records)
        yield Conflict(
            ALLOW_LOSS,
            f"drop the classes and embeddings of {row_count:,} galaxies in "
            f"{_describe_patches(records)}: {reason}",
        )


def _find_cropped_rows(baseline: Baseline, jobs: Sequence[Job]) -> Iterator[Conflict]:
    """Yield a conflict if images were overwritten by smaller ones that omit published galaxies."""
    row_count, records = 0, []
    for job in jobs:
        for record in (
            baseline.patches[name] for name in job.predecessors if name != job.patch.name
        ):
            if job.patch.radius_deg >= MIN_UNCROPPED_RATIO * record.circle[2]:
                continue
            rows = baseline.output_directory.read_table(record.galaxies, ["id", "ra", "dec"])
            galaxies = Targets(
                rows["id"].to_pylist(), rows["ra"].to_numpy(), rows["dec"].to_numpy()
            )
            if outside_count := len(rows) - len(select_targets(galaxies, job.patch.grid).ids):
                row_count += outside_count
                records.append(record)
    if records:
        yield Conflict(
            ALLOW_LOSS,
            f"drop {row_count:,} galaxies of {_describe_patches(records)}: their images were "
            "overwritten by smaller ones",
        )


def _find_row_loss(
    baseline: Baseline, jobs: Sequence[Job], target_list: pa.Table | None
) -> Iterator[Conflict]:
    reselected = {
        name: job
        for job in jobs
        for name in job.predecessors
        if _is_reselected(baseline.patches[name], job.record)
    }
    removed_ids = _list_removed_targets(baseline.target_list, target_list)
    if not (reselected or len(removed_ids)):
        return
    bands = {_get_reference_band(baseline.patches[name]) for name in reselected}
    columns = ["id", "patch", *(f"mag_{band}" for band in bands)]
    row_count = 0
    for rows in read_published_rows(baseline.output_directory, baseline.manifest, columns):
        is_off_image = pc.field("patch").is_null()
        row_count += len(rows.filter(is_off_image & pc.field("id").isin(removed_ids)))
        for name in reselected.keys() & rows["patch"].unique().to_pylist():
            patch_rows = rows.filter(pc.field("patch") == name)
            job, record = reselected[name], baseline.patches[name]
            row_count += _count_dropped_rows(patch_rows, record, job, removed_ids)
    if row_count:
        yield Conflict(
            ALLOW_LOSS,
            f"drop {row_count:,} of the {baseline.manifest.row_count:,} published rows, which its "
            "targets or magnitude limit do not select",
        )


def _count_dropped_rows(
    rows: pa.Table, record: PatchRecord, job: Job, removed_ids: pa.Array
) -> int:
    if job.targets:
        is_selected = pc.field("id").isin(pa.array(job.targets.ids, pa.string()))
        return len(rows.filter(~is_selected | pc.field("id").isin(removed_ids)))
    if record.mag_limit is None:  # detections have other ids than targets
        return len(rows)
    return len(rows.filter(pc.field(f"mag_{_get_reference_band(record)}") > job.record.mag_limit))


def _list_removed_targets(before: pa.Table | None, after: pa.Table | None) -> pa.Array:
    """Return the ids that are no longer listed, or that now name another galaxy."""
    if before is None or after is before:
        return pa.array([], pa.string())
    if after is None:
        return before["id"].combine_chunks()
    successors = after.take(pc.index_in(before["id"], after["id"]))
    missing = np.flatnonzero(successors["id"].is_null())
    return (
        before["id"].take(np.union1d(missing, find_moved_rows(before, successors))).combine_chunks()
    )


def _find_band_loss(baseline: Baseline, jobs: Sequence[Job]) -> Iterator[Conflict]:
    pairs = [(baseline.patches[name], job.record) for job in jobs for name in job.predecessors]
    if band_losses := [
        (old, dropped_bands)
        for old, new in pairs
        if (dropped_bands := old.bands.keys() - new.bands)
    ]:
        bands = [
            band for band in BANDS if any(band in dropped_bands for _, dropped_bands in band_losses)
        ]
        yield Conflict(
            ALLOW_LOSS,
            f"drop {len(bands)} band(s) ({' '.join(bands)}) from "
            f"{_describe_patches([old for old, _ in band_losses])}: neither the cube nor the "
            "images can supply them, so pass those images as INPUT",
        )
    if records := [old for old, new in pairs if _is_calibrated(old) and not _is_calibrated(new)]:
        yield Conflict(
            ALLOW_LOSS,
            f"drop the magnitudes of {_describe_patches(records)}: a band has no zero point",
        )


def _find_mismatches(plans: Mapping[str, PublishedPatchPlan]) -> Iterator[Conflict]:
    groups = defaultdict(list)
    for plan in plans.values():
        if reason := plan.calibration_mismatch:
            groups["other zero points than the run's", reason].append(plan.record)
        if reason := plan.selection_mismatch:
            limit = plan.record.mag_limit
            selection = "earlier targets" if limit is None else f"detections to r = {limit:g}"
            groups[f"{selection}, which is not the run's selection", reason].append(plan.record)
    for (state, reason), records in groups.items():
        yield Conflict(ALLOW_MIXED, f"leave {_describe_patches(records)} on {state}: {reason}")


def _find_contradicted_sources(
    baseline: Baseline, jobs: Sequence[Job], plans: Mapping[str, PublishedPatchPlan]
) -> Iterator[Conflict]:
    """Yield a conflict for each source of zero points that stays in use but is contradicted.

    Sources that agree wherever both have a value, such as a table for each field, are one
    calibration.
    """
    calibrations = [(job.record, job.calibration) for job in jobs]
    calibrations += [
        (plan.record, plan.calibration or {}) for plan in plans.values() if not plan.job
    ]
    retained = [
        (record, band.source, band_name)
        for record, calibration in calibrations
        for band_name, band in calibration.items()
        if not band.is_from_run_table
    ]
    contradicted = _list_contradictions(baseline, jobs, {source for _, source, _ in retained})
    records_by_source = defaultdict[str, dict[str, PatchRecord]](dict)
    for record, source, band_name in retained:
        if (source, band_name) in contradicted:
            records_by_source[source][record.cube] = record
    for source, records in records_by_source.items():
        yield Conflict(
            ALLOW_MIXED,
            f"leave {_describe_patches([*records.values()])} on their earlier zero points "
            f"({source}), which differ from the run's for other fields: add their rows to the "
            "run's table",
        )


def _list_contradictions(
    baseline: Baseline, jobs: Sequence[Job], sources: Collection[str]
) -> set[tuple[str | None, str]]:
    """Return each (source, band) for which a job takes another value than that source has."""
    contradictions, new_bands = set(), []
    for job in jobs:
        published = baseline.patches[job.predecessors[0]] if job.predecessors else None
        recalibrated = _list_recalibrated_bands(published, job.record) if published else []
        for image, band in zip(job.patch.images, job.calibration.values(), strict=False):
            previous = published.bands.get(image.band) if published else None
            if not previous and band.is_from_run_table:
                new_bands.append((image, job.patch.centre, band.zero_point))
            # A new image with another value in its header contradicts nothing.
            elif (
                previous
                and image.band in recalibrated
                and (
                    band.is_from_run_table
                    or (is_from_table(previous.source) and not image.calibrated)
                )
            ):
                contradictions.add((previous.source, image.band))
    for source in filter(is_from_table, sources if new_bands else ()):
        with suppress(InputError):  # the table is missing, or is for another reduction
            table = read_zero_points(source)
            for image, centre, zero_point in new_bands:
                expected = table.find_zero_point(image, centre)
                if expected and not is_same_zero_point(expected, zero_point):
                    contradictions.add((source, image.band))
    return contradictions


def _list_recalibrated_bands(old: PatchRecord, new: PatchRecord) -> list[str]:
    before, after = get_recorded_calibration(old), get_recorded_calibration(new)
    return [
        band
        for band in before.keys() & after.keys()
        if not is_same_zero_point(before[band].zero_point, after[band].zero_point)
    ]


def _is_reselected(old: PatchRecord, new: PatchRecord) -> bool:
    return (old.mag_limit, old.targets) != (new.mag_limit, new.targets)


def _is_calibrated(record: PatchRecord) -> bool:
    return any(band.source for band in record.bands.values())


def _get_reference_band(record: PatchRecord) -> str:
    """Return the band to which the magnitude limit applies: r, or else the deepest."""
    return max(record.bands, key=GALAXY_SIGNAL.__getitem__)


def _describe_patches(records: Sequence[PatchRecord]) -> str:
    field_names = sorted({record.field for record in records})
    return f"{len(records):,} patch(es) ({format_truncated_list(field_names)})"
