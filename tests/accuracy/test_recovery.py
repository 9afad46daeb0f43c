"""`splusdist run` compared with the truth of the built-in simulator and of GalSim."""

from types import SimpleNamespace

import pytest

from benchmarks.mocks import write_field
from benchmarks.scoring import (
    compute_recovery_errors,
    match_sources,
    read_simulated_galaxies,
    run_catalogue,
)
from splusdist.simulation.fields import simulate_fields


def write_simulator_field(directory):
    simulate_fields(directory, size=1280, galaxies=36, stars=60, seed=11)
    return read_simulated_galaxies(directory)


def write_galsim_field(directory):
    return write_field(directory, 11, 20, {"g": 1.6, "r": 1.4, "i": 1.3}, stars=6)


@pytest.fixture(scope="module", params=[write_simulator_field, write_galsim_field])
def field(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("accuracy") / "field"
    galaxies = request.param(directory)
    rows = run_catalogue(directory)
    bright_galaxies = [galaxy for galaxy in galaxies if galaxy["mag"] < 17.3]
    assert len(bright_galaxies) >= 20
    return SimpleNamespace(
        galaxies=galaxies,
        rows=rows,
        bright_galaxies=bright_galaxies,
        matched_rows=match_sources(bright_galaxies, rows),
    )


def test_every_bright_galaxy_is_detected(field):
    pairs = zip(field.bright_galaxies, field.matched_rows, strict=True)
    assert [galaxy for galaxy, row in pairs if not row] == []


def test_each_row_matches_a_distinct_galaxy(field):
    matched_galaxies = match_sources(field.rows, field.galaxies)
    pairs = zip(field.rows, matched_galaxies, strict=True)
    assert [(row["x"], row["y"]) for row, galaxy in pairs if not galaxy] == []
    assert len({(galaxy["x"], galaxy["y"]) for galaxy in matched_galaxies}) == len(field.rows)


@pytest.mark.parametrize("quantity", ["position in arcsec", "r", "g - i", "Sérsic n"])
def test_median_error_is_within_limit(field, quantity):
    error, limit = compute_recovery_errors(field.bright_galaxies, field.matched_rows)[quantity]
    assert error < limit
