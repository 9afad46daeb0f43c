"""`splusdist status`: progress and failures by field."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from splusdist.cli import exit_status
from splusdist.cli.tables import add_run_argument

if TYPE_CHECKING:
    from splusdist.pipeline.output.status import RunStatus
    from splusdist.stores.run.manifest import Manifest

MAX_LISTED_FIELDS = 8  # for each state


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show which fields of a run are complete, and which failed and why. It also works while "
        "the run is in progress. The exit status is 1 if a field has failed."
    )
    parser.set_defaults(handler=print_status)
    add_run_argument(parser)
    parser.add_argument("--csv", action="store_true", help="print every field: field, state, cause")


def print_status(args: argparse.Namespace) -> int:
    from splusdist.pipeline.output.status import read_status

    status = read_status(args.out)
    if args.csv:
        _print_csv(status)
    else:
        print("\n".join(_format_status(status)))
    has_failures = any(field.state == "failed" for field in status.fields)
    return exit_status.PARTIAL_FAILURE if has_failures else exit_status.SUCCESS


def _print_csv(status: "RunStatus") -> None:
    import pyarrow as pa

    from splusdist.pipeline.output.status import FieldStatus
    from splusdist.tables.writers.csv import write_csv

    schema = pa.schema(dict.fromkeys(FieldStatus._fields, pa.string()))
    table = pa.Table.from_pylist([field._asdict() for field in status.fields], schema)
    write_csv(table, sys.stdout.buffer)


def _format_status(status: "RunStatus") -> Iterator[str]:
    from splusdist.pipeline.output.status import STATES

    state_counts = Counter(field.state for field in status.fields)
    if status.is_running:
        yield f"A run is going on{f' since {status.started}' if status.started else ''}."
    elif any(state.startswith("to ") for state in state_counts):
        yield f"The run of {status.started} did not finish: the same command resumes it."
    if manifest := status.manifest:
        yield (
            f"Version {manifest.version}, of {manifest.created}, has {manifest.row_count:,} "
            "galaxies."
        )
    else:
        yield "Nothing is published yet."

    yield f"\n{len(status.fields):,} field(s):"
    for state in filter(state_counts.get, reversed(STATES)):
        names = [field.field for field in status.fields if field.state == state]
        ellipsis = ", …" if len(names) > MAX_LISTED_FIELDS else ""
        yield f"{len(names):7,} {state:11} {', '.join(names[:MAX_LISTED_FIELDS])}{ellipsis}"
    yield from (f"{field.field} failed: {field.cause}" for field in status.fields if field.cause)

    if manifest and manifest.seconds:
        timings = (f"{stage} {seconds:,.0f}" for stage, seconds in manifest.seconds.items())
        yield f"\nWorker-seconds: {', '.join(timings)}."
    if manifest and manifest.scatter:
        yield from _format_scatter_table(manifest)


def _format_scatter_table(manifest: "Manifest") -> Iterator[str]:
    yield "\nThe error of one measurement, from galaxies measured in two fields:"
    yield f"  {'column':18}{'pairs':>9}{'error':>9} {'':7}{'over the quoted error':>22}"
    for row in manifest.scatter:
        pull = "" if row.pull is None else f"{row.pull:22.2f}"
        yield f"  {row.column:18}{row.pair_count:9,}{row.sigma:9.3f} {row.unit:7}{pull}".rstrip()
