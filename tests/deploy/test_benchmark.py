import json
import time
from collections import Counter

import pytest
from astropy.io import fits
from distributed import Worker, get_worker

from splusdist.core.settings import Settings
from splusdist.diagnostics.benchmark import pinned_pool, probes, rounds
from splusdist.diagnostics.benchmark.fields import simulate_workload
from splusdist.diagnostics.benchmark.figures import ClusterMeasurements, RoundTiming, build_report
from splusdist.diagnostics.benchmark.summary import format_summary
from splusdist.pipeline.patches import inference, tasks
from splusdist.storage.directory import Directory
from tests.clusters import wait_until


def make_round(worker_count, field_count, seconds, area_fraction=0.1, galaxy_count=50):
    """Return a round on fields that would cost 20, 10, 60 and 40 s if full, with 1,000 galaxies."""
    field_seconds = {
        "ingest": 0.5 + 19.5 * area_fraction,
        "detect": 10 * area_fraction,
        "measure": 1 + 0.059 * galaxy_count,
        "infer": 0.04 * galaxy_count,
    }
    stages = {stage: field_count * cost for stage, cost in field_seconds.items()}
    totals = field_count, field_count * area_fraction, field_count * galaxy_count
    return RoundTiming(
        worker_count,
        worker_count,
        *totals,
        seconds,
        stages,
        worker_cpu_seconds=100,
        scheduler_cpu_seconds=0.2,
    )


def make_measurements(gpu_count=0, is_simulated=True, **model_seconds):
    main, blank = make_round(4, 8, 30), make_round(1, 1, 2, area_fraction=0, galaxy_count=0)
    strong, weak = [make_round(1, 8, 96), main], [make_round(1, 2, 27), main]
    return ClusterMeasurements(
        is_simulated, 1, gpu_count, 0, 9.0, 10**9, None, model_seconds, blank, strong, weak
    )


def list_full_field_seconds(report):
    return [stage["full_field_seconds"] for stage in report["stages"].values()]


def test_report_matches_analytic_values():
    report = build_report(make_measurements())
    assert list_full_field_seconds(report) == pytest.approx([20, 10, 60, 40])
    assert report["footprint"]["core_hours"] == pytest.approx(4700 * 130 / 3600)
    assert report["footprint"]["hours"] == pytest.approx(4700 * 130 / 3600 / 4)
    assert report["footprint"]["workers_per_scheduler"] == pytest.approx(130 / (0.2 / 8))
    assert report["total"]["fields_per_hour"] == pytest.approx(960)
    assert report["total"]["busy_share"] == pytest.approx(8 * 9.4 / 120)
    assert report["cpu_seconds"]["scheduler_share"] == pytest.approx(0.002)
    assert [timing["efficiency"] for timing in report["strong_scaling"]] == pytest.approx([1, 0.8])
    assert [timing["efficiency"] for timing in report["weak_scaling"]] == pytest.approx([1, 0.9])
    assert "can save at most 31% of the time" in "".join(format_summary(report))
    assert "Warning" not in "".join(format_summary(report))


def test_user_fields_are_projected_with_their_galaxy_density():
    report = build_report(make_measurements(is_simulated=False))
    assert report["footprint"]["galaxies_per_field"] == pytest.approx(500)
    assert list_full_field_seconds(report) == pytest.approx([20, 10, 1 + 0.059 * 500, 20])


def test_gpu_hours_are_separate_from_core_hours_and_can_bound_duration():
    fast_report = build_report(make_measurements(gpu_count=1, cpu=0.04, gpu=0.002))
    assert fast_report["footprint"]["core_hours"] == pytest.approx(4700 * 90 / 3600)
    assert [line.strip() for line in format_summary(fast_report)[-5:-1]] == [
        "One GPU keeps up with 45 CPU workers",
        "When busy, it does the work of 20 more",
        "This cluster keeps its GPU(s) busy 9% of the time",
        "With --device cpu the survey would take 42 hours, not 29",
    ]
    slow_report = build_report(make_measurements(gpu_count=1, cpu=0.04, gpu=0.1))
    assert slow_report["footprint"]["hours"] == pytest.approx(4700 * 100 / 3600)
    assert "would wait: they need 5 GPUs" in "".join(format_summary(slow_report))
    assert build_report(make_measurements(gpu_count=1, cpu=0.2))["gpu"][
        "replaces_workers"
    ] == pytest.approx(5)


def test_field_copies_have_distinct_names_and_identical_pixels(tmp_path):
    workload = simulate_workload(Directory(str(tmp_path)), Settings(), 2, 2, size=128)
    assert workload.area == 4 * 128**2 / 11000**2
    assert len({field.field for field in workload.fields}) == 4
    first, second, third, _ = (fits.getdata(field.files[0].url) for field in workload.fields)
    assert (first == third).all() and (first != second).any()


@pytest.fixture
def benchmark(command, empty_cluster, small_job, tmp_path):
    empty_cluster.scale(2)
    empty_cluster.wait_for_workers(2)
    common_options = ["-o", tmp_path / "report", "--scheduler", empty_cluster.scheduler_address]
    return lambda *arguments: command("benchmark", *small_job, *common_options, *arguments)


def test_user_cluster_is_measured_and_left_unchanged(
    benchmark, empty_cluster, tmp_path, monkeypatch
):
    async def start_gpu_worker():
        loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        return await Worker(scheduler.address, nthreads=1, resources={"GPU": 1}, **loopback_options)

    def record_measuring_worker(*args, original=tasks.measure_candidates, **options):
        addresses_by_round[-1].add(get_worker().address)
        return original(*args, **options)

    def record_round(
        self, workload, worker_count, output_directory, original=rounds._RoundTimer.run_round
    ):
        addresses_by_round.append(set())
        worker_counts.append(worker_count)
        return original(self, workload, worker_count, output_directory)

    def infer_on_cpu(
        cube, galaxies, model, device, *args, original=inference.run_inference, **options
    ):
        devices[device, get_worker().address] += 1
        return original(cube, galaxies, model, "cpu", *args, **options)

    scheduler, addresses_by_round, worker_counts, devices = (
        empty_cluster.scheduler,
        [],
        [],
        Counter(),
    )
    gpu = empty_cluster.sync(start_gpu_worker)
    before = set(scheduler.workers), set(scheduler.plugins)
    monkeypatch.setattr(tasks, "measure_candidates", record_measuring_worker)
    monkeypatch.setattr(rounds._RoundTimer, "run_round", record_round)
    monkeypatch.setattr(inference, "run_inference", infer_on_cpu)
    monkeypatch.delenv("MALLOC_ARENA_MAX", raising=False)
    monkeypatch.setattr(rounds, "INFER_BATCH_SIZES", {"cpu": 4, "cuda:0": 8})
    try:
        result = benchmark("--until", "infer")
        assert result.status == 0, result.err
        assert (set(scheduler.workers), set(scheduler.plugins)) == before
        wait_until(lambda: not scheduler.tasks)
    finally:
        empty_cluster.sync(gpu.close)

    assert worker_counts[-3:] == [2, 1, 1] and [
        len(addresses) for addresses in addresses_by_round[-3:]
    ] == [2, 1, 1]
    cpus = set().union(*addresses_by_round)
    assert gpu.address not in cpus
    assert set(devices) == {("cuda:0", gpu.address), *(("cpu", address) for address in cpus)}
    files = {path.name: path for path in (tmp_path / "report").iterdir()}
    assert sorted(files) == ["benchmark.json", "benchmark.png", "dask-report.html"]
    assert files["benchmark.png"].read_bytes().startswith(b"\x89PNG")
    assert "ingest" in files["dask-report.html"].read_text()
    report = json.loads(files["benchmark.json"].read_text())
    expected_cluster = {"workers": 2, "threads": 2, "gpus": 1, "hosts": 1}
    assert (
        report["cluster"] == expected_cluster | {"untuned_workers": 2}
        and "worker.env" in result.out
    )
    assert report["input"]["fields"] == 2 and report["input"]["galaxies"] >= 6
    assert {"ingest", "detect", "measure", "infer"} <= set(report["stages"])
    assert [(timing["workers"], timing["fields"]) for timing in report["strong_scaling"]] == [
        (1, 2),
        (2, 2),
    ]
    assert [(timing["workers"], timing["fields"]) for timing in report["weak_scaling"]] == [
        (1, 1),
        (2, 2),
    ]
    assert report["peak_memory_bytes"]["worker"] > 1e8 and "One GPU keeps up" in result.out

    original_content = files["benchmark.json"].read_text()
    result = benchmark()
    assert result.status == 2 and "exists" in result.err
    assert files["benchmark.json"].read_text() == original_content


def test_worker_loss_aborts_benchmark_and_late_write_is_removed(
    benchmark, empty_cluster, tmp_path, monkeypatch
):
    def close_other_worker_and_write_late():
        first, second = sorted(empty_cluster.workers.values(), key=lambda worker: worker.address)
        if get_worker() is first:
            empty_cluster.sync(second.close, executor_wait=False)
            wait_until(lambda: not empty_cluster.scheduler.tasks)
            time.sleep(0.5)
            (scratch / "warm-up").mkdir(parents=True, exist_ok=True)
            late_writes.append(True)
        else:
            time.sleep(1)

    def load_kernels():
        nonlocal scratch
        (scratch,) = (tmp_path / "report").iterdir()
        close_other_worker_and_write_late()

    scratch, late_writes = None, []
    monkeypatch.setattr(pinned_pool, "RESULT_POLL_SECONDS", 0.1)
    monkeypatch.setattr(probes, "ensure_kernels_compiled", load_kernels)
    monkeypatch.setattr(probes, "compile_kernels", lambda: None)
    result = benchmark()
    assert result.status == 2 and "left, which invalidates the timings" in result.err
    assert late_writes and not any(tmp_path.iterdir())


def test_waiting_for_too_few_workers_times_out(benchmark, empty_cluster, tmp_path):
    result = benchmark("--workers", 3, "--worker-wait", 0.005)
    assert result.status == 2 and "2 of 3 CPU worker(s)" in result.err
    for worker in empty_cluster.scheduler.workers.values():  # as when GPU jobs start first
        worker.resources["GPU"] = 1
    assert "0 of 1 CPU worker(s) and 2 GPU(s)" in benchmark("--worker-wait", 0.005).err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--size", 10], "--size"),
        (["--size", 20000], "--size"),
        (["--fields-per-worker", 0], "at least 1"),
        (["--workers", 0], "workers"),
        (["--zero-points", "zp.csv"], "no INPUT"),
        (["absent"], "absent"),
        (["--config", "deep.toml"], "mag_limit"),
    ],
)
def test_invalid_options_are_rejected(command, tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deep.toml").write_text("mag_limit = 21.0")
    result = command("benchmark", *arguments)
    assert result.status == 2 and expected_message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["deep.toml"]
