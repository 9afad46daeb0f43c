"""Parsing the names of fields and files in S-PLUS and J-PLUS, which have many spellings."""

import posixpath
import re
import unicodedata
from typing import NamedTuple

from splusdist.core.bands import BAND_PATTERN, parse_band_name

FITS_EXTENSIONS = (".fits", ".fit", ".fts", ".fz")
COMPRESSION_SUFFIXES = (".gz", ".bz2")
MAX_FIELD_NAME_LENGTH = 60

_SUFFIXES = re.compile(r"(?:\.(?:fits|fit|fts|fz|gz|bz2))*$", re.IGNORECASE)
_WEIGHT_TAG = re.compile(
    r"(?:(?<=swp)|[_.-])?weights?(?:[_.]?(?:map|normed))?|[_.-](?:wht|wei)\b", re.I
)
# Files that the surveys' tools write beside the images, often with a copy of their header.
_BY_PRODUCT_TAG = re.compile(r"[_.-](?:detection|segm?|segmentation|\w*mask|psf|rms|bkg)$", re.I)
_FILE_NAME = re.compile(
    rf"(?P<stem>.*?)(?:^|[_.-])(?P<band>{BAND_PATTERN})"
    r"(?P<size>_\d+x\d+)?(?:[_.-](?:swp|band|crop|cut|cutout|stamp|trim|sci|img))*",
    re.IGNORECASE | re.DOTALL,
)
_SURVEY_FIELD = re.compile(
    r"(?<![A-Z0-9])(?:(STRIPE82|HYDRA-D|HYDRA|MC)-?(\d{4})|J-?PLUS-?(\d{5})"
    r"|S-?PLUS-?([NS]\d\d[NS]\d\d|[BD]\d{3}))(?![A-Z0-9])"
)


class FileName(NamedTuple):
    stem: str  # common to the files of one patch
    band: str | None
    is_weight_map: bool


def find_survey_field(text: str) -> str | None:
    """Return the S-PLUS or J-PLUS field name that occurs in `text`, in the survey's spelling."""
    match = _SURVEY_FIELD.search(_slugify_text(text))
    if not match:
        return None
    area, area_number, jplus_number, tile = match.groups()
    if area:
        return f"MC{area_number}" if area == "MC" else f"{area}-{area_number}"
    return f"JPLUS-{jplus_number}" if jplus_number else f"SPLUS-{tile.lower()}"


def normalise_field_name(text: str) -> str:
    """Return a field's canonical name: only letters, digits and `-`, so safe in a path or id."""
    slug = _slugify_text(text)
    name = re.sub(r"^\d{7}-(.+?)(?:-V\d+)?$", r"\1", slug)  # J-PLUS: project, name, version
    survey_name = _SURVEY_FIELD.fullmatch(name) and find_survey_field(name)
    return survey_name or name[:MAX_FIELD_NAME_LENGTH].rstrip("-")


def parse_file_name(url: str) -> FileName:
    """Split `<stem>_<BAND>[_<N>x<N>][_swp][weight][-crop].fz` from the right."""
    name = _strip_suffixes(url)
    weight_tags = [tag for tag in _WEIGHT_TAG.finditer(name) if tag.start() or tag[0] == name]
    if weight_tags:
        name = name[: weight_tags[-1].start()] + name[weight_tags[-1].end() :]
    match = _FILE_NAME.fullmatch(name)
    if match and (band := parse_band_name(match["band"])):
        return FileName(match["stem"] + (match["size"] or ""), band, bool(weight_tags))
    return FileName(name.removesuffix("_swp"), None, bool(weight_tags))


def is_by_product(url: str) -> bool:
    """Return whether a file is named as a by-product, such as a detection image or a mask."""
    return bool(_BY_PRODUCT_TAG.search(_strip_suffixes(url)))


def _strip_suffixes(url: str) -> str:
    return _SUFFIXES.sub("", posixpath.basename(url), count=1)


def _slugify_text(text: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return re.sub(r"[^A-Z0-9]+", "-", unaccented.upper()).strip("-")
