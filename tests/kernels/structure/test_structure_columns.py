"""The catalogue's structure columns, on GalSim fields that pass through the stages."""

import numpy as np
import pytest

from benchmarks.kernels.structure import measure_field
from benchmarks.mocks import PIXEL_SCALE
from benchmarks.scoring import get_column


@pytest.mark.parametrize(("n", "max_bias"), [(1, 0.02), (4, 0.04)])
def test_totals_and_shapes_match_truth(tmp_path, n, max_bias):
    truths, rows = measure_field(tmp_path, 5, 9, n=n)

    assert abs(np.median(get_column(rows, "mag_total_r") - get_column(truths, "mag"))) < max_bias
    colours = get_column(rows, "mag_total_g") - get_column(rows, "mag_total_i")
    assert np.median(abs(colours - get_column(truths, "g_i"))) < 0.02
    assert np.sum(get_column(rows, "component_count") == 1) >= 8
    radii = PIXEL_SCALE * get_column(truths, "rhalf")
    assert np.median(abs(get_column(rows, "multiband_rhalf") / radii - 1)) < 0.05
    # East is -x, so the position angle is 90 degrees less than the angle from +x.
    angle_errors = (
        get_column(rows, "multiband_pa") - np.degrees(get_column(truths, "theta"))
    ) % 180
    assert np.median(abs(angle_errors - 90)) < 2
