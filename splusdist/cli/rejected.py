"""`splusdist rejected`: the detections that got no catalogue row."""

import argparse

from splusdist.cli import exit_status
from splusdist.cli.tables import (
    add_output_option,
    add_run_argument,
    output_table,
    validate_output_path,
)


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "List every detection brighter than the magnitude limit that got no catalogue row, with "
        "its position and the reason."
    )
    parser.set_defaults(handler=list_rejections)
    add_run_argument(parser)
    parser.add_argument(
        "--field", action="append", metavar="NAME", help="only this field; may be repeated"
    )
    add_output_option(parser)


def list_rejections(args: argparse.Namespace) -> int:
    from splusdist.query.rejections import stream_rejections
    from splusdist.query.run import Run

    validate_output_path(args.output)
    output_table(stream_rejections(Run(args.out, low_memory=True), args.field), args.output)
    return exit_status.SUCCESS
