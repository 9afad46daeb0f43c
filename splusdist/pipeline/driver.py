"""The main job, from a prepared run to a published version."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.pool import ThreadPool

from splusdist.core.errors import FatalError, StorageUnavailableError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime.executor import Executor
from splusdist.dask_runtime.forking import start_fork_server
from splusdist.dask_runtime.start import start_workers
from splusdist.dask_runtime.worker_pool import WorkerPool
from splusdist.pipeline.output.journal import begin_journal, end_journal, write_unpublished_settings
from splusdist.pipeline.patches.outputs import PendingPatch, count_by_stage, find_pending_work
from splusdist.pipeline.patches.processing import PatchFailure, process_patches
from splusdist.pipeline.plan import combine_run_errors
from splusdist.pipeline.planning.conflicts import (
    find_failed_updates,
    find_missing_predictions,
    find_mixed_reddening,
    require_permission,
)
from splusdist.pipeline.planning.target_list import list_target_tables, store_target_list
from splusdist.pipeline.preparation import PreparedRun, prepare_run
from splusdist.pipeline.publish.contents import VersionContents, collect_patch_records
from splusdist.pipeline.publish.public import activate_version
from splusdist.pipeline.publish.sweep import delete_unused_files
from splusdist.pipeline.publish.version import is_version_current, write_version
from splusdist.storage.lock import acquire_write_lock
from splusdist.storage.retry import RetryPolicy, classify_storage_errors
from splusdist.stores.run.manifest import Fault, Manifest, commit_manifest, list_manifest_paths
from splusdist.stores.run.paths import get_manifest_path
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

MAX_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class RunOutcome:
    patch_count: int  # among the inputs
    stage_counts: dict[str, int]  # the outputs that were attempted; the others existed
    faults: list[Fault]
    manifest: Manifest | None  # None if the run stopped after ingest
    is_new_version: bool
    previous_row_count: int  # of the version that the run started from


def run_pipeline(
    inputs: Sequence[str],
    output_url: str,
    settings: Settings,
    observer: Observer | None = None,
    pool: WorkerPool | None = None,
) -> RunOutcome:
    """Make the outputs that are missing, and publish a version.

    Parameters
    ----------
    inputs : Sequence[str]
        Directories, files, globs or URLs of images; empty to work on the published patches.
    output_url : str
    settings : Settings
    observer : Observer, optional
    pool : WorkerPool, optional
        The workers to use. By default the run starts or connects to a cluster, if it needs one.

    Returns
    -------
    RunOutcome
        It lists the faults of single fields. A SplusdistError is raised if the run cannot go on.
    """
    return execute_run(prepare_run(inputs, str(output_url), settings), observer or Observer(), pool)


def execute_run(
    prepared: PreparedRun, observer: Observer, pool: WorkerPool | None = None
) -> RunOutcome:
    """Lock the output directory, run the jobs of a prepared run, and publish its version."""
    output_directory, previous, settings, plan, models, _ = prepared
    omissions = [f"Left out: {fault.message}" for fault in plan.faults[:MAX_FAULTS_SHOWN]]
    for note in (*plan.notes, *omissions):
        observer.note(note)
    try:
        with classify_storage_errors(output_directory.get_url()), ExitStack() as stack:
            lock = acquire_write_lock(output_directory, settings, observer)
            check_lock = stack.enter_context(lock)
            if not previous:
                write_unpublished_settings(output_directory, settings)
            model_refs = models.fill_from_manifest(previous).refs
            prepared = prepared._replace(settings=settings.model_copy(update={"model": model_refs}))
            return _LockedRun(prepared, observer, check_lock, stack, pool).run_stages()
    except StorageUnavailableError as error:
        raise FatalError(f"{error}. When it is available again, the same command resumes") from None


class _LockedRun:
    """A run that has the write lock of its output directory."""

    def __init__(
        self,
        prepared: PreparedRun,
        observer: Observer,
        check_lock: Callable[[], None],
        stack: ExitStack,
        pool: WorkerPool | None,
    ) -> None:
        self._directory, self._previous, self._settings, self._plan, self._models, _ = prepared
        self._dust_maps = prepared.dust_maps
        self._observer, self._check_lock, self._stack = observer, check_lock, stack
        self._supplied_pool = pool
        self._retry_policy = RetryPolicy(
            self._directory.get_url(), self._settings.storage_wait, observer
        )

    @cached_property
    def _pool(self) -> WorkerPool:
        """Started on first use, since a run that has nothing to do needs no cluster."""
        if self._supplied_pool:
            return self._supplied_pool
        if not self._settings.scheduler:
            start_fork_server(models=self._settings.until == "infer")
        return self._stack.enter_context(start_workers(self._settings, self._observer))

    def run_stages(self) -> RunOutcome:
        directory, previous, plan = self._directory, self._previous, self._plan
        retry_policy, until = self._retry_policy, self._settings.until
        retry_policy.call(self._require_same_version)
        unpublished = retry_policy.call(self._find_unpublished_patches)
        retry_policy.call(begin_journal, directory, unpublished, plan.faults, until)
        for model in self._models.distinct:
            retry_policy.call(model.copy_bundle, directory)

        failures: dict[str, PatchFailure] = {}
        if pending := [patch for patch in unpublished if patch.has_work]:
            failures = process_patches(
                directory, pending, self._settings, self._pool, retry_policy, self._check_lock
            )
        job_faults = [failures[name].fault for name in sorted(failures)]
        unmeasured = {name for name, failure in failures.items() if failure.stage != "infer"}
        if (
            plan.input_patches <= unmeasured
            if plan.input_patches
            else failures.keys() == plan.published.keys()
        ):
            raise combine_run_errors(plan, job_faults)

        faults, manifest = plan.faults + job_faults, None
        if until != "ingest":
            contents = retry_policy.call(self._collect_contents, unmeasured, faults)
            manifest = self._publish_version(contents, unmeasured)
        retry_policy.call(end_journal, directory)
        return RunOutcome(
            patch_count=len(plan.input_patches or plan.published),
            stage_counts=count_by_stage(pending),
            faults=faults,
            manifest=manifest,
            is_new_version=manifest is not None and manifest is not previous,
            previous_row_count=previous.row_count if previous else 0,
        )

    def _require_same_version(self) -> None:
        """The plan was made from the previous version, before the lock was acquired."""
        expected = [get_manifest_path(self._previous.version)] if self._previous else []
        if list_manifest_paths(self._directory)[-1:] != expected:
            raise FatalError(
                f"another run has just published to {self._directory.get_url()}: repeat the command"
            )

    def _find_unpublished_patches(self) -> list[PendingPatch]:
        """Patches without a job stay as measured, but every model has to run on them too."""
        plan = self._plan
        jobs = {job.patch.name: job for job in plan.jobs}
        replaced = {name for job in plan.jobs for name in job.predecessors}
        records = {name: record for name, record in plan.published.items() if name not in replaced}
        records |= {name: job.record for name, job in jobs.items()}
        models, until = self._models.distinct, self._settings.until

        def inspect_patch(name: str) -> PendingPatch:
            return find_pending_work(
                self._directory, name, records[name], jobs.get(name), models, until
            )

        with ThreadPool(MAX_CONCURRENT_REQUESTS) as threads:
            patches = threads.map(inspect_patch, records)
        published_tables = {record.galaxies for record in plan.published.values()}
        return [
            patch
            for patch in patches
            if patch.has_work or patch.record.galaxies not in published_tables
        ]

    def _collect_contents(self, unmeasured: set[str], faults: list[Fault]) -> VersionContents:
        """Return the next version's contents, unless failures make it lose or mix data."""
        plan, previous = self._plan, self._previous
        models = self._models.fill_from_manifest(previous).apply_dust_maps(self._dust_maps)
        completed_jobs = [job for job in plan.jobs if job.patch.name not in unmeasured]
        contents = VersionContents(
            collect_patch_records(
                self._directory, completed_jobs, plan.published, models, self._settings.match_radius
            ),
            store_target_list(self._directory, plan.target_list),
            models.classifier.record if models.classifier else None,
            models.encoder.record if models.encoder else None,
            self._dust_maps,
            faults,
            list_target_tables(plan.target_list),
        )
        if previous:
            failed_jobs = [job for job in plan.jobs if job.patch.name in unmeasured]
            conflicts = [
                *find_missing_predictions(previous, contents),
                *find_mixed_reddening(previous, contents),
                *find_failed_updates(plan.published, failed_jobs),
            ]
            require_permission(conflicts, self._settings)
        return contents

    def _publish_version(self, contents: VersionContents, unmeasured: set[str]) -> Manifest:
        directory, previous, settings = self._directory, self._previous, self._settings
        retry_policy = self._retry_policy
        if previous and retry_policy.call(
            is_version_current, directory, previous, contents, settings
        ):
            retry_policy.call(self._check_lock)
            retry_policy.call(activate_version, directory, previous)
            return previous

        starmap = Executor(self._pool, retry_policy).starmap
        manifest = retry_policy.call(
            write_version, directory, starmap, previous, contents, settings, self._observer
        )
        retry_policy.call(self._check_lock)
        if not retry_policy.call(commit_manifest, directory, manifest):
            raise FatalError(
                f"another run has published version {manifest.version} of {directory.get_url()}"
            )
        retry_policy.call(activate_version, directory, manifest)
        retry_policy.call(self._check_lock)
        retained = [manifest, previous] if previous else [manifest]
        retry_policy.call(delete_unused_files, directory, retained, unmeasured)
        return manifest
