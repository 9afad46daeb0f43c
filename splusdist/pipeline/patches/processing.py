"""Running the graphs of all patches, a bounded number at a time. An error fails only its patch."""

import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import NamedTuple

from distributed import Future

from splusdist.core.errors import InputError, SplusdistError
from splusdist.core.settings import Settings
from splusdist.dask_runtime.executor import Executor
from splusdist.dask_runtime.kernel_cache import ensure_kernels_compiled
from splusdist.dask_runtime.task_graph import TaskGraph
from splusdist.dask_runtime.worker_pool import WorkerPool
from splusdist.pipeline.output.journal import get_traceback_path, record_fault
from splusdist.pipeline.patches.graph import MAX_TASKS_PER_STEP, PatchGraphBuilder
from splusdist.pipeline.patches.outputs import (
    PendingPatch,
    count_by_stage,
    discard_output,
    drop_cube,
)
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker
from splusdist.storage.retry import RetryPolicy
from splusdist.stores.run.manifest import Fault
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

MAX_PATCHES_IN_FLIGHT = 4096
LOCK_CHECK_SECONDS = 1  # the shortest lease; on S3 a check takes two requests
TASKS_PER_THREAD = 8  # for the last patch: tasks differ in cost, and the workers must end together


class PatchFailure(NamedTuple):
    stage: str
    fault: Fault


def process_patches(
    output_directory: Directory,
    patches: Sequence[PendingPatch],
    settings: Settings,
    pool: WorkerPool,
    retry_policy: RetryPolicy,
    check_lock: Callable[[], None],
) -> dict[str, PatchFailure]:
    """Make the missing outputs of `patches`, and record each failure in the journal.

    Parameters
    ----------
    output_directory : Directory
    patches : Sequence[PendingPatch]
        In order of priority: earlier ones finish first, and can drop their cubes.
    settings : Settings
    pool : WorkerPool
    retry_policy : RetryPolicy
    check_lock : Callable
        Raises if this run no longer has the write lock. It is called before each deletion,
        and as patches start.

    Returns
    -------
    dict[str, PatchFailure]
        By patch name.
    """
    processor = _PatchProcessor(output_directory, patches, settings, pool, retry_policy, check_lock)
    return processor.run_graphs()


class _PatchProcessor:
    def __init__(
        self,
        output_directory: Directory,
        patches: Sequence[PendingPatch],
        settings: Settings,
        pool: WorkerPool,
        retry_policy: RetryPolicy,
        check_lock: Callable[[], None],
    ) -> None:
        self._output_directory, self._settings, self._pool = output_directory, settings, pool
        self._retry_policy, self._check_lock = retry_policy, check_lock
        self._patches = self._share_models(patches) if settings.scheduler else list(patches)
        self._reported_progress: dict[int, Counter[str]] = {}  # of the patches in flight
        self._next_lock_check_time = 0.0

    def run_graphs(self) -> dict[str, PatchFailure]:
        stage_counts = count_by_stage(self._patches)
        for stage, count in stage_counts.items():
            self._pool.observer.expect(stage, count)
        if self._pool.thread_count > 1 and stage_counts["measure"]:
            # One worker compiles while the others ingest. The reference keeps the task alive.
            _compilation = self._pool.submit(ensure_kernels_compiled, priority=1)

        builders = (partial(self._build_graph, index) for index in range(len(self._patches)))
        executor = Executor(self._pool, self._retry_policy)
        failures, drops = {}, deque[AsyncResult]()
        with (
            ThreadPool(MAX_CONCURRENT_REQUESTS) as threads,  # which Ctrl-C does not wait for
            closing(executor.run_graphs(builders, self._get_patch_limit)) as outcomes,
        ):
            for index, outcome in outcomes:
                patch = self._patches[index]
                self._reported_progress.pop(index, None)
                if isinstance(outcome, Exception):
                    failures[patch.name] = self._retry_policy.call(
                        self._record_failure, patch, outcome
                    )
                elif patch.needs_drop:  # in a thread, since S3 needs a request for each shard
                    drops.append(
                        threads.apply_async(self._retry_policy.call, (self._drop_cube, patch))
                    )
                while drops and drops[0].ready():
                    drops.popleft().get()
            for drop in drops:
                drop.get()
        return failures

    def _share_models(self, patches: Sequence[PendingPatch]) -> list[PendingPatch]:
        """Use copies in the output directory: other hosts may not reach this disk or the hub."""
        models = {model.record.key: model for patch in patches for model in patch.models}
        copies = {
            key: self._retry_policy.call(model.share_files, self._output_directory)
            for key, model in models.items()
        }
        return [
            patch._replace(models=[copies[model.record.key] for model in patch.models])
            for patch in patches
        ]

    def _get_patch_limit(self) -> int:
        default = 3 * self._pool.thread_count // 2 + 2 * self._pool.gpu_count + 1
        return self._settings.patches_in_flight or min(default, MAX_PATCHES_IN_FLIGHT)

    def _build_graph(self, index: int, graph: TaskGraph) -> Future | None:
        patch = self._patches[index]
        if patch.stale_paths or time.monotonic() >= self._next_lock_check_time:
            self._check_lock()
            self._next_lock_check_time = time.monotonic() + LOCK_CHECK_SECONDS
        if patch.stale_paths:
            for path in patch.stale_paths:
                discard_output(self._output_directory, path)
            self._patches[index] = patch._replace(stale_paths=[])  # a retry must delete nothing

        reported = self._reported_progress.setdefault(index, Counter())
        completed: Counter[str] = Counter()

        def report_progress(stage: str, fraction: float) -> None:
            """Report only what goes beyond the earlier attempts."""
            completed.update({stage: fraction})
            if (increase := completed[stage] - reported[stage]) > 0:
                reported.update({stage: increase})
                self._pool.observer.advance(stage, increase)

        task_count = self._choose_task_count(len(self._patches) - index)
        builder = PatchGraphBuilder(
            self._output_directory, self._settings, patch, graph, task_count, report_progress
        )
        return builder.add_stages()

    def _choose_task_count(self, remaining_patch_count: int) -> int:
        """Return the tasks for each step: one, until too few patches remain to fill the workers."""
        thread_count = self._pool.thread_count
        if remaining_patch_count > 2 * thread_count:
            return 1
        task_count = math.ceil(TASKS_PER_THREAD * thread_count / remaining_patch_count)
        return min(task_count, MAX_TASKS_PER_STEP)

    def _drop_cube(self, patch: PendingPatch) -> None:
        self._check_lock()
        drop_cube(self._output_directory, patch.record)

    def _is_complete(self, path: str) -> bool:
        try:
            return read_valid_marker(self._output_directory, path) is not None
        except InputError:  # a corrupt marker
            return False

    def _record_failure(self, patch: PendingPatch, error: Exception) -> PatchFailure:
        """If the output directory cannot take the record either, this stops the run."""
        directory = self._output_directory
        outputs = patch.stage_outputs
        if patch.needs_measure:
            index = int(patch.needs_ingest)
            outputs[index : index + 1] = [
                ("measure", path) for path in patch.record.measure_outputs
            ]
        stage = next((name for name, path in outputs if not self._is_complete(path)), "measure")
        message, report = str(error), None
        if not isinstance(error, SplusdistError | OSError):
            report = "".join(traceback.format_exception(error))
            url = directory.get_url(get_traceback_path(patch.name))
            message = f"the {stage} stage failed with {error!r}; see {url}"
        fault = Fault(field=patch.record.field, message=message)
        record_fault(directory, patch.name, fault, report)
        return PatchFailure(stage, fault)
