"""Formulas against analytic values and against the survey's filter curves."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splusdist import jellyfish
from splusdist.core.filters import compute_line_response
from splusdist.core.spectra import get_nanomaggy_flux_density
from splusdist.jellyfish import calibrations
from splusdist.jellyfish.matching import match_pairs
from splusdist.jellyfish.recalibration import (
    compute_weighted_jclass,
    find_nearest_references,
    tabulate_agreement,
)
from splusdist.jellyfish.transmission import (
    REDSHIFT_RANGE,
    compute_line_transmission,
    compute_transmission_error,
)
from splusdist.kernels.image.three_filter import (
    CONTINUUM_WEIGHTS,
    LINE_FLUX,
    compute_equivalent_width,
)

FILTER_FILES = {"r": "rSDSS", "j0660": "J0660", "i": "iSDSS"}
WAVELENGTHS = np.arange(5000.0, 9000.0)


@pytest.fixture(scope="module")
def responses(real_data):
    response_by_band = {}
    for band, name in FILTER_FILES.items():
        wavelengths_nm, transmission, _ = np.loadtxt(
            real_data / f"splus-tables/filters/{name}.csv", delimiter=","
        ).T
        photons = WAVELENGTHS * np.interp(WAVELENGTHS, 10 * wavelengths_nm, transmission, 0, 0)
        response_by_band[band] = photons / photons.sum()
    return response_by_band


@pytest.mark.parametrize("z", [0.0, 0.005, 0.01, 0.015])
@pytest.mark.parametrize("slope", [-2.0, 0.0, 1.0])
def test_line_flux_is_recovered_through_real_filters(responses, z, slope):
    continuum = 1e-15 * (1 + slope * (WAVELENGTHS - 6600) / 6600)
    line = 6e-14 * (np.round(6562.8 * (1 + z)) == WAVELENGTHS)
    flux = {
        band: (continuum + line) @ responses[band] / get_nanomaggy_flux_density(band)
        for band in FILTER_FILES
    }
    excess = flux["j0660"] - sum(weight * flux[band] for band, weight in CONTINUUM_WEIGHTS.items())
    assert LINE_FLUX * excess == pytest.approx(6e-14, rel=0.04)
    assert compute_equivalent_width(excess, flux["j0660"]) == pytest.approx(60, rel=0.05)


def test_simulated_filters_match_real_filters(responses):
    for band, real in responses.items():
        simulated = compute_line_response(band, WAVELENGTHS)
        assert simulated @ WAVELENGTHS == pytest.approx(real @ WAVELENGTHS, abs=12)
    for band in ("r", "j0660"):
        plateau = (WAVELENGTHS > 6562) & (WAVELENGTHS < 6665)
        assert compute_line_response(band, WAVELENGTHS[plateau]) == pytest.approx(
            responses[band][plateau], rel=0.04
        )


def test_calibrations_match_analytic_values():
    colours = np.array([-0.2, 0.4, 0.8])
    assert calibrations.compute_dust_correction(colours) == pytest.approx([1, 1, 1.342], abs=1e-3)
    halpha_flux = calibrations.subtract_nii(np.full(2, 1e-13), np.array([0.5, 0.51]))
    assert np.log10(halpha_flux) == pytest.approx([-13.050, -13.155])
    assert calibrations.compute_salpeter_sfr(1e-13, 20.0) == pytest.approx(0.03781, rel=1e-3)
    assert calibrations.compute_chabrier_log_mass(1.0, 15.0, 100.0) == pytest.approx(9.85)


def test_eq_2_excludes_self_and_uncertain_galaxies():
    angles = np.radians([0, 10, 20, 60, 5, 170, np.nan])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    jclass = np.array([0, 1, 2, 4, 5, 5, 3.0])
    neighbour_rows, similarity = find_nearest_references(vectors, np.array([0, 1, 2, 3]), 3)
    assert neighbour_rows[0].tolist() == [1, 2, 3]
    predicted = compute_weighted_jclass(jclass[neighbour_rows], similarity)
    assert predicted[0] == pytest.approx((0.98481 + 2 * 0.93969 + 4 * 0.5) / 2.4245, rel=1e-4)
    assert np.isnan(predicted[5:]).all()  # no similar reference; no embedding
    agreement = tabulate_agreement(
        np.array([0, 0, 0, 2, 2.0]), np.array([0.4, 0.6, 2, 1.6, np.nan])
    )
    assert [list(row.values()) for row in agreement.to_pylist()] == [
        [0, 3, 1, 2, 1],
        [2, 1, 1, 1, 1.6],
    ]


VALUE_ARRAYS = st.lists(st.floats(10, 20) | st.just(np.nan), max_size=30).map(np.array)


@given(VALUE_ARRAYS, VALUE_ARRAYS)
def test_matching_is_within_tolerance_unique_and_maximal(sample, pool):
    sample_indices, pool_indices = match_pairs(sample, pool, 0.5)
    assert len(set(sample_indices)) == len(set(pool_indices)) == len(sample_indices)
    assert (abs(sample[sample_indices] - pool[pool_indices]) <= 0.5).all()
    assert not (
        abs(np.delete(sample, sample_indices)[:, None] - np.delete(pool, pool_indices)) <= 0.5
    ).any()


def test_mass_matching_removes_sfr_excess_caused_by_mass():
    rng = np.random.default_rng(3)
    jclass = np.repeat([0, 2], [300, 80])
    mass = rng.normal(9 + 0.3 * jclass, 0.5)
    rate = 10 ** rng.normal(mass - 10, 0.2)
    table = pa.table({"id": np.arange(380), "jclass": jclass, "log_mass": mass, "sfr": rate})
    unmatched_p, matched_p, _ = jellyfish.statistics(table).table["p_value"].to_pylist()
    assert unmatched_p < 1e-6 and matched_p > 0.1


@pytest.mark.parametrize("z", [-0.003, 0.0, 0.008, 0.015, 0.016, 0.017, 0.018])
@pytest.mark.parametrize("nii_ratio", [0.1, 0.45])
def test_transmission_corrects_lines_at_edges_of_real_filter(responses, z, nii_ratio):
    lines = {
        6548.1: nii_ratio / 4,
        6562.8: 1,
        6583.5: nii_ratio * 3 / 4,
        6716.4: 0.17,
        6730.8: 0.12,
    }
    wavelengths = (1 + z) * np.array(list(lines))
    flux = {
        band: np.interp(wavelengths, WAVELENGTHS, responses[band])
        @ list(lines.values())
        / get_nanomaggy_flux_density(band)
        for band in FILTER_FILES
    }
    excess = flux["j0660"] - sum(weight * flux[band] for band, weight in CONTINUUM_WEIGHTS.items())
    actual = LINE_FLUX * excess / compute_line_transmission(z, nii_ratio)
    assert actual == pytest.approx(1 + nii_ratio, rel=0.04)


def test_redshift_range_ends_where_half_of_flux_is_lost():
    assert compute_line_transmission(np.array(REDSHIFT_RANGE)) == pytest.approx(0.5)
    plateau_error, edge_error = compute_transmission_error(np.array([0.008, 0.018]), 0.3)
    assert plateau_error < 0.005 and edge_error > 0.15
