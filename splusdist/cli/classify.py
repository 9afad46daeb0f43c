"""`splusdist classify`: the class of the galaxy in each colour image or FITS stamp."""

import argparse
import sys
from pathlib import Path

from splusdist.cli import exit_status
from splusdist.core.errors import InputError


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = "Classify the galaxy at the centre of each colour image or FITS stamp."
    parser.set_defaults(handler=classify_files)
    add_argument = parser.add_argument
    add_argument(
        "images", nargs="+", metavar="IMAGE", help="JPEG, PNG or FITS files, or directories"
    )
    add_argument(
        "-o", "--out", required=True, metavar="FILE", help=".parquet, .csv, .fits, .vot or .ecsv"
    )
    add_argument(
        "--model", metavar="BUNDLE", help="a trained classifier (default: the built-in one)"
    )
    add_argument("--zero-points", metavar="TABLE", help="for FITS stamps whose headers have none")
    add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    add_argument(
        "--explain", type=Path, metavar="DIR", help="write Grad-CAM heat maps to this new directory"
    )
    add_argument(
        "--like", metavar="ID", help="add the similarity to this image; --explain then shows it"
    )


def classify_files(args: argparse.Namespace) -> int:
    from splusdist.models.bundle import validate_bundle
    from splusdist.stages.classify import classify_images, draw_heat_maps
    from splusdist.stages.standalone_images import find_standalone_images
    from splusdist.tables.export import export_table, get_export_format

    get_export_format(args.out)  # rejects an unknown suffix before any work
    heat_map_directory = args.explain
    if heat_map_directory and not _is_missing_or_empty(heat_map_directory):
        raise InputError(
            f"{heat_map_directory} is not empty; --explain needs a new or empty directory"
        )
    config = validate_bundle(args.model)
    if not (config.logit_count or args.like):
        raise InputError(f"{args.model} is an encoder: it has no classes, and needs --like ID")
    if heat_map_directory and not (config.classes or args.like):
        raise InputError(f"{args.model} has no classes to explain: pass --like ID")
    if heat_map_directory and config.preprocessing.columns:
        raise InputError(f"{args.model} reads morphometry, not pixels: it has no heat maps")
    images = find_standalone_images(args.images, args.zero_points)
    if Path(args.out).resolve() in images.files:
        raise InputError(f"{args.out} is one of the inputs")

    table, error_messages = classify_images(images, args.model, args.device, args.like)
    if len(error_messages) == len(table):
        raise InputError(error_messages[0])
    export_table(table, args.out)
    for message in error_messages:
        print(f"splusdist: {message}", file=sys.stderr)
    if config.logit_count:
        verb, null_count = "Classified", len(table["unclassified_reason"].drop_null())
    else:
        verb, null_count = "Compared", table["similarity"].null_count
    print(f"{verb} {len(table) - null_count} of {len(table)} images; wrote {args.out}.")
    if null_count:
        print(
            f"{null_count} lie outside the model's domain: it needs a galaxy at the centre, in the "
            f"bands {' '.join(config.bands)}, within the limits on its card."
        )
    if heat_map_directory:
        draw_heat_maps(images, args.model, table, args.like, heat_map_directory)
    return exit_status.PARTIAL_FAILURE if error_messages else exit_status.SUCCESS


def _is_missing_or_empty(directory: Path) -> bool:
    return not directory.exists() or not (directory.is_file() or any(directory.iterdir()))
