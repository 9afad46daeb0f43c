"""Write schemas/*.json and the reference pages in docs/ from the code. `make schemas` runs it."""

import argparse
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from splusdist.cli.main import build_parser
from splusdist.cli.parser import CommandParser
from splusdist.core import columns
from splusdist.core.bands import BANDS
from splusdist.core.derived_columns import COMPONENTS, DERIVED_COLUMNS, DerivedFlag
from splusdist.core.flags import Flag
from splusdist.core.markdown import format_table
from splusdist.core.rejections import Rejection
from splusdist.core.settings import Settings
from splusdist.stores.catalogue.schema import CATALOGUE_FORMAT
from splusdist.stores.run.derived import DERIVED_FORMAT
from splusdist.stores.run.manifest import Manifest

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Generated from the code by `make schemas`. Do not edit. -->"
COMMON_OPTIONS = ("help", "verbose")
DEFAULT_GROUP_COUNT = 2  # argparse creates "positional arguments" and "options"


def generate_files() -> dict[str, str]:
    """Return the text of each generated file, by its path in the project."""
    schemas = {
        "catalogue": {
            "format": CATALOGUE_FORMAT,
            "bands": list(BANDS),
            "columns": [_serialise_column(column) for column in _list_galaxy_columns()],
            "per_band": [_serialise_column(column) for column in columns.PER_BAND_COLUMNS],
        },
        "flags": _serialise_flags(Flag),
        "derived": {
            "format": DERIVED_FORMAT,
            "columns": [_serialise_column(column) for column in DERIVED_COLUMNS],
            "flags": _serialise_flags(DerivedFlag),
        },
        "rejections": {
            "columns": [_serialise_column(column) for column in columns.REJECTION_COLUMNS],
            "reasons": [{"name": reason.value, "meaning": reason.meaning} for reason in Rejection],
        },
        "settings.schema": Settings.model_json_schema(),
        "manifest.schema": Manifest.model_json_schema(),
    }
    pages = {
        "columns": _build_columns_page(),
        "flags": _build_flags_page(),
        "rejections": _build_rejections_page(),
        "settings": _build_settings_page(),
        "commands": _build_commands_page(),
    }
    files = {
        f"schemas/{name}.json": json.dumps(schema, indent=2, ensure_ascii=False) + "\n"
        for name, schema in schemas.items()
    }
    for name, paragraphs in pages.items():
        files[f"docs/{name}.md"] = "\n\n".join([NOTICE, *paragraphs]) + "\n"
    return files


def iter_commands(parser: CommandParser) -> Iterator[tuple[str, str, CommandParser]]:
    """Yield the name, summary and configured parser of each command, then of its subcommands."""
    for action in parser._actions:
        if not isinstance(action, argparse._SubParsersAction):
            continue
        for choice in action._choices_actions:
            subparser = action.choices[choice.dest]
            subparser.ensure_configured()
            yield subparser.prog.removeprefix("splusdist "), str(choice.help), subparser
            yield from iter_commands(subparser)


def _list_galaxy_columns() -> list[columns.ColumnDefinition]:
    return [
        *columns.GALAXY_COLUMNS,
        *columns.get_model_columns(columns.DEFAULT_CLASSES, list(columns.DEFAULT_OUTPUT_COLUMNS)),
    ]


def _serialise_column(column: columns.ColumnDefinition) -> dict[str, str]:
    """Return the column's fields. The published schema has its description under `meaning`."""
    return {
        "meaning" if key == "description" else key: value for key, value in column._asdict().items()
    }


def _serialise_flags(flags: type[Flag | DerivedFlag]) -> list[dict[str, object]]:
    return [{"name": flag.name, "value": flag.value, "meaning": flag.meaning} for flag in flags]


def _format_flag_table(flags: type[Flag | DerivedFlag]) -> str:
    rows = [(f"`{flag.name}`", str(flag.value), flag.meaning) for flag in flags]
    return format_table(("Flag", "Value", "Meaning"), rows)


def _build_columns_page() -> list[str]:
    return [
        "# Columns",
        "A value that was not measured is null. [Flags](flags.md) record the reason.",
        "## For each galaxy",
        "`p_<class>` and `morph_class` are present once a classifier has run, and are named after "
        "its classes.",
        _format_column_table(_list_galaxy_columns()),
        "## For each band",
        f"`<band>` is one of {', '.join(f'`{band}`' for band in BANDS)}. In an uncalibrated "
        "field, values listed in nanomaggies are null or in the images' own unit.",
        _format_column_table(columns.PER_BAND_COLUMNS, "_<band>"),
        "## Physical quantities",
        "The table [`derived`](derived.md). The columns from `abs_mag_u` on are repeated for the "
        "components, with the prefixes `bulge_` and `disc_`.",
        _format_column_table(
            column for column in DERIVED_COLUMNS if not column.name.startswith(COMPONENTS)
        ),
    ]


def _format_column_table(definitions: Iterable[columns.ColumnDefinition], suffix: str = "") -> str:
    rows = [
        (f"`{column.name}{suffix}`", column.type, column.unit, column.description, column.source)
        for column in definitions
    ]
    return format_table(("Column", "Type", "Unit", "Meaning", "Definition"), rows)


def _build_flags_page() -> list[str]:
    return [
        "# Flags",
        "`flags` and `flags_<band>` are bit masks of these values; 0 is clean. In SQL, "
        f"`flags_r & {Flag.EDGE.value} = 0` excludes `EDGE`. In Python, "
        "`splusdist.Flag(value)` decodes a mask.",
        _format_flag_table(Flag),
        "## Physical quantities",
        "`derived_flags`, in the table [`derived`](derived.md), has its own values, which "
        "`has_flag` and `flag_names` do not know.",
        _format_flag_table(DerivedFlag),
    ]


def _build_rejections_page() -> list[str]:
    rows = [(f"`{reason.value}`", reason.meaning) for reason in Rejection]
    return [
        "# Rejections",
        "`splusdist rejected` lists every detection brighter than `--mag-limit` that got no "
        "catalogue row. In Python it is `run.rejected(fields)`, and the [report](report.md) shows "
        "examples of each reason. To measure one anyway, give its position to `--targets`.",
        "```sh\nsplusdist rejected OUT -o rejected.parquet\n```",
        "## Reasons",
        format_table(("Reason", "Meaning"), rows),
        "## Columns",
        _format_column_table(columns.REJECTION_COLUMNS),
        "## Which detections are listed",
        "- The limit applies to the approximate magnitude, so the list is incomplete near it.\n"
        "- A detection is omitted if another patch supplies a row within `match_radius` of it. One "
        "that two patches reject is listed for each.\n"
        "- Targets are never rejected: each has a row. A run with only targets is an error.\n"
        "- Version 0.1.0 stored no rejections, so a field that it measured is an error. Run that "
        "field's images again, or select the other fields with `--field`.",
    ]


def _build_settings_page() -> list[str]:
    rows = []
    for name, field in Settings.model_fields.items():
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
        rows.append((f"`{name}`", default, " ".join(str(field.description).split())))
    return [
        "# Settings",
        "`splusdist run --config FILE.toml` reads any of these. An option on the command line "
        "overrides the file. Paths are relative to the working directory. "
        "[`schemas/settings.schema.json`](../schemas/settings.schema.json) has the types and "
        "ranges.",
        '```toml\nzero_points = "iDR4_zero-points.csv"\nmag_limit = 18\nworkers = 8\n```',
        format_table(("Setting", "Default", "Meaning"), rows),
    ]


def _build_commands_page() -> list[str]:
    commands = list(iter_commands(build_parser()))
    index_rows = [
        (f"[`{name}`](#{name.replace(' ', '-')})", summary) for name, summary, _ in commands
    ]
    paragraphs = [
        "# Commands",
        "`splusdist COMMAND --help` prints the same. The exit status is 0 on success, 1 if some "
        "fields or files failed, 2 if the command could not run, and 130 after Ctrl-C. Every "
        "command accepts `--verbose`, which prints the debug log of the main process and the "
        "traceback of an error on stderr.",
        format_table(("Command", "Purpose"), index_rows),
    ]
    for name, summary, parser in commands:
        paragraphs += [f"## {name}", _format_synopsis(name, parser), parser.description or summary]
        if not parser._subparsers:
            paragraphs.append(_format_argument_table(parser))
    return paragraphs


def _format_synopsis(command_name: str, parser: argparse.ArgumentParser) -> str:
    """Format the command with its positional arguments and required options, as a code block."""
    arguments = [
        _format_argument(action) for action in parser._actions if not action.option_strings
    ]
    arguments += [
        _format_argument(action).split(", ")[-1]
        for action in parser._actions
        if action.option_strings and action.required
    ]
    return f"    splusdist {command_name} {' '.join(arguments)}".rstrip()


def _format_argument_table(parser: argparse.ArgumentParser) -> str:
    rows = []
    for index, group in enumerate(parser._action_groups):
        if index >= DEFAULT_GROUP_COUNT:
            rows.append(("", f"**{group.title}**"))
        rows += [
            (f"`{_format_argument(action)}`", str(action.help) % vars(action))
            for action in group._group_actions
            if action.dest not in COMMON_OPTIONS
        ]
    return format_table(("Argument", "Meaning"), rows)


def _format_argument(action: argparse.Action) -> str:
    formatter = argparse.HelpFormatter("")
    value = formatter._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
    return f"{', '.join(action.option_strings)} {value}".strip()


if __name__ == "__main__":
    for path, text in generate_files().items():
        (ROOT / path).write_text(text, encoding="utf-8")
