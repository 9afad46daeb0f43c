import json

import pytest

from benchmarks import gpu
from benchmarks.models import inference


def test_gpu_benchmark_runs_on_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "PASS_COUNT", 1)
    status = gpu.main(["--device", "cpu", "--small", "-o", str(tmp_path / "results.json")])
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["timings"].keys() == gpu.SPEED_UP_TARGETS.keys()
    assert results["passed"]["a result does not depend on its batch"]
    assert results["passed"]["probabilities are within 0.02 of float32"]
    assert status == (0 if all(results["passed"].values()) else 1)


def test_gpu_benchmark_rejects_missing_device(capsys):
    with pytest.raises(SystemExit, match="2"):
        gpu.main(["--device", "cuda:99"])
    assert "torch finds" in capsys.readouterr().err
