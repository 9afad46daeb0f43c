"""The defects of simulated fields, compared with the ideal field of the same seed."""

import galsim
import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from scipy.spatial import KDTree

from splusdist.core.spectra import compute_spectrum
from splusdist.simulation.conditions import PIXEL_SCALE, TYPICAL_CONDITIONS
from splusdist.simulation.defects import PsfShape, sample_defects
from splusdist.simulation.fields import simulate_fields
from splusdist.simulation.profiles import draw_sources
from splusdist.simulation.sources import GalaxyModel, StarModel

IMAGE_NAME = "SIM-0001_R_swp.fz"


def simulate_both(directory, **options):
    """Return the directories of the field with defects, and of the ideal one."""
    for ideal in (False, True):
        simulate_fields(directory / str(ideal), bands=["r"], ideal=ideal, **options)
    return directory / "False", directory / "True"


@pytest.mark.parametrize("is_galaxy", [False, True])
def test_elliptical_psf_matches_galsim(is_galaxy):
    conditions, (fluxes, _) = TYPICAL_CONDITIONS["r"], compute_spectrum(16, redness=0)
    source, profile = StarModel(40.3, 39.8, fluxes), galsim.DeltaFunction()
    if is_galaxy:
        source = GalaxyModel("spiral", 40.3, 39.8, fluxes, 0, 1.0, 2.0, 1.0, 0.0)
        profile = galsim.Exponential(half_light_radius=2.0)
    image = draw_sources((81, 81), [source], "r", conditions, lambda x, y: PsfShape(1.2, 0.3, 0.5))
    psf = galsim.Moffat(conditions.beta, fwhm=1.2 * conditions.fwhm / PIXEL_SCALE)
    profile = galsim.Convolve(profile, psf.shear(q=0.7, beta=0.5 * galsim.radians)) * fluxes["r"]
    expected = profile.drawImage(nx=81, ny=81, scale=1, offset=(0.3, -0.2)).array
    np.testing.assert_allclose(image, expected, atol=0.01 * expected.max())


def test_psf_varies_across_field():
    positions = [(x, y) for x in (0, 1023) for y in (0, 1023)]
    for defects in sample_defects(np.random.default_rng(0), 1024).values():
        fwhm_ratios, ellipticities, _ = np.transpose(
            [defects.compute_psf_shape(*position) for position in positions]
        )
        assert 0.08 < np.ptp(fwhm_ratios) < 0.35
        assert 0.02 < ellipticities.max() < 0.11


def test_sky_is_smooth_and_uneven_and_header_seeing_is_inexact(tmp_path):
    (image, header), (ideal_image, ideal_header) = (
        fits.getdata(directory / IMAGE_NAME, header=True)
        for directory in simulate_both(tmp_path, size=1024, galaxies=0, stars=0)
    )
    sky = (image - ideal_image)[112:-112, 112:-112] / header["OAJ QC NCNOISE"]
    blocks = sky.reshape(25, 32, 25, 32)
    assert 0.4 < np.ptp(blocks.mean(axis=(1, 3))) < 3
    assert blocks.std(axis=(1, 3)).max() < 0.15  # the same noise, but for its quantisation
    assert 0.03 <= abs(header["OAJ PRO FWHMMEAN"] / ideal_header["OAJ PRO FWHMMEAN"] - 1) <= 0.1


def test_pairs_and_saturated_star_are_appended_to_unchanged_sources(tmp_path):
    directories = simulate_both(tmp_path, size=600, galaxies=20, stars=30)
    truth, ideal_truth = (pq.read_table(path / "truth.parquet") for path in directories)
    assert truth.slice(0, 50).equals(ideal_truth)
    *companions, saturated_star = truth.slice(50).to_pylist()
    assert [row["kind"] == "star" for row in companions] == [False] * 2 + [True] * 3
    tree = KDTree(np.column_stack([ideal_truth["x"], ideal_truth["y"]]))
    for row in companions:
        separation_arcsec = tree.query((row["x"], row["y"]))[0] * PIXEL_SCALE
        assert separation_arcsec < (4 if row["kind"] == "star" else 12)
    image, header = fits.getdata(directories[0] / IMAGE_NAME, header=True)
    peak = image[round(saturated_star["y"]), round(saturated_star["x"])]
    assert peak == pytest.approx(header["SATURATE"], rel=1e-3)
