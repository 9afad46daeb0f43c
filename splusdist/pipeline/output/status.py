"""The progress of each field of a run, from its manifest and its journal."""

from collections import defaultdict
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from splusdist.core.errors import wrap_read_errors
from splusdist.pipeline.output.journal import (
    JournalPatch,
    has_run_ended,
    read_faults,
    read_run_plan,
)
from splusdist.storage.lock import is_write_locked, open_output_directory
from splusdist.storage.markers import get_dropped_marker_path, get_marker_path
from splusdist.stores.run.manifest import Manifest, read_latest_manifest
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

# A field with several patches has the first of these states that any of its patches has.
STATES = ("failed", "to ingest", "to measure", "to infer", "to publish", "ingested", "published")


class FieldStatus(NamedTuple):
    """A row of `splusdist status --csv`; the attributes are its column names."""

    field: str
    state: str  # one of STATES
    cause: str  # the field's error messages; empty unless it failed


class RunStatus(NamedTuple):
    """The state of an output directory."""

    is_running: bool
    started: str | None  # the start time of the latest run
    manifest: Manifest | None
    fields: list[FieldStatus]  # sorted by name


def read_status(url: str) -> RunStatus:
    """Return the status of the output directory at `url`. It needs no lock."""
    output_directory = open_output_directory(url)

    def read_patch_state(patch: JournalPatch) -> str:
        for stage, path in patch.stage_outputs:
            marker_paths = get_marker_path(path), get_dropped_marker_path(path)
            if not any(map(output_directory.exists, marker_paths)):
                return f"to {stage}"
        return "ingested" if plan and plan.until == "ingest" else "to publish"

    with wrap_read_errors(url), ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
        is_running = is_write_locked(output_directory)
        manifest = read_latest_manifest(output_directory)
        plan = read_run_plan(output_directory)
        faults = [*(plan.faults if plan else []), *read_faults(output_directory)]
        pending_patches = []
        if plan and (plan.until == "ingest" or not has_run_ended(output_directory)):
            pending_patches = list(plan.patches.values())
        pending_states = pool.map(read_patch_state, pending_patches)

    states, messages = defaultdict(set), defaultdict(list)
    for record in manifest.patches.values() if manifest else []:
        states[record.field].add("published")
    for patch, state in zip(pending_patches, pending_states, strict=True):
        states[patch.field].add(state)
    for fault in faults:
        states[fault.field].add("failed")
        messages[fault.field].append(fault.message)
    fields = [
        FieldStatus(field, min(states[field], key=STATES.index), "; ".join(messages[field]))
        for field in sorted(states)
    ]
    return RunStatus(is_running, plan.started if plan else None, manifest, fields)
