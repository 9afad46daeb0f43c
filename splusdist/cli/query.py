"""`splusdist query`: SQL over a run's catalogue."""

import argparse
from collections.abc import Sequence

from splusdist.cli import exit_status
from splusdist.cli.tables import (
    add_cone_option,
    add_output_option,
    add_run_argument,
    output_table,
    parse_cone,
    validate_output_path,
)
from splusdist.core.errors import InputError

EXAMPLES = """examples:
  splusdist query OUT "SELECT id, mag_r FROM galaxies WHERE p_spiral > 0.9" -o spirals.fits
  splusdist query OUT --cone 54.62 -35.45 10arcmin
  splusdist query OUT "SELECT id, flag_names(flags) FROM galaxies WHERE has_flag(flags, 'EDGE')"
  splusdist query OUT "SELECT id, z, mag_r FROM galaxies JOIN mine USING (id)" --table mine=z.csv
"""


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run one SQL SELECT (DuckDB's dialect) over the table `galaxies`."
    parser.epilog = EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.set_defaults(handler=query_catalogue)
    add_run_argument(parser)
    sql_argument = parser.add_argument(
        "sql", metavar="[SQL]", help="a SELECT (default: the main columns of all rows)"
    )
    sql_argument.required = False  # with nargs="?", argparse rejects SQL that follows an option
    add_cone_option(parser)
    parser.add_argument(
        "--table",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="an additional table that the SQL can reference; may be repeated",
    )
    add_output_option(parser)


def query_catalogue(args: argparse.Namespace) -> int:
    from splusdist.query.run import open_run

    cone = parse_cone(args.cone)
    table_paths = _parse_table_options(args.table)
    validate_output_path(args.output, *table_paths.values())
    run = open_run(args.out)
    statement = args.sql
    if statement is None:
        statement = _build_default_statement(run.main_columns, has_cone=cone is not None)
    with run.stream(statement, cone, table_paths) as batches:
        output_table(batches, args.output)
    return exit_status.SUCCESS


def _parse_table_options(options: Sequence[str]) -> dict[str, str]:
    """Return the path of each `--table NAME=FILE`, by name."""
    table_paths: dict[str, str] = {}
    for option in options:
        name, _, path = option.partition("=")
        if not (name.isidentifier() and path) or name in table_paths:
            raise InputError(
                f"--table {option}: expected a unique name and a file, as in mine=z.csv"
            )
        table_paths[name] = path
    return table_paths


def _build_default_statement(columns: Sequence[str], has_cone: bool) -> str:
    if not has_cone:
        return f"SELECT {', '.join(columns)} FROM galaxies"
    columns = [*columns[:1], "separation", *columns[1:]]
    return f"SELECT {', '.join(columns)} FROM galaxies ORDER BY separation"
