"""Computing a benchmark's report from its timings. docs/guides/sizing.md defines each figure."""

from typing import Any, NamedTuple

from splusdist.simulation.fields import MAX_FIELDS

type BenchmarkReport = dict[str, Any]  # the content of benchmark.json

FORMAT_VERSION = 1
MAG_LIMIT = 19.5
FULL_FIELD_GALAXY_COUNT = 1000  # brighter than MAG_LIMIT
# The cost of the other stages scales with the galaxy count.
AREA_BOUND_STAGES = ("ingest", "conditions", "detect")
SECONDS_PER_HOUR = 3600


class RoundTiming(NamedTuple):
    """The measurements of one timed run."""

    worker_count: int
    thread_count: int
    field_count: int
    area: float  # of all the fields, in units of a full field
    galaxy_count: int
    wall_seconds: float
    stage_seconds: dict[str, float]  # summed over the workers
    worker_cpu_seconds: float
    scheduler_cpu_seconds: float


class ClusterMeasurements(NamedTuple):
    """All the measurements of a benchmark."""

    is_simulated: bool
    host_count: int
    gpu_count: int
    untuned_worker_count: int  # CPU workers that were started without deploy/worker.env
    start_up_seconds: float
    peak_worker_bytes: int
    peak_gpu_worker_bytes: int | None
    # Inference time per galaxy on "cpu" and "gpu", where the main round does not measure it.
    model_seconds: dict[str, float]
    overhead_round: RoundTiming  # one field of the minimum size, without galaxies
    strong_scaling: list[RoundTiming]  # in order of increasing worker count
    weak_scaling: list[RoundTiming]

    @property
    def main_round(self) -> RoundTiming:
        """The round on all the workers."""
        return self.strong_scaling[-1]

    @property
    def galaxies_per_field(self) -> float:
        """The count in a full field. A user's fields keep their measured source density."""
        if self.is_simulated:
            return FULL_FIELD_GALAXY_COUNT
        return self.main_round.galaxy_count / self.main_round.area


def build_report(measurements: ClusterMeasurements) -> BenchmarkReport:
    """Return the content of benchmark.json: throughput, scaling, and the survey's cost."""
    main, gpu_count = measurements.main_round, measurements.gpu_count
    field_seconds = project_full_field(measurements)
    cpu_stages = [stage for stage in field_seconds if stage != "infer" or not gpu_count]
    busy_seconds = sum(main.stage_seconds[stage] for stage in cpu_stages)
    busy_fraction = busy_seconds / (main.wall_seconds * main.thread_count)
    core_seconds = sum(field_seconds[stage] for stage in cpu_stages)
    core_hours = MAX_FIELDS * core_seconds / SECONDS_PER_HOUR
    gpu_hours = MAX_FIELDS * field_seconds["infer"] / SECONDS_PER_HOUR if gpu_count else 0
    cpu_bound_hours = core_hours / main.thread_count
    gpu_bound_hours = gpu_hours / max(gpu_count, 1)
    # While fields outnumber workers, a field's task count does not depend on its size.
    scheduler_seconds_per_field = main.scheduler_cpu_seconds / main.field_count
    gpu_figures = None
    if gpu_count:
        gpu_figures = _compare_gpu(measurements, core_seconds, field_seconds["infer"])
    return {
        "format": FORMAT_VERSION,
        "cluster": {
            "workers": main.worker_count,
            "threads": main.thread_count,
            "gpus": gpu_count,
            "hosts": measurements.host_count,
            "untuned_workers": measurements.untuned_worker_count,
        },
        "input": {
            "simulated": measurements.is_simulated,
            "fields": main.field_count,
            "share_of_full_field": main.area / main.field_count,
            "galaxies": main.galaxy_count,
        },
        "start_up_seconds": measurements.start_up_seconds,
        "total": {
            "seconds": main.wall_seconds,
            **_compute_rates(main, main.wall_seconds),
            "busy_share": busy_fraction,
        },
        "stages": {
            stage: {
                "worker_seconds": main.stage_seconds[stage],
                **_compute_rates(main, main.stage_seconds[stage]),
                "full_field_seconds": seconds,
            }
            for stage, seconds in field_seconds.items()
        },
        "peak_memory_bytes": {
            "worker": measurements.peak_worker_bytes,
            "gpu_worker": measurements.peak_gpu_worker_bytes,
        },
        "cpu_seconds": {
            "workers": main.worker_cpu_seconds,
            "computing_share": main.worker_cpu_seconds / sum(main.stage_seconds.values()),
            "scheduler": main.scheduler_cpu_seconds,
            "scheduler_share": main.scheduler_cpu_seconds / main.worker_cpu_seconds,
        },
        "strong_scaling": _compute_scaling(measurements.strong_scaling),
        "weak_scaling": _compute_scaling(measurements.weak_scaling),
        "footprint": {
            "fields": MAX_FIELDS,
            "galaxies_per_field": measurements.galaxies_per_field,
            "core_hours": core_hours,
            "gpu_hours": gpu_hours,
            "hours": max(cpu_bound_hours, gpu_bound_hours),
            "hours_at_busy_share": max(cpu_bound_hours / busy_fraction, gpu_bound_hours),
            "workers_per_scheduler": core_seconds / scheduler_seconds_per_field,
        },
        "gpu": gpu_figures,
    }


def project_full_field(measurements: ClusterMeasurements) -> dict[str, float]:
    """Return a full field's worker-seconds by stage: a fixed overhead plus a proportional cost."""
    main = measurements.main_round
    projected = {}
    for stage, seconds in main.stage_seconds.items():
        if not seconds:
            continue
        # Publishing has one overhead for the whole run, which is negligible for a survey.
        is_per_field = stage != "publish"
        overhead = measurements.overhead_round.stage_seconds.get(stage, 0)
        # If the overhead were most of the cost, the remainder would be dominated by noise.
        total_overhead = min(overhead * (main.field_count if is_per_field else 1), seconds / 2)
        field_overhead = total_overhead * (1 / main.field_count) if is_per_field else 0
        if stage in AREA_BOUND_STAGES:
            equivalent_fields = main.area
        else:
            equivalent_fields = main.galaxy_count / measurements.galaxies_per_field
        projected[stage] = field_overhead + (seconds - total_overhead) / equivalent_fields
    if gpu_seconds := measurements.model_seconds.get("gpu"):
        projected["infer"] = measurements.galaxies_per_field * gpu_seconds
    return projected


def _compare_gpu(
    measurements: ClusterMeasurements, core_seconds: float, gpu_seconds: float
) -> dict[str, float]:
    """Compare a full field's `gpu_seconds` of inference with `core_seconds` for the rest."""
    thread_count = measurements.main_round.thread_count
    galaxy_count = measurements.galaxies_per_field
    cpu_inference_seconds = galaxy_count * measurements.model_seconds["cpu"]
    cpu_only_seconds = core_seconds + cpu_inference_seconds
    return {
        "galaxies_per_second": galaxy_count / gpu_seconds,
        "keeps_up_with_workers": core_seconds / gpu_seconds,
        "replaces_workers": cpu_inference_seconds / gpu_seconds,
        "needed": thread_count * gpu_seconds / core_seconds,
        "hours_without": MAX_FIELDS * cpu_only_seconds / thread_count / SECONDS_PER_HOUR,
    }


def _compute_rates(timing: RoundTiming, seconds: float) -> dict[str, float]:
    return {
        "fields_per_hour": SECONDS_PER_HOUR * timing.field_count / seconds,
        "galaxies_per_second": timing.galaxy_count / seconds,
    }


def _compute_scaling(timings: list[RoundTiming]) -> list[dict[str, float]]:
    """Return each round's rates. Efficiency is per-thread throughput over the first round's."""
    throughputs = [
        timing.field_count / timing.wall_seconds / timing.thread_count for timing in timings
    ]
    return [
        {
            "workers": timing.worker_count,
            "fields": timing.field_count,
            "seconds": timing.wall_seconds,
            **_compute_rates(timing, timing.wall_seconds),
            "efficiency": throughput / throughputs[0],
        }
        for timing, throughput in zip(timings, throughputs, strict=True)
    ]
