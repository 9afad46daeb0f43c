"""`splusdist release`: a frozen, citable copy of a catalogue."""

import argparse

from splusdist.cli import exit_status
from splusdist.cli.tables import add_run_argument


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write a directory that needs neither OUT nor this package: the HATS catalogue with its "
        "margin, the embeddings and index, current side tables, the footprint, the report, "
        "checksums and a data description. The same run gives the same bytes."
    )
    parser.set_defaults(handler=write_release)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument("-o", "--output", required=True, metavar="DIR", help="a new, local directory")
    add_argument("--title", help="the title of the data set")
    add_argument(
        "--author", action="append", default=[], metavar="NAME", help="to cite; may be repeated"
    )
    add_argument("--doi", help="a DOI reserved for the data set, such as 10.5281/zenodo.123")


def write_release(args: argparse.Namespace) -> int:
    from splusdist.cli.progress import ProgressBars
    from splusdist.releases.job import release

    options = {"title": args.title, "authors": args.author, "doi": args.doi}
    with ProgressBars() as progress:
        result = release(args.out, args.output, observer=progress, **options)
    print(f"Released {result.row_count:,} galaxies in {result.size_bytes / 1e6:,.1f} MB.")
    print(f"{args.output}/README.md describes them. The SHA-256 of SHA256SUMS is {result.digest}")
    return exit_status.SUCCESS
