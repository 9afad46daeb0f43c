"""The plan of a run: its inputs, validated and compared with the published version."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from splusdist.core.error_collection import (
    ErrorCollector,
    combine_error_messages,
    format_truncated_list,
    get_error_messages,
)
from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.inputs.discovery import find_files, read_concurrently
from splusdist.inputs.patches import InputInventory, group_images
from splusdist.inputs.targets import Targets, read_targets
from splusdist.inputs.zero_points import MissingZeroPointError, ZeroPointSource, read_zero_points
from splusdist.pipeline.models import SelectedModel
from splusdist.pipeline.planning.baseline import Baseline
from splusdist.pipeline.planning.conflicts import Conflict, find_conflicts
from splusdist.pipeline.planning.jobs import Job
from splusdist.pipeline.planning.planner import PatchPlanner, PublishedPatchPlan
from splusdist.pipeline.planning.predecessors import match_predecessors
from splusdist.pipeline.planning.target_list import convert_to_targets, merge_targets
from splusdist.stores.run.manifest import Fault, PatchRecord


@dataclass(frozen=True, eq=False)
class Plan:
    """The jobs of a run, and the published patches and targets that its version retains."""

    jobs: list[Job] = field(default_factory=list)
    # The patches of the current version that stay, unless a job that succeeds replaces them.
    published: dict[str, PatchRecord] = field(default_factory=dict)
    input_patches: frozenset[str] = frozenset()  # the names of those that the inputs form
    targets: Targets | None = None  # of the table that this run reads
    target_list: pa.Table | None = None  # of all the tables, as it will be published
    faults: list[Fault] = field(default_factory=list)
    # `faults` for display, with a single message for all the fields that have no zero point.
    fault_messages: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)


class _RunInputs(NamedTuple):
    inventory: InputInventory
    zero_points: ZeroPointSource | None
    targets: Targets | None


def make_plan(
    inputs: Sequence[str],
    settings: Settings,
    baseline: Baseline | None = None,
    explicit: Collection[str] = (),
    models: Sequence[SelectedModel] = (),
) -> Plan:
    """Check all the inputs, and decide what to do for each patch. Nothing is written.

    Parameters
    ----------
    inputs : Sequence[str]
        Directories, files, globs or URLs of images. It may be empty if there is a `baseline`.
    settings : Settings
        The effective settings, inherited ones included.
    baseline : Baseline, optional
        The published version of the output directory.
    explicit : Collection[str]
        The names of the settings that the command specifies. Only these change a published patch
        that is not among the inputs.
    models : Sequence[Model]
        The models that the run applies.

    Returns
    -------
    Plan
        A fault of one field is listed in it. Faults that leave nothing to do are raised together.
    """
    published = baseline.patches if baseline else {}
    target_list = baseline.target_list if baseline else None
    with ErrorCollector() as collector:
        (inventory, zero_points, targets), is_calibratable = _read_inputs(
            inputs, settings, explicit, collector
        )
        if targets:
            with collector.capture_errors():
                target_list = merge_targets(
                    target_list, targets, settings.to_manifest_dict()["targets"]
                )
        all_targets = convert_to_targets(target_list) if targets else None
        planner = PatchPlanner(
            settings, explicit, bool(inputs), zero_points, all_targets, baseline, models
        )
        matches = list(match_predecessors(inventory.patches if is_calibratable else [], published))
        results = list(read_concurrently(lambda match: planner.plan_input_patch(*match), matches))
        errors = {
            patch: result
            for (patch, _), result in zip(matches, results, strict=True)
            if isinstance(result, InputError)
        }
        field_errors = [(patch.field, error) for patch, error in errors.items()]
        faults = _list_faults(inventory.faults, field_errors)
        fault_messages = _list_fault_messages(inventory.faults, field_errors)
        if collector.messages or (inputs and len(errors) == len(matches)):
            collector.messages += fault_messages
        if inputs and not (collector.messages or matches):
            collector.messages.append(f"no images found: {inventory.skipped[0]}")

    jobs = [result for result in results if isinstance(result, Job)]
    input_patches = frozenset(patch.name for patch, _ in matches if patch not in errors)
    conflicts = []
    if baseline and settings.until != "ingest":  # which publishes nothing
        plans = _plan_other_patches(planner, published, jobs)
        jobs += [plan.job for plan in plans.values() if plan.job]
        published = published | {name: plan.record for name, plan in plans.items()}
        unchanged = [plan.record for plan in plans.values() if not plan.job]
        records = [*unchanged, *(job.record for job in jobs)]
        if all(record.mag_limit is not None for record in records):
            target_list = None
        conflicts = find_conflicts(baseline, jobs, plans, target_list, models)
    if baseline and not inputs:
        faults = baseline.unresolved_faults
        fault_messages = [fault.message for fault in faults]
    notes = list(_list_notes(inventory, targets, jobs, published))
    return Plan(
        jobs,
        published,
        input_patches,
        targets,
        target_list,
        faults,
        fault_messages,
        notes,
        conflicts,
    )


def combine_run_errors(plan: Plan, job_faults: Sequence[Fault]) -> InputError:
    """Return the error of a run in which no patch succeeded; `job_faults` exclude the plan's."""
    return combine_error_messages([*plan.fault_messages, *(fault.message for fault in job_faults)])


def _read_inputs(
    inputs: Sequence[str], settings: Settings, explicit: Collection[str], collector: ErrorCollector
) -> tuple[_RunInputs, bool]:
    """Return what could be read, and False if the zero points could not.

    Without images, only the tables that the command specifies are read.
    """
    inventory, zero_points, targets = InputInventory(), None, None
    zero_points_url = settings.to_manifest_dict()[
        "zero_points"
    ]  # absolute, since patches record it
    reads_zero_points = bool(zero_points_url and (inputs or "zero_points" in explicit))
    if inputs:
        with collector.capture_errors():
            inventory = group_images(find_files(inputs))
    if reads_zero_points:
        with collector.capture_errors():
            zero_points = read_zero_points(zero_points_url)
    if settings.targets and (inputs or "targets" in explicit):
        with collector.capture_errors():
            targets = read_targets(settings.targets, settings.where)
    return _RunInputs(inventory, zero_points, targets), bool(zero_points) or not reads_zero_points


def _plan_other_patches(
    planner: PatchPlanner, published: Mapping[str, PatchRecord], jobs: Sequence[Job]
) -> dict[str, PublishedPatchPlan]:
    names = sorted(published.keys() - {name for job in jobs for name in job.predecessors})
    plans = {}
    results = read_concurrently(
        lambda name: planner.plan_published_patch(name, published[name]), names
    )
    for name, result in zip(names, results, strict=True):
        if isinstance(result, InputError):
            raise result
        plans[name] = result
    return plans


def _list_faults(
    header_faults: Sequence[tuple[str, str]], field_errors: Sequence[tuple[str, InputError]]
) -> list[Fault]:
    """Return a Fault for each distinct pair of a field's name and an error message."""
    pairs = list(header_faults)
    for field_name, error in field_errors:
        pairs += [(field_name, message) for message in get_error_messages(error)]
    return [Fault(field=name, message=message) for name, message in dict.fromkeys(pairs)]


def _list_fault_messages(
    header_faults: Sequence[tuple[str, str]], field_errors: Sequence[tuple[str, InputError]]
) -> list[str]:
    """Return the messages, with one for all fields without zero points, which may be thousands."""
    zero_point_errors: dict[str, InputError] = {}
    other_errors = []
    for field_name, error in field_errors:
        if isinstance(error, MissingZeroPointError):
            zero_point_errors.setdefault(field_name, error)
        else:
            other_errors.append((field_name, error))
    messages = [fault.message for fault in _list_faults(header_faults, other_errors)]
    if not zero_point_errors:
        return messages
    first_field, *other_fields = zero_point_errors
    suffix = f" (nor for {format_truncated_list(other_fields)})" if other_fields else ""
    return [f"{zero_point_errors[first_field]}{suffix}", *messages]


def _list_notes(
    inventory: InputInventory,
    targets: Targets | None,
    jobs: Sequence[Job],
    published: Mapping[str, PatchRecord],
) -> Iterator[str]:
    if exported := inventory.exported:
        yield f"Skipped {len(exported)} file(s) that splusdist exported, such as: {exported[0]}"
    if skipped := sorted({*inventory.skipped} - {*inventory.exported}):
        yield f"Skipped {len(skipped)} file(s), such as this one: {skipped[0]}"
    if unread := inventory.unread:
        yield f"Skipped {len(unread)} extension(s), such as this one: {unread[0]}"
    if renamed_ids := targets and targets.renamed_ids:
        yield f"{len(renamed_ids)} repeated target id(s) got a suffix, such as {renamed_ids[0]}"
    if targets and inventory.patches and not any(job.targets and job.targets.ids for job in jobs):
        yield "No target is in any of the images: are RA and Dec in degrees?"
    updated_fields = []
    for job in jobs:
        for name in job.predecessors:
            if name != job.patch.name:
                yield f"{job.patch.name} replaces {name}, whose images were overwritten"
            elif published[name].galaxies != job.record.galaxies:
                updated_fields.append(job.record.field)
    if updated_fields:
        yield (
            f"{len(updated_fields):,} published patch(es) will be measured again, with other "
            "images, zero points, selection or algorithms: "
            f"{format_truncated_list(dict.fromkeys(updated_fields))}"
        )
