"""Maps whose value is a known function of the Galactic position."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from cdshealpix import nested, ring

from splusdist.core.errors import InputError
from splusdist.inputs.dust import sample_reddening

RNG = np.random.default_rng(0)
RA, DEC = RNG.uniform(0, 360, 200), np.degrees(np.arcsin(RNG.uniform(-1, 1, 200)))


def compute_model_ebv(longitude, latitude):
    return 0.5 + 0.2 * np.sin(latitude) + 0.2 * np.cos(latitude) * np.cos(longitude - 1)


def compute_expected_ebv():
    galactic = SkyCoord(RA, DEC, unit="deg").galactic
    return compute_model_ebv(galactic.l.rad, galactic.b.rad)


def write_hemisphere(path, sign, **cards):
    """Project as in Schlegel et al. (1998, appendix C), independently of the WCS under test."""
    y, x = (np.mgrid[:256, :256] - 127.5) / 128
    latitude = sign * np.arcsin(np.clip(1 - x**2 - y**2, -1, 1))
    pixels = np.where(x**2 + y**2 < 1.05, compute_model_ebv(np.arctan2(-sign * y, x), latitude), 9)
    step = np.degrees(np.sqrt(2)) / 128
    header = {"CTYPE1": "GLON-ZEA", "CTYPE2": "GLAT-ZEA", "CRPIX1": 128.5, "CRPIX2": 128.5}
    header |= {"CRVAL1": 90, "CRVAL2": 90 * sign, "LONPOLE": 180}
    header |= {"CD1_1": -step, "CD2_2": step, "LAM_NSGP": sign, "BUNIT": "mag"} | cards
    fits.writeto(path, pixels.astype(np.float32), fits.Header(header))
    return str(path)


def test_two_hemispheres_cover_the_sky(tmp_path):
    north, south = (write_hemisphere(tmp_path / f"{sign}.fits", sign) for sign in (1, -1))
    assert sample_reddening([north, south], RA, DEC) == pytest.approx(
        compute_expected_ebv(), abs=0.003
    )
    assert 60 < np.isnan(sample_reddening([north], RA, DEC)).sum() < 140


@pytest.mark.parametrize("ordering", ["RING", "NESTED"])
def test_healpix_map_is_sampled(tmp_path, ordering):
    cells = np.arange(12 * 64**2)
    angles = (
        ring.healpix_to_lonlat(cells, 64)
        if ordering == "RING"
        else nested.healpix_to_lonlat(cells, 6)
    )
    values = compute_model_ebv(*(angle.rad for angle in angles)).reshape(-1, 1024)
    columns = [
        fits.Column(name, "1024E", array=values * factor)
        for name, factor in (("TAU353", 0), ("EBV", 1))
    ]
    hdu = fits.BinTableHDU.from_columns(columns)
    hdu.header.update(NSIDE=64, ORDERING=ordering, COORDSYS="GALACTIC")
    hdu.writeto(tmp_path / "planck.fits")
    assert sample_reddening([str(tmp_path / "planck.fits")], RA, DEC) == pytest.approx(
        compute_expected_ebv(), abs=0.005
    )


def test_invalid_reddening_map_is_rejected(tmp_path):
    fits.writeto(tmp_path / "plain.fits", np.zeros((4, 4)))
    (tmp_path / "text.fits").write_text("ra,dec")
    emission = fits.BinTableHDU.from_columns([fits.Column("I", "E", "K_CMB", array=np.ones(12))])
    emission.header.update(NSIDE=1, ORDERING="RING", COORDSYS="G")
    emission.writeto(tmp_path / "sky.fits")
    messages = {
        tmp_path / "sky.fits": "in K_CMB",
        write_hemisphere(tmp_path / "i100.fits", 1, BUNIT="MJy/sr"): "in MJy/sr",
        tmp_path / "plain.fits": "no celestial WCS",
        tmp_path / "text.fits": "text.fits",
        tmp_path / "absent.fits": "absent.fits",
    }
    for path, message in messages.items():
        with pytest.raises(InputError, match=message):
            sample_reddening([str(path)], RA, DEC)


@pytest.mark.parametrize(
    ("bunit", "factor"), [("mmag", 1e-3), ("E(B-V)", 1), ("mag E(B-V)", 1), ("magnitudes", 1)]
)
def test_map_unit_is_converted_to_magnitudes(tmp_path, bunit, factor):
    maps = [write_hemisphere(tmp_path / f"{sign}.fits", sign, BUNIT=bunit) for sign in (1, -1)]
    assert sample_reddening(maps, RA, DEC) / factor == pytest.approx(
        compute_expected_ebv(), abs=0.003
    )


@pytest.mark.parametrize("bunit", ["nanomaggy", "mag/arcsec2"])
def test_unit_that_only_contains_mag_is_rejected(tmp_path, bunit):
    with pytest.raises(InputError, match=f"is in {bunit}"):
        sample_reddening([write_hemisphere(tmp_path / "map.fits", 1, BUNIT=bunit)], RA, DEC)


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_map_with_legacy_wcs_keywords_matches_astropy(tmp_path):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30.0, "EPOCH": 1950.0}
    cards |= {"CDELT1": -0.1, "CDELT2": 0.1, "CUNIT1": "DEGREE", "CUNIT2": "DEGREE"}
    cards |= {"PC001001": 0.6, "PC001002": -0.8, "PC002001": 0.8, "PC002002": 0.6}
    header = fits.Header(cards)
    fits.writeto(tmp_path / "map.fits", np.arange(400.0).reshape(20, 20), header)
    position = WCS(header).pixel_to_world([3], [15]).icrs
    ebv = sample_reddening([str(tmp_path / "map.fits")], position.ra.deg, position.dec.deg)
    assert ebv == pytest.approx([15 * 20 + 3], abs=0.01)
