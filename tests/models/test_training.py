import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.special import softmax
from scipy.stats import mannwhitneyu

from splusdist.cli.main import main
from splusdist.core.errors import InputError
from splusdist.models import bundle
from splusdist.training import loop, metrics, studies
from splusdist.training.settings import CLASSIFIER_PRESETS, ENCODER_PRESET
from splusdist.training.splits import compute_test_mask, split_folds
from splusdist.training.supervised import compute_class_weights


def run_train(model_type, rgb_directory, output_directory, *options, **settings):
    changes = [
        argument for key, value in settings.items() for argument in ("--set", f"{key}={value}")
    ]
    argv = [
        "train",
        model_type,
        "--images",
        rgb_directory,
        "-o",
        output_directory,
        *options,
        *changes,
    ]
    return main([str(argument) for argument in argv])


def train_small_classifier(rgb_directory, output_directory, *options, **settings):
    defaults = {"architecture": "convnext_pico", "size": 32, "rank": 8}
    settings = defaults | {"epochs": 3, "folds": 4, "batch": 8} | settings
    labels = "--labels", rgb_directory / "labels.csv", "--preset", "convnext"
    return run_train("classifier", rgb_directory, output_directory, *labels, *options, **settings)


@pytest.fixture(scope="module")
def trained_bundle(rgb_directory, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("training") / "model"
    assert train_small_classifier(rgb_directory, output_directory) == 0
    return output_directory


def test_classifier_learns_and_writes_complete_bundle(trained_bundle):
    config = bundle.validate_bundle(str(trained_bundle))
    assert config.classes == ("early", "spiral") and config.base and config.threshold == 0.5
    assert config.metrics["validation"][0]["auc"] == 1
    assert config.metrics["test"]["accuracy"] >= 0.8
    files = {"model.json", "weights.safetensors", "README.md", "report.png"}
    assert {path.name for path in trained_bundle.iterdir()} == files
    assert "equally common" in (trained_bundle / "README.md").read_text()


def test_default_preset_learns(rgb_directory, tmp_path):
    options = "--labels", rgb_directory / "labels.csv", "--epochs", 3
    assert (
        run_train(
            "classifier", rgb_directory, tmp_path, *options, size=32, folds=4, batch=4, rank=8
        )
        == 0
    )
    assert bundle.read_config(str(tmp_path)).metrics["validation"][0]["auc"] == 1


def test_interrupted_training_resumes_to_same_weights(
    rgb_directory, trained_bundle, tmp_path, monkeypatch, capsys
):
    epochs, run_epoch = [], loop.run_epoch

    def interrupt_once(task, optimiser, rows, epoch, advance_progress):
        epochs.append(epoch)
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        return run_epoch(task, optimiser, rows, epoch, advance_progress)

    monkeypatch.setattr(loop, "run_epoch", interrupt_once)
    assert train_small_classifier(rgb_directory, tmp_path) == 130
    assert train_small_classifier(rgb_directory, tmp_path, "--seed", 1) == 2
    assert "other galaxies, labels or settings" in capsys.readouterr().err
    assert train_small_classifier(rgb_directory, tmp_path) == 0
    assert epochs == [0, 1, 2, 2]
    assert bundle.read_config(str(tmp_path)).key == bundle.read_config(str(trained_bundle)).key


def test_test_split_does_not_affect_model(rgb_directory, trained_bundle, tmp_path):
    copied_directory = shutil.copytree(rgb_directory, tmp_path / "pictures")
    paths = sorted(copied_directory.glob("*.png"))
    for path, is_test in zip(
        paths, compute_test_mask([path.stem for path in paths], 20), strict=True
    ):
        if is_test:
            shutil.copy(rgb_directory / paths[0].name, path)
    assert train_small_classifier(copied_directory, tmp_path / "out") == 0
    first, second = (
        bundle.read_config(str(output_directory))
        for output_directory in (trained_bundle, tmp_path / "out")
    )
    assert first.key == second.key and first.metrics["test"] != second.metrics["test"]


def test_paper_preset_scores_every_fold_of_three_classes(rgb_directory, tmp_path):
    labels = tmp_path / "labels.csv"
    rows = [
        f"{path.stem};Type {index % 3}"
        for index, path in enumerate(sorted(rgb_directory.glob("*.png")))
    ]
    labels.write_text("ID;Label\n" + "\n".join(rows))
    options = "--labels", labels, "--preset", "B"
    small_settings = {"size": 32, "field": 32, "epochs": 1, "folds": 2}
    assert run_train("classifier", rgb_directory, tmp_path / "out", *options, **small_settings) == 0
    config = bundle.validate_bundle(str(tmp_path / "out"))
    assert config.classes == ("type_0", "type_1", "type_2") and config.dimension == 1408
    assert [fold["galaxies"] for fold in config.metrics["validation"]] == [20, 20]


def test_encoder_is_tuned_evaluated_and_ablated(rgb_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "ABLATIONS", (("crop", "jitter"),))
    options = "--labels", rgb_directory / "labels.csv", "--hold-out", "Cluster=b", "--supervised"
    options += "--ablate", "--tune", "temperature=0.05,0.5"
    small_settings = {
        "architecture": "resnet18",
        "bands": "g,r,i",
        "size": 16,
        "field": 32,
        "folds": 2,
    }
    assert run_train("encoder", rgb_directory, tmp_path, *options, epochs=1, **small_settings) == 0
    config = bundle.validate_bundle(str(tmp_path))
    assert config.classes == () and config.dimension == 512
    assert config.training["galaxies"] == {"galaxies without labels": 30}
    tuning = config.metrics["tuning"]
    assert len(tuning) == 2
    assert config.training["settings"]["temperature"] == tuning[0]["temperature"]
    assert config.metrics["evaluation"][0]["auc"] > 0.9 and len(config.metrics["evaluation"]) == 4
    assert config.metrics["ablation"][0]["without"] == "crop and jitter"


def test_near_constant_component_does_not_dominate_linear_probe():
    torch.manual_seed(0)
    labels, is_test = np.arange(80) % 2, np.arange(80) >= 40
    embedding = 1 + 0.01 * torch.randn(80, 8)
    embedding[:, 0] += 0.1 * torch.from_numpy(labels)
    embedding[:, 1] = torch.rand(80) * torch.where(torch.from_numpy(is_test), 1e-3, 1e-7)
    task = Mock()
    task.eval().compute_outputs = lambda rows: Mock(embedding=embedding[rows])
    assert (
        studies.EncoderEvaluation(("a", "b"), labels, is_test).score_linear_probe(task)["auc"] == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--set", "epoch=3"), "epoch"),
        (("--set", "epochs"), "KEY=VALUE"),
        (("--set", "bands=u,g,r"), "g, r and i"),
        (("--set", "pretrained=false"), "requires pretrained=true"),
        (("--preset", "E"), "use FITS images"),
        (("--set", "folds=30"), "in all 30 folds"),
        (("--subclass", "colour"), "'colour'"),
        (("-o", "s3://bucket/model"), "not a URL"),
        (("--device", "cuda:99"), "cuda:99"),
    ],
)
def test_invalid_option_exits_with_message(rgb_directory, tmp_path, capsys, options, message):
    assert (
        run_train(
            "classifier",
            rgb_directory,
            tmp_path,
            "--labels",
            rgb_directory / "labels.csv",
            *options,
        )
        == 2
    )
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_existing_directory_is_not_overwritten(rgb_directory, trained_bundle, capsys):
    original_config = (trained_bundle / "model.json").read_text()
    assert (
        train_small_classifier(rgb_directory, trained_bundle)
        == train_small_classifier(rgb_directory, rgb_directory)
        == 2
    )
    assert "already contains a model" in capsys.readouterr().err
    assert json.loads(original_config) == json.loads((trained_bundle / "model.json").read_text())


def test_presets_match_papers():
    assert [len(CLASSIFIER_PRESETS[name].bands) for name in "ABCDE"] == [3, 3, 5, 8, 12]
    assert [name for name in "ABCDE" if CLASSIFIER_PRESETS[name].pretrained] == ["B"]
    assert loop.compute_learning_rate(0, ENCODER_PRESET) == 1e-4 and loop.compute_learning_rate(
        1, ENCODER_PRESET
    ) == pytest.approx(1e-4 / 50)
    assert compute_class_weights(np.repeat([0, 1], [29, 71]), 2) == pytest.approx(
        [100 / 58, 100 / 142]
    )
    with pytest.raises(InputError, match="batch cannot be tuned"):
        studies.expand_grid(ENCODER_PRESET, {"batch": [1, 2]})


def test_best_epoch_weights_are_stored(rgb_directory, tmp_path, monkeypatch):
    losses, weights_by_epoch = iter([0.5, 0.1, 0.3]), []

    def score_validation_set(task):
        weights_by_epoch.append(task.network.embed.weight.half())
        return {"validation_loss": next(losses), "validation_accuracy": 1.0}

    monkeypatch.setattr(
        "splusdist.training.supervised.SupervisedTask.score_validation_set", score_validation_set
    )
    assert (
        train_small_classifier(rgb_directory, tmp_path, keep="best", threshold="none", batch=32)
        == 0
    )
    stored = load_file(tmp_path / bundle.WEIGHTS_FILE)["embed.weight"]
    assert [torch.equal(stored, weight) for weight in weights_by_epoch] == [False, True, False]
    assert bundle.read_config(str(tmp_path)).training["epoch"] == 2


def test_test_split_is_stable():
    assert np.flatnonzero(compute_test_mask(map(str, range(20)), 20)).tolist() == [1, 3, 4, 11, 13]


@given(st.lists(st.integers(0, 2), min_size=5, max_size=60), st.integers(2, 5))
def test_folds_partition_rows_and_are_stratified(strata, fold_count):
    rows, strata = np.arange(len(strata)), np.array(strata)
    folds = split_folds(rows, strata, fold_count, seed=0)
    assert sorted(np.concatenate([validation for _, validation in folds])) == list(rows)
    assert all(sorted(np.concatenate(fold)) == list(rows) for fold in folds)
    class_counts = [np.bincount(strata[validation], minlength=3) for _, validation in folds]
    assert np.ptp(class_counts, axis=0).max() <= 1


@given(*[st.lists(st.integers(1, 9), min_size=1, max_size=20)] * 2)
def test_auc_matches_mann_whitney_and_best_threshold_is_optimal(positives, negatives):
    scores = np.r_[positives, negatives] / 10
    is_positive = np.arange(len(scores)) < len(positives)
    curves = metrics.compute_curves(scores, is_positive)
    pair_count = len(positives) * len(negatives)
    assert curves.auc == pytest.approx(mannwhitneyu(positives, negatives).statistic / pair_count)

    def compute_corner_distance(threshold):
        return np.hypot(
            (scores[~is_positive] > threshold).mean(), (scores[is_positive] <= threshold).mean()
        )

    assert (
        compute_corner_distance(curves.best_threshold)
        <= min(map(compute_corner_distance, np.linspace(0, 1, 21))) + 1e-9
    )


def test_temperature_scaling_corrects_overconfidence():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (5000, 3))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(1)
    assert metrics.fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.06)
    errors = [
        metrics.compute_calibration_error(labels, softmax(scale * logits, axis=1))
        for scale in (1, 3)
    ]
    assert errors[0] < 0.02 < 0.1 < errors[1]
