"""File names for galaxy ids, which are arbitrary text from users' tables."""

from collections.abc import Iterable
from urllib.parse import quote

from splusdist.core.hashing import compute_digest

MAX_ENCODED_LENGTH = 180  # leaves room for a digest and a suffix within 255 bytes


def make_file_stems(ids: Iterable[str]) -> dict[str, str]:
    """Return a file name without extension for each id.

    Stems are percent-encoded ASCII, and distinct even on a case-insensitive filesystem. None
    starts with a character that marks a hidden file, a command option or a spreadsheet formula.
    """
    stems, lowercase_stems = {}, set()
    for id in dict.fromkeys(ids):
        stem = _encode_id(id)
        if len(stem) > MAX_ENCODED_LENGTH or stem.lower() in lowercase_stems:
            stem = _make_hashed_stem(id)
        stems[id] = stem
        lowercase_stems.add(stem.lower())
    return stems


def is_stem_of(stem: str, id: str) -> bool:
    """Return whether `make_file_stems` can map `id` to `stem`."""
    return stem in (_encode_id(id), _make_hashed_stem(id))


def _encode_id(id: str) -> str:
    stem = quote(id, safe="+")
    return f"%{ord(stem[0]):02X}{stem[1:]}" if stem.startswith((".", "-", "+")) else stem


def _make_hashed_stem(id: str) -> str:
    return f"{_encode_id(id)[:MAX_ENCODED_LENGTH]}~{compute_digest(id)}"
