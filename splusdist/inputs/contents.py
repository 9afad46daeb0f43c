"""The images in a FITS file: the first, further extensions, or the planes of an S-Cubes cube."""

import io
import math
import re
from dataclasses import replace
from typing import NamedTuple

from splusdist.core.bands import BANDS, parse_band_name
from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.inputs.discovery import DiscoveredFile, File
from splusdist.inputs.fits.hdus import (
    BLOCK_BYTES,
    Cards,
    CorruptFitsError,
    Hdu,
    read_hdus,
    read_ranges,
    wrap_parse_errors,
)
from splusdist.inputs.images import (
    S_CUBES_UNIT,
    SEEING_RANGE_ARCSEC,
    Image,
    is_exported,
    mask_out_of_range,
    parse_image_header,
)
from splusdist.inputs.names import parse_file_name
from splusdist.inputs.units import parse_unit

MAX_SIDE_PX = 20_000  # a field has 11,000
MAX_TILE_PIXELS = 2**27  # in one compression tile: enough for a whole field
SPEED_OF_LIGHT = 2.99792458e18  # Å/s
AB_OFFSET_MAG = -48.6  # the AB magnitude of 1 erg/s/cm²/Hz
S_CUBES_BUNIT = "erg/s/cm2/Angstrom"
_NAME_KEYWORDS = ("FIELD", "TILE", "OBJECT", "FILENAME")
_BY_PRODUCT_EXTNAME = re.compile(
    r"(?<![a-z])(mask|seg|var|ivar|err|sigma|rms|noise|unc|dq|flag|bkg|psf|weight|wht|model|resid)",
    re.IGNORECASE,
)


class NotAnImageError(InputError):
    """A valid FITS file or extension, such as a catalogue, is not an image in a survey band."""


class ExportedFileError(NotAnImageError):
    """A directory or glob search returned a file that splusdist exported."""


class FitsContents(NamedTuple):
    images: list[Image]
    unread: list[str]  # the reason for each other extension with pixels


def read_contents(file: File) -> FitsContents:
    """List the images in `file`, without reading pixels.

    Raises
    ------
    NotAnImageError
        If the file is valid but contains no image in a survey band.
    InputError
        If the file is unreadable, corrupt or inconsistent.
    """
    with wrap_read_errors(file.url):
        hdus = _read_checked_hdus(file)
        if isinstance(file, DiscoveredFile) and any(is_exported(hdu.cards) for hdu in hdus):
            raise ExportedFileError(
                f"{file.url} was exported by splusdist, and is read only if named explicitly"
            )
        array_hdus = _select_array_hdus(file, hdus)
        first_hdu, is_multi_extension = array_hdus[0], len(array_hdus) > 1
        if math.prod(first_hdu.shape[:-2]) > 1:
            return FitsContents(_read_s_cubes_planes(file, first_hdu, hdus), [])
        contents, factor_hdus = FitsContents([], []), _find_factor_hdus(hdus)
        for hdu in array_hdus:
            try:
                image = _parse_image_hdu(file, hdu, hdus[0], contents.images)
                if factor_hdu := factor_hdus.get(image.shape):
                    image = replace(image, factor_hdu=factor_hdu)
                contents.images.append(image)
            except NotAnImageError as error:
                if not is_multi_extension:
                    contents.unread.append(f"{file.url} {error}")
                elif not _is_known_auxiliary(hdu, first_hdu):
                    extension = hdu.cards.get_text("EXTNAME") or hdu.number
                    contents.unread.append(f"{file.url}, extension {extension}, {error}")
    if not contents.images:
        raise NotAnImageError(contents.unread[0])
    return contents


def read_shapes(file: File) -> dict[int, tuple[int, ...]]:
    """Return the (height, width) of each array in `file`, by HDU number."""
    with wrap_read_errors(file.url):
        array_hdus = _select_array_hdus(file, _read_checked_hdus(file))
        return {hdu.number: hdu.shape[-2:] for hdu in array_hdus}


def _has_array(hdu: Hdu) -> bool:
    return len(hdu.shape) in (2, 3) and min(hdu.shape) > 0


def _read_checked_hdus(file: File) -> list[Hdu]:
    """Reject an oversized image at its header, before a compressed stream is advanced past it."""
    hdus = []
    for hdu in read_hdus(file):
        if _has_array(hdu) and max(hdu.shape) > MAX_SIDE_PX:
            raise InputError(
                f"{file.url} declares {hdu.format_shape()} pixels; the limit is "
                f"{MAX_SIDE_PX:,} on a side"
            )
        hdus.append(hdu)
    return hdus


def _select_array_hdus(file: File, hdus: list[Hdu]) -> list[Hdu]:
    array_hdus = [hdu for hdu in hdus if _has_array(hdu)]
    for hdu in array_hdus:
        if hdu.is_compressed:
            _check_tiles(file, hdu)
    if array_hdus:
        return array_hdus
    if not any(hdu.size or "TFIELDS" in hdu.cards for hdu in hdus):
        raise CorruptFitsError.from_reason(file.url, "it ends before any data")
    raise NotAnImageError(f"{file.url} contains no 2-D image")


def _check_tiles(file: File, hdu: Hdu) -> None:
    """Require one table row per tile, since a small compressed file can declare any image size."""
    with wrap_parse_errors(file.url):
        image_shape = hdu.shape[::-1]
        tile_shape = [
            hdu.cards.get_count(f"ZTILE{axis + 1}", 1 if axis else length)
            for axis, length in enumerate(image_shape)
        ]
        if math.prod(tile_shape) > MAX_TILE_PIXELS:
            raise ValueError(f"it declares tiles of {math.prod(tile_shape):,} pixels")
        tile_count = math.prod(
            -(-length // step) for length, step in zip(image_shape, tile_shape, strict=True)
        )
        row_count = hdu.cards.get_count("NAXIS2")
        if tile_count != row_count:
            raise ValueError(f"its size needs {tile_count:,} tiles, not {row_count:,}")


def _parse_image_hdu(file: File, hdu: Hdu, primary: Hdu, previous_images: list[Image]) -> Image:
    """Return the image in `hdu`, or raise NotAnImageError if it is an auxiliary extension."""
    hdu_band = _get_header_band(hdu.cards)
    if hdu.number and _BY_PRODUCT_EXTNAME.search(hdu.cards.get_text("EXTNAME")):
        raise NotAnImageError("is named as a mask or another by-product")
    if math.prod(hdu.shape[:-2]) > 1:
        raise NotAnImageError("is not a 2-D image")
    if previous_images and not hdu_band and "CTYPE1" not in hdu.cards:
        raise NotAnImageError("has neither a band nor a WCS in its header")
    # The zero point and seeing of another image must not be inherited.
    describes_other_image = primary.shape or (
        hdu_band and _get_header_band(primary.cards) not in (None, hdu_band)
    )
    inherited = {
        keyword: value
        for keyword, value in primary.cards.items()
        if keyword in _NAME_KEYWORDS or not describes_other_image
    }
    cards = Cards(inherited | hdu.cards)
    band = _resolve_band(file.url, hdu_band or _get_header_band(cards))
    image = parse_image_header(file, hdu, cards, band)
    if any((other.band, other.grid) == (image.band, image.grid) for other in previous_images):
        raise NotAnImageError("has the same band and grid as an earlier extension")
    return image


def _find_factor_hdus(hdus: list[Hdu]) -> dict[tuple[int, ...], int]:
    """Return the number of the first ZP_FACTOR extension of each shape."""
    return {
        hdu.shape: hdu.number
        for hdu in reversed(hdus)
        if hdu.cards.get_text("EXTNAME") == "ZP_FACTOR"
    }


def _is_known_auxiliary(hdu: Hdu, first_hdu: Hdu) -> bool:
    """Return whether `hdu` is a ZP_FACTOR, which ingest reads, or an exported stamp's mask."""
    return hdu is not first_hdu and (
        is_exported(first_hdu.cards) or hdu.cards.get_text("EXTNAME") == "ZP_FACTOR"
    )


def _get_header_band(cards: Cards) -> str | None:
    filter_name = cards.get_text("FILTER") or cards.get_text("BAND")
    return parse_band_name(filter_name or cards.get_text("EXTNAME"))


def _resolve_band(url: str, header_band: str | None) -> str:
    name_band = parse_file_name(url).band
    if header_band and name_band and header_band != name_band:
        raise InputError(
            f"{url} is named as band {name_band}, but its FILTER is {BANDS[header_band].filter}"
        )
    if band := header_band or name_band:
        return band
    raise NotAnImageError("has no S-PLUS band in its FILTER keyword or its name")


def _read_s_cubes_planes(file: File, hdu: Hdu, hdus: list[Hdu]) -> list[Image]:
    """Return an Image per plane. S-Cubes stores f_λ, with filters and seeing in METADATA."""
    from astropy.io import fits

    cards = Cards(hdus[0].cards | hdu.cards)
    hdus_by_name = {other.cards.get_text("EXTNAME"): other for other in hdus}
    bunit = cards.get_text("BUNIT")
    if cards.get_text("EXTNAME") != "DATA" or "erg" not in bunit.lower():
        raise NotAnImageError(f"{file.url} contains neither a 2-D image nor an S-Cubes cube")
    if parse_unit(bunit) != parse_unit(S_CUBES_BUNIT):
        raise InputError(f"{file.url} is in {bunit}, but an S-Cubes cube is in {S_CUBES_BUNIT}")
    if hdu.is_compressed:  # astropy would decode it without scaling to S_CUBES_UNIT
        raise InputError(f"{file.url} is a compressed S-Cubes cube: unpack it first")
    if not (table := hdus_by_name.get("METADATA")):
        raise CorruptFitsError.from_reason(file.url, "the cube has no METADATA")
    errors_hdu = hdus_by_name["ERRORS"].number if "ERRORS" in hdus_by_name else None
    (content,) = read_ranges(file.url, [(table.header_start, table.end - table.header_start)])
    padding = bytes(-len(content) % BLOCK_BYTES)
    images = []
    with wrap_parse_errors(file.url):
        rows = fits.BinTableHDU.readfrom(io.BytesIO(content + padding)).data
        for plane, values in zip(range(hdu.shape[0]), rows, strict=True):
            row = dict(zip(rows.names, values, strict=True))
            if not (band := parse_band_name(row["FILTER"])):
                raise ValueError(f"the cube has an unknown filter {row['FILTER']!r}")
            pivot = float(row.get("PIVOTWAVE") or row.get("WAVE_EFF") or BANDS[band].pivot)
            unit_f_nu = S_CUBES_UNIT * pivot**2 / SPEED_OF_LIGHT
            fwhm_arcsec = float(row.get("PSFFWHM", math.nan))
            images.append(
                replace(
                    parse_image_header(file, hdu, cards, band, is_cube=True),
                    zero_point=AB_OFFSET_MAG - 2.5 * math.log10(unit_f_nu),
                    calibrated=True,
                    count_value=math.nan,
                    psf_fwhm=mask_out_of_range(fwhm_arcsec, *SEEING_RANGE_ARCSEC),
                    psf_beta=math.nan,  # the header describes only the first band
                    plane=plane,
                    errors_hdu=errors_hdu,
                )
            )
    return images
