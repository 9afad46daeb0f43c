"""Encoding a galaxy as FITS files: one for each band, each with the WCS and the mask.

astropy only formats the cards, once per cube where possible. Its HDU classes would copy and verify
every card of every file, which takes ten times as long as everything else.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from astropy.io import fits

from splusdist import __version__
from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT
from splusdist.stages.conditions import ModelledCube
from splusdist.stores.cubes.cube import Box, Cube

SKY, TARGET, NEIGHBOUR, UNEXAMINED = range(4)
MASK_COMMENT = "0 sky, 1 this galaxy, 2 neighbours, 3 not examined"
BAND_KEYWORDS = {  # the attribute of the cube and the comment, by the keyword that `run` reads
    "GAIN": ("gain", "electrons for a pixel value of 1"),
    "SATURATE": ("saturation", "pixel value of saturation"),
    "SKYSIGMA": ("sky_sigma", "sky noise of a pixel"),
}
PSF_DECIMALS = 4
FITS_BLOCK_BYTES = 2880


class FitsStampEncoder:
    """An encoder of stamps from `cube`. `masks` has the serialised `Masks` of each galaxy id."""

    def __init__(self, cube: ModelledCube, masks: dict[str, bytes | None]) -> None:
        self._cube = cube
        self._masks = masks
        wcs_header = cube.wcs.to_header(relax=True)
        self._reference_pixel = wcs_header.pop("CRPIX1"), wcs_header.pop("CRPIX2")
        self._wcs_cards = wcs_header.tostring(endcard=False, padding=False)
        self._band_cards = {
            band: _format_band_cards(cube, index) for index, band in enumerate(cube.bands)
        }

    def encode_files(
        self, galaxy: dict[str, Any], box: Box, bands: list[str]
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the name and content of each band's file. `galaxy` has id, stem and positions."""
        shape_cards = _format_cards(NAXIS=2, NAXIS1=box.x1 - box.x0, NAXIS2=box.y1 - box.y0)
        x, y = self._reference_pixel
        wcs_cards = self._wcs_cards + _format_cards(CRPIX1=x - box.x0, CRPIX2=y - box.y0)
        primary_cards = (
            _format_cards(SIMPLE=True, BITPIX=-32)
            + shape_cards
            + _format_cards(EXTEND=True)
            + wcs_cards
            + _format_cards(OBJECT=galaxy["stem"], RA_OBJ=galaxy["ra"], DEC_OBJ=galaxy["dec"])
        )
        mask_cards = (
            _format_cards(XTENSION="IMAGE", BITPIX=8)
            + shape_cards
            + _format_cards(PCOUNT=0, GCOUNT=1)
            + wcs_cards
            + _format_cards(EXTNAME="MASK", COMMENT=MASK_COMMENT)
        )
        mask_hdu = _encode_hdu(mask_cards, _build_label_image(self._masks[galaxy["id"]], box))
        cube = self._cube
        profiles = cube.get_moffat_profiles(galaxy["x"], galaxy["y"])
        # The stored pixels are exported, without subtracting the sky model.
        for band, pixels in zip(bands, Cube.read_window(cube, box, bands), strict=True):
            fwhm_px, beta = profiles[:, cube.bands.index(band)]
            cards = self._band_cards[band] + _format_psf_cards(fwhm_px * cube.pixel_scale, beta)
            primary_hdu = _encode_hdu(primary_cards + cards, pixels.astype(">f4"))
            yield f"{galaxy['stem']}_{BANDS[band].filter}.fits", primary_hdu + mask_hdu


def _format_band_cards(cube: Cube, band_index: int) -> str:
    band = BANDS[cube.bands[band_index]]
    cards = _format_cards(FIELD=cube.field, FILTER=band.filter, CREATOR=f"splusdist {__version__}")
    if cube.calibrated:
        cards += _format_cards(BUNIT="nanomaggy", MAGZP=NANOMAGGY_ZERO_POINT)
    for keyword, (attribute, comment) in BAND_KEYWORDS.items():
        if np.isfinite(value := getattr(cube, attribute)[band_index]):
            cards += fits.Card(keyword, value, comment).image
    return cards


def _format_psf_cards(fwhm_arcsec: float, beta: float) -> str:
    if np.isnan(fwhm_arcsec):
        return ""
    fwhm_card = fits.Card("FWHMMEAN", round(fwhm_arcsec, PSF_DECIMALS), "[arcsec] seeing")
    return fwhm_card.image + fits.Card("FWHMBETA", round(beta, PSF_DECIMALS), "Moffat beta").image


def _format_cards(**values: Any) -> str:
    return "".join(fits.Card(keyword, value).image for keyword, value in values.items())


def _encode_hdu(cards: str, pixels: np.ndarray) -> bytes:
    header, data = f"{cards}END".encode(), pixels.tobytes()
    header_padding = b" " * (-len(header) % FITS_BLOCK_BYTES)
    return header + header_padding + data + bytes(-len(data) % FITS_BLOCK_BYTES)


def _build_label_image(serialised_masks: bytes | None, box: Box) -> np.ndarray:
    from splusdist.kernels.segmentation.masks import Masks

    labels = np.full((box.y1 - box.y0, box.x1 - box.x0), UNEXAMINED, np.uint8)
    if serialised_masks:
        masks = Masks.from_bytes(serialised_masks)
        height, width = masks.target.shape
        y = np.arange(box.y0, box.y1) - masks.origin[0]
        x = np.arange(box.x0, box.x1) - masks.origin[1]
        row_mask, column_mask = (y >= 0) & (y < height), (x >= 0) & (x < width)
        mask_labels = np.select([masks.target, masks.neighbours], [TARGET, NEIGHBOUR], SKY)
        labels[np.ix_(row_mask, column_mask)] = mask_labels[np.ix_(y[row_mask], x[column_mask])]
    return labels
