"""Profiles, rendered models and half-light quantities, against GalSim's noise-free pixels."""

import numpy as np
import pytest
from astropy.wcs import WCS

import splusdist
from benchmarks.mocks import PIXEL_SCALE, draw_resampled_noise, simulate_mock
from benchmarks.structure_mocks import simulate_structure
from splusdist.kernels.image.apertures import Ellipse, compute_radii
from splusdist.kernels.image.noise import measure_sky
from splusdist.kernels.structure.annuli import Annuli
from splusdist.simulation.conditions import TYPICAL_CONDITIONS
from splusdist.stages.conditions import model_cube
from splusdist.stages.measure import measure_galaxies
from splusdist.stages.model_image import get_component_ellipse, render_structure_model
from splusdist.stages.profile import measure_profiles
from splusdist.stores.cubes.cube import Box


def measure_centre(cube):
    cube = model_cube(cube)
    return cube, measure_galaxies(cube, np.array(cube.shape) / 2).to_pylist()[0]


@pytest.mark.parametrize("kind", ["bulge_disc", "elliptical"])
def test_rendered_model_leaves_only_noise_under_rotated_wcs(make_cube, kind):
    mock = simulate_structure(3, kind)
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [10.0, -1.0]
    wcs.wcs.cd = PIXEL_SCALE / 3600 * np.array([[0.8, 0.6], [-0.6, 0.8]])
    conditions = [TYPICAL_CONDITIONS[band] for band in "gri"]
    cube, row = measure_centre(
        make_cube(
            mock.image,
            "gri",
            wcs=wcs,
            psf_fwhm=mock.seeing,
            sky_sigma=mock.sigma.min(axis=(1, 2)),
            gain=[band.gain * band.nanomaggy for band in conditions],
        )
    )
    box = Box(80, 112, 76, 116)
    for index, band in enumerate("gri"):
        images = render_structure_model(cube, row, band, box)
        residuals = (cube.read_window(box)[index] - images.model) / mock.sigma[
            index, 80:112, 76:116
        ]
        assert np.sqrt(np.mean(residuals**2)) < 1.1
        if kind == "bulge_disc":
            np.testing.assert_allclose(images.bulge + images.disc, images.model)
        else:
            assert images.bulge is None and images.disc is None
    assert render_structure_model(cube, row | {"flux_total_r": None}, "r", box) is None


def test_profile_excludes_stars_and_errors_match_scatter(make_cube):
    deviations = []
    for seed in range(5):
        mock = simulate_mock([4, seed], mag=16, fwhm=1.4, stars=4, correlated=True)
        cube, row = measure_centre(make_cube(mock.image[None], "r", sky_sigma=mock.sky_sigma))
        radii = PIXEL_SCALE * compute_radii(get_component_ellipse(cube, row, "multiband"), 256, 256)
        for annulus in measure_profiles(cube, row).to_pylist():
            is_inside = (radii >= annulus["inner_radius"]) & (radii < annulus["outer_radius"])
            expected = mock.galaxy[is_inside].mean() / PIXEL_SCALE**2
            deviations.append((annulus["intensity"] - expected) / annulus["intensity_err"])
    assert 0.55 < np.mean(np.abs(deviations) < 1) < 0.8 and np.abs(deviations).max() < 5


def test_annulus_errors_include_correlation():
    rng, good_mask = np.random.default_rng(0), np.ones((64, 64), bool)
    images = [draw_resampled_noise(rng, good_mask.shape).astype("f4") for _ in range(400)]
    annuli = Annuli(Ellipse(31.3, 32.1, 2.0, 0.5), 25, good_mask.shape)
    sky = measure_sky(np.vstack(images[:50]), np.ones((3200, 64), bool))
    errors = annuli.compute_errors(np.ones((64, 64)), good_mask, sky.autocorrelation)
    scatter = np.std([annuli.compute_means(image, good_mask) for image in images], axis=0)
    np.testing.assert_allclose(errors, scatter, rtol=0.12)


def test_uncalibrated_profile_has_intensities_but_no_magnitudes(make_cube):
    mock = simulate_mock(1, mag=16, fwhm=1.4, size=128)
    cube, row = measure_centre(make_cube(mock.image[None], "r", calibrated=False))
    profile = measure_profiles(cube, row)
    assert profile["intensity"].null_count == 0 and row["model_rhalf"] > 0
    assert profile["surface_brightness"].null_count == len(profile) > 0
    assert row["surface_brightness"] is None


def test_colour_gradient_is_independent_of_seeing():
    """The centre of this uniform galaxy appears redder, since g has the worse seeing."""
    options = {"mag": 16, "n": 2, "rhalf": 4, "size": 96}
    mocks = [
        simulate_mock(2, band=band, fwhm=fwhm, **options)
        for band, fwhm in zip("gri", (2.0, 1.4, 1.1), strict=True)
    ]
    planes = ([getattr(mock, name) for mock in mocks] for name in ("image", "psf", "sigma"))
    image, psfs, sigmas = planes
    values = splusdist.fit_structure(np.array(image), psfs, sigmas, bands="gri")
    assert abs(values["colour_gradient"]) < 3 * values["colour_gradient_err"] < 0.07


def test_run_profile_contains_catalogue_flux(finished_run):
    run = splusdist.open_run(finished_run)
    query = "SELECT * FROM galaxies WHERE flags = 0 ORDER BY mag_r LIMIT 1"
    (row,) = run.query(query).to_pylist()
    profile = run.profile(row["id"]).to_pandas()
    assert set(profile.band) == set(run.cube(row["field"]).band.values)
    annuli = profile[profile.band == "r"]
    ellip = row["disc_ellip" if row["component_count"] == 2 else "multiband_ellip"]
    areas = np.pi * (1 - ellip) * (annuli.outer_radius**2 - annuli.inner_radius**2)
    assert areas @ annuli.intensity == pytest.approx(row["flux_petro_r"], rel=0.1)
    assert areas @ annuli.model_intensity == pytest.approx(areas @ annuli.intensity, rel=0.1)
    with pytest.raises(splusdist.InputError, match="no galaxy with the id"):
        run.profile("unknown")
