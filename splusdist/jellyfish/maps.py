"""The directory of H-alpha maps that belong to one table of fluxes."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

import numpy as np
from astropy.io import fits

from splusdist.jellyfish.halpha.line_map import correct_line_map
from splusdist.query.file_names import is_stem_of, make_file_stems
from splusdist.storage.directory import Directory

_MAX_PLOTTED_MAPS = 18


class MapDirectory:
    """Writes one FITS map for each galaxy, and keeps the most stripped in memory for a plot."""

    def __init__(self, url: str, transmission_by_id: Mapping[str, float]) -> None:
        self._transmission_by_id = transmission_by_id
        self._stems = make_file_stems(list(transmission_by_id))
        self._directory = Directory(url)
        self._written_names: set[str] = set()
        self._ranked_maps: list[tuple[float, str, bytes]] = []

    @property
    def most_stripped_maps(self) -> dict[str, bytes]:
        """FITS files by id, in descending order of `stripping`."""
        return {id: content for _, id, content in self._ranked_maps}

    def write_map(self, id: str, content: bytes, stripping: float) -> None:
        """Write the FITS file `content` corrected for transmission, and rank it by `stripping`."""
        content = correct_line_map(content, self._transmission_by_id[id])
        name = f"{self._stems[id]}.fits"
        self._directory.write(name, content)
        self._written_names.add(name)
        entry = -np.nan_to_num(stripping), id, content
        self._ranked_maps = sorted([*self._ranked_maps, entry])[:_MAX_PLOTTED_MAPS]

    def remove_stale_maps(self) -> None:
        """Remove the maps of earlier calls. Other files and renamed copies of maps are kept."""
        for name in set(self._directory.list_names()) - self._written_names:
            if name.endswith(".fits") and self._is_map(name):
                self._directory.remove(name)

    def _is_map(self, name: str) -> bool:
        with (
            suppress(OSError, EOFError, ValueError, fits.VerifyError),
            warnings.catch_warnings(action="ignore"),
            self._directory.fs.open(self._directory.get_path(name)) as file,
        ):
            header = fits.Header.fromfile(file)
            stem, id = name.removesuffix(".fits"), unquote(str(header.get("OBJECT")))
            return "SPLUSMAP" in header and (is_stem_of(stem, id) or _decode_old_stem(stem) == id)
        return False


def _decode_old_stem(stem: str) -> str:
    """Return the id of a map written by an earlier release, which encoded a space as `=20=`."""
    return re.sub(r"=([0-9a-f]{1,6})=", lambda match: chr(int(match[1], 16)), stem)
