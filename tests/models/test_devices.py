"""Detect tensors left on the CPU, which would fail on a GPU, with torch's `meta` device."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from rich.progress import Progress
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from splusdist.models import bundle, predictor
from splusdist.training.contrastive import ContrastiveTask
from splusdist.training.examples import TrainingExample, write_dataset
from splusdist.training.settings import CLASSIFIER_PRESETS, ENCODER_PRESET
from splusdist.training.supervised import SupervisedTargets, SupervisedTask
from splusdist.training.task import TrainingContext, build_model_config

HEADS = bundle.read_config(None).heads
META_DEVICE = torch.device("meta")
CROSS_DEVICE_OPERATORS = {"copy_", "index"}  # these accept CPU tensors on a GPU too


class SingleDeviceMode(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [
            leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf) and leaf.ndim
        ]
        if function.overloadpacket.__name__ not in CROSS_DEVICE_OPERATORS:
            assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def disable_autocast(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())


def test_mixed_devices_are_detected():
    with SingleDeviceMode(), pytest.raises(AssertionError, match="mm"):
        torch.ones(2, 2, device=META_DEVICE) @ torch.ones(2, 2)


@pytest.mark.parametrize(
    "settings",
    [
        CLASSIFIER_PRESETS["convnext"].replace_values(architecture="convnext_pico", size=32),
        CLASSIFIER_PRESETS["galaxy_zoo"].replace_values(size=32),
        CLASSIFIER_PRESETS["A"].replace_values(architecture="resnet18", size=32),
        ENCODER_PRESET.replace_values(architecture="resnet18", size=32, bands=["g", "r", "i"]),
    ],
    ids=lambda settings: settings.rendering,
)
def test_training_step_uses_one_device(settings, tmp_path):
    stamps, rows = torch.rand(4, 3, 32, 32), np.arange(4)
    dataset = write_dataset(
        (TrainingExample("", stamp.numpy(), scale_arcsec=0.3) for stamp in stamps),
        tmp_path / "stamps",
    )
    context = TrainingContext(dataset, tmp_path, META_DEVICE, Progress(disable=True))
    config = build_model_config("test", settings, dataset, rows, ("a", "b"), HEADS)
    if settings.rendering == "masked":
        task = ContrastiveTask(config, settings, context)
    else:
        targets = SupervisedTargets(rows % 2, rows - 1, np.zeros((4, len(HEADS.columns)), "f4"))
        task = SupervisedTask(config, settings, context, targets, (rows, rows))
    task.to(META_DEVICE)
    with SingleDeviceMode():
        loss = task.score_batch(rows, stamps.to(META_DEVICE))["loss"]
        loss.backward()
    assert loss.device == META_DEVICE


def test_inference_uses_one_device(make_bundle, monkeypatch):
    preprocessing = CLASSIFIER_PRESETS["galaxy_zoo"].build_preprocessing()
    bundle_url = make_bundle(preprocessing, "convnext_pico", mirrored=True, heads=HEADS)
    monkeypatch.setattr(predictor, "select_device", torch.device)
    monkeypatch.setitem(predictor.VIEWS_PER_BATCH, "meta", 8)
    model = predictor.Predictor(bundle_url, "meta")
    with SingleDeviceMode():
        results = model.predict_batch(torch.rand(1, 3, preprocessing.size, preprocessing.size))
    assert results.device == META_DEVICE and results.shape == (1, 16 + 2 + 43 + 1)
