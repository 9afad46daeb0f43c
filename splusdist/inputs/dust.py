"""Galactic reddening from the user's dust maps."""

import os
import re
import warnings
from collections.abc import Sequence

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS, FITSFixedWarning
from scipy.ndimage import map_coordinates

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.inputs.discovery import File
from splusdist.inputs.fits.hdus import read_hdus
from splusdist.inputs.names import COMPRESSION_SUFFIXES
from splusdist.inputs.units import parse_unit
from splusdist.storage.filesystems import fetch_local_path

_QUANTITY_LABEL = re.compile(r"E?[ _]?\(?B ?-? ?V\)?|unknown|none", re.IGNORECASE)
_FRAMES = {"G": "galactic", "C": "icrs", "Q": "icrs", "I": "icrs"}
_FRAMES |= {"EQUATORIAL": "icrs", "ECLIPTIC": "barycentricmeanecliptic"}


def sample_reddening(maps: Sequence[str], ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
    """Sample E(B-V) from the first map that covers each position.

    Parameters
    ----------
    maps
        URLs of FITS images with a celestial WCS, like each hemisphere of Schlegel et al. (1998),
        or of HEALPix tables, like Planck's.
    ra, dec
        (n,) ICRS degrees.

    Returns
    -------
    np.ndarray
        (n,) float32 magnitudes; NaN where no map covers the position.
    """
    positions, values = SkyCoord(ra, dec, unit="deg"), np.full(len(ra), np.nan, np.float32)
    for url in maps:
        with wrap_read_errors(url), _open_map(url) as hdus:
            hdu = next((hdu for hdu in hdus if hdu.size), None)
            if hdu is None or not (
                "NSIDE" in hdu.header or (hdu.header.get("NAXIS") == 2 and hdu.is_image)
            ):
                raise InputError(
                    f"{url} is not a dust map: it has neither an image nor a HEALPix table"
                )
            if hdu.is_image:
                samples = _sample_image(url, hdu, hdus, positions)
            else:
                samples = _sample_healpix_table(url, hdu, positions)
        is_valid = samples > -1  # a blank HEALPix cell is -1.6e30
        values = np.where(np.isnan(values) & is_valid, samples, values)
    return values.astype(np.float32)


def _open_map(url: str) -> fits.HDUList:
    path = fetch_local_path(url)
    if url.lower().endswith(COMPRESSION_SUFFIXES):
        list(read_hdus(File(url, os.path.getsize(path), "")))  # enforces the expanded size limit
    return fits.open(path, memmap=True)


def _get_magnitude_factor(url: str, unit_text: str | None) -> float:
    """Return the factor from the map's unit to magnitudes. A map without a unit is in them."""
    remainder = _QUANTITY_LABEL.sub("", unit_text or "").strip(" ()[],")
    unit = parse_unit(remainder or "mag")
    if unit is None or not unit.is_equivalent("mag"):
        raise InputError(f"{url} is in {unit_text}, but a map of E(B-V) is in magnitudes")
    return float(unit.to("mag"))


def _sample_image(
    url: str, hdu: fits.ImageHDU, hdus: fits.HDUList, positions: SkyCoord
) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=FITSFixedWarning):
        wcs = WCS(hdu.header, hdus)
    if not wcs.has_celestial:
        raise InputError(f"{url} is not a dust map: its image has no celestial WCS")
    factor = _get_magnitude_factor(url, hdu.header.get("BUNIT"))
    pixels = np.nan_to_num(wcs.world_to_pixel(positions)[::-1], nan=-9)  # NaN: off the map
    is_covered = ((pixels > -0.5) & (pixels < np.array(hdu.shape)[:, None] - 0.5)).all(axis=0)
    if "LAM_NSGP" in hdu.header:  # the corners of a hemisphere's image are not valid sky
        is_covered &= positions.galactic.b.deg * hdu.header["LAM_NSGP"] >= 0
    samples = map_coordinates(hdu.data, pixels, output=float, order=1, mode="nearest")
    return np.where(is_covered, factor * samples, np.nan)


def _sample_healpix_table(url: str, hdu: fits.BinTableHDU, positions: SkyCoord) -> np.ndarray:
    from cdshealpix import nested, to_ring

    names = [name for name in hdu.columns.names if name.upper() in ("EBV", "E(B-V)", "E_BV")]
    if not names and len(hdu.columns) > 1:
        raise InputError(f"{url} has no column EBV, only {', '.join(hdu.columns.names)}")
    system, ordering = (str(hdu.header.get(key, "")).upper() for key in ("COORDSYS", "ORDERING"))
    frame = _FRAMES.get(system) or _FRAMES.get(system[:1])
    if not frame or ordering not in ("RING", "NESTED", "NEST"):
        raise InputError(f"{url} has no valid HEALPix layout: it needs COORDSYS and ORDERING")
    column = hdu.columns[names[0] if names else 0]
    factor = _get_magnitude_factor(url, column.unit)
    values, order = hdu.data[column.name], int(hdu.header["NSIDE"]).bit_length() - 1
    if values.size != 12 * 4**order:
        raise InputError(f"{url} does not cover the whole sky at its NSIDE")
    angles = positions.transform_to(frame).spherical
    cells = nested.lonlat_to_healpix(angles.lon, angles.lat, order, num_threads=1)
    cells = to_ring(cells, order, num_threads=1) if ordering == "RING" else cells
    return factor * values[np.unravel_index(cells.astype(np.int64), values.shape)]
