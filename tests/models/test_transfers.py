"""Host-to-device transfers, as far as they run on a CPU."""

import numpy as np
import pytest
import torch

from splusdist.networks import devices
from splusdist.networks.constants import get_constant


@pytest.mark.parametrize("row_count", [1, 3, 21])
def test_gather_rows_equals_indexing(monkeypatch, row_count):
    monkeypatch.setattr(devices, "MIN_BYTES_PER_COPY_THREAD", 16)
    generator = np.random.default_rng(0)
    array, rows = generator.random((30, 2, 3), np.float32), generator.integers(30, size=row_count)
    actual = np.full((row_count, 2, 3), np.nan, np.float32)
    devices.gather_rows(array, rows, actual)
    np.testing.assert_array_equal(actual, array[rows])


def test_constant_created_in_inference_mode_supports_autograd():
    inputs = torch.ones(2, requires_grad=True)
    with torch.inference_mode():
        get_constant((3.0, 5.0), inputs)
    (inputs * get_constant((3.0, 5.0), inputs)).sum().backward()
    assert inputs.grad.tolist() == [3, 5]
