"""The hash from which the storage keys of stage outputs are computed."""

import hashlib
import json

DIGEST_LENGTH = 20  # hexadecimal digits


def compute_digest(*values: object) -> str:
    """Return a truncated SHA-256 of JSON-serialisable `values`, independent of dict key order."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]
