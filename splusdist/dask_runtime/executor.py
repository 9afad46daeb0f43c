"""Running task graphs, a bounded number at a time, from one client thread.

Dask orders the tasks and repeats those of a dead worker. The executor resubmits a graph only
for what Dask cannot know: that the storage is unavailable, which task kills its worker, or that a
kind of worker has left.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from dask.utils import funcname
from distributed import Future, KilledWorker

from splusdist.core.errors import (
    ClusterUnavailableError,
    FatalError,
    SplusdistError,
    StorageUnavailableError,
)
from splusdist.dask_runtime.task_graph import TaskGraph
from splusdist.dask_runtime.worker_pool import WorkerPool, create_lost_scheduler_error
from splusdist.storage.retry import RetryPolicy, classify_storage_errors

logger = logging.getLogger(__name__)

# Adds tasks to a graph, and returns the last, which depends on all others; or None if it adds none.
type GraphBuilder = Callable[[TaskGraph], Future | None]

MAX_FAILOVERS = 3  # other workers that try a graph before an outage is attributed to the storage
EXTRA_CALLS_IN_FLIGHT = 64  # beyond those that the workers can run: for workers that join later
EVENT_TIMEOUT_SECONDS = 0.5
RESULT_TIMEOUT_SECONDS = 10  # after which the pool is polled, in case the result was lost


class WorkerKilledError(SplusdistError):
    """A task kills each worker that runs it."""


@dataclass(eq=False)
class _Submission:
    """One builder, through all its attempts."""

    index: int
    build_graph: GraphBuilder
    graph: TaskGraph | None = None  # None while it waits for its next attempt
    last_task: Future | None = None
    next_attempt_time: float = 0  # monotonic, as is the next
    first_failure_time: float | None = None
    failed_workers: list[str] = field(default_factory=list)
    failed_task: tuple[str, int] | None = None  # the label of the one that met an outage
    is_isolated: bool = False


class Executor:
    """Runs graphs on `pool`. With a `retry_policy`, their tasks use its output directory."""

    def __init__(self, pool: WorkerPool, retry_policy: RetryPolicy | None = None) -> None:
        self.pool, self._retry_policy = pool, retry_policy

    def run_graphs(
        self, builders: Iterable[GraphBuilder], get_limit: Callable[[], int] | None = None
    ) -> Generator[tuple[int, Any]]:
        """Build and run each graph. Earlier ones have the higher priority.

        Parameters
        ----------
        builders : Iterable[GraphBuilder]
            A builder is called again for each attempt, so it may leave out finished work.
        get_limit : Callable, optional
            Returns the most graphs in flight, and defers those that kill a worker to the end. By
            default it is enough single tasks to fill the pool, and those graphs are isolated at
            once, so that outcomes stay nearly in order.

        Yields
        ------
        tuple[int, Any]
            In order of completion, a builder's index with the result of its last task, or with the
            exception that failed it. FatalError and ClusterUnavailableError are raised instead.
        """
        loop = _EventLoop(self.pool, self._retry_policy, get_limit)
        return loop.run_until_complete(builders)

    def starmap(
        self, function: Callable, arguments: Iterable[tuple], runs_model: bool = False
    ) -> Iterator[Any]:
        """Yield `function(*args)` for each of `arguments`, in order; raise the first error."""

        def build_graph(args: tuple, graph: TaskGraph) -> Future:
            name = funcname(function).strip("_").replace("_", "-")
            return graph.add_task(name, partial(function, *args), runs_model=runs_model)

        with closing(self.run_graphs(partial(build_graph, args) for args in arguments)) as outcomes:
            for _, outcome in sort_outcomes(outcomes):
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome


def sort_outcomes(outcomes: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Yield the outcomes of `Executor.run_graphs` in the order of their builders."""
    buffered, next_index = {}, 0
    for index, outcome in outcomes:
        buffered[index] = outcome
        while next_index in buffered:
            yield next_index, buffered.pop(next_index)
            next_index += 1


class _EventLoop:
    """The state of one call of `Executor.run_graphs`."""

    def __init__(
        self,
        pool: WorkerPool,
        retry_policy: RetryPolicy | None,
        get_limit: Callable[[], int] | None,
    ) -> None:
        self._pool, self._retry_policy, self._get_limit = pool, retry_policy, get_limit
        self._output_url = retry_policy.output_url if retry_policy else None
        self._in_flight: set[_Submission] = set()
        self._waiting: list[_Submission] = []  # those in flight that have no graph
        self._quarantined: deque[_Submission] = deque()
        self._outcomes: deque[tuple[int, Any]] = deque()
        self._events: SimpleQueue[tuple[_Submission, Future]] = SimpleQueue()

    def run_until_complete(self, builders: Iterable[GraphBuilder]) -> Generator[tuple[int, Any]]:
        submissions = (_Submission(index, builder) for index, builder in enumerate(builders))
        try:
            while self._admit_submissions(submissions):
                self._start_due_attempts()
                if not self._outcomes:
                    self._wait_for_event()
                while self._outcomes:
                    yield self._outcomes.popleft()
        finally:
            for submission in self._in_flight:
                self._release_graph(submission)

    def _admit_submissions(self, submissions: Iterator[_Submission]) -> bool:
        """Fill the free slots, and return whether anything is in flight."""
        while len(self._in_flight) < self._choose_limit() and (
            submission := next(submissions, None)
        ):
            self._in_flight.add(submission)
            self._waiting.append(submission)
        # Dask counts a worker's death against all its tasks, so such a graph has to run alone.
        if self._quarantined and not self._in_flight:
            self._in_flight.add(submission := self._quarantined.popleft())
            self._waiting.append(submission)
        return bool(self._in_flight)

    def _choose_limit(self) -> int:
        if self._get_limit:
            return self._get_limit()
        return 0 if self._quarantined else 2 * self._pool.thread_count + EXTRA_CALLS_IN_FLIGHT

    def _start_due_attempts(self) -> None:
        now, waiting, self._waiting = time.monotonic(), self._waiting, []
        for submission in waiting:
            if submission.next_attempt_time <= now:
                self._start_attempt(submission)
            else:
                self._waiting.append(submission)

    def _start_attempt(self, submission: _Submission) -> None:
        submission.graph = graph = TaskGraph(
            self._pool,
            self._output_url,
            priority=-submission.index,
            failed_workers=submission.failed_workers,
            is_isolated=submission.is_isolated,
        )
        try:
            with classify_storage_errors(self._output_url) if self._output_url else nullcontext():
                submission.last_task = submission.build_graph(graph)
        except Exception as error:
            self._handle_error(submission, error)
            return
        for task in graph.tasks.values():
            task.future.add_done_callback(lambda future: self._events.put((submission, future)))
        if submission.last_task is None:
            self._complete_submission(submission, None)

    def _wait_for_event(self) -> None:
        with suppress(Empty):
            self._handle_finished_task(*self._events.get(timeout=EVENT_TIMEOUT_SECONDS))
        if self._in_flight and self._pool.poll(self._list_required_resources):
            for submission in self._in_flight:
                if submission.graph and submission.graph.is_misrouted():
                    self._schedule_attempt(submission)

    def _list_required_resources(self) -> set[str]:
        graphs = filter(None, (submission.graph for submission in self._in_flight))
        return {route.resource for graph in graphs for route in graph.routes}

    def _handle_finished_task(self, submission: _Submission, future: Future) -> None:
        graph = submission.graph
        if not (graph and future.key in graph.tasks):  # it belongs to an abandoned attempt
            return
        is_last = future is submission.last_task
        has_failed = future.status in ("error", "cancelled")
        try:
            result = future.result(RESULT_TIMEOUT_SECONDS) if is_last or has_failed else None
        except Exception as error:
            if future.cancelled():  # only the scheduler's end cancels a task that is still tracked
                raise create_lost_scheduler_error() from None
            if isinstance(error, TimeoutError) and future.status != "error":
                self._events.put((submission, future))
                return
            if isinstance(error, StorageUnavailableError):
                submission.failed_task = graph.tasks[future.key].label
            self._handle_error(submission, error)
            return
        task = graph.tasks.pop(future.key)
        future.release()  # Dask keeps the result for as long as another task needs it
        if task.on_success:
            task.on_success()
        # Another task's success proves nothing: it may have found its output complete.
        if is_last or task.label == submission.failed_task:
            self._record_recovery(submission)
        if is_last:
            self._complete_submission(submission, result)

    def _record_recovery(self, submission: _Submission) -> None:
        while submission.failed_workers:
            self._pool.exclude_worker(submission.failed_workers.pop())
        submission.failed_task = submission.first_failure_time = None
        if self._retry_policy:
            self._retry_policy.record_success()

    def _handle_error(self, submission: _Submission, error: Exception) -> None:
        logger.debug("Graph %d failed", submission.index, exc_info=error)
        if isinstance(error, FatalError | ClusterUnavailableError):
            raise error
        if isinstance(error, StorageUnavailableError):
            if (delay := self._choose_retry_delay(submission, error)) is not None:
                self._schedule_attempt(submission, delay)
                return
        elif isinstance(error, KilledWorker):
            assert submission.graph
            if not submission.is_isolated:
                self._release_graph(submission)
                self._in_flight.remove(submission)
                submission.is_isolated = True
                self._quarantined.append(submission)
                return
            task = submission.graph.tasks.get(error.task)
            error = WorkerKilledError(
                f"{task.description if task else error.task} kept killing its worker, which may "
                "be short of memory"
            )
        self._complete_submission(submission, error)

    def _choose_retry_delay(
        self, submission: _Submission, error: StorageUnavailableError
    ) -> float | None:
        """Return 0 to try other workers, a delay to wait for the storage, or None to fail."""
        failed_workers = submission.failed_workers
        if error.worker and error.worker not in failed_workers:
            failed_workers.append(error.worker)
            has_alternative = self._pool.select_workers(False, failed_workers)
            if has_alternative and len(failed_workers) <= MAX_FAILOVERS:
                return 0
        failed_workers.clear()
        if not self._retry_policy:
            return None
        submission.first_failure_time = submission.first_failure_time or time.monotonic()
        return self._retry_policy.record_failure(error, submission.first_failure_time)

    def _schedule_attempt(self, submission: _Submission, delay_seconds: float = 0) -> None:
        self._release_graph(submission)
        submission.next_attempt_time = time.monotonic() + delay_seconds
        self._waiting.append(submission)

    def _complete_submission(self, submission: _Submission, outcome: Any) -> None:
        self._release_graph(submission)
        self._in_flight.remove(submission)
        self._outcomes.append((submission.index, outcome))

    def _release_graph(self, submission: _Submission) -> None:
        if submission.graph:
            submission.graph.release_tasks()
        submission.graph = submission.last_task = None
