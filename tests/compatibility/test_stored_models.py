"""Bundles written by a release give the same predictions, and its checkpoints resume."""

import json
import re

import numpy as np
import pyarrow.feather as feather
import pytest
import safetensors.numpy

import splusdist
from splusdist.explore.gradcam import RunExplainer
from splusdist.models.bundle import read_config
from splusdist.stores.cubes.cube import Box
from tests.compatibility.helpers import read_csv, read_json, run_command

# Networks compute in bfloat16 or float32, depending on the CPU.
PREDICTION_TOLERANCE = 0.02


def assert_predictions_close(actual, expected, column_names):
    assert actual["id"].to_pylist() == expected["id"].to_pylist()
    for name in column_names:
        assert actual[name].to_pylist() == pytest.approx(
            expected[name].to_pylist(), abs=PREDICTION_TOLERANCE
        ), name


@pytest.mark.parametrize("architecture", ["resnet18", "convnext_pico"])
def test_adapter_bundle_gives_same_predictions(architecture, extract_fixture, tmp_path):
    bundles = extract_fixture("bundles")
    expected = read_csv(bundles / f"expected/{architecture}.csv").sort_by("id")
    query_id = expected.sort_by([("similarity", "descending")])["id"][0].as_py()
    run_command(
        *("classify", bundles / "pictures", "--model", bundles / architecture, "--device", "cpu"),
        *("--like", query_id, "-o", tmp_path / "predictions.csv"),
    )
    actual = read_csv(tmp_path / "predictions.csv").sort_by("id")
    assert_predictions_close(actual, expected, ["p_disc", "p_round", "similarity"])


def test_perceptron_bundle_gives_same_predictions_on_stored_measurements(extract_fixture):
    directory, bundle = extract_fixture("targets"), extract_fixture("bundles") / "perceptron"
    # Another threshold changes the model key, so the stored predictions are not reused.
    (bundle / "model.json").write_text(
        json.dumps(read_json(bundle / "model.json") | {"threshold": 0.123})
    )

    run_command("run", "-o", directory / "run", "--model", bundle, "--workers", 1)

    expected = feather.read_table(directory / "expected/catalogue.arrow")
    run = splusdist.open_run(directory / "run")
    assert_predictions_close(run.rows(expected["id"].to_pylist()), expected, ["p_disc", "p_round"])
    embeddings = read_json(directory / "expected/values.json")["embeddings"]
    np.testing.assert_allclose(
        run.index.vectors(list(embeddings)), list(embeddings.values()), atol=PREDICTION_TOLERANCE
    )


def test_checkpoint_resumes(extract_fixture):
    directory = extract_fixture("checkpoint")
    bundle = directory / "interrupted"

    process = run_command(
        *("train", "classifier", extract_fixture("detection") / "run", "-o", bundle),
        *("--labels", extract_fixture("inputs") / "labels.csv"),
        *read_json(directory / "options.json"),
    )

    # The same seed gives the same weights after a restart, so only the log shows the resumption.
    logged_epochs = [int(epoch) for epoch in re.findall(r"epoch (\d+)", process.stderr, re.I)]
    assert min(logged_epochs) > 1
    actual = safetensors.numpy.load_file(bundle / "weights.safetensors")
    expected = safetensors.numpy.load_file(directory / "expected/weights.safetensors")
    for name in [name for name in expected if name.startswith("encoder.")]:
        np.testing.assert_allclose(actual[name], expected[name], atol=0.005, err_msg=name)


def test_run_searches_by_image_and_draws_heat_maps_with_its_own_default_model(
    extract_fixture, tmp_path
):
    run_directory = extract_fixture("detection") / "run"
    run = splusdist.open_run(run_directory)
    assert run.manifest.classifier.key != read_config(None).key
    columns = ["id", "patch", "x", "y", "mag_r"]
    galaxy = run.catalogue(columns, "morph_class IS NOT NULL").sort_by("mag_r").to_pylist()[0]

    run.save_stamps(tmp_path / "stamps", [galaxy["id"]], bands=["g", "r", "i"])
    run_command("similar", run_directory, "--image", tmp_path / "stamps", "-o", tmp_path / "a.csv")
    assert read_csv(tmp_path / "a.csv")["id"][0].as_py() == galaxy["id"]

    x, y = round(galaxy["x"]), round(galaxy["y"])
    cube, box = run.open_modelled_cube(galaxy["patch"]), Box(y - 16, y + 16, x - 16, x + 16)
    assert RunExplainer(run).compute_heat_map(galaxy["id"], cube, box).max() > 0.5


def test_run_keeps_its_default_model_until_another_is_requested(extract_fixture):
    run_directory = extract_fixture("detection") / "run"
    released_key = splusdist.open_run(run_directory).manifest.classifier.key
    run_command("run", "-o", run_directory, "--workers", 1)
    assert splusdist.open_run(run_directory).manifest.classifier.key == released_key

    run_command("run", "-o", run_directory, "--workers", 1, "--model", "default")
    assert splusdist.open_run(run_directory).count("vote_1_1 IS NOT NULL") > 0
