"""Further pixel work on the galaxies of a published run, in batches on the cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Future

from splusdist.core.errors import InputError, SplusdistError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime.executor import Executor, GraphBuilder, sort_outcomes
from splusdist.dask_runtime.start import start_workers
from splusdist.dask_runtime.task_graph import TaskGraph
from splusdist.query.run import Run
from splusdist.stages.conditions import ModelledCube

# Takes a cube, some of its galaxies, and the (n, 2) x and y of all of them.
type GalaxyBatchTask = Callable[[ModelledCube, pa.Table, np.ndarray], pa.Table]
STAGE = "pixels"


def map_galaxy_batches(
    run: Run,
    ids: Sequence[str],
    columns: Sequence[str],
    task: GalaxyBatchTask,
    handle_result: Callable[[pa.Table], object],
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> dict[str, str]:
    """Run `task` on the workers for each batch of some galaxies.

    Parameters
    ----------
    run : Run
    ids : Sequence[str]
        A galaxy that is in no cube is in no batch.
    columns : Sequence[str]
        The measure stage's columns that `task` gets; null where a cube lacks the band.
    task : GalaxyBatchTask
    handle_result : Callable
        Called on the client with each result, in the order of the batches.
    settings : Settings, optional
        They select the cluster and the batch size.
    observer : Observer, optional

    Returns
    -------
    dict[str, str]
        The error message of each field that failed. InputError is raised if every batch fails.
    """
    settings, observer = settings or Settings(), observer or Observer()
    rows = run.rows(ids, ["id", "patch"]).drop_null()
    if not len(rows):
        return {}
    groups = rows.group_by("patch").aggregate([("id", "list")]).sort_by("patch")
    messages: dict[str, str] = {}
    batches: list[tuple[str, int]] = []  # the patch and row count of each builder

    def record_error(patch: str, error: Exception) -> None:
        message = str(error) if isinstance(error, SplusdistError | OSError) else repr(error)
        messages.setdefault(run.manifest.patches[patch].field, message)

    def build_graph(arguments: tuple, graph: TaskGraph) -> Future:
        return graph.add_task("galaxy-batch", partial(task, *arguments))

    def iterate_builders() -> Iterator[GraphBuilder]:
        for patch, members in zip(groups["patch"].to_pylist(), groups["id_list"], strict=True):
            try:
                calls = _list_calls(run, patch, members.values, columns, settings.measure_batch)
            except Exception as error:
                record_error(patch, error)
                continue
            for arguments in calls:
                batches.append((patch, len(arguments[1])))
                yield partial(build_graph, arguments)

    observer.expect(STAGE, len(rows))
    has_result = False
    with (
        start_workers(settings.model_copy(update={"device": "cpu"}), observer) as pool,
        closing(Executor(pool).run_graphs(iterate_builders())) as outcomes,
    ):
        for index, outcome in sort_outcomes(outcomes):
            patch, row_count = batches[index]
            if isinstance(outcome, Exception):
                record_error(patch, outcome)
            else:  # an error here, such as a full disk, is not a field's
                handle_result(outcome)
                has_result = True
            observer.advance(STAGE, row_count)
    if messages and not has_result:
        field, message = next(iter(messages.items()))
        raise InputError(f"{field} failed: {message}")
    return messages


def _list_calls(
    run: Run, patch: str, ids: pa.Array, columns: Sequence[str], batch_size: int
) -> list[tuple[ModelledCube, pa.Table, np.ndarray]]:
    cube, galaxies = run.open_modelled_cube(patch), run.published.read_measurements(patch)
    positions = np.column_stack([galaxies["x"], galaxies["y"]])
    for name in set(columns) - set(galaxies.column_names):
        galaxies = galaxies.append_column(name, pa.nulls(len(galaxies)))
    row_indices = np.flatnonzero(pc.is_in(galaxies["id"], ids))
    batches = np.array_split(row_indices, -(-len(row_indices) // batch_size))
    # `take` copies: a slice would be pickled with all the rows of its table.
    return [(cube, galaxies.select(columns).take(batch), positions) for batch in batches]
