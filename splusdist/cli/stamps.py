"""`splusdist stamps`: FITS stamps or colour images of selected galaxies."""

import argparse
import sys

from splusdist.cli import exit_status
from splusdist.cli.tables import add_cone_option, add_run_argument, parse_comma_list, parse_cone
from splusdist.core.errors import InputError


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Save the galaxies that satisfy all the selection options: as a FITS file for each band, "
        "with WCS and mask, or as a colour image with north up and east left."
    )
    parser.set_defaults(handler=save_stamps)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument(
        "-o", "--output", metavar="DIR", default="stamps", help="the directory (default: stamps)"
    )
    add_argument("--id", nargs="+", action="extend", help="the ids of the galaxies")
    add_argument("--ids", metavar="TABLE", help="a table with the ids in its column `id`")
    add_argument("--where", metavar="SQL", help="a condition, such as 'mag_r < 15'")
    add_cone_option(parser)
    add_argument(
        "--format",
        choices=("fits", "png", "jpg"),
        default="fits",
        help="the file format (default: fits)",
    )
    add_argument(
        "--size", type=int, metavar="PIXELS", help="the width (default: five Petrosian radii)"
    )
    add_argument(
        "--bands",
        type=parse_comma_list,
        metavar="A,B",
        help="the bands to save (default: all; for colour images, g,r,i)",
    )
    add_argument("--overwrite", action="store_true", help="replace existing files")


def save_stamps(args: argparse.Namespace) -> int:
    from splusdist.query.run import open_run

    ids, cone = args.id, parse_cone(args.cone)
    if not (ids or args.ids or args.where or cone):
        raise InputError("choose galaxies with --id, --ids, --where or --cone (all: --where true)")
    run = open_run(args.out)
    if args.ids:
        ids = [*(ids or []), *_read_ids(args.ids)]
    if cone:
        cone_ids = run.catalogue(["id"], cone=cone)["id"].to_pylist()
        requested_ids = cone_ids if ids is None else run.rows(ids, ["id"])["id"].to_pylist()
        ids = sorted(set(cone_ids).intersection(requested_ids))
    options = {name: getattr(args, name) for name in ("format", "size", "bands", "overwrite")}
    results = run.save_stamps(args.output, ids, args.where, **options)

    written_files = results.drop_null()
    galaxy_count = len(written_files["id"].unique())
    print(
        f"Wrote {len(written_files):,} file(s) of {galaxy_count:,} galaxies to {args.output}",
        file=sys.stderr,
    )
    if uncovered_ids := results.filter(results["file"].is_null())["id"].to_pylist():
        print(
            f"{len(uncovered_ids):,} have no pixels in those bands, such as {uncovered_ids[0]!r}",
            file=sys.stderr,
        )
    return exit_status.SUCCESS


def _read_ids(table_url: str) -> list[str]:
    """Return the non-empty values of the table's column `id`."""
    from splusdist.tables import read_table

    ids = [*filter(None, read_table(table_url, "id").get_ids("id", unique=False))]
    if not ids:
        raise InputError(f"{table_url} has no ids")
    return ids
