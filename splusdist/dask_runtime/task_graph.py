"""A graph of Dask tasks that succeeds or fails as a whole."""

import uuid
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

from dask.typing import Key
from distributed import Future

from splusdist.core.errors import FatalError
from splusdist.dask_runtime.worker_pool import WorkerPool
from splusdist.storage.directory import Directory
from splusdist.storage.lock import LOCK_FILE
from splusdist.storage.retry import classify_storage_errors


class GraphTask(NamedTuple):
    future: Future
    label: tuple[str, int]  # its name and index, which are the same in each attempt
    description: str  # names the task if it kills its worker
    on_success: Callable[[], None] | None


class Route(NamedTuple):
    """Where tasks were sent."""

    runs_model: bool
    resource: str
    allowed_workers: tuple[str, ...]  # empty allows all


class TaskGraph:
    """Submits tasks that depend on each other's results. Dask orders them, and repeats lost ones.

    Attributes
    ----------
    is_isolated : bool
        Whether the graph is being repeated to find a task that kills its worker. Its tasks then
        run one at a time, and each should do as little as possible.
    """

    def __init__(
        self,
        pool: WorkerPool,
        output_url: str | None,
        priority: int,
        failed_workers: Collection[str],
        is_isolated: bool,
    ) -> None:
        self.pool, self.is_isolated = pool, is_isolated
        self.tasks: dict[Key, GraphTask] = {}  # those that have not finished
        self.routes: set[Route] = set()  # of finished tasks too, which Dask may repeat
        self._output_url, self._priority = output_url, priority
        self._failed_workers = failed_workers
        self._token = uuid.uuid4().hex
        self._counts_by_name: Counter[str] = Counter()
        self._step_names: list[str] = []  # a step is a run of consecutive tasks with one name

    def add_task(
        self,
        name: str,
        function: Callable[..., Any],
        *dependencies: Future | list[Future] | None,
        description: str = "",
        runs_model: bool = False,
        on_success: Callable[[], None] | None = None,
    ) -> Future:
        """Submit a task. It must be idempotent, since Dask or the executor may repeat it.

        Parameters
        ----------
        name : str
            As Dask's dashboard shows it.
        function : Callable
            Called with the results of `dependencies`. Bind other arguments with `partial`.
        dependencies : Future, list of Future, or None
        description : str
            The subject of "... kept killing its worker"; by default `name`.
        runs_model : bool
            Whether it belongs on a GPU worker, if the pool has any.
        on_success : Callable, optional
            Called on the client when the task has finished.

        Returns
        -------
        Future
        """
        index = self._counts_by_name[name]
        key = self._assign_group(name), index
        self._counts_by_name[name] += 1
        previous = [task.future for task in self.tasks.values()][-1:] if self.is_isolated else []
        allowed_workers = self.pool.select_workers(runs_model, self._failed_workers) or None
        future = self.pool.submit(
            _call_with_output,
            self._output_url,
            previous,
            function,
            *dependencies,
            runs_model=runs_model,
            key=key,
            priority=self._priority,
            workers=allowed_workers,
        )
        resource = self.pool.get_resource(runs_model)
        self.routes.add(Route(runs_model, resource, tuple(allowed_workers or ())))
        self.tasks[key] = GraphTask(future, (name, index), description or name, on_success)
        return future

    def is_misrouted(self) -> bool:
        """Return whether the workers have changed so that a task belongs elsewhere now."""
        return any(
            resource != self.pool.get_resource(runs_model)
            or (allowed_workers and self.pool.workers.keys().isdisjoint(allowed_workers))
            for runs_model, resource, allowed_workers in self.routes
        )

    def release_tasks(self) -> None:
        """Let Dask forget the tasks. One that is running continues to its end."""
        for task in self.tasks.values():
            task.future.release()
        self.tasks.clear()

    def _assign_group(self, name: str) -> str:
        """Return the Dask task group of the next task: one for each step.

        The dashboard's Groups page requires that a group's name sorts before those of its
        dependencies, since `dask.order` ignores the edges that the page passes to it. Each step
        therefore has one more leading underscore, which sorts before the lower-case letters and
        which Dask strips from the names that it displays.
        """
        if self._step_names[-1:] != [name]:
            self._step_names.append(name)
        return f"{'_' * (len(self._step_names) - 1)}{name}-{self._token}"


def _call_with_output(
    output_url: str | None, _previous_results: list[Any], function: Callable, *args: Any
) -> Any:
    if output_url is None:
        return function(*args)
    with classify_storage_errors(output_url):
        _require_shared_directory(output_url)
        return function(*args)


@cache
def _require_shared_directory(url: str) -> None:
    """Keep a worker that does not share the client's filesystem from writing to its own disk."""
    if not Directory(url).exists(LOCK_FILE):
        raise FatalError(
            f"a worker cannot see {url}: OUT and the images must be on a filesystem that all "
            "workers share, or on S3"
        )
