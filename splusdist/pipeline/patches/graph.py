"""The task graph of one patch.

    create-cube → ingest × n → finish-cube ─┬→ sample × n → fit-conditions → detect × n ──┐
                                            └→ footprint ─┐                               ↓
    store-predictions ← infer × n ← store-galaxies ←──────┴─── measure × n ← merge-candidates

store-galaxies stores the rejections too. With targets there is no detection, and stages that are
complete are left out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from distributed import Future

from splusdist.core.settings import Settings
from splusdist.dask_runtime.task_graph import TaskGraph
from splusdist.dask_runtime.timing import TimedFunction
from splusdist.inputs.targets import Targets
from splusdist.pipeline.models import SelectedModel
from splusdist.pipeline.patches import tasks
from splusdist.pipeline.patches.inference import PatchInference
from splusdist.pipeline.patches.outputs import PendingPatch
from splusdist.pipeline.planning.jobs import Job
from splusdist.stages.empty_patch import estimate_galaxy_count
from splusdist.storage.directory import Directory
from splusdist.stores.cubes.cube import Box
from splusdist.stores.cubes.writing import list_shard_rows

MAX_TASKS_PER_STEP = 64
MIN_EXPECTED_ROWS = 4
INFER_BATCH_SIZES = {"cpu": 32, "cuda:0": 512}  # multiples of the sizes to which networks pad
DETECTION_FRACTION = 0.3  # of the measure stage's time


@dataclass(frozen=True)
class PatchGraphBuilder:
    """Adds the tasks of `patch` to `graph`, at most `max_task_count` for each step."""

    output_directory: Directory
    settings: Settings
    patch: PendingPatch
    graph: TaskGraph
    max_task_count: int
    report_progress: Callable[[str, float], None]  # a stage, and a fraction of it

    def add_stages(self) -> Future | None:
        """Add the stages that are left, and return the last task."""
        job, last_task = self.patch.job, None
        if job and self.patch.needs_ingest:
            last_task = self._add_ingest(job)
        if job and self.patch.needs_measure:
            last_task = self._add_measure(job, last_task)
        for model in self.patch.models:
            last_task = self._add_inference(model, last_task)
        return last_task

    def _add_ingest(self, job: Job) -> Future:
        directory, cube_path = self.output_directory, job.record.cube
        create_cube = partial(tasks.create_cube, directory, job, self.settings.exact_cubes)
        bands = self.graph.add_task(
            "create-cube", TimedFunction("ingest", create_cube), description="sampling the images"
        )
        groups = self._split_into_tasks(list_shard_rows(job.patch.shape[0]))
        shards = [
            self.graph.add_task(
                "ingest",
                TimedFunction("ingest", partial(tasks.ingest_shards, directory, cube_path, group)),
                bands,
                description=f"ingesting rows {group[0].start}-{group[-1].stop - 1}",
                on_success=partial(self.report_progress, "ingest", 1 / len(groups)),
            )
            for group in groups
        ]
        finish_ingest = partial(tasks.finish_ingest, directory, cube_path)
        return self.graph.add_task("finish-cube", finish_ingest, bands, shards)

    def _add_measure(self, job: Job, cube_task: Future | None) -> Future:
        directory, record = self.output_directory, job.record
        conditions = self._add_conditions(job, cube_task)
        candidates = None if job.targets else self._add_detection(job, conditions)
        functions = (
            self._list_target_tasks(job, job.targets)
            if job.targets
            else self._list_candidate_tasks(job)
        )
        fraction = (1 - DETECTION_FRACTION if candidates else 1) / len(functions)
        parts = [
            self.graph.add_task(
                "measure",
                TimedFunction("measure", function),
                candidates or conditions,
                description=f"measuring part {index + 1} of {len(functions)} of the sources",
                on_success=partial(self.report_progress, "measure", fraction),
            )
            for index, function in enumerate(functions)
        ]
        store_footprint = partial(tasks.store_footprint, directory, record)
        footprint = self.graph.add_task(
            "footprint", TimedFunction("measure", store_footprint), cube_task
        )
        store_galaxies = partial(tasks.store_galaxies, directory, record)
        return self.graph.add_task(
            "store-galaxies", store_galaxies, parts, footprint, conditions, candidates
        )

    def _list_tile_groups(self, job: Job) -> list[Sequence[Box]]:
        (height, width), tile_size = job.patch.shape, self.settings.tile_size
        tiles = [
            Box(rows.start, rows.stop, columns.start, columns.stop)
            for rows in tasks.split_range(height, tile_size)
            for columns in tasks.split_range(width, tile_size)
        ]
        return self._split_into_tasks(tiles)

    def _add_conditions(self, job: Job, cube_task: Future | None) -> Future:
        sample_tiles = partial(tasks.sample_tiles, self.output_directory, job.record)
        samples = [
            self.graph.add_task(
                "sample",
                TimedFunction("conditions", partial(sample_tiles, group)),
                cube_task,
                description=f"sampling the sky and stars in the tile {_format_box(group[0])}",
            )
            for group in self._list_tile_groups(job)
        ]
        store_conditions = partial(tasks.store_conditions, self.output_directory, job.record)
        return self.graph.add_task(
            "fit-conditions", store_conditions, samples, description="fitting the sky and the PSF"
        )

    def _add_detection(self, job: Job, conditions: Future) -> Future:
        groups = self._list_tile_groups(job)
        detect_in_tiles = partial(tasks.detect_in_tiles, self.output_directory, job.record)
        results = [
            self.graph.add_task(
                "detect",
                TimedFunction("detect", partial(detect_in_tiles, group)),
                conditions,
                description=f"detecting in the tile {_format_box(group[0])}",
                on_success=partial(
                    self.report_progress, "measure", DETECTION_FRACTION / len(groups)
                ),
            )
            for group in groups
        ]
        if len(results) == 1:
            return results[0]
        return self.graph.add_task("merge-candidates", tasks.merge_candidates, results)

    def _list_candidate_tasks(self, job: Job) -> list[Callable]:
        task_count = self._limit_task_count(self._estimate_row_count())
        measure_batches = partial(
            tasks.measure_candidate_batches, self.output_directory, job.record
        )
        batch_size = self.settings.measure_batch
        return [
            partial(measure_batches, tasks.BatchSlice(index, task_count, batch_size, True))
            for index in range(task_count)
        ]

    def _list_target_tasks(self, job: Job, targets: Targets) -> list[Callable]:
        positions = targets.to_pixel_positions(job.patch.wcs)
        task_count = self._limit_task_count(len(positions))
        functions: list[Callable] = []
        for index in range(task_count):
            batch_slice = tasks.BatchSlice(index, task_count, self.settings.measure_batch, True)
            batches = [
                (rows, targets.take(np.array(rows, int)), positions[rows.start : rows.stop])
                for rows in batch_slice.list_batches(len(positions))
            ]
            if batches:
                directory = self.output_directory
                functions.append(partial(tasks.measure_targets, directory, job.record, batches))
        return functions

    def _add_inference(self, model: SelectedModel, galaxies_task: Future | None) -> Future:
        directory, record, device = self.output_directory, self.patch.record, self.graph.pool.device
        path = model.get_predictions_path(record)
        batch_size = self.settings.infer_batch or INFER_BATCH_SIZES[device]
        # One more than expected, since a patch may have more galaxies than the mean.
        task_count = self._limit_task_count(self._estimate_row_count() / batch_size + 1)
        inference = PatchInference(
            directory, record.galaxies, record.cube, model.url, device, model.dust_urls
        )
        infer_batches = partial(tasks.infer_batches, inference, path)
        parts = []
        for index in range(task_count):
            batch_slice = tasks.BatchSlice(index, task_count, batch_size)
            parts.append(
                self.graph.add_task(
                    "infer",
                    TimedFunction("infer", partial(infer_batches, batch_slice)),
                    galaxies_task,
                    description=f"the model, on part {index + 1} of {task_count} of the galaxies,",
                    runs_model=True,
                    on_success=partial(self.report_progress, "infer", 1 / task_count),
                )
            )
        store_predictions = partial(tasks.store_predictions, directory, path)
        return self.graph.add_task("store-predictions", store_predictions, parts)

    def _estimate_row_count(self) -> float:
        job = self.patch.job
        if not job:
            return self.patch.record.row_count
        if job.targets:
            return len(job.targets.ids)
        pixel_scale = job.patch.grid.compute_placement().scale
        row_count = estimate_galaxy_count(math.prod(job.patch.shape), pixel_scale, job.mag_limit)
        return max(row_count, MIN_EXPECTED_ROWS)

    def _limit_task_count(self, item_count: float) -> int:
        limit = MAX_TASKS_PER_STEP if self.graph.is_isolated else self.max_task_count
        return max(1, min(math.ceil(item_count), limit))

    def _split_into_tasks[T](self, items: Sequence[T]) -> list[Sequence[T]]:
        """Return consecutive groups of nearly equal size; one item each in an isolated graph."""
        count = len(items) if self.graph.is_isolated else self._limit_task_count(len(items))
        bounds = [index * len(items) // count for index in range(count + 1)]
        return [items[start:stop] for start, stop in pairwise(bounds)]


def _format_box(box: Box) -> str:
    return f"x {box.x0}-{box.x1 - 1}, y {box.y0}-{box.y1 - 1}"
