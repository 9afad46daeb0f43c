"""`splusdist explore`: the web page of a run, and the export of its votes."""

import argparse
from pathlib import Path

from splusdist.cli import exit_status
from splusdist.cli.tables import add_run_argument, output_table, validate_output_path


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Serve a web page for a run, on loopback only: browse its galaxies, find similar ones, and "
        "vote on them. Or export the votes."
    )
    parser.set_defaults(handler=explore_run)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument(
        "--port",
        type=int,
        default=8750,
        metavar="P",
        help="the port on 127.0.0.1 (default: %(default)s; 0 selects a free one)",
    )
    add_argument(
        "--votes",
        type=Path,
        metavar="FILE",
        help="the SQLite database of votes (default: OUT/votes.sqlite, or in the user data "
        "directory if OUT is remote or read-only)",
    )
    add_argument(
        "--export-votes", metavar="FILE", help="save all votes for `jellyfish jclass`, and exit"
    )
    add_argument(
        "--export-labels", metavar="FILE", help="save labels for `train classifier`, and exit"
    )


def explore_run(args: argparse.Namespace) -> int:
    if args.export_votes or args.export_labels:
        _export_votes(args)
    else:
        from splusdist.explore.server import serve_explorer

        serve_explorer(args.out, args.port, args.votes)
    return exit_status.SUCCESS


def _export_votes(args: argparse.Namespace) -> None:
    from splusdist.explore.vote_queue import build_label_table, read_vote_table

    for output_path in (args.export_votes, args.export_labels):
        validate_output_path(output_path, str(args.votes or args.out))
    votes = read_vote_table(args.out, args.votes)
    if args.export_votes:
        output_table(votes, args.export_votes)
    if args.export_labels:
        output_table(build_label_table(votes), args.export_labels)
