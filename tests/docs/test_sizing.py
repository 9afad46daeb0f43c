"""The guide to sizing a cluster. A worker in this process, on the CPU, replaces the GPU worker."""

import json
from pathlib import Path

import pytest
import torch
from distributed import Worker

from splusdist.models import predictor
from tests.clusters import start_loopback_cluster

LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
SMALL_WORKLOAD_OPTIONS = "--workers 1 --size 1000 --fields-per-worker 1"


@pytest.fixture
def scheduler_address(monkeypatch):
    async def start_gpu_worker():
        return await Worker(
            cluster.scheduler_address, nthreads=1, resources={"GPU": 1}, **LOOPBACK_OPTIONS
        )

    monkeypatch.setattr(predictor, "select_device", lambda name: torch.device("cpu"))
    with start_loopback_cluster(1, resources={"CPU": 1}) as cluster:
        gpu_worker = cluster.sync(start_gpu_worker)
        yield cluster.scheduler_address
        cluster.sync(gpu_worker.close)


def test_guide_computes_cluster_size_that_meets_deadline(run_examples, scheduler_address):
    Path("small-batch.toml").write_text("infer_batch = 8")
    gpu_options = f"{SMALL_WORKLOAD_OPTIONS} --config small-batch.toml"
    result = run_examples(
        "docs/guides/sizing.md",
        {
            "-o laptop": f"-o laptop {SMALL_WORKLOAD_OPTIONS}",
            "splusdist benchmark --scheduler tcp://127.0.0.1:8786 --workers 2 -o rehearsal": "",
            "tcp://127.0.0.1:8786 --workers 2": f"{scheduler_address} {gpu_options}",
        },
    )
    assert "can save at most" in result.output and "One GPU keeps up with" in result.output
    assert "too few galaxies" in result.output
    laptop_report = json.loads(Path("laptop/benchmark.json").read_text())
    assert laptop_report["gpu"] is None and laptop_report["footprint"]["core_hours"] > 0
    assert laptop_report["cluster"]["untuned_workers"] == 0
    plan, footprint = result.namespace, result.namespace["report"]["footprint"]
    assert footprint["core_hours"] / plan["workers"] <= plan["hours"]
    assert 0 < footprint["gpu_hours"] / plan["gpus"] <= plan["hours"]
