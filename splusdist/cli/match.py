"""`splusdist match`: a user's table, joined to the catalogue by position."""

import argparse
import sys

from splusdist.cli import exit_status
from splusdist.cli.tables import (
    add_output_option,
    add_run_argument,
    output_table,
    parse_angle_option,
    parse_comma_list,
    validate_output_path,
)


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Join each row of a table to the nearest galaxy within a radius. A column of TABLE whose "
        "name is already in the result gets the suffix _table."
    )
    parser.set_defaults(handler=match_catalogue)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument("table", metavar="TABLE", help="with ra and dec: text, FITS, VOTable or Parquet")
    add_argument(
        "--radius",
        type=parse_angle_option,
        default=2.0,
        help="in arcsec, or as 1arcmin (default: 2)",
    )
    add_argument(
        "--columns",
        type=parse_comma_list,
        metavar="A,B",
        help="the catalogue's columns to add, such as mag_r,'sersic_*_r', or `all` (default: the "
        "main ones)",
    )
    add_argument("--keep-unmatched", action="store_true", help="keep the rows without a match")
    add_output_option(parser)


def match_catalogue(args: argparse.Namespace) -> int:
    from splusdist.query.match import summarise_match
    from splusdist.query.run import open_run
    from splusdist.tables import read_table
    from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES

    validate_output_path(args.output, args.table)
    run = open_run(args.out)
    table = read_table(args.table, RA_ALIASES, DEC_ALIASES)
    columns = "*" if args.columns == ["all"] else args.columns
    matches = run.match(table, args.radius, columns, args.keep_unmatched)
    print(summarise_match(matches, len(table), args.radius), file=sys.stderr)
    output_table(matches, args.output)
    return exit_status.SUCCESS
