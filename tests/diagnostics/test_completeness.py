import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from splusdist.diagnostics.injection import inject_galaxies
from splusdist.stages.conditions import model_cube


def test_bright_compact_galaxies_are_detected_and_faint_ones_are_not(
    command, finished_run, tmp_path
):
    table_path = tmp_path / "trials.parquet"
    result = command("completeness", finished_run, "-o", table_path, "--count", 40, "--workers", 1)
    assert result.status == 0, result.err
    trials = pq.read_table(table_path).to_pandas()
    assert len(trials) == 40
    bright_compact = trials.query("true_mag_r < 18.8 and true_brightness < 23 and true_rhalf > 1")
    assert bright_compact.found.mean() > 0.8
    assert (bright_compact.sersic_mag_r - bright_compact.true_mag_r).abs().median() < 0.1
    assert not trials.query("true_mag_r > 19.8").found.any()
    assert sum(int(line.split(",")[2]) for line in result.out.splitlines()[1:]) == 40
    assert Image.open(tmp_path / "trials.png").width > 1000


def test_shallower_image_is_less_complete_and_seed_is_reproducible(make_cube):
    def run_trials(sigma):
        image = np.random.default_rng(0).normal(0, sigma, (1, 700, 700))
        image[:, :, :200] = np.nan
        return inject_galaxies(
            model_cube(make_cube(image, ["r"], sky_sigma=sigma)), 24, (18.0, 18.5), 19.5, [1]
        )

    deep, shallow = run_trials(0.02), run_trials(0.6)
    assert deep.equals(run_trials(0.02))
    assert sum(deep["found"].to_pylist()) > sum(shallow["found"].to_pylist()) + 5


@pytest.mark.parametrize("option", [("--count", 0), ("-o", "table.txt"), ("--seed", -1)])
def test_invalid_options_are_rejected(command, finished_run, option):
    assert command("completeness", finished_run, *option).status == 2
