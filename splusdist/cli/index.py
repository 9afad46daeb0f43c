"""`splusdist index`: a standalone index of any embeddings."""

import argparse

from splusdist.cli import exit_status
from splusdist.cli.setting_options import add_cluster_options
from splusdist.core.settings import load_settings


def configure_parser(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Index Parquet files with the columns `id` and `embedding`, for splusdist.open_index. "
        "Running it again adds new files, and reindexes modified ones."
    )
    parser.set_defaults(handler=index_embeddings)
    add_argument = parser.add_argument
    add_argument(
        "inputs", nargs="+", metavar="EMBEDDINGS", help="a directory, file, glob or s3:// URL"
    )
    add_argument(
        "-o", "--out", required=True, metavar="DIR", help="a new directory, or an existing index"
    )
    add_argument(
        "--encoder", metavar="NAME", help="the model that computed them; later runs must match it"
    )
    add_cluster_options(parser)


def index_embeddings(args: argparse.Namespace) -> int:
    from splusdist.cli.progress import ProgressBars
    from splusdist.pipeline.jobs.standalone_index import build_index

    settings = load_settings(workers=args.workers, scheduler=args.scheduler, device="cpu")
    with ProgressBars() as progress:
        metadata = build_index(args.inputs, args.out, args.encoder, settings, progress)
    accuracy = f"recall@10 {metadata.tuning.recall:.3f}" if metadata.tuning else "exact"
    print(
        f"{args.out} contains {metadata.row_count:,} vectors of {metadata.dimension} dimensions "
        f"({accuracy})."
    )
    return exit_status.SUCCESS
