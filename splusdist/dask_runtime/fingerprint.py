"""Which code this process runs. Two checkouts of one version number may give other results."""

from pathlib import Path

import splusdist
from splusdist.core.hashing import compute_digest

_PACKAGE = Path(splusdist.__file__).parent
_SOURCES = sorted(path.relative_to(_PACKAGE).as_posix() for path in _PACKAGE.rglob("[!.]*.py"))
# Computed at import: a worker that outlives an upgrade continues to run the old code.
_DIGEST = compute_digest([(name, (_PACKAGE / name).read_text("utf-8")) for name in _SOURCES])


def get_fingerprint() -> str:
    """Return the version number, with a digest of the source files."""
    return f"{splusdist.__version__} (source {_DIGEST[:8]})"
