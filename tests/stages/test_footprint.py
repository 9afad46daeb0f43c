import numpy as np
import pytest
from astropy.wcs import WCS
from mocpy import MOC

from splusdist.stages.footprint import compute_footprint, encode_moc_fits


@pytest.mark.parametrize(("ra", "dec"), [(0.0, -1.0), (200.0, -89.99)])
def test_footprint_matches_exposed_area(make_cube, tmp_path, ra, dec):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [ra, dec]
    wcs.wcs.crpix, wcs.wcs.cdelt = [500, 400], [-0.55 / 3600, 0.55 / 3600]
    image = np.full((1, 900, 1100), np.nan)
    image[:, 100:800, 200:1000] = 0
    image[:, 300:320, 400:420] = image[:, 500:700, 600:800] = np.nan  # a star's core, and a gap
    ranges = compute_footprint(make_cube(image, ["r"], wcs=wcs))
    (tmp_path / "moc.fits").write_bytes(encode_moc_fits([ranges, ranges]))
    moc = MOC.from_fits(tmp_path / "moc.fits")
    area = (700 * 800 - 200**2) * (0.55 / 3600) ** 2
    assert moc.sky_fraction * 41253 == pytest.approx(area, rel=0.03)
    positions = wcs.pixel_to_world([410, 900, 700, 100, 500], [310, 200, 600, 400, 860])
    assert moc.contains_skycoords(positions).tolist() == [True, True, False, False, False]


def test_unexposed_cube_has_empty_footprint(make_cube, tmp_path):
    (tmp_path / "moc.fits").write_bytes(
        encode_moc_fits([compute_footprint(make_cube(np.full((1, 9, 9), np.nan), ["r"]))])
    )
    assert MOC.from_fits(tmp_path / "moc.fits").empty()
