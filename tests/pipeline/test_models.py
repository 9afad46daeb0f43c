"""Inference within a run: bundle selection, worker placement, and the resulting index."""

import csv
import json
import shutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Worker, get_worker

import splusdist
from splusdist.core.flags import Flag
from splusdist.dask_runtime import start
from splusdist.pipeline.patches import inference, tasks


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def infer(measure):
    return lambda *options, **inputs: measure("--until", "infer", *options, **inputs)


def test_changing_model_repeats_only_inference_and_indexing(
    infer, bundles, fields, output_directory
):
    result = infer("--model", bundles.classifier)
    assert result.status == 0 and "(ingest 2, measure 2, infer 2)" in result.out
    before = splusdist.open_run(output_directory).catalogue()
    assert {"p_round", "p_flat", "morph_class"} <= set(before.column_names)
    index = splusdist.open_index(output_directory / "index")
    assert (index.encoder["name"], index.dimension, len(index)) == ("sorter", 16, 8)

    # The field that is omitted from the inputs must get the new embeddings too.
    model_options = "--model", bundles.encoder, "--model", bundles.classifier
    assert "(infer 2)" in infer(*model_options, inputs=[fields / "SIM-0001_*"]).out
    assert splusdist.open_run(output_directory).catalogue() == before
    index = splusdist.open_index(output_directory / "index")
    assert (index.encoder["name"], index.dimension, len(index)) == ("narrow", 8, 8)

    result = infer("--model", bundles.encoder, "--model", bundles.other_encoder)
    assert result.status == 2 and "both encoders" in result.err
    result = infer(
        "--model", bundles.encoder, "-o", output_directory.with_name("r"), inputs=[fields / "*_R_*"]
    )
    assert result.status == 2 and f"{bundles.encoder} needs the bands g r" in result.err


def test_similar_matches_published_embeddings(infer, command, bundles, output_directory, tmp_path):
    infer("--model", bundles.classifier)
    embeddings = pq.read_table(output_directory / "embeddings").to_pydict()
    ids, vectors = np.array(embeddings["id"]), np.array(embeddings["embedding"])
    cosines = np.delete(vectors @ vectors[0], 0)

    rows = list(
        csv.DictReader(
            command("similar", output_directory, "--id", ids[0], "-k", 3).out.splitlines()
        )
    )
    assert [row["id"] for row in rows] == ids[1:][np.argsort(-cosines)[:3]].tolist()
    similarities = [float(row["similarity"]) for row in rows]
    assert similarities == pytest.approx(sorted(cosines)[:-4:-1], abs=2e-3)

    hits_path = tmp_path / "hits.parquet"
    command(
        "similar",
        output_directory,
        "--id",
        ids[0],
        "--where",
        "field = 'SIM-0002'",
        "-o",
        hits_path,
    )
    assert pq.read_table(hits_path)["field"].to_pylist() == ["SIM-0002"] * 4
    result = command("similar", output_directory, "--id", "unknown")
    assert result.status == 2 and "no galaxy with the id 'unknown'" in result.err


def test_default_model_needs_no_hub_and_no_cube(
    measure, infer, command, output_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("SPLUSDIST_WEIGHTS", str(tmp_path / "fields"))
    assert measure("--drop-cubes").status == 0
    catalogue = splusdist.open_run(output_directory).catalogue()
    assert len(catalogue) == 8 and "p_spiral" not in catalogue.column_names
    result = command("similar", output_directory, "--id", catalogue["id"][0])
    assert result.status == 2 and "has no embeddings" in result.err

    result = infer("--drop-cubes")
    assert result.status == 0 and "(infer 2)" in result.out
    run = splusdist.open_run(output_directory)
    assert run.catalogue(["vote_1_1"])["vote_1_1"].null_count < 8
    assert not list(output_directory.glob("patches/*/*.zarr"))

    first_id = catalogue["id"][0].as_py()
    vectors = run.embeddings(first_id)["embedding"]
    assert splusdist.open_index(output_directory / "index").search(vectors, 1)[1].tolist() == [
        [first_id]
    ]


def test_field_with_failed_inference_keeps_its_measurements(
    infer, bundles, output_directory, monkeypatch
):
    def fail_on_first_field(cube, *arguments, run_inference=inference.run_inference):
        if cube.field == "SIM-0001":
            raise OSError("injected fault")
        return run_inference(cube, *arguments)

    monkeypatch.setattr(inference, "run_inference", fail_on_first_field)
    assert infer("--model", bundles.classifier).status == 1
    run = splusdist.open_run(output_directory)
    failed_rows = run.catalogue(
        ["flags", "p_flat", "mag_r", "unclassified_reason"], "field = 'SIM-0001'"
    ).to_pylist()
    assert len(failed_rows) == len(run.index) == 4
    assert all(
        galaxy["flags"] & Flag.UNCLASSIFIED and galaxy["mag_r"] and not galaxy["p_flat"]
        for galaxy in failed_rows
    )
    assert all("has not run" in row["unclassified_reason"] for row in failed_rows)
    faults = json.loads((output_directory / "manifest.json").read_text())["faults"]
    assert faults == [{"field": "SIM-0001", "cause": "injected fault"}]


def test_run_outlives_its_bundle(infer, command, bundles, fields, output_directory, tmp_path):
    bundle = shutil.copytree(bundles.classifier, tmp_path / "bundle")
    assert infer("--model", bundle, inputs=[fields / "SIM-0001_*"]).status == 0
    shutil.rmtree(bundle)
    assert infer().status == 0
    run = splusdist.open_run(output_directory)
    assert len(run.index) == 8 and run.manifest.classifier.name == "sorter"
    assert run.find_bundle(run.manifest.classifier).startswith(str(output_directory))


def test_dust_map_repeats_only_inference(infer, output_directory, write_dust_map, tmp_path):
    def read_embeddings():
        return np.array(splusdist.open_run(output_directory).embeddings()["embedding"].to_pylist())

    assert infer().status == 0
    observed = read_embeddings()
    write_dust_map(tmp_path / "dust.fits", 0.5)
    assert "(infer 2)" in infer("--dust-map", tmp_path / "dust.fits").out
    assert (observed * read_embeddings()).sum(1).max() < 0.99


def test_failed_inference_does_not_mix_dust_corrections(
    infer, output_directory, write_dust_map, tmp_path, monkeypatch
):
    def fail_on_first_field(stamps, galaxies, *arguments, run_inference=inference.run_inference):
        if galaxies["id"][0].as_py().startswith("SIM-0001"):
            raise OSError("injected fault")
        return run_inference(stamps, galaxies, *arguments)

    infer()
    write_dust_map(tmp_path / "dust.fits", 0.5)
    monkeypatch.setattr(inference, "run_inference", fail_on_first_field)
    result = infer("--dust-map", tmp_path / "dust.fits")
    assert result.status == 2 and "earlier dust maps" in result.err
    assert splusdist.open_run(output_directory).manifest.version == 1


class FakeCudaWorker:
    """Takes the arguments of dask_cuda.CUDAWorker, and starts a CPU worker with its resources."""

    def __init__(self, scheduler, host, resources, dashboard, dashboard_address, silence_logs):
        name, amount = resources.split("=")
        self.worker = Worker(scheduler, host=host, nthreads=1, resources={name: float(amount)})

    def __await__(self):
        return self.worker.__await__()

    async def close(self):
        await self.worker.close()


def test_only_inference_runs_on_gpu_workers(
    command, bundles, fields, output_directory, monkeypatch
):
    fake_module = ModuleType("dask_cuda")
    fake_module.__spec__, fake_module.CUDAWorker = ModuleSpec("dask_cuda", None), FakeCudaWorker
    monkeypatch.setitem(sys.modules, "dask_cuda", fake_module)
    monkeypatch.setattr(start, "device_get_count", lambda: 1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    calls = []

    # Only the fake GPU worker runs in this process, so only its tasks are recorded.
    def infer_on_cpu(cube, galaxies, model, device, run_inference=inference.run_inference):
        calls.append((device, *get_worker().state.total_resources))
        return run_inference(cube, galaxies, model, "cpu")

    monkeypatch.setattr(inference, "run_inference", infer_on_cpu)
    monkeypatch.setattr(tasks, "measure_candidates", lambda *args: calls.append("measured"))
    arguments = [fields, "--zero-points", fields / "zero_points.csv", "--model", bundles.classifier]
    result = command("run", *arguments, "-o", output_directory, "--workers", 1)
    assert result.status == 0 and "1 GPU(s)" in result.err
    assert calls == [("cuda:0", "GPU")] * 2


def test_requesting_unavailable_gpu_is_an_error(
    infer, command, bundles, fields, output_directory, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    local_result = command("run", fields, "--device", "cuda", "-o", output_directory)
    assert (
        local_result.status == 2
        and "a GPU was asked for" in local_result.err
        and not output_directory.exists()
    )
    remote_result = infer("--device", "cuda", "--model", bundles.classifier)
    assert remote_result.status == 2 and "no worker of the cluster has one" in remote_result.err
