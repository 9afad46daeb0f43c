"""A bundle's model card: its network, training data, scores and limits."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from splusdist.models.config import ModelConfig

CARD_FILE, REPORT_FILE = "README.md", "report.png"

RENDERING_DESCRIPTIONS = {
    "picture": "framed to the galaxy, in the colours of an SDSS RGB image",
    "foveated": "framed to the galaxy, without artefacts and reddening, finest at the centre",
    "clipped": "{field} × {field} pixels, clipped at 1% and 99%",
    "masked": "{field} × {field} pixels, masked and arcsinh-scaled",
    "morphometry": "as morphometry alone",
}
SECTION_CAPTIONS = {
    "validation": "Validation, by fold. These galaxies set the calibration, threshold and limits.",
    "skill": "The fraction of its labels' variance that each output explains, with the validation "
    "galaxies moved out to each magnitude at S-PLUS's seeing and depth.",
    "test": "The test split, which influenced no choice. An abstention counts as a wrong class, "
    "or as the mean of a number.",
    "contrast": "The last epoch, on the training galaxies.",
    "tuning": "Tuning: means over the folds. The first row was selected.",
    "evaluation": "Classification of the held-out galaxies: means over the classes.",
    "ablation": "Linear evaluation of encoders trained without some augmentations.",
}


def write_card(bundle_directory: Path, config: ModelConfig) -> None:
    """Write the card of a trained model as Markdown."""
    text = "\n".join(_format_card(config)) + "\n"
    (bundle_directory / CARD_FILE).write_text(text, encoding="utf-8")


def _format_card(config: ModelConfig) -> Iterator[str]:
    preprocessing, training = config.preprocessing, config.training
    settings = training["settings"]
    initialisation = "ImageNet weights" if settings["pretrained"] else "random weights"
    class_counts = ", ".join(f"{count} {name}" for name, count in training["galaxies"].items())
    yield f"# {config.name}\n"
    yield (
        f"- Network: {config.architecture} from {initialisation}; "
        f"{config.dimension}-dimensional embeddings."
    )
    if config.base:
        yield f"- The bundle contains only trained weights; it needs `{config.base.repository}`."
    rendering = RENDERING_DESCRIPTIONS[preprocessing.rendering].format(field=preprocessing.field)
    yield f"- Input: {' '.join(preprocessing.bands)}, {rendering}."
    yield (
        f"- Trained on {training['source']}: {class_counts}; {training['unusable']} more had no "
        f"usable stamp. The weights are those of epoch {training['epoch']} of "
        f"{settings['epochs']}. `model.json` records every setting."
    )
    if config.classes:
        yield from _format_classes(config)
    if config.logit_count:
        yield from _format_limits(config)
    yield "\n## Scores"
    for section, rows in config.metrics.items():
        yield f"\n{SECTION_CAPTIONS[section]}\n"
        yield from _format_table(rows if isinstance(rows, list) else [rows])
    yield f"\n![Training plots]({REPORT_FILE})"


def _format_classes(config: ModelConfig) -> Iterator[str]:
    rule = "the most probable"
    if config.threshold is not None:
        rule = f"`{config.classes[1]}` where `p_{config.classes[1]}` > {config.threshold:.3g}"
    yield f"- Classes: {', '.join(config.classes)}. The class is {rule}."
    yield (
        "- Probabilities assume that the classes are equally common. For a sample where they are "
        "not, multiply each by its class's fraction and divide by the sum."
    )


def _format_limits(config: ModelConfig) -> Iterator[str]:
    limits = config.limits
    yield "\n## Limits\n\nA source gets the flag UNCLASSIFIED and no class if:\n"
    if limits.faintest is not None:
        yield f"- it is fainter than r = {limits.faintest:.3g};"
    if limits.smallest is not None:
        yield f"- its Petrosian radius is under {limits.smallest:.2g} times the seeing FWHM;"
    yield "- it is saturated, partly unexposed, or missing a band or a zero point;"
    yield "- its features are far from those of the training galaxies."
    if limits.outputs:
        yield "\nThese outputs are also null beyond their own limits:\n"
        yield from _format_table(
            [{"output": name, **values.model_dump()} for name, values in limits.outputs.items()]
        )
    if unlimited_outputs := sorted(config.heads.columns_by_output.keys() - limits.outputs.keys()):
        yield f"\nNo limits of their own were measured for {', '.join(unlimited_outputs)}."
    yield (
        "\nAn RGB image has no magnitude or size: only the last rule applies, and the image must "
        "contain a source."
    )


def _format_table(rows: list[dict[str, Any]]) -> Iterator[str]:
    names = list({name: None for row in rows for name in row})
    yield "| " + " | ".join(name.replace("_", " ") for name in names) + " |"
    yield "|---" * len(names) + "|"
    for row in rows:
        values = (row.get(name, "") for name in names)
        cells = (f"{value:.4g}" if isinstance(value, float) else value for value in values)
        yield "| " + " | ".join(map(str, cells)) + " |"
