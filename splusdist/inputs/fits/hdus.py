"""The headers and byte ranges of a FITS file, on any filesystem.

astropy takes several milliseconds to parse the header of a compressed image, and the survey
footprint has 56,000 of them.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple, Self

from splusdist.core.errors import InputError, SplusdistError
from splusdist.inputs.discovery import File
from splusdist.inputs.names import COMPRESSION_SUFFIXES
from splusdist.storage.filesystems import open_filesystem

BLOCK_BYTES, CARD_BYTES = 2880, 80
INITIAL_READ_BYTES = 10 * BLOCK_BYTES  # covers both headers of a survey file
MAX_HEADER_BYTES = 640 * BLOCK_BYTES
MAX_GAP_BYTES = 2**15  # cheaper to read than to skip with a second request
MAX_EXPANDED_BYTES = 4 * 2**30  # of a .gz or .bz2 file; a field has 484 MB
MAX_EXPANDED_HEADER_BYTES = 32 * 2**20  # headers are parsed and kept in memory
MAX_CACHED_BYTES = 32 * 2**20  # of one decompressed file; an SDSS frame has 12 MB
_QUOTED_STRING = re.compile(r"\s*'((?:[^']|'')*)'")


class CorruptFitsError(InputError):
    """A file violates the FITS format, or its data do not match their checksum."""

    @classmethod
    def from_reason(cls, url: str, reason: str) -> Self:
        """Return the error for the file at `url`."""
        return cls(f"{url} is corrupt or is not a FITS file ({reason})")


class Cards(dict[str, str]):
    """The unparsed value of each keyword, so that a malformed card matters only if it is used.

    The values of a repeated keyword are separated by newlines; the getters use the first.
    """

    def get_text(self, keyword: str) -> str:
        """Return the value without quotes or comment; "" if `keyword` is missing."""
        value = self.get(keyword, "").partition("\n")[0]
        quoted = _QUOTED_STRING.match(value)
        return (quoted[1].replace("''", "'") if quoted else value.partition("/")[0]).strip()

    def get_number(self, keyword: str, default: float = math.nan) -> float:
        """Return the value as a float; `default` if it is missing or not a number."""
        try:
            return float(self.get_text(keyword).upper().replace("D", "E"))
        except ValueError:
            return default

    def get_count(self, keyword: str, default: int | None = None) -> int:
        """Return a structural keyword; raise ValueError unless it is a non-negative integer."""
        value = self.get_number(keyword, math.nan if default is None else default)
        if not (value >= 0 and float(value).is_integer()):
            raise ValueError(f"{keyword} is {self.get_text(keyword) or 'missing'}")
        return int(value)


class Hdu(NamedTuple):
    """The header of an HDU, and its offsets and size in bytes."""

    number: int
    cards: Cards
    header_start: int
    start: int  # of the data
    size: int  # of the data, without padding
    shape: tuple[int, ...]  # of the image, compressed or not; () for a table
    is_compressed: bool

    @property
    def end(self) -> int:
        return self.start + self.size

    def format_shape(self) -> str:
        """Return the shape in FITS order, such as "11,000 × 9,000"; "" for a table."""
        return " × ".join(f"{length:,}" for length in self.shape[::-1])


@contextmanager
def wrap_parse_errors(url: str) -> Iterator[None]:
    """Convert any error to CorruptFitsError. Do not wrap I/O, whose errors may be transient."""
    try:
        yield
    except (SplusdistError, MemoryError):
        raise
    except Exception as error:  # decoders raise arbitrary types
        lines = str(error).strip().split(". ")[0].splitlines() or [type(error).__name__]
        raise CorruptFitsError.from_reason(url, lines[0]) from error


def read_ranges(url: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    """Return the bytes of each (start, length), truncated at the end of the file."""
    fs, path = open_filesystem(url)
    starts, ends = [start for start, _ in ranges], [start + length for start, length in ranges]
    first, last = min(starts), max(ends)
    if url.lower().endswith(COMPRESSION_SUFFIXES):
        info = fs.info(path)
        if max(last, info["size"]) > MAX_CACHED_BYTES:
            return _decompress_ranges(url, ranges)
        content = _decompress_prefix(url, str(info))
        return [content[start:end] for start, end in zip(starts, ends, strict=True)]
    if last - first <= 2 * sum(length for _, length in ranges) + MAX_GAP_BYTES:  # as in a cut-out
        span = fs.cat_file(path, start=first, end=last)
        return [span[start - first : end - first] for start, end in zip(starts, ends, strict=True)]
    parts = fs.cat_ranges([path] * len(ranges), starts, ends, on_error="return")
    if errors := [part for part in parts if isinstance(part, BaseException)]:
        raise errors[0]
    return parts


def _decompress_ranges(url: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    fs, path = open_filesystem(url)
    with fs.open(path, compression="infer") as file, wrap_parse_errors(url):
        parts = []
        for start, length in ranges:
            file.seek(start)
            parts.append(file.read(length))
        return parts


@lru_cache(maxsize=5)  # the bands of an SDSS frame
def _decompress_prefix(url: str, _file_version: str) -> bytes:
    """Cached, since each read decompresses from the start and resampling a band makes dozens."""
    return _decompress_ranges(url, [(0, MAX_CACHED_BYTES)])[0]


def read_exact_ranges(url: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    """Return the bytes of each (start, length); raise CorruptFitsError if the file ends earlier."""
    parts = read_ranges(url, ranges)
    if any(len(part) != length for part, (_, length) in zip(parts, ranges, strict=True)):
        raise CorruptFitsError.from_reason(url, "it is truncated")
    return parts


def read_hdus(file: File) -> Iterator[Hdu]:
    """Yield each HDU in turn, reading only its header.

    A .gz or .bz2 file is rejected at the first header that takes it past a limit on its
    expanded size, before the data of that HDU are decompressed.
    """
    if not file.url.lower().endswith(COMPRESSION_SUFFIXES):
        yield from _parse_hdus(file, file.size, lambda *span: read_ranges(file.url, [span])[0])
        return
    fs, path = open_filesystem(file.url)
    with fs.open(path, compression="infer") as stream:
        buffer_start, buffer = 0, b""

        def read_forward(start: int, length: int) -> bytes:
            """Buffer the last read, since a backward seek restarts the decompression."""
            nonlocal buffer_start, buffer
            buffer_start, buffer = start, buffer[start - buffer_start :]
            with wrap_parse_errors(file.url):
                stream.seek(start + len(buffer))
                buffer += stream.read(max(length - len(buffer), 0))
            return buffer[:length]

        header_bytes = 0
        for hdu in _parse_hdus(file, math.inf, read_forward):
            header_bytes += hdu.start - hdu.header_start
            for content, size, limit in (
                ("data", hdu.end, MAX_EXPANDED_BYTES),
                ("headers", header_bytes, MAX_EXPANDED_HEADER_BYTES),
            ):
                if size > limit:
                    raise InputError(
                        f"{file.url} expands to at least {size:,} bytes of {content}; the limit "
                        f"for a .gz or .bz2 file is {limit:,}"
                    )
            yield hdu


def _parse_hdus(
    file: File, file_size: float, read_range: Callable[[int, int], bytes]
) -> Iterator[Hdu]:
    buffer, position, number = b"", 0, 0
    while position < file_size:
        read_length = INITIAL_READ_BYTES
        while not (header := _parse_header(buffer)):
            if read_length > MAX_HEADER_BYTES:
                raise CorruptFitsError.from_reason(file.url, "its header has no END card")
            buffer = read_range(position, read_length)
            if not buffer.startswith(b"XTENSION" if number else b"SIMPLE "):
                if number:  # padding, or the end of a .gz or .bz2 file
                    return
                raise CorruptFitsError.from_reason(file.url, "it does not begin with SIMPLE")
            if len(buffer) < read_length and not _parse_header(buffer):
                raise CorruptFitsError.from_reason(file.url, "it ends within a header")
            read_length *= 4
        cards, header_length = header
        with wrap_parse_errors(file.url):
            hdu = _build_hdu(number, cards, position, position + header_length)
        if hdu.end > file_size:
            raise CorruptFitsError.from_reason(
                file.url,
                f"it has {file_size:,} bytes, but its header ({hdu.format_shape() or 'a table'}) "
                f"needs {hdu.end:,}",
            )
        yield hdu
        hdu_length = header_length + -(-hdu.size // BLOCK_BYTES) * BLOCK_BYTES
        buffer, position, number = buffer[hdu_length:], position + hdu_length, number + 1
        if not buffer.startswith(b"XTENSION"):
            buffer = b""
    if not number:
        raise CorruptFitsError.from_reason(file.url, "it is empty")


def _parse_header(buffer: bytes) -> tuple[Cards, int] | None:
    """Return the cards and their padded length in bytes; None if `buffer` has no END card."""
    text, cards = buffer.decode("latin-1"), Cards()
    for start in range(0, len(text) - CARD_BYTES + 1, CARD_BYTES):
        keyword, separator, value = text[start : start + CARD_BYTES].partition("=")
        if separator and (len(keyword) <= 8 or keyword.startswith("HIERARCH")):
            name = keyword.strip()
            cards[name] = f"{cards[name]}\n{value}" if name in cards else value
        elif keyword.startswith("END     "):
            return cards, (start // BLOCK_BYTES + 1) * BLOCK_BYTES
    return None


def _build_hdu(number: int, cards: Cards, header_start: int, data_start: int) -> Hdu:
    bitpix, extension_type = cards.get_number("BITPIX"), cards.get_text("XTENSION")
    if bitpix not in (8, 16, 32, 64, -32, -64):
        raise ValueError(f"BITPIX is {cards.get_text('BITPIX') or 'missing'}")
    axes = _get_shape(cards, "NAXIS")
    size = int(abs(bitpix)) // 8 * (math.prod(axes) + cards.get_count("PCOUNT", 0)) if axes else 0
    is_compressed = extension_type == "BINTABLE" and cards.get_text("ZIMAGE") == "T"
    if is_compressed:
        shape = _get_shape(cards, "ZNAXIS")
    else:
        shape = axes if not number or extension_type == "IMAGE" else ()
    return Hdu(number, cards, header_start, data_start, size, shape, is_compressed)


def _get_shape(cards: Cards, keyword: str) -> tuple[int, ...]:
    """Return the lengths `<keyword>n` in NumPy order."""
    axis_count = cards.get_count(keyword)
    return tuple(cards.get_count(f"{keyword}{axis}") for axis in range(axis_count, 0, -1))
