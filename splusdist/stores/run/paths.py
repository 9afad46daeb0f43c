"""The layout of a run's output directory. Paths are relative to it unless stated otherwise.

The lock and the leases are named in `splusdist.storage`, which is a lower layer.
"""

import posixpath
import re
import uuid

PATCHES = "patches"
VERSIONS = "versions"
PARTITIONS = "partitions"
CHOICES = "choices"  # the primary detection of each galaxy, by group of overlapping patches
UNCOVERED = "uncovered"  # the target lists
INDEX = "index"
NEIGHBOURS = "neighbours"
DERIVED = "derived"
DERIVED_MARKER = f"{DERIVED}/derived.json"
MODELS = "models"  # a copy of each bundle that was used
WORKER_COPIES = "worker-copies"  # copies of the client's files that workers need
REPORT = "report.html"
VOTES = "votes.sqlite"

# The paths that other programs open, and the state that keeps them up to date.
CATALOGUE = "catalogue"
EMBEDDINGS = "embeddings"
MANIFEST = "manifest.json"
PUBLIC_PATHS = (CATALOGUE, EMBEDDINGS, MANIFEST)
CURRENT_LINK = "current"  # on disk: the link to the directory of the active version
COPY_RECORD = "copied.json"  # on S3: the public files known to be up to date, with their sources
DISPLACED = "displaced"  # the user's entries whose paths a version needed

JOURNAL = "journal"
JOURNAL_PLAN = f"{JOURNAL}/intent.json"
JOURNAL_FAULTS = f"{JOURNAL}/faults"
JOURNAL_ENDED = f"{JOURNAL}/ended"
JOURNAL_TRACEBACKS = f"{JOURNAL}/tracebacks"
JOURNAL_SETTINGS = f"{JOURNAL}/settings.json"

# Relative to the directory of a version.
ALIASES = "aliases.parquet"
DUPLICATES = "duplicates.parquet"
IDS = "ids.parquet"
FOOTPRINT = f"{CATALOGUE}/footprint.fits"

NEIGHBOURS_MARKER = "_complete.json"  # relative to the directory of a neighbour table
# A key in the marker of a table of galaxies. Releases without sky and PSF models omit it.
HAS_CONDITIONS = "has_conditions"
PARTS_SUFFIX = ".parts"  # after a table's path: the directory of its batches, until concatenated


def get_manifest_path(version: int) -> str:
    return f"{VERSIONS}/{version:06}.json"


def make_version_directory_path(version: int) -> str:
    """Return a new path for the files of `version`. A random suffix separates competing writers."""
    return f"{VERSIONS}/{version:06}-{uuid.uuid4().hex[:8]}"


def get_neighbours_directory(index_key: str) -> str:
    """Return the directory of the neighbour table of the index whose contents have `index_key`.

    Naming it after the contents ensures that a stale table is never read.
    """
    return f"{NEIGHBOURS}/{index_key}"


def get_bundle_directory(model_key: str) -> str:
    return f"{MODELS}/{model_key}"


def get_patch_directory(patch_name: str) -> str:
    return f"{PATCHES}/{patch_name}"


def get_cube_path(patch_name: str, key: str) -> str:
    return f"{get_patch_directory(patch_name)}/cube-{key}.zarr"


def get_galaxies_path(patch_name: str, key: str) -> str:
    return f"{get_patch_directory(patch_name)}/galaxies-{key}.arrow"


def get_rejections_path(patch_name: str, key: str) -> str:
    return f"{get_patch_directory(patch_name)}/rejections-{key}.arrow"


def get_footprint_path(galaxies_path: str) -> str:
    """Return the path of the footprint that the measure stage writes with `galaxies_path`."""
    return f"{posixpath.dirname(galaxies_path)}/footprint-{get_output_key(galaxies_path)}.npy"


def get_conditions_path(galaxies_path: str) -> str:
    """Return the path of the sky and PSF models with which `galaxies_path` is measured."""
    return f"{posixpath.dirname(galaxies_path)}/conditions-{get_output_key(galaxies_path)}.npz"


def get_stamps_path(galaxies_path: str) -> str:
    """Return the path of the model stamps that the measure stage writes with `galaxies_path`."""
    return f"{posixpath.dirname(galaxies_path)}/stamps-{get_output_key(galaxies_path)}.arrow"


def get_predictions_path(galaxies_path: str, key: str) -> str:
    """Return the path of the predictions with `key` for the table at `galaxies_path`."""
    directory = posixpath.dirname(galaxies_path)
    return f"{directory}/predictions-{get_output_key(galaxies_path)}-{key}.arrow"


def get_output_key(path: str) -> str | None:
    """Return the KEY of a name such as `cube-KEY.zarr.done`, or None if it has no key.

    For predictions, this is the key of their table of galaxies.
    """
    match = re.match(r"[a-z]+-(\w+)", posixpath.basename(path))
    return match[1] if match else None
