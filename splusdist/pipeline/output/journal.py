"""The journal of the latest run: its plan and its faults so far, which `splusdist status` reads."""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from splusdist.core.settings import RESUMED_SETTINGS, Settings
from splusdist.pipeline.patches.outputs import PendingPatch
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import Fault
from splusdist.stores.run.paths import (
    JOURNAL_ENDED,
    JOURNAL_FAULTS,
    JOURNAL_PLAN,
    JOURNAL_SETTINGS,
    JOURNAL_TRACEBACKS,
)


class _JournalRecord(BaseModel):
    """Aliases are the stored keys."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)


class JournalPatch(_JournalRecord):
    """A patch that was pending when the run started."""

    field: str
    # The name and output path of each remaining stage.
    stage_outputs: list[tuple[str, str]] = Field(
        validation_alias="units", serialization_alias="units"
    )


class JournalPlan(_JournalRecord):
    """The pending work of a run, as of its start."""

    started: str
    until: str
    # By name: the patches whose current outputs are not published.
    patches: dict[str, JournalPatch] = Field(
        validation_alias="errands", serialization_alias="errands"
    )
    faults: list[Fault]  # of the inputs


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format, to the second."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def begin_journal(
    output_directory: Directory,
    pending_patches: Sequence[PendingPatch],
    faults: list[Fault],
    until: str,
) -> None:
    """Replace the previous run's journal with the plan of a run whose last stage is `until`."""
    patches = {
        patch.name: JournalPatch(field=patch.record.field, stage_outputs=patch.stage_outputs)
        for patch in pending_patches
    }
    for path in (JOURNAL_PLAN, JOURNAL_ENDED, JOURNAL_FAULTS, JOURNAL_TRACEBACKS):
        output_directory.remove(path)
    plan = JournalPlan(started=get_timestamp(), until=until, patches=patches, faults=faults)
    output_directory.write(JOURNAL_PLAN, plan.model_dump_json().encode())


def write_unpublished_settings(output_directory: Directory, settings: Settings) -> None:
    """Record the settings of a run into a directory that has no version yet, for its resumption."""
    values = settings.to_manifest_dict()
    content = json.dumps({name: values[name] for name in RESUMED_SETTINGS})
    output_directory.write(JOURNAL_SETTINGS, content.encode())


def read_unpublished_settings(output_directory: Directory) -> dict[str, Any]:
    """Return what `write_unpublished_settings` recorded, by setting name; empty if nothing."""
    try:
        return json.loads(output_directory.read(JOURNAL_SETTINGS))
    except FileNotFoundError:
        return {}


def end_journal(output_directory: Directory) -> None:
    """Mark the run as completed."""
    output_directory.write(JOURNAL_ENDED, b"")


def has_run_ended(output_directory: Directory) -> bool:
    """Return whether the latest run reached `end_journal`."""
    return output_directory.exists(JOURNAL_ENDED)


def get_traceback_path(patch_name: str) -> str:
    """Return the path in OUT of a failed patch's traceback."""
    return f"{JOURNAL_TRACEBACKS}/{patch_name}.txt"


def record_fault(
    output_directory: Directory, patch_name: str, fault: Fault, traceback: str | None
) -> None:
    """Write the fault of a patch, and its traceback if there is one."""
    if traceback:
        output_directory.write(get_traceback_path(patch_name), traceback.encode())
    output_directory.write(f"{JOURNAL_FAULTS}/{patch_name}.json", fault.model_dump_json().encode())


def read_run_plan(output_directory: Directory) -> JournalPlan | None:
    """Return the plan of the latest run; None if no run has written one."""
    if not output_directory.exists(JOURNAL_PLAN):
        return None
    return JournalPlan.model_validate_json(output_directory.read(JOURNAL_PLAN))


def read_faults(output_directory: Directory) -> Iterator[Fault]:
    """Yield the faults that `record_fault` wrote during the latest run."""
    for name in output_directory.list_names(JOURNAL_FAULTS):
        if name.endswith(".json"):
            yield Fault.model_validate_json(output_directory.read(f"{JOURNAL_FAULTS}/{name}"))
