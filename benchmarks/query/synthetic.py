"""A published run of random numbers: `python -m benchmarks.query.synthetic OUT ROWS`.

It has a catalogue that `open_run` and lsdb open, and neither cubes nor an index. The fields tile
the southern sky across RA = 0. Spirals are bluer, less concentrated and of higher entropy.
"""

import argparse
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist import __version__
from splusdist.core.bands import BANDS
from splusdist.core.columns import GALAXY_COLUMNS, HEALPIX
from splusdist.core.flags import Flag
from splusdist.pipeline.publish.public import activate_version
from splusdist.storage.directory import Directory
from splusdist.storage.markers import compute_checksums
from splusdist.stores.catalogue import hats
from splusdist.stores.catalogue.lookup import write_ids, write_lookup
from splusdist.stores.catalogue.schema import build_catalogue_schema
from splusdist.stores.run import paths
from splusdist.stores.run.catalogue_metadata import write_metadata
from splusdist.stores.run.catalogue_statistics import write_statistics, write_summary
from splusdist.stores.run.manifest import (
    InputRecord,
    Manifest,
    ModelRecord,
    PartitionRecord,
    PatchRecord,
    commit_manifest,
)

CLASSES = ["early", "spiral"]
ROWS_PER_FIELD = 1100  # galaxies to r = 19.5
FIELD_SIZE_DEG = 1.4
DEFAULT_COLUMNS = (
    *(column.name for column in GALAXY_COLUMNS),
    *("p_early", "p_spiral", "morph_class", "flags_r", "seeing_r", "sersic_n_r", "c2_r"),
    *("gini_r", "m20_r", "asymmetry_r", "concentration_r", "sersic_rhalf_r"),
    *(f"mag_{band}" for band in BANDS),
    *(
        f"{name}_{band}"
        for name in ("c1", "entropy")
        for band in ("u", "g", "r", "j0660", "i", "z")
    ),
    *("mag_err_g", "mag_err_r", "mag_err_i"),
)


def write_run(
    url: str,
    row_count: int,
    columns: Sequence[str] | None = DEFAULT_COLUMNS,
    partition_rows: int = 50_000,
    seed: int = 0,
) -> None:
    """Publish `row_count` galaxies at `url` with `columns`; None selects all columns."""
    rng = np.random.default_rng(seed)
    schema = build_catalogue_schema(CLASSES)
    schema = pa.schema(
        [field for field in schema if not columns or field.name in columns], schema.metadata
    )
    positions = _generate_positions(row_count, rng)
    output_directory, version_path = Directory(str(url)), "versions/000001"
    version_directory, records = output_directory / version_path, []
    for cell, rows in hats.partition_rows(positions[HEALPIX].to_numpy(), partition_rows):
        table = _generate_galaxies(positions[rows], schema, rng)
        record = PartitionRecord(**cell._asdict(), row_count=len(table), vector_count=0, key="0")
        hats.write_rows(output_directory, record.rows_path, table)
        write_summary(output_directory, record)
        records.append(
            record.model_copy(
                update={"files": compute_checksums(output_directory, record.directory)}
            )
        )
    write_ids(version_directory, paths.IDS, positions)
    aliases = pa.schema({"alias": pa.string(), "id": pa.string()}).empty_table()
    write_lookup(version_directory, paths.ALIASES, aliases)
    manifest = Manifest(
        version=1,
        created="2025-01-01T00:00:00+00:00",
        software=__version__,
        settings={},
        directory=version_path,
        patches={
            name: _make_patch_record(name) for name in positions["field"].unique().to_pylist()
        },
        target_list_path=None,
        classifier=ModelRecord(name="synthetic", key="0", classes=CLASSES, dimension=0),
        encoder=None,
        partitions=records,
        faults=[],
    )
    write_metadata(version_directory / paths.CATALOGUE, schema, manifest)
    write_statistics(output_directory, f"{version_path}/{paths.CATALOGUE}", records)
    manifest = manifest.model_copy(
        update={"files": compute_checksums(output_directory, version_path)}
    )
    commit_manifest(output_directory, manifest)
    activate_version(output_directory, manifest)


def _make_patch_record(field: str) -> PatchRecord:
    """Return a record of realistic size, whose files do not exist."""
    inputs = [
        InputRecord(f"s3://survey/{field}/{field}_{band}_swp.fz", 10**8, "0" * 32) for band in BANDS
    ]
    files = {part: f"patches/{field}/{part}-{'0' * 20}" for part in ("cube", "galaxies")}
    return PatchRecord(field=field, inputs=inputs, mag_limit=19.5, **files)


def _generate_positions(row_count: int, rng: np.random.Generator) -> pa.Table:
    """Return ids, fields and positions, in the catalogue's order."""
    field_count = max(row_count // ROWS_PER_FIELD, 4)
    column_count = 2 * int(np.ceil(np.sqrt(field_count / 2)))
    field_count += -field_count % column_count
    field = rng.integers(field_count, size=row_count)
    ra = (field % column_count - column_count / 2 + rng.random(row_count)) * FIELD_SIZE_DEG % 360
    dec = (1 - field // column_count - rng.random(row_count)) * FIELD_SIZE_DEG
    names = pa.array([f"SYN-{number:04}" for number in range(field_count)]).take(field)
    serial = pc.utf8_lpad(pa.array(np.arange(row_count)).cast(pa.string()), 18, "0")
    ids = pc.binary_join_element_wise(names, serial, "_J")  # as long as real ones
    index = hats.compute_healpix_index(ra, dec)
    table = pa.table({HEALPIX: index, "id": ids, "field": names, "ra": ra, "dec": dec})
    return table.take(np.argsort(index))


def _generate_galaxies(
    positions: pa.Table, schema: pa.Schema, rng: np.random.Generator
) -> pa.Table:
    count = len(positions)

    def sample_noise(sigma: float) -> np.ndarray:
        return sigma * rng.standard_normal(count, np.float32)

    type_latent = sample_noise(1) + 0.2
    spiral = 1 / (1 + np.exp(-3 * type_latent - sample_noise(1)))
    mag = (19.5 - rng.exponential(0.9, count)).astype(np.float32)
    fixed_columns = dict(zip(positions.column_names, positions.columns, strict=True))
    fixed_columns |= {
        "patch": pa.nulls(count, pa.string()),
        "p_spiral": spiral,
        "p_early": 1 - spiral,
    }
    fixed_columns |= {"morph_class": pa.array(CLASSES).take((spiral > 0.5).astype(int))}
    fixed_columns |= {"radius": 5 * 1.4 ** (19 - mag + sample_noise(0.5))}
    fixed_columns |= {"component_count": 1 + (spiral > 0.5)}
    type_score = np.tanh(2 * type_latent)
    models = {
        "flags": lambda _: rng.choice([0] * 17 + [Flag.EDGE, Flag.BLENDED, Flag.SKY], count),
        "mag": lambda blueness: mag + blueness * (2.6 - 0.6 * type_score + sample_noise(0.3)),
        "mag_err": lambda _: 0.03 * 2 ** (mag - 19),
        "c1": lambda blueness: 0.62 - 0.06 * type_score - 0.05 * blueness + sample_noise(0.06),
        "c2": lambda _: 0.41 - 0.05 * type_score + sample_noise(0.035),
        "entropy": lambda blueness: 0.72 + 0.07 * type_score + 0.06 * blueness + sample_noise(0.04),
        "sersic_n": lambda _: np.exp(0.7 - 0.6 * type_score + sample_noise(0.25)),
        "seeing": lambda _: 1.4 * np.exp(sample_noise(0.15)),
    }
    columns = []
    for field in schema:
        quantity, _, band = field.name.rpartition("_")
        blueness = np.log(BANDS["r"].pivot / BANDS[band].pivot) if band in BANDS else 0
        model = models.get(quantity or band, lambda _: rng.random(count, np.float32))
        columns.append(
            fixed_columns[field.name] if field.name in fixed_columns else model(blueness)
        )
    return pa.table(columns, names=schema.names).cast(schema)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory")
    parser.add_argument("rows", type=int)
    parser.add_argument("--all-columns", action="store_true")
    args = parser.parse_args()
    write_run(args.output_directory, args.rows, None if args.all_columns else DEFAULT_COLUMNS)
