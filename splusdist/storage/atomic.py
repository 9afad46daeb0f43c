"""Atomic creation and replacement of local files."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_SUFFIX = ".draft"
TEMPORARY_NAME_PATTERN = r"\.[0-9a-f]{32}\.draft"  # matches `make_temporary_name`


def make_temporary_name() -> str:
    """Return a unique hidden file name that clean-up recognises as temporary."""
    return f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}"


@contextmanager
def write_atomically(path: str | Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and move the file created there to `path` if the block succeeds.

    Readers never see a partial file. The temporary file is removed in all cases.

    Parameters
    ----------
    path
        Local destination. Missing parent directories are created.
    overwrite
        If False, raise FileExistsError instead of replacing an existing file.

    Yields
    ------
    A path in the directory of `path`, at which the caller creates a file or a link.
    """
    path = Path(path)
    temporary_path = path.with_name(make_temporary_name())
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        if overwrite:
            os.replace(temporary_path, path)
        else:
            os.link(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
