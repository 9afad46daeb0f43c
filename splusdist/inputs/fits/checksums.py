"""Verifying DATASUM from partial sums of the byte ranges that ingest reads anyway."""

import numpy as np

from splusdist.inputs.fits.hdus import CorruptFitsError, Hdu, read_exact_ranges

MAX_READ_BYTES = 2**25
MODULUS = 2**32 - 1  # of a sum in ones' complement

PartialSums = dict[tuple[str, int, int], int]  # by the URL, start and length of a byte range


def has_datasum(hdu: Hdu) -> bool:
    """Return whether `hdu` has a usable DATASUM. Uncompressed cut-outs inherit a stale one."""
    return hdu.is_compressed and hdu.cards.get_number("DATASUM") > 0


def compute_partial_sum(start: int, content: bytes) -> int:
    """Return the contribution of `content`, at byte `start`, to the sum of big-endian words."""
    word_count = len(content) // 4
    total = int(np.frombuffer(content, ">u4", word_count).sum(dtype=np.uint64))
    total += int.from_bytes(content[4 * word_count :].ljust(4, b"\0"))
    return (total << -8 * start % 32) % MODULUS  # modulo 2³² - 1, a shift is a rotation


def verify_datasum(url: str, hdu: Hdu, partial_sums: PartialSums) -> None:
    """Raise CorruptFitsError if the data of `hdu` do not match its DATASUM.

    Decoding alone does not detect most flipped bits. Only the bytes that `partial_sums` does not
    cover are read.
    """
    if not has_datasum(hdu):
        return
    byte_ranges = sorted(
        (start, length)
        for range_url, start, length in partial_sums
        if range_url == url and hdu.start <= start < hdu.end
    )
    total, position = 0, hdu.start
    for start, length in [*byte_ranges, (hdu.end, 0)]:
        for gap_start in range(position, start, MAX_READ_BYTES):
            gap_length = min(MAX_READ_BYTES, start - gap_start)
            (content,) = read_exact_ranges(url, [(gap_start, gap_length)])
            total += compute_partial_sum(gap_start, content)
        if start >= position:  # otherwise it overlaps a range that is already summed
            total += partial_sums.get((url, start, length), 0)
            position = start + length
    if (total - int(hdu.cards.get_number("DATASUM"))) % MODULUS:
        raise CorruptFitsError.from_reason(url, "its data do not match their checksum")
