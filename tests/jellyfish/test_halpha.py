"""H-alpha of single galaxies, under conditions that can mimic or mask line emission."""

import io

import numpy as np
import pyarrow as pa
import pytest
from astropy.io import fits

from splusdist.core.halpha_flags import HalphaFlag
from splusdist.jellyfish.halpha.line_images import INPUT_COLUMNS
from splusdist.jellyfish.halpha.measure import measure_halpha
from splusdist.kernels.image.matching import match_psfs
from splusdist.kernels.image.psf import render_moffat
from splusdist.kernels.image.three_filter import LINE_FLUX
from splusdist.rendering.colour import render_colour_image
from splusdist.rendering.halpha import render_halpha_image, render_three_panels
from splusdist.simulation.conditions import TYPICAL_CONDITIONS
from splusdist.simulation.emission import compute_observed_fluxes
from splusdist.simulation.profiles import draw_sources
from splusdist.simulation.sources import GalaxyModel, StarModel, TailModel
from splusdist.stages.conditions import model_cube
from splusdist.stages.measure import measure_galaxies

BANDS, SIZE_PX, CENTRE = ("g", "r", "j0660", "i"), 200, 100.2
FWHM, BETA = (1.5, 2.1, 1.1, 1.5), (3.0, 4.0, 2.3, 3.0)  # J0660 has the sharp core and wide wings
SKY_SIGMA = np.array(
    [TYPICAL_CONDITIONS[band].sky_sigma / TYPICAL_CONDITIONS[band].nanomaggy for band in BANDS]
)


def make_galaxy(equivalent_width, rhalf=6.0, with_tail=False, knot_sigma=1):
    knots = np.array(
        [[0, 22, knot_sigma, 0.4], [3, 30, knot_sigma, 0.3], [-2, 44, knot_sigma, 0.3]]
    )
    tail = (
        TailModel(np.pi / 2, knots, *compute_observed_fluxes(18.5, -0.5, 300, 0, 0.003, 0))
        if with_tail
        else None
    )
    photometry = compute_observed_fluxes(15.0, 0.3, equivalent_width, 0, 0.003, 0)
    return GalaxyModel("spiral", CENTRE, CENTRE, *photometry, 1.0, rhalf, 0.7, 0.3, None, tail)


def make_star(x, y, mag):
    return StarModel(x, y, compute_observed_fluxes(mag, 0.3, 0, 0, 0, 0)[0])


def simulate_image(*sources, seed=0, fwhms=FWHM):
    planes = [
        draw_sources(
            (SIZE_PX, SIZE_PX),
            sources,
            band,
            TYPICAL_CONDITIONS[band]._replace(fwhm=fwhm, beta=beta),
        )
        for band, fwhm, beta in zip(BANDS, fwhms, BETA, strict=True)
    ]
    noise = np.random.default_rng(seed).normal(0.1, 1, (4, SIZE_PX, SIZE_PX))
    return (planes + noise * SKY_SIGMA[:, None, None]).astype(np.float32)


@pytest.fixture
def measure(make_cube):
    def measure_image(image, planes=(0, 1, 2, 3), maps=False, other_positions=(), **overrides):
        cube_attributes = {"sky_sigma": SKY_SIGMA, "psf_fwhm": FWHM, "psf_beta": BETA}
        cube_attributes = {
            name: np.take(values, planes) for name, values in cube_attributes.items()
        } | {"gain": 1e4}
        cube = make_cube(
            image[list(planes)], [BANDS[index] for index in planes], **cube_attributes | overrides
        )
        cube, position = model_cube(cube), np.full((1, 2), CENTRE)
        measurements = measure_galaxies(cube, position).append_column("id", pa.array(["a"]))
        rows = measure_halpha(
            cube, measurements.select(INPUT_COLUMNS), np.vstack([position, *other_positions]), maps
        )
        return rows.to_pylist()[0] | {"cube": cube}

    return measure_image


def get_total_flux(row):
    return LINE_FLUX * row["total_excess"]


def test_psf_matching_equalises_profiles_and_conserves_flux():
    fwhms, betas = np.array([3.8, 2.0, 2.7]), np.array([4.0, 2.3, 3.0])
    stars = match_psfs(
        np.array([render_moffat(fwhm, beta, 121) for fwhm, beta in zip(fwhms, betas, strict=True)]),
        fwhms,
        betas,
    )
    assert stars.sum(axis=(1, 2)) == pytest.approx(1, abs=2e-3)
    assert np.ptp(stars, axis=0).max() < 0.005 * stars.max()


def test_unequal_seeing_causes_no_excess_in_compact_galaxy(measure):
    image = simulate_image(make_galaxy(0, rhalf=1.2))
    row, unmatched = measure(image), measure(image, psf_fwhm=np.nan)
    assert abs(row["excess"]) < 0.01 * row["narrow"] < abs(unmatched["excess"])
    assert (row["halpha_flags"], unmatched["halpha_flags"]) == (0, HalphaFlag.NO_PSF)


def test_tail_flux_and_position_angle_are_recovered(measure):
    source = make_galaxy(40, with_tail=True)
    row, without_tail = measure(simulate_image(source)), measure(simulate_image(make_galaxy(40)))
    assert get_total_flux(without_tail) == pytest.approx(source.halpha, rel=0.07, abs=0)
    assert get_total_flux(row) - get_total_flux(without_tail) == pytest.approx(
        source.tail.halpha, rel=0.15, abs=0
    )
    assert row["excess"] == pytest.approx(without_tail["excess"], rel=0.08)
    assert without_tail["stripping"] < 4 < row["stripping"]
    assert np.cos(np.radians(row["tail_pa"])) > 0.98


def test_background_emitter_near_disc_is_flagged(measure):
    source = make_galaxy(40)
    photometry = compute_observed_fluxes(17.8, -0.1, 200, 0.2, 0.32, 0)
    emitter = GalaxyModel("emitter", 112, 122, *photometry, 1.0, 2.0, 0.8, 0.0, None, None)
    row = measure(simulate_image(source, emitter))
    assert get_total_flux(row) > 1.2 * source.halpha
    assert row["halpha_flags"] == HalphaFlag.OUTLYING_SOURCE
    assert (
        measure(simulate_image(make_galaxy(40, with_tail=True, knot_sigma=3)))["halpha_flags"] == 0
    )


def test_close_companion_and_star_on_tail_are_flagged(measure):
    companion = make_galaxy(0, rhalf=2.0)._replace(x=97, y=112)
    row = measure(simulate_image(make_galaxy(40), companion), other_positions=[(97, 112)])
    assert row["halpha_flags"] & HalphaFlag.SHARED
    row = measure(
        simulate_image(make_galaxy(40, with_tail=True, knot_sigma=3), make_star(104, 130, 16.5))
    )
    assert row["halpha_flags"] == HalphaFlag.FILLED


@pytest.mark.parametrize(
    "artefact", ["saturated star", "star on the disc", "dead column", "satellite"]
)
def test_artefacts_do_not_bias_flux_or_stripping(measure, artefact):
    source = make_galaxy(40)
    stars = {
        "saturated star": [make_star(112, 142, 11.5)],
        "star on the disc": [make_star(109, 104, 16.5)],
    }
    fwhms, saturation_levels = (1.8, 1.5, 1.8, 1.5), np.array([700, 580, 800, 600.0])
    image = simulate_image(source, *stars.get(artefact, []), fwhms=fwhms)
    image = np.minimum(image, saturation_levels[:, None, None])
    if artefact == "dead column":
        image[1, :, 105] = -50
    if artefact == "satellite":
        image[2, 120:123] += 5 * SKY_SIGMA[2]
    row = measure(image, saturation=saturation_levels, psf_fwhm=fwhms)
    assert get_total_flux(row) == pytest.approx(source.halpha, rel=0.1, abs=0)
    assert row["stripping"] < 4


def test_diffraction_spike_is_removed_and_flagged(measure):
    source, fwhms, saturation_levels = (
        make_galaxy(40),
        (1.8, 1.5, 1.8, 1.5),
        np.array([700, 580, 800, 600.0]),
    )
    image = np.minimum(
        simulate_image(source, make_star(40, 116, 11.0), fwhms=fwhms),
        saturation_levels[:, None, None],
    )
    image[:, 115:118, :135] += (np.array([2, 2, 5, 2]) * SKY_SIGMA)[:, None, None]
    radii = np.hypot(*np.ogrid[-116 : SIZE_PX - 116, -40 : SIZE_PX - 40])
    image += 0.6 * SKY_SIGMA[1] * np.exp(-radii / 20)  # scattered light
    row = measure(image, saturation=saturation_levels, psf_fwhm=fwhms)
    assert get_total_flux(row) == pytest.approx(source.halpha, rel=0.08, abs=0)
    assert row["stripping"] < 5  # 3 from the halo alone; 9 if the spike remained
    assert row["halpha_flags"] == HalphaFlag.BRIGHT_STAR


def test_saturation_or_missing_band_yields_nulls(measure):
    image = simulate_image(make_galaxy(40))
    for row, flag in (
        (measure(image, saturation=3.0), HalphaFlag.SATURATED),
        (measure(image, planes=(0, 1, 3)), HalphaFlag.NOT_MEASURED),
        (measure(image, planes=(1, 2)), HalphaFlag.NOT_MEASURED),  # no stars to scale r by
    ):
        assert (row["halpha_flags"], row["excess"]) == (flag, None)


def test_uncalibrated_continuum_is_scaled_by_stars(measure):
    stars = [make_star(x, y, 16) for x in (20, 180) for y in (20, 100, 180)]
    units = np.array([3, 2.5, 0.3, 2], np.float32)
    passive, emitter = (
        measure(
            simulate_image(make_galaxy(equivalent_width), *stars) * units[:, None, None],
            calibrated=False,
            sky_sigma=SKY_SIGMA * units,
        )
        for equivalent_width in (0, 60)
    )
    assert (
        abs(passive["excess"] / passive["excess_err"])
        < 1
        < 5
        < emitter["excess"] / emitter["excess_err"]
    )
    assert emitter["halpha_flags"] == HalphaFlag.TWO_FILTERS


def test_voronoi_bins_reach_target_snr(measure):
    source = make_galaxy(40, rhalf=14)
    with fits.open(io.BytesIO(measure(simulate_image(source), maps=True)["map"])) as hdus:
        bins, region, header = hdus["BINS"].data, hdus["REGION"].data, hdus[0].header
        hdus.verify("exception")
        pulls = (hdus[0].data / hdus["ERROR"].data)[region == 1]
    # Each bin has S/N 20 in J0660, of which the line is a fifth, and the continuum adds noise.
    assert 2 < np.median(pulls) < 4
    noise_free = draw_sources(
        (SIZE_PX, SIZE_PX), [source], "j0660", TYPICAL_CONDITIONS["j0660"]._replace(fwhm=2.1)
    )
    y0, x0 = (-round(header[f"CRPIX{axis}"]) for axis in "21")
    model, disc_mask = noise_free[y0:, x0:][: len(bins), : bins.shape[1]], region == 1
    area, flux = np.bincount(bins[disc_mask]), np.bincount(bins[disc_mask], model[disc_mask])
    ratios = flux[area > 2] / np.sqrt(area[area > 2]) / SKY_SIGMA[2]
    assert len(ratios) > 50 and np.percentile(ratios, [10, 90]) == pytest.approx(20, rel=0.25)


def test_masked_emitting_companion_is_flagged(measure):
    for equivalent_width, flag in ((60, HalphaFlag.FILLED), (0, 0)):
        photometry = compute_observed_fluxes(15.5, 0.3, equivalent_width, 0, 0.003, 0)
        companion = make_galaxy(0, rhalf=3.0)._replace(x=93, y=123, fluxes=photometry[0])
        assert measure(simulate_image(make_galaxy(40), companion))["halpha_flags"] == flag


def test_errors_match_scatter_and_are_correlated(measure):
    faint_galaxy = make_galaxy(0)._replace(
        fluxes=compute_observed_fluxes(17.5, 0.3, 0, 0, 0.003, 0)[0]
    )
    rows = [measure(simulate_image(faint_galaxy, seed=seed)) for seed in range(30)]
    for prefix in ("", "tail_", "total_"):
        pulls = [row[f"{prefix}excess"] / row[f"{prefix}excess_err"] for row in rows]
        assert abs(np.mean(pulls)) < 0.6 and 0.65 < np.std(pulls) < 1.3, prefix
    errors = [rows[0][f"{prefix}excess_err"] for prefix in ("", "tail_")]
    assert np.hypot(*errors) < rows[0]["total_excess_err"] < sum(errors)


def test_overlay_marks_line_with_any_broad_band_missing(measure):
    image = simulate_image(make_galaxy(0, with_tail=True), make_star(60, 60, 14))
    cube = measure(image)["cube"]
    for missing_plane in (None, 0, 1, 3):
        stamp = image.copy()
        stamp[[] if missing_plane is None else missing_plane] = np.nan
        overlay = render_halpha_image(stamp, BANDS, cube).astype(int) - render_colour_image(
            stamp[[0, 1, 3]], "gri"
        )
        assert overlay[122, 100, 0] > 60 and not overlay[[100, 60], [100, 60]].any(), missing_plane
    image[2] = np.nan
    assert (render_halpha_image(image, BANDS, cube) == render_colour_image(image, BANDS)).all()
    assert render_three_panels(image, BANDS, cube, panel_size_px=50).shape == (100, 150, 3)
