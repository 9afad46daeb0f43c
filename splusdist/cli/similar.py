"""`splusdist similar`: the galaxies most similar to some examples."""

import argparse
from typing import TYPE_CHECKING

from splusdist.cli import exit_status
from splusdist.cli.tables import (
    add_output_option,
    add_run_argument,
    output_table,
    parse_comma_list,
    validate_output_path,
)
from splusdist.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from splusdist.query.run import Run

EXAMPLES = """examples:
  splusdist similar OUT --id ID --where "mag_r < 17"
  splusdist similar OUT --id ID1 ID2 --unlike ID3 -k 50 -o candidates.csv
  splusdist similar OUT --position 54.62 -35.45
  splusdist similar OUT --image stamps/ --zero-points zp.csv
"""


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = "List galaxies by descending cosine similarity of their embeddings."
    parser.epilog = EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.set_defaults(handler=find_similar_galaxies)
    add_run_argument(parser)
    add_argument = parser.add_argument
    add_argument("-k", type=int, default=10, help="galaxies to list (default: 10)")
    add_argument("--where", metavar="SQL", help="a condition on the results, such as 'mag_r < 17'")
    add_argument(
        "--columns", type=parse_comma_list, metavar="A,B", help="columns after id and similarity"
    )
    add_output_option(parser)

    add_argument = parser.add_argument_group("query examples (one or more)").add_argument
    add_argument(
        "--id", "--like", action="extend", nargs="+", metavar="ID", help="positive examples"
    )
    add_argument(
        "--unlike", action="extend", nargs="+", default=[], metavar="ID", help="negative examples"
    )
    add_argument(
        "--position", nargs=2, type=float, metavar=("RA", "DEC"), help="of a galaxy, in degrees"
    )
    add_argument(
        "--image", action="extend", nargs="+", metavar="FILE", help="FITS stamps or colour images"
    )
    add_argument("--zero-points", metavar="TABLE", help="for FITS stamps whose headers have none")
    add_argument("--model", metavar="BUNDLE", help="the run's encoder, if it has moved")


def find_similar_galaxies(args: argparse.Namespace) -> int:
    from splusdist.query.run import open_run

    if not (args.id or args.position or args.image):
        raise InputError("a positive example is required: --id, --position or --image")
    validate_output_path(args.output, *(args.image or []), *filter(None, [args.zero_points]))
    run = open_run(args.out)
    matches = run.similar(
        args.id,
        args.k,
        args.where,
        unlike=args.unlike,
        position=args.position,
        vectors=_embed_query_images(run, args) if args.image else None,
        columns=args.columns,
    )
    output_table(matches, args.output)
    return exit_status.SUCCESS


def _embed_query_images(run: "Run", args: argparse.Namespace) -> "np.ndarray":
    """Embed `args.image` with the index's encoder; other encoders' vectors are not comparable."""
    from splusdist.models.bundle import validate_bundle
    from splusdist.stages.standalone_images import find_standalone_images
    from splusdist.stores.index.vectors import convert_to_matrix

    expected = run.index.encoder
    images = find_standalone_images(args.image, args.zero_points)
    bundle_url = args.model
    try:
        if not bundle_url:
            assert run.manifest.encoder
            bundle_url = run.find_bundle(run.manifest.encoder)
        if validate_bundle(bundle_url).key != expected["key"]:
            raise InputError(f"{bundle_url} is another encoder")
    except InputError as error:
        raise InputError(
            f"{args.out} was indexed by the encoder {expected['name']} ({expected['key']}), but "
            f"{error}: pass its bundle with --model"
        ) from None
    from splusdist.stages.classify import embed_images

    encoder = run.manifest.encoder
    dust_urls = [file.url for file in run.manifest.dust_maps if encoder and encoder.dereddens]
    return convert_to_matrix(embed_images(images, bundle_url, dust_urls=dust_urls)["embedding"])
