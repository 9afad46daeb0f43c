"""The rounds of a benchmark: each runs the real pipeline on a subset of the fields and workers."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime.start import start_workers
from splusdist.diagnostics.benchmark import probes
from splusdist.diagnostics.benchmark.fields import Workload, load_workload, simulate_workload
from splusdist.diagnostics.benchmark.figures import ClusterMeasurements, RoundTiming
from splusdist.diagnostics.benchmark.pinned_pool import PinnedWorkerPool
from splusdist.pipeline.driver import run_pipeline
from splusdist.pipeline.patches.graph import INFER_BATCH_SIZES
from splusdist.simulation.fields import MAX_FIELDS, MIN_SIZE
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import Manifest

SCALING_HALVINGS = 3  # scaling is measured down to an eighth of the workers
SAMPLE_BATCH_COUNT = 2  # on a GPU, that of a full field


class BenchmarkRequest(NamedTuple):
    """The options of `splusdist benchmark` that are not pipeline settings."""

    inputs: list[str]  # empty to simulate fields
    size_px: int  # of a simulated field
    fields_per_worker: int
    worker_count: int | None  # how many workers of the user's cluster to wait for and use
    scaling: bool  # whether to also time fewer workers
    scratch_url: str


def measure_cluster(
    request: BenchmarkRequest, settings: Settings, dask_report_path: Path, observer: Observer
) -> ClusterMeasurements:
    """Time the pipeline on the cluster of `settings`, in a scratch directory that is then removed.

    Parameters
    ----------
    request : BenchmarkRequest
    settings : Settings
    dask_report_path : Path
        Receives Dask's performance report of the round on all the workers.
    observer : Observer

    Returns
    -------
    ClusterMeasurements
    """
    user_workload = load_workload(request.inputs, settings) if request.inputs else None
    with ExitStack() as stack:
        # Entered first, so that a local cluster has closed when the directory is removed.
        scratch = stack.enter_context(_create_scratch_directory(request.scratch_url))
        base_pool = stack.enter_context(start_workers(settings, observer))
        pool = PinnedWorkerPool(base_pool, settings, observer)
        if settings.scheduler:
            stack.callback(pool.wait_for_cancelled_tasks)
        pool.wait_for_workers(request.worker_count)
        timer = _RoundTimer(pool, scratch, observer)
        worker_count = pool.size
        fields_per_worker = request.fields_per_worker * pool.thread_count // worker_count
        field_count = worker_count * fields_per_worker
        if not user_workload and field_count > MAX_FIELDS:
            raise InputError(
                f"{field_count} fields exceed the survey's {MAX_FIELDS}: reduce --fields-per-worker"
            )

        initial_usage = pool.measure_usage({})
        start_up_seconds = timer.warm_up_workers(settings)
        # One star, because a field without any source is a fault.
        blank_workload = simulate_workload(
            scratch / "blank", settings, 1, size=MIN_SIZE, galaxies=0, stars=1
        )
        overhead_round = timer.time_round(blank_workload, 1)
        if user_workload:
            workload = user_workload.take_fields(field_count)
        else:
            size_px = request.size_px
            observer.note(f"Simulating {fields_per_worker} field(s) of {size_px}² pixels")
            workload = simulate_workload(
                scratch / "in", settings, fields_per_worker, worker_count, size=size_px
            )

        observer.note(f"Timing {len(workload.fields)} field(s) on {worker_count} worker(s)")
        with timer.create_output_directory() as output_directory:
            with pool.record_performance_report(dask_report_path):
                main_round, manifest = timer.run_round(workload, worker_count, output_directory)
            final_usage = pool.measure_usage(initial_usage)
            if not main_round.galaxy_count:
                raise InputError("the fields contain no galaxy to time: use larger ones")
            model_seconds = {}
            if pool.gpu_workers:
                model_seconds = timer.compare_devices(output_directory, manifest, workload)

        strong_rounds: list[RoundTiming] = []
        weak_rounds: list[RoundTiming] = []
        if request.scaling:
            strong_rounds, weak_rounds = timer.time_scaling(workload, worker_count)

    peak_bytes = {
        address: _get_peak_bytes(initial_usage[address], usage)
        for address, usage in final_usage.items()
    }
    return ClusterMeasurements(
        is_simulated=not user_workload,
        host_count=len({usage.process_id[0] for usage in final_usage.values()}),
        gpu_count=len(pool.gpu_workers),
        untuned_worker_count=sum(not final_usage[address].is_tuned for address in pool.cpu_workers),
        start_up_seconds=start_up_seconds,
        peak_worker_bytes=max(peak_bytes[address] for address in pool.cpu_workers),
        peak_gpu_worker_bytes=max(
            (peak_bytes[address] for address in pool.gpu_workers), default=None
        ),
        model_seconds=model_seconds,
        overhead_round=overhead_round,
        strong_scaling=[*strong_rounds, main_round],
        weak_scaling=[*weak_rounds, main_round],
    )


class _RoundTimer(NamedTuple):
    """Runs and times the pipeline on a pinned pool, with its outputs in `scratch`."""

    pool: PinnedWorkerPool
    scratch: Directory
    observer: Observer

    def warm_up_workers(self, settings: Settings) -> float:
        """Load the kernels and models on each worker, as a long run does once; return seconds."""
        self.observer.note("Warming up the workers; a new installation compiles for a minute")
        workload = simulate_workload(
            self.scratch / "warm-up", settings, 1, size=2 * MIN_SIZE, galaxies=1, stars=0
        )
        start_time = time.perf_counter()
        self.pool.run_on_each_worker(probes.load_code)
        with self.create_output_directory() as output_directory:
            _, manifest = self.run_round(workload, self.pool.size, output_directory)
            self.time_models(output_directory, manifest, workload, self.pool.device, [range(1)])
        return time.perf_counter() - start_time

    def compare_devices(
        self, output_directory: Directory, manifest: Manifest, workload: Workload
    ) -> dict[str, float]:
        """Return inference seconds per galaxy on "cpu", and on "gpu" unless its batches were full.

        If every field filled a GPU batch, the main round has already measured the GPU.
        """
        self.observer.note("Timing the model on the CPU workers and the GPUs")
        # The CPU workers have not loaded the models yet.
        self.time_models(output_directory, manifest, workload, "cpu", [range(1)])
        min_row_count = min(patch.row_count for patch in manifest.patches.values())
        seconds = {}
        for kind, device in {"cpu": "cpu", "gpu": self.pool.device}.items():
            batch_size = workload.settings.infer_batch or INFER_BATCH_SIZES[device]
            if kind == "cpu" or min_row_count < batch_size:
                starts = range(0, SAMPLE_BATCH_COUNT * batch_size, batch_size)
                batches = [range(start, start + batch_size) for start in starts]
                seconds[kind] = self.time_models(
                    output_directory, manifest, workload, device, batches
                )
        return seconds

    def time_models(
        self,
        output_directory: Directory,
        manifest: Manifest,
        workload: Workload,
        device: str,
        batches: list[range],
    ) -> float:
        """Return the seconds per galaxy of all the models, run on all of a device's workers."""
        patch = max(manifest.patches.values(), key=lambda patch: patch.row_count)
        seconds = 0.0
        for model_url in workload.list_model_urls(output_directory):
            arguments = output_directory, patch, model_url, device, batches
            seconds += fmean(
                self.pool.run_on_each_worker(probes.time_model, *arguments, model=device != "cpu")
            )
        return seconds

    def time_scaling(
        self, workload: Workload, max_worker_count: int
    ) -> tuple[list[RoundTiming], list[RoundTiming]]:
        """Return the strong and weak scaling rounds on fewer workers, by increasing count.

        Weak scaling is measured only if the fields divide evenly among the workers.
        """
        fields_per_worker, remainder = divmod(len(workload.fields), max_worker_count)
        counts = {max_worker_count >> shift for shift in range(1, SCALING_HALVINGS + 1)} - {0}
        strong_rounds, weak_rounds = [], []
        for worker_count in sorted(counts, reverse=True):
            self.observer.note(f"Timing {worker_count} worker(s)")
            strong_rounds.append(self.time_round(workload, worker_count))
            if not remainder:
                subset = workload.take_fields(fields_per_worker * worker_count)
                weak_rounds.append(self.time_round(subset, worker_count))
        return strong_rounds[::-1], weak_rounds[::-1]

    def time_round(self, workload: Workload, worker_count: int) -> RoundTiming:
        """Run a round and discard its output."""
        with self.create_output_directory() as output_directory:
            return self.run_round(workload, worker_count, output_directory)[0]

    def run_round(
        self, workload: Workload, worker_count: int, output_directory: Directory
    ) -> tuple[RoundTiming, Manifest]:
        """Run the pipeline on the first `worker_count` CPU workers and all the GPU workers."""
        pool = self.pool
        pool.size = worker_count
        initial_usage = pool.measure_usage({})
        initial_scheduler_seconds = self._get_scheduler_cpu_seconds()
        start_time = time.perf_counter()
        outcome = run_pipeline(
            workload.file_urls, output_directory.get_url(), workload.settings, pool=pool
        )
        wall_seconds = time.perf_counter() - start_time
        scheduler_seconds = self._get_scheduler_cpu_seconds() - initial_scheduler_seconds
        final_usage = pool.measure_usage({})
        if outcome.faults or not outcome.manifest:
            raise InputError(f"the timed run failed: {outcome.faults[0].message}")
        cpu_seconds_by_process = {  # several workers may share a process
            usage.process_id: usage.cpu_seconds - initial_usage[address].cpu_seconds
            for address, usage in final_usage.items()
        }
        timing = RoundTiming(
            worker_count=worker_count,
            thread_count=pool.thread_count,
            field_count=len(workload.fields),
            area=workload.area,
            galaxy_count=sum(patch.row_count for patch in outcome.manifest.patches.values()),
            wall_seconds=wall_seconds,
            stage_seconds=dict(outcome.manifest.seconds),
            worker_cpu_seconds=sum(cpu_seconds_by_process.values()),
            scheduler_cpu_seconds=scheduler_seconds,
        )
        return timing, outcome.manifest

    @contextmanager
    def create_output_directory(self) -> Iterator[Directory]:
        """Yield the output directory of one round, and remove it afterwards."""
        yield self.scratch / "run"
        self.scratch.remove("run")

    def _get_scheduler_cpu_seconds(self) -> float:
        return self.pool.client.run_on_scheduler(
            probes.get_scheduler_cpu_seconds, probes.get_process_id()
        )


def _get_peak_bytes(initial: probes.WorkerUsage, final: probes.WorkerUsage) -> int:
    """Return the peak between two snapshots. A long-lived worker's maximum may predate them."""
    return final.peak_bytes if final.peak_bytes > initial.peak_bytes else final.sampled_peak_bytes


@contextmanager
def _create_scratch_directory(parent_url: str) -> Iterator[Directory]:
    parent, name = Directory(parent_url), f"splusdist-scratch-{uuid.uuid4().hex[:8]}"
    try:
        yield parent / name
    finally:
        parent.remove(name)
