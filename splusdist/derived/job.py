"""`derive`: the side table of physical quantities, written one partition at a time."""

import json
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from splusdist import __version__
from splusdist.core.derived_columns import K_CORRECTION_SOURCE, MASS_SOURCE, DerivedFlag
from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.derived.distances import DistanceTable, parse_cosmology
from splusdist.derived.k_corrections import TEMPLATE_FILE
from splusdist.derived.quantities import INPUT_COLUMNS, compute_quantities
from splusdist.derived.reddening import validate_reddening
from splusdist.derived.redshifts import MatchedRedshifts, match_redshifts
from splusdist.query.arguments import convert_angle
from splusdist.query.run import Run, ensure_run
from splusdist.stores.catalogue.locators import decode_locators
from splusdist.stores.run import derived
from splusdist.stores.run.published import Published
from splusdist.tables.export import export_table

STAGE = "derive"


class Derivation(NamedTuple):
    """What `derive` stored."""

    galaxy_count: int
    flag_counts: dict[DerivedFlag, int]
    assumptions: dict[str, Any]


def derive(
    out: Any,
    redshifts: Any,
    *,
    columns: Sequence[str] | None = None,
    by: str | None = None,
    radius: float = 2,
    ebv: float | None = None,
    cosmology: Any = None,
    observer: Observer | None = None,
) -> Derivation:
    """Compute physical quantities, and store them in a run as the SQL table `derived`.

    Parameters
    ----------
    out : path, URL or Run
    redshifts : path, URL or table
        With `id`, or `ra` and `dec`; a redshift; and optionally its error, `distance` and `ebv`.
    columns : sequence of str, optional
        The redshift columns, in order of preference; by default, those with a recognised name.
    by : {"id", "position"}, optional
        How to join; by id if any id of `redshifts` is in the run.
    radius : float or Quantity
        The maximum separation of a join by position, in arcsec.
    ebv : float, optional
        The Milky Way's E(B-V), for galaxies without a value in `redshifts`; the run's by default.
    cosmology : astropy cosmology or str, optional
        Or the name of one, or "H0,Om0" if flat; "70,0.3" by default.
    observer : optional
        Receives progress.

    Returns
    -------
    Derivation
        The numbers of rows and of each flag, and the recorded assumptions.
    """
    validate_reddening(ebv)
    cosmology, radius_arcsec = parse_cosmology(cosmology), convert_angle(radius, "arcsec")
    run = ensure_run(out)
    output_directory = run.published.output_directory
    columns = [columns] if isinstance(columns, str) else columns or []
    matches = match_redshifts(run, redshifts, columns, by, radius_arcsec)
    record = derived.DerivedRecord(
        catalogue_key=derived.compute_catalogue_key(run.manifest),
        path=derived.make_derived_path(),
        assumptions=_list_assumptions(matches, radius_arcsec, ebv, cosmology),
    )
    schema = derived.build_derived_schema()
    metadata = {
        "splusdist_derived": str(record.format),
        "assumptions": json.dumps(record.assumptions),
    }
    flag_counts = Counter[DerivedFlag]()

    def generate_batches() -> Iterator[pa.RecordBatch]:
        distance_table = DistanceTable(cosmology)
        for rows, galaxies in _iterate_partitions(run, matches.galaxies, observer or Observer()):
            table = compute_quantities(rows, galaxies, distance_table, ebv)
            flags = table["derived_flags"].to_numpy()
            flag_counts.update({flag: int(np.count_nonzero(flags & flag)) for flag in DerivedFlag})
            yield from table.combine_chunks().to_batches()

    reader = pa.RecordBatchReader.from_batches(
        schema.with_metadata(schema.metadata | metadata), generate_batches()
    )
    galaxy_count = export_table(reader, output_directory.get_url(record.path))
    latest_manifest = Published(output_directory.get_url()).manifest
    if derived.compute_catalogue_key(latest_manifest) != record.catalogue_key:
        output_directory.remove(record.path)
        raise InputError(
            f"a run has changed {output_directory.get_url()} since it was opened: derive again"
        )
    derived.commit_derived_record(output_directory, record)
    return Derivation(galaxy_count, dict(+flag_counts), record.assumptions)


def _iterate_partitions(
    run: Run, galaxies: pa.Table, observer: Observer
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield the catalogue rows and the redshifts of `galaxies`, for each partition."""
    columns = sorted({*INPUT_COLUMNS} & {*run.schema.names})
    partition_indices, row_indices = decode_locators(galaxies["locator"].to_numpy())
    groups = np.unique(partition_indices, return_index=True, return_counts=True)
    observer.expect(STAGE, len(groups[0]))
    for partition_index, start, row_count in zip(*groups, strict=True):
        rows = run.read_partition(partition_index, columns)
        yield rows.take(row_indices[start : start + row_count]), galaxies.slice(start, row_count)
        observer.advance(STAGE, 1)


def _list_assumptions(
    matches: MatchedRedshifts, radius_arcsec: float, ebv: float | None, cosmology: Any
) -> dict[str, Any]:
    """Return JSON values. They omit the table's directory, since a release publishes them."""
    is_by_id = matches.join_method == "id"
    reddening_sources = ["the table"] * bool(np.isfinite(matches.galaxies["ebv"]).any())
    reddening_sources.append("the catalogue" if ebv is None else f"a constant {ebv:g}")
    return {
        "software": f"splusdist {__version__}",
        "redshift_table": posixpath.basename(matches.url.partition("?")[0].rstrip("/")),
        "redshift_and_error_columns": matches.error_columns,
        "table_rows": matches.row_count,
        "rows_without_redshift": matches.blank_count,
        "rows_without_galaxy": matches.unmatched_count,
        "join": "id" if is_by_id else f"position within {radius_arcsec:g} arcsec",
        "cosmology": str(cosmology),
        "reddening": f"E(B-V) from {', else '.join(reddening_sources)}; Fitzpatrick, Rv = 3.1",
        "k_correction": f"{K_CORRECTION_SOURCE} {version('kcorrect')}, {TEMPLATE_FILE}; to z = 0",
        "stellar_mass": f"{MASS_SOURCE}, eq. 8; Chabrier IMF",
    }
