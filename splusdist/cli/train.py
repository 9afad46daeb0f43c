"""`splusdist train classifier` and `splusdist train encoder`."""

import argparse
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_origin

from splusdist.cli import exit_status
from splusdist.cli.setting_options import add_setting_options
from splusdist.core.errors import InputError
from splusdist.training.settings import CLASSIFIER_PRESETS, ENCODER_PRESET, TrainingSettings

if TYPE_CHECKING:
    from splusdist.training.sources import TrainingSource

SETTING_OPTIONS = ("epochs", "seed")  # --set changes these and all other settings
SAMPLES_FILE = "samples.csv"


def configure_parser(parser: ArgumentParser) -> None:
    parser.description = (
        "Train a model for `run --model` and `classify --model`, and write its card."
    )
    subparsers = parser.add_subparsers(title="models", metavar="MODEL", required=True)
    _add_classifier_options(
        _add_model_parser(
            subparsers, "classifier", "learn classes, vote fractions and numbers from labels"
        )
    )
    _add_encoder_options(
        _add_model_parser(subparsers, "encoder", "learn embeddings without labels (SimCLR)")
    )


def _add_model_parser(
    subparsers: argparse._SubParsersAction, name: str, summary: str
) -> ArgumentParser:
    """Add a subcommand with the options that classifiers and encoders share."""
    description = (
        f"{summary[0].upper()}{summary[1:]}, on a run's galaxies or a directory of images. "
        "Repeat an interrupted command to resume from its last epoch."
    )
    parser = subparsers.add_parser(name, help=summary, description=description)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("run", nargs="?", metavar="RUN", help="the output of `splusdist run`")
    source.add_argument(
        "--images",
        action="append",
        metavar="DIR",
        help="colour images or FITS stamps, one galaxy each; may be repeated",
    )
    add_argument = parser.add_argument
    add_argument(
        "-o",
        "--out",
        required=True,
        type=Path,
        metavar="BUNDLE",
        help="a new directory, or that of an interrupted training to resume",
    )
    add_argument("--where", metavar="SQL", help="a condition that selects galaxies of the run")
    add_argument("--zero-points", metavar="TABLE", help="for FITS stamps whose headers have none")
    add_setting_options(parser, *SETTING_OPTIONS, model=TrainingSettings)
    add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting of the preset, as bands=g,r,i or learning_rate=3e-4; may be "
        "repeated",
    )
    add_argument("--name", help="the model's name (default: the directory's)")
    add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    return parser


def _add_classifier_options(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=run_classifier_training)
    add_argument = parser.add_argument
    add_argument(
        "--labels",
        action="append",
        required=True,
        metavar="TABLE",
        help="id (or ra and dec) with label, vote fractions or --numeric columns, or Galaxy Zoo "
        "1's table; may be repeated",
    )
    add_argument(
        "--preset",
        choices=list(CLASSIFIER_PRESETS),
        default="default",
        help="default: for up to a few thousand galaxies; galaxy_zoo: the built-in model's "
        "settings, for tens of thousands; convnext: a larger network; "
        "A to E: those of Bom et al. (2021); "
        "morphometry: on the catalogue's shape statistics, without pixels",
    )
    add_argument(
        "--numeric",
        action="append",
        default=[],
        metavar="COLUMN",
        help="a number to predict with its error, as t_type; may be repeated",
    )
    add_argument(
        "--consensus",
        action="append",
        default=[],
        metavar="NAME=VOTE",
        help="predict p_NAME, the probability that this answer wins the vote, as bar=vote_3_1; "
        "may be repeated",
    )
    add_argument("--subclass", metavar="COLUMN", help="finer classes for the embedding to separate")


def _add_encoder_options(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=run_encoder_training)
    add_argument = parser.add_argument
    add_argument(
        "--tune",
        action="append",
        default=[],
        metavar="KEY=V1,V2",
        help="choose among these values by K-fold validation; may be repeated",
    )
    add_argument("--labels", action="append", metavar="TABLE", help="evaluate the encoder on these")
    add_argument(
        "--hold-out", metavar="COLUMN=VALUE", help="test on these labels, as cluster=Fornax"
    )
    add_argument("--supervised", action="store_true", help="also train the network on the labels")
    add_argument("--ablate", action="store_true", help="also train without each augmentation")


def run_classifier_training(args: argparse.Namespace) -> int:
    import pyarrow as pa

    from splusdist.tables.export import export_table
    from splusdist.training.classifier import train_classifier
    from splusdist.training.labels import assign_samples, read_training_labels

    settings = _override_preset(CLASSIFIER_PRESETS[args.preset], args)
    source = _open_source(args)
    galaxies = source.galaxies
    consensus = dict(map(_parse_key_value, map(str.casefold, args.consensus)))
    labels = read_training_labels(args.labels, galaxies, args.subclass, args.numeric, consensus)
    labelled_ids = list(filter(labels.ids.__contains__, galaxies.ids))
    examples = source.load_examples(labelled_ids, settings.build_preprocessing())
    train_classifier(examples, labels, settings, args.out, args.device, args.name)
    if args.run:
        samples = pa.table({"id": galaxies.ids, "sample": assign_samples(galaxies, labels)})
        export_table(samples, str(args.out / SAMPLES_FILE))
    _print_model_card(args.out)
    return exit_status.SUCCESS


def run_encoder_training(args: argparse.Namespace) -> int:
    from splusdist.training.encoder import EncoderStudies, train_encoder
    from splusdist.training.labels import read_labels

    if not args.labels and (args.hold_out or args.supervised or args.ablate):
        raise InputError("--hold-out, --supervised and --ablate need --labels")
    settings = _override_preset(ENCODER_PRESET, args)
    source = _open_source(args)
    group_column, test_group = _parse_key_value(args.hold_out) if args.hold_out else (None, None)
    grid = {key: values.split(",") for key, values in map(_parse_key_value, args.tune)}
    labels = read_labels(args.labels, source.galaxies, group_column) if args.labels else {}
    examples = source.load_examples(source.galaxies.ids, settings.build_preprocessing())
    studies = EncoderStudies(grid, labels, test_group, args.supervised, args.ablate)
    train_encoder(examples, settings, studies, args.out, args.device, args.name)
    _print_model_card(args.out)
    return exit_status.SUCCESS


def _open_source(args: argparse.Namespace) -> "TrainingSource":
    from splusdist.training.sources import open_image_source, open_run_source

    if args.run:
        return open_run_source(args.run, args.where)
    if args.where:
        raise InputError("--where selects galaxies of a run; --images has no catalogue")
    return open_image_source(args.images, args.zero_points)


def _override_preset(preset: TrainingSettings, args: argparse.Namespace) -> TrainingSettings:
    """Apply `--set` to `preset`, and then the options in `SETTING_OPTIONS`."""
    overrides: dict[str, Any] = {}
    for key, text in map(_parse_key_value, args.set):
        field = TrainingSettings.model_fields.get(key)
        if field and get_origin(field.annotation) is tuple:
            overrides[key] = text.lower().replace(",", " ").split()
        else:
            overrides[key] = None if text.lower() == "none" else text
    for key in SETTING_OPTIONS:
        if (value := getattr(args, key)) is not None:
            overrides[key] = value
    return preset.replace_values(**overrides)


def _parse_key_value(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise InputError(f"{text!r} is not of the form KEY=VALUE")
    return key.strip().replace("-", "_"), value.strip()


def _print_model_card(bundle_directory: Path) -> None:
    from splusdist.training.card import CARD_FILE

    print((bundle_directory / CARD_FILE).read_text(encoding="utf-8"))
    print(
        f"Wrote {bundle_directory}. Use it with `splusdist run --model` or "
        "`splusdist classify --model`."
    )
