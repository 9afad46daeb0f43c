"""Training on a run's galaxies, and the same input in training, `run` and `classify`."""

import csv

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

from splusdist.cli.main import main
from splusdist.models import bundle, predictor
from splusdist.models.preprocessing import preprocess_batch
from splusdist.query.run import open_run
from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE, simulate_fields
from splusdist.stages.infer import run_inference
from splusdist.training import sources
from splusdist.training.settings import CLASSIFIER_PRESETS, ENCODER_PRESET


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    simulate_fields(str(run_directory / "fits"), size=640, galaxies=25, stars=8)
    truth = pq.read_table(run_directory / "fits" / TRUTH_FILE)
    label = pc.if_else(pc.equal(truth["kind"], "elliptical"), "early", "spiral")
    labels = truth.select(["ra", "dec"]).append_column("label", label)
    pq.write_table(labels.filter(pc.less(truth["mag_r"], 18.5)), run_directory / "labels.parquet")
    argv = [
        "run",
        run_directory / "fits",
        "--zero-points",
        run_directory / "fits" / ZERO_POINTS_FILE,
        "--workers",
        1,
    ]
    argv += [
        "--targets",
        run_directory / "fits" / TRUTH_FILE,
        "--until",
        "measure",
        "-o",
        run_directory / "out",
    ]
    assert main([str(argument) for argument in argv]) == 0
    return run_directory


def select_truth_rows(run_directory, kind):
    truth = pq.read_table(run_directory / "fits" / TRUTH_FILE).sort_by("mag_r")
    return truth.filter(pc.field("kind") == kind)


def test_stars_are_unclassified(run_directory):
    ((cube, stars),) = open_run(run_directory / "out").iterate_by_cube(
        select_truth_rows(run_directory, "star")["id"].to_pylist()
    )
    assert run_inference(cube, stars, None, "cpu")["morph_class"].null_count == 8


def test_morphometry_classifier_trains_and_predicts_on_run(run_directory, tmp_path):
    argv = [
        "train",
        "classifier",
        run_directory / "out",
        "--labels",
        run_directory / "labels.parquet",
    ]
    argv += ["--preset", "morphometry", "--set", "folds=2", "--epochs", 20, "-o", tmp_path]
    assert main([str(argument) for argument in [*argv, "--where", "id <= 'SIM-0001.000025'"]]) == 0
    config = bundle.validate_bundle(str(tmp_path))
    assert np.mean([fold["auc"] for fold in config.metrics["validation"]]) > 0.75
    assert 18 < config.limits.faintest < 18.8 and "gini_j0660" in config.preprocessing.columns
    with (tmp_path / "samples.csv").open() as file:
        assert {row["sample"] for row in csv.DictReader(file)} == {"labelled", "blind"}
    brightest_id = select_truth_rows(run_directory, "spiral")["id"][0].as_py()
    ((cube, galaxy),) = open_run(run_directory / "out").iterate_by_cube([brightest_id])
    assert run_inference(cube, galaxy, str(tmp_path), "cpu")["morph_class"].to_pylist() == [
        "spiral"
    ]


@pytest.mark.parametrize(
    "settings",
    [
        CLASSIFIER_PRESETS["default"],
        CLASSIFIER_PRESETS["galaxy_zoo"],
        CLASSIFIER_PRESETS["E"].replace_values(size=32),
        ENCODER_PRESET.replace_values(size=32),
    ],
    ids=lambda settings: settings.rendering,
)
def test_training_run_and_classify_use_same_input_tensor(
    run_directory, make_bundle, monkeypatch, tmp_path, settings
):
    """The whole field serves as a FITS stamp, centred on the galaxy by `get_stamp_centre`."""
    preprocessing, network_inputs = settings.build_preprocessing(), []
    bundle_url, target = (
        make_bundle(preprocessing),
        select_truth_rows(run_directory, "spiral").slice(0, 1).to_pylist()[0],
    )
    centre = np.array([target["x"], target["y"]])
    monkeypatch.setattr("splusdist.stages.standalone_images.get_stamp_centre", lambda patch: centre)
    monkeypatch.setattr(
        predictor,
        "preprocess_batch",
        lambda *args: network_inputs.append(preprocess_batch(*args)) or network_inputs[-1],
    )

    (example,) = sources.open_run_source(str(run_directory / "out"), None).load_examples(
        [target["id"]], preprocessing
    )
    run_inference(
        *next(open_run(run_directory / "out").iterate_by_cube([target["id"]])), bundle_url, "cpu"
    )
    images = [
        str(run_directory / "fits"),
        "--zero-points",
        str(run_directory / "fits" / ZERO_POINTS_FILE),
    ]
    assert main(["classify", *images, "--model", bundle_url, "-o", str(tmp_path / "out.csv")]) == 0
    stamps = sources.open_image_source(images[:1], images[2])
    (stamp_example,) = stamps.load_examples(stamps.galaxies.ids, preprocessing)

    expected = preprocess_batch(torch.from_numpy(example.stamp[None]), preprocessing)[0]
    assert len(network_inputs) == 2 and expected.std() > 0
    for tensor in (
        network_inputs[0][0],
        network_inputs[1][0],
        preprocess_batch(torch.from_numpy(stamp_example.stamp[None]), preprocessing)[0],
    ):
        assert torch.allclose(tensor, expected, rtol=0, atol=1e-5)
