"""What a command determines before it writes: its settings, models and plan."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from splusdist.core.error_collection import format_truncated_list
from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.core.settings import Settings
from splusdist.core.urls import reject_url_credentials
from splusdist.dask_runtime.start import check_cluster
from splusdist.inputs.names import normalise_field_name
from splusdist.pipeline.models import ModelSelection, choose_models, require_model_bands
from splusdist.pipeline.output.journal import read_unpublished_settings
from splusdist.pipeline.plan import Plan, make_plan
from splusdist.pipeline.planning.conflicts import require_permission
from splusdist.pipeline.planning.inheritance import (
    describe_inherited_settings,
    get_published_settings,
    inherit_settings,
)
from splusdist.pipeline.planning.migration import load_baseline
from splusdist.pipeline.publish.dust import compute_dust_key, find_dust_maps
from splusdist.storage.directory import Directory
from splusdist.storage.lock import validate_output_directory
from splusdist.stores.run.manifest import InputRecord, Manifest, read_latest_manifest
from splusdist.stores.run.published import Published


class PreparedRun(NamedTuple):
    output_directory: Directory
    previous: Manifest | None
    settings: Settings  # with the inherited ones
    plan: Plan
    models: ModelSelection  # those that will run
    dust_maps: list[InputRecord]


def prepare_run(
    inputs: Sequence[str], output_url: str, requested: Settings, dry_run: bool = False
) -> PreparedRun:
    """Check a run and plan it. Nothing is written to the output directory.

    Parameters
    ----------
    inputs : Sequence[str]
        Directories, files, globs or URLs of images; empty to work on the published patches alone.
    output_url : str
    requested : Settings
        The command's settings.
    dry_run : bool
        Do not load models, unless published classes depend on them.

    Returns
    -------
    PreparedRun

    Raises
    ------
    InputError
        If nothing can run, or the run would lose or mix published data without permission.
    """
    reject_url_credentials(*inputs)
    output_directory = validate_output_directory(output_url)
    check_cluster(requested)
    if requested.until == "ingest" and not inputs:
        raise InputError("--until ingest requires the images: pass them as INPUT")
    with wrap_read_errors(output_url):
        previous = (
            read_latest_manifest(output_directory) if inputs else Published(output_url).manifest
        )
        defaults = (
            get_published_settings(previous)
            if previous
            else read_unpublished_settings(output_directory)
        )
    settings = inherit_settings(requested, defaults, has_inputs=bool(inputs))
    dust_maps = find_dust_maps(settings.dust_map)
    runs_models = settings.until == "infer" and (previous or not dry_run)
    models = ModelSelection()
    if runs_models:
        models = choose_models(settings.model, previous, output_directory)
        models = models.apply_dust_maps(dust_maps)
    zero_points_url = settings.to_manifest_dict()["zero_points"]
    baseline = load_baseline(output_directory, previous, zero_points_url) if previous else None

    plan = make_plan(inputs, settings, baseline, requested.model_fields_set, models.distinct)
    records = plan.published | {job.patch.name: job.record for job in plan.jobs}
    require_model_bands(models, [record.bands.keys() for record in records.values()])
    notes = [*describe_inherited_settings(requested, settings), *plan.notes]
    if previous:
        notes += _describe_column_changes(previous, models.fill_from_manifest(previous), dust_maps)
    notes += require_permission(plan.conflicts, settings)
    plan = replace(plan, notes=notes)
    return PreparedRun(output_directory, previous, settings, plan, models, dust_maps)


def prepare_removal(
    output_url: str, fields: Sequence[str], patches: Sequence[str], requested: Settings
) -> PreparedRun:
    """Plan a version without the `patches` and all those of the `fields`. Nothing is written."""
    if not (fields or patches):
        raise InputError("specify what to remove, with --field or --patch")
    previous = Published(output_url).manifest
    output_directory = validate_output_directory(output_url)
    check_cluster(requested)
    settings = inherit_settings(requested, get_published_settings(previous), has_inputs=False)
    dust_maps = find_dust_maps(settings.dust_map)
    baseline = load_baseline(output_directory, previous)

    removed_fields = {normalise_field_name(name) for name in fields}
    published_fields = {record.field for record in baseline.patches.values()}
    for kind, requested_names, published_names in (
        ("field", removed_fields, published_fields),
        ("patch", {*patches}, {*baseline.patches}),
    ):
        if unknown_names := sorted(requested_names - published_names):
            raise InputError(
                f"{output_url} has no {kind} {unknown_names[0]!r}; it has "
                f"{format_truncated_list(sorted(published_names))}"
            )
    remaining_patches = {
        name: record
        for name, record in baseline.patches.items()
        if name not in patches and record.field not in removed_fields
    }
    if not remaining_patches:
        raise InputError(f"that would remove every patch: delete {output_url} instead")

    removed_patches = sorted(baseline.patches.keys() - remaining_patches.keys())
    row_count = sum(baseline.patches[name].row_count for name in removed_patches)
    notes = [
        f"Removing {len(removed_patches):,} patch(es) with {row_count:,} galaxies: "
        f"{format_truncated_list(removed_patches)}"
    ]
    notes += _describe_column_changes(
        previous, ModelSelection().fill_from_manifest(previous), dust_maps
    )
    has_targets = any(record.mag_limit is None for record in remaining_patches.values())
    plan = Plan(
        published=remaining_patches,
        target_list=baseline.target_list if has_targets or settings.targets else None,
        faults=baseline.unresolved_faults,
        notes=notes,
    )
    return PreparedRun(output_directory, previous, settings, plan, ModelSelection(), dust_maps)


def _describe_column_changes(
    previous: Manifest, models: ModelSelection, dust_maps: list[InputRecord]
) -> Iterator[str]:
    for role, columns in (("classifier", "classes"), ("encoder", "embeddings")):
        old, new = getattr(previous, role), getattr(models, role)
        if old and old.key != new.record.key:
            yield f"The {columns} of {new.record.name} will replace those of {old.name} everywhere"
    if previous.dust_maps and compute_dust_key(previous.dust_maps) != compute_dust_key(dust_maps):
        yield "The dust maps have changed, so ebv will change everywhere"
        if any(model.record.dereddens and not model.preprocessing for model in models.distinct):
            yield "Classes stay corrected for the earlier maps until the model next runs"
