"""`splusdist report`: one HTML page about a run."""

import argparse

from splusdist.cli import exit_status
from splusdist.cli.tables import add_run_argument, parse_angle_option


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write one self-contained HTML page about a run, optionally with a comparison to another "
        "catalogue."
    )
    parser.set_defaults(handler=write_report)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument("-o", "--output", metavar="FILE", help="the page (default: OUT/report.html)")
    add_argument(
        "--compare", metavar="TABLE", help="a catalogue with ra, dec and classes or T-types"
    )
    add_argument(
        "--column",
        action="append",
        help="a column of TABLE to compare; may be repeated (default: all recognised columns)",
    )
    add_argument(
        "--radius",
        type=parse_angle_option,
        default=2.0,
        help="the match radius, in arcsec (default: 2)",
    )


def write_report(args: argparse.Namespace) -> int:
    from splusdist.reports.report import report

    print(report(args.out, args.output, args.compare, args.column, args.radius))
    return exit_status.SUCCESS
