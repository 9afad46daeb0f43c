"""Writing one partition of a version: its catalogue rows and its embeddings."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.columns import HEALPIX
from splusdist.core.flags import Flag
from splusdist.core.hashing import compute_digest
from splusdist.models.results import FLAG_REASONS
from splusdist.pipeline.publish.dust import fill_reddening
from splusdist.storage.directory import Directory
from splusdist.stores.catalogue.hats import Cell, compute_healpix_index, write_rows
from splusdist.stores.catalogue.schema import build_catalogue_schema, conform_to_schema
from splusdist.stores.index.sources import ENCODER_METADATA_KEY
from splusdist.stores.run.manifest import ModelRecord
from splusdist.stores.run.paths import CATALOGUE, EMBEDDINGS

VERSION = 2
UNRECORDED_REASON = "the model has not run on it, or recorded no reason"


class PatchRows(NamedTuple):
    """The rows that one patch contributes to a partition, and the files that contain them.

    `field` and `patch` are None for uncovered targets. The order of the attributes is part of the
    partition's key.
    """

    field: str | None
    patch: str | None
    row_indices: list[int]
    galaxies_path: str
    classes_path: str | None = None
    embeddings_path: str | None = None
    crc: int = 0  # of the file at `galaxies_path`, for the partition's key


class PartitionConfig(NamedTuple):
    """The parameters that all the partitions of a version share."""

    classifier: ModelRecord | None
    encoder: str  # its name and key
    dust_maps: Sequence[str]  # URLs that the workers can read
    dust_key: str

    @property
    def schema(self) -> pa.Schema:
        return build_version_schema(self.classifier)

    @property
    def key(self) -> str:
        column_names = self.schema.names
        return compute_digest(VERSION, column_names, self.encoder, self.dust_key)


def build_version_schema(classifier: ModelRecord | None) -> pa.Schema:
    """Return the schema of a catalogue with the columns of `classifier`."""
    if not classifier:
        return build_catalogue_schema(())
    return build_catalogue_schema(classifier.classes, classifier.outputs)


def write_partition(
    output_directory: Directory,
    partition_directory: Directory,
    cell: Cell,
    sources: Sequence[PatchRows],
    config: PartitionConfig,
) -> int:
    """Write the files of one HEALPix cell, and return the count of rows that have an embedding."""
    schema = config.schema
    loaded = ((source, output_directory.read_table(source.galaxies_path)) for source in sources)
    # Patches with the same columns are processed together: an operation on a table of a thousand
    # columns is slow, however few its rows.
    batches = groupby(loaded, lambda pair: (pair[1].schema, bool(pair[0].classes_path)))
    has_classifier = bool(config.classifier)
    tables = [
        conform_to_schema(_assemble_rows(output_directory, list(batch), has_classifier), schema)
        for _, batch in batches
    ]
    rows = fill_reddening(pa.concat_tables(tables or [schema.empty_table()]), config.dust_maps)
    write_rows(partition_directory, f"{CATALOGUE}/{cell.path}", rows)

    embedding_tables = [
        output_directory.read_table(source.embeddings_path, ["id", "embedding"])
        .take(source.row_indices)
        .drop_null()
        for source in sources
        if source.embeddings_path
    ]
    if not sum(map(len, embedding_tables)):
        return 0
    embeddings = pa.concat_tables(embedding_tables).sort_by("id")
    embeddings = embeddings.replace_schema_metadata({ENCODER_METADATA_KEY: config.encoder})
    partition_directory.write_table(f"{EMBEDDINGS}/{cell.name}.parquet", embeddings)
    return len(embeddings)


def _derive_reasons(flags: np.ndarray) -> pa.Array:
    """Return why each UNCLASSIFIED row has no class, as far as its `flags` show."""
    conditions = [flags & flag.value > 0 for flag in FLAG_REASONS]
    reasons = np.select(conditions, list(FLAG_REASONS.values()), UNRECORDED_REASON)
    return pa.array(reasons, pa.string(), mask=flags & Flag.UNCLASSIFIED.value == 0)


def _assemble_rows(
    output_directory: Directory, batch: Sequence[tuple[PatchRows, pa.Table]], has_classifier: bool
) -> pa.Table:
    """Join the selected rows of galaxy tables that share a schema with their predictions."""
    sources, tables = zip(*batch, strict=True)
    offsets = accumulate(map(len, tables), initial=0)
    row_indices = [
        offset + index
        for source, offset in zip(sources, offsets, strict=False)
        for index in source.row_indices
    ]
    galaxies = pa.concat_tables(tables).take(row_indices)
    columns = dict(zip(galaxies.column_names, galaxies.columns, strict=True))
    if sources[0].classes_path:
        predictions = pa.concat_tables(
            (output_directory.read_table(source.classes_path) for source in sources),
            promote_options="default",  # the predictions of release 0.1 have no reasons
        ).take(row_indices)
        columns |= dict(zip(predictions.column_names, predictions.columns, strict=True))
        columns["flags"] = pc.bit_wise_or(galaxies["flags"], predictions["flags"].cast(pa.int32()))
    elif has_classifier:
        columns["flags"] = galaxies["flags"].to_numpy() | np.int32(Flag.UNCLASSIFIED)
    if has_classifier:
        reasons = _derive_reasons(np.asarray(columns["flags"]))
        recorded_reasons = columns.get("unclassified_reason", reasons)
        columns["unclassified_reason"] = pc.coalesce(recorded_reasons, reasons)
    columns[HEALPIX] = compute_healpix_index(galaxies["ra"].to_numpy(), galaxies["dec"].to_numpy())
    source_indices = np.repeat(range(len(sources)), [len(source.row_indices) for source in sources])
    for name in ("field", "patch"):
        values = pa.array([getattr(source, name) for source in sources], pa.string())
        columns[name] = values.take(source_indices)
    return pa.table(columns)
