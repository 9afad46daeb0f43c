"""A cube's WCS agrees with astropy's reading of the whole header, and its pixels are square."""

import galsim
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

from splusdist.inputs.discovery import find_files
from splusdist.inputs.fits.hdus import Cards
from splusdist.inputs.grids import Grid
from splusdist.inputs.patches import group_images
from splusdist.stores.cubes.cube import Box

pytestmark = pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")

STEP = 0.55 / 3600
Y, X = np.indices((200, 200))
STAR_X, STAR_Y = 160.3, 45.6
STAR = 100 * np.exp(-((X - STAR_X) ** 2 + (Y - STAR_Y) ** 2) / 18)
NOISE = np.random.default_rng(0).normal(0, 0.001, STAR.shape)
NO_CD = {"CD1_1": None, "CD2_2": None}
CDELT = NO_CD | {"CDELT1": -STEP, "CDELT2": STEP}
ROTATION = {(1, 1): 0.6, (1, 2): -0.8, (2, 1): 0.8, (2, 2): 0.6}
SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2}
TPV = {"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1.0, "PV2_1": 1.0}
HEADERS = {
    "PC001001": CDELT | {f"PC00{i}00{j}": value for (i, j), value in ROTATION.items()},
    "PC01_01": CDELT | {f"PC0{i}_0{j}": value for (i, j), value in ROTATION.items()},
    "CD001001": NO_CD | {f"CD00{i}00{j}": STEP * value for (i, j), value in ROTATION.items()},
    "CROTA2": CDELT | {"CROTA2": 30.0},
    "EPOCH": {"EPOCH": 1950.0},
    "EQUINOX": {"EQUINOX": 1975.0, "RADESYS": "FK5"},
    "observation date": {"EPOCH": 2018.6, "EQUINOX": 1975.0},
    "galactic": {"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN"},
    "swapped axes": {"CTYPE1": "DEC--TAN", "CTYPE2": "RA---TAN"},
    "PROJP": {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "PROJP1": 0.3, "CRPIX1": 9000.0},
    "weak SIP": SIP | {"A_2_0": 2e-5},
    "strong SIP": SIP | {"A_2_0": 1e-4, "B_1_1": -1e-4},
    "weak TPV": TPV | {"PV1_4": 0.1},
    "SIP and PV": TPV | SIP | {"A_2_0": 2e-5, "PV1_5": 0.1, "PV2_5": 0.1},
    "strong TPV": TPV | {"PV1_4": 0.6},
    "TNX": {"CTYPE1": "RA---TNX", "CTYPE2": "DEC--TNX", "WAT0_001": "system=image"}
    | {"WAT1_001": 'wtype=tnx axtype=ra lngcor = "3. 2. 2. 0. -1 1 -1 1 0.001 0. 0."'}
    | {"WAT2_001": 'wtype=tnx axtype=dec latcor = "3. 2. 2. 0. -1 1 -1 1 0.002 0. 0."'},
    "non-square": {"CD2_2": 1.3 * STEP},
    "skewed": {"CD1_2": 0.3 * STEP},
}


def read_pixels(cube):
    return np.nan_to_num(cube.read_window(Box(0, cube.shape[0], 0, cube.shape[1]))[0]).astype(float)


@pytest.mark.parametrize("name", HEADERS)
def test_star_position_matches_astropy_and_flux_is_conserved(tmp_path, write_fits, ingest, name):
    path = write_fits(tmp_path / "a_R.fits", STAR + NOISE, **HEADERS[name])
    expected = WCS(fits.getheader(path)).pixel_to_world(STAR_X, STAR_Y).icrs
    cube = ingest(path, (22.5,), exact=True)
    pixels = read_pixels(cube)
    y, x = (np.average(axis, weights=pixels * (pixels > 0.1)) for axis in np.indices(cube.shape))
    ra, dec = cube.wcs.pixel_to_world_values(x, y)
    assert expected.separation(type(expected)(ra, dec, unit="deg")).arcsec < 0.02
    assert pixels.sum() == pytest.approx(STAR.sum(), rel=0.002)


def test_frame_conversion_changes_no_pixel(tmp_path, write_fits, ingest):
    path = write_fits(tmp_path / "a_R.fits", STAR + NOISE, EPOCH=1950.0)
    np.testing.assert_array_equal(read_pixels(ingest(path, exact=True)), fits.getdata(path))


def test_repeated_keyword_is_read_as_astropy_reads_it(tmp_path, write_fits):
    path = write_fits(tmp_path / "a_R.fits", NOISE)
    with fits.open(path, mode="update") as hdus:
        hdus[0].header.append(("CRVAL1", 12.0))
    (patch,) = group_images(find_files([path])).patches
    assert patch.centre[0] == pytest.approx(WCS(fits.getheader(path)).wcs.crval[0]) == 12


@pytest.mark.parametrize("matrix", [(-0.55, 0, 0, 0.715), (-0.5, 0.2, 0.1, 0.6)])
def test_round_galaxy_on_non_square_pixels_is_round(tmp_path, write_fits, ingest, matrix):
    galaxy = galsim.Gaussian(half_light_radius=4.0, flux=1000)
    image = galaxy.drawImage(nx=200, ny=200, wcs=galsim.JacobianWCS(*matrix), method="no_pixel")
    cards = {f"CD{i}_{j}": value / 3600 for (i, j), value in zip(ROTATION, matrix, strict=True)}
    cube = ingest(write_fits(tmp_path / "a_R.fits", image.array + NOISE, **cards), (22.5,), True)
    moments = galsim.Image(read_pixels(cube)).FindAdaptiveMom()
    assert moments.observed_shape.g < 0.001
    assert moments.moments_sigma * cube.pixel_scale == pytest.approx(galaxy.sigma, rel=0.002)
    assert moments.moments_amp == pytest.approx(1000, rel=0.002)


@given(st.floats(0.75, 1.35), st.floats(-0.3, 0.3), st.floats(-89, 89), st.booleans())
def test_cube_grid_is_square_and_covers_the_image(stretch, skew, dec, is_fk4):
    cards = {"CTYPE1": "'RA---TAN'", "CTYPE2": "'DEC--TAN'", "CRVAL2": dec, "CRPIX1": 40}
    cards |= {"CD1_1": -STEP, "CD1_2": skew * STEP, "CD2_2": stretch * STEP}
    cards |= {"EPOCH": 1950.0} if is_fk4 else {}
    source = Grid.from_cards(
        (90, 151), Cards({key: str(value).upper() for key, value in cards.items()})
    )
    grid = source.compute_placement().rectified or source
    assert np.linalg.cond(grid.wcs.pixel_scale_matrix) < 1.011
    x, y = grid.wcs.world_to_pixel(source.wcs.pixel_to_world([0, 150, 0, 150], [0, 0, 89, 89]))
    assert min(*x, *y) > -1 and x.max() < grid.shape[1] and y.max() < grid.shape[0]


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ({"CD2_2": 3 * STEP}, "pixel axes of 0.55 to 1.65 arcsec"),
        ({"EPOCH": 2018.6}, "EPOCH = 2018.6, which is not a standard equinox"),
        ({"CPDIS1": "Lookup"}, "unsupported distortion (CPDIS1)"),
        ({"D2IMDIS1": "Lookup"}, "unsupported distortion (D2IMDIS1)"),
        ({"CTYPE1": "ELON-TAN", "CTYPE2": "ELAT-TAN"}, "no WCS in equatorial or Galactic"),
    ],
)
def test_unsupported_wcs_is_rejected(tmp_path, write_fits, cards, message):
    inventory = group_images(find_files([write_fits(tmp_path / "a_R.fits", NOISE, **cards)]))
    assert not inventory.patches and message in inventory.faults[0][1]
