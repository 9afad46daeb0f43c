"""Physical quantities of galaxies with published spectra, which GalSim redshifts and integrates."""

import numpy as np
import pyarrow as pa
import pytest
from astropy.cosmology import Planck18

from benchmarks import galaxy_spectra
from splusdist.core.bands import BANDS
from splusdist.core.derived_columns import REST_BANDS, DerivedFlag
from splusdist.core.errors import InputError
from splusdist.core.extinction import EXTINCTION
from splusdist.derived.distances import DistanceTable, parse_cosmology
from splusdist.derived.quantities import compute_quantities

REDSHIFTS = np.tile([0.01, 0.05, 0.1, 0.15, 0.2], len(galaxy_spectra.CWW_SPECTRA))
KRON_FRACTION = 0.8


def observe_spectra(bandpasses):
    spectra = map(galaxy_spectra.load_spectrum, galaxy_spectra.CWW_SPECTRA)
    observations = [
        galaxy_spectra.observe_spectrum(spectrum, z, 17, bandpasses)
        for spectrum in spectra
        for z in np.unique(REDSHIFTS)
    ]
    return tuple(map(np.array, zip(*observations, strict=True)))


@pytest.fixture(scope="module")
def observations():
    return observe_spectra(galaxy_spectra.load_bandpasses())


def derive_rows(fluxes, z=REDSHIFTS, relative_error=0.01, catalogue=(), errors=None, **redshifts):
    """Return `derived` for total `fluxes`. `catalogue` adds or replaces input columns."""
    row_count = len(fluxes)
    errors = relative_error * abs(fluxes) if errors is None else errors
    rows = {"id": np.arange(row_count).astype(str), "model_rhalf": 3.0, "model_rhalf_err": 0.0}
    for band, flux, error in zip(BANDS, fluxes.T, errors.T, strict=True):
        rows |= {f"flux_total_{band}": flux, f"flux_total_err_{band}": error}
        rows |= {f"flux_{band}": KRON_FRACTION * flux, f"flux_err_{band}": KRON_FRACTION * error}
    redshifts = {"redshift": z, "redshift_source": "z", "flags": 0, "ebv": 0.0} | redshifts
    tables = [
        pa.table({name: np.broadcast_to(values, row_count) for name, values in columns.items()})
        for columns in (rows | dict(catalogue), redshifts)
    ]
    return compute_quantities(*tables, DistanceTable(), None).to_pandas()


def get_magnitudes(rows, name="abs_mag"):
    return rows[[f"{name}_{band}" for band in REST_BANDS]].to_numpy(float)


def assert_magnitudes_recovered(actual, expected):
    """The outliers are the irregular's spectrum, which lacks the lines that its colours imply."""
    errors = abs(actual - expected)
    assert errors[:15, :4].max() < 0.05  # E, Sbc and Scd, in u to i
    assert np.median(errors, 0).max() < 0.025
    assert np.mean(errors < 0.05) >= 0.9 and errors.max() < 0.12


def test_absolute_magnitudes_are_recovered_through_dust(observations):
    fluxes, expected = observations
    attenuation = 10 ** (-0.4 * 0.2 * np.array(list(EXTINCTION.values())))
    rows = derive_rows(fluxes * attenuation, ebv=0.2)
    assert_magnitudes_recovered(get_magnitudes(rows), expected)
    assert not rows.derived_flags.any()
    colour = expected[:, 1] - expected[:, 3]
    assert rows.log_mass.to_numpy() == pytest.approx(
        1.15 + 0.7 * colour - 0.4 * expected[:, 3], abs=0.08
    )


def test_fitted_filter_curves_match_measured_curves(observations, real_data):
    fluxes, expected = observe_spectra(galaxy_spectra.load_bandpasses(real_data))
    assert abs(2.5 * np.log10(fluxes / observations[0])).max() < 0.01
    assert_magnitudes_recovered(get_magnitudes(derive_rows(fluxes)), expected)


def test_errors_match_scatter_from_noise_and_redshift(observations):
    rng, row_count = np.random.default_rng(0), 2000
    fluxes = np.tile(observations[0][2], (row_count, 1))  # an elliptical at z = 0.1
    noisy_fluxes = fluxes * rng.normal(1, 0.05, fluxes.shape)
    z = rng.normal(0.1, 0.01, row_count)
    rows = derive_rows(noisy_fluxes, z, errors=0.05 * fluxes, redshift_err=0.01)
    for name in ("abs_mag_{}r", "abs_mag_{}g", "colour_g_i_{}", "rhalf_kpc_{}"):
        values, errors = (rows[name.format(infix).rstrip("_")] for infix in ("", "err_"))
        assert values.std() / errors.median() == pytest.approx(0.9, abs=0.2), name
    mass_error = np.sqrt(rows.log_mass_err.median() ** 2 - 0.1**2)
    assert rows.log_mass.std() / mass_error == pytest.approx(0.9, abs=0.2)


def test_bulge_and_disc_get_their_own_spectra(observations):
    fluxes, expected = observations
    bulge, disc = fluxes[:5], 2 * fluxes[10:15]
    catalogue = {"bulge_rhalf": 1.0, "disc_rhalf": 4.0}
    for band, fraction in zip(BANDS, (bulge / (bulge + disc)).T, strict=True):
        catalogue |= {f"bulge_fraction_{band}": fraction, f"bulge_fraction_err_{band}": 0.002}
    rows = derive_rows(bulge + disc, REDSHIFTS[:5], catalogue=catalogue)
    assert get_magnitudes(rows, "bulge_abs_mag") == pytest.approx(expected[:5], abs=0.05)
    assert get_magnitudes(rows, "disc_abs_mag") == pytest.approx(expected[10:15] - 0.753, abs=0.05)
    assert (rows.bulge_colour_g_i > rows.disc_colour_g_i + 0.4).all()
    assert (
        abs(np.log10(10**rows.bulge_log_mass + 10**rows.disc_log_mass) - rows.log_mass).max() < 0.1
    )
    scales = galaxy_spectra.COSMOLOGY.kpc_proper_per_arcmin(REDSHIFTS[:5]).value / 60
    sizes = rows[["bulge_rhalf_kpc", "rhalf_kpc", "disc_rhalf_kpc"]].to_numpy()
    assert sizes == pytest.approx(np.outer(scales, [1, 3, 4]), rel=1e-5)


def test_kron_fluxes_replace_missing_totals_with_flag(observations):
    expected = derive_rows(observations[0])
    rows = derive_rows(observations[0], catalogue={f"flux_total_{band}": np.nan for band in BANDS})
    assert (rows.derived_flags == DerivedFlag.NO_TOTAL.value).all()
    assert (rows.log_mass - expected.log_mass).to_numpy() == pytest.approx(
        np.log10(KRON_FRACTION), abs=1e-4
    )


@pytest.mark.parametrize(
    ("bands", "z", "flags", "expected_bands"),
    [
        ("gri", 0.05, 0, "gri"),
        ("gr", 0.05, 0, "gr"),
        ("r", 0.05, DerivedFlag.NO_K_CORRECTION, ""),
        ("ugriz", 0.3, DerivedFlag.HIGH_REDSHIFT, "ugri"),
        ("ugriz", 2.0, DerivedFlag.HIGH_REDSHIFT | DerivedFlag.NO_K_CORRECTION, ""),
        ("ugriz", -0.0005, DerivedFlag.NO_DISTANCE, ""),
    ],
)
def test_unconstrained_values_and_their_errors_are_null(
    observations, bands, z, flags, expected_bands
):
    fluxes = np.where([band in tuple(bands) for band in BANDS], observations[0][6:7], np.nan)
    (row,) = derive_rows(fluxes, z).to_dict("records")
    assert row["derived_flags"] == flags
    assert "".join(band for band in REST_BANDS if np.isfinite(row[f"abs_mag_{band}"])) == (
        expected_bands
    )
    for name in filter(lambda name: "_err" in name and name != "redshift_err", row):
        assert not np.isinf(row[name])
        assert np.isnan(row[name]) == np.isnan(row[name.replace("_err", "")]), name


def test_galaxy_without_positive_flux_has_no_magnitude(observations):
    rows = derive_rows(-observations[0][:1], 0.05)
    assert rows.derived_flags[0] & DerivedFlag.NO_K_CORRECTION and rows.log_mass.isna().all()


def test_supplied_distance_overrides_redshift(observations):
    rows = derive_rows(observations[0][[0, 0]], 0.01, distance=np.array([np.nan, 20]))
    distance_mpc = galaxy_spectra.COSMOLOGY.luminosity_distance(0.01).value
    assert rows.abs_mag_r.diff()[1] == pytest.approx(5 * np.log10(distance_mpc / 20), abs=1e-4)
    assert rows.abs_mag_err_r[0] > 0.2 > 0.05 > rows.abs_mag_err_r[1]  # a peculiar velocity


def test_distances_match_astropy():
    z = np.geomspace(0.001, 8, 31)
    actual = DistanceTable(parse_cosmology("planck18")).compute_distances(z)
    assert actual == pytest.approx(Planck18.luminosity_distance(z).value, rel=1e-6)
    assert parse_cosmology("100, 0.25").Om0 == 0.25
    for text in ("0.7,0.3", "70", "Planck", "nan,nan"):
        with pytest.raises(InputError, match="expected H0,Om0"):
            parse_cosmology(text)
