"""Command-line options generated from the pydantic fields of the settings."""

import argparse
import re
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from splusdist.core.settings import Settings

METAVARS = {
    "zero_points": "TABLE",
    "targets": "TABLE",
    "where": "SQL",
    "mag_limit": "R",
    "dust_map": "FILE",
    "model": "BUNDLE",
    "workers": "N",
    "scheduler": "ADDRESS",
    "worker_wait": "MINUTES",
}


def add_setting_options(
    parser: argparse._ActionsContainer,
    *names: str,
    model: type[BaseModel] = Settings,
    **overrides: Any,
) -> None:
    """Add an option for each setting, with the type, choices, default and help of its field.

    An omitted option is parsed as None, not as the default, so that the setting stays out of
    `model_fields_set`. A run inherits only such settings from the previous version.

    Parameters
    ----------
    parser
        A parser or an argument group.
    *names
        Fields of `model`. The field `mag_limit` becomes the option `--mag-limit`.
    model
        The class that declares the settings.
    **overrides
        Keywords of `add_argument` that replace the generated ones.
    """
    for name in names:
        field = model.model_fields[name]
        keywords: dict[str, Any] = {"default": None, "help": _format_help(field)}
        keywords |= _get_type_keywords(field.annotation)
        if name in METAVARS:
            keywords["metavar"] = METAVARS[name]
        parser.add_argument(f"--{name.replace('_', '-')}", **keywords | overrides)


def add_cluster_options(parser: argparse._ActionsContainer) -> None:
    """Add `--workers` and `--scheduler`."""
    add_setting_options(parser, "workers", "scheduler")


def get_setting_values(args: argparse.Namespace) -> dict[str, Any]:
    """Return the parsed options that are fields of `Settings`, with None for omitted ones."""
    return {name: value for name, value in vars(args).items() if name in Settings.model_fields}


def _get_type_keywords(annotation: Any) -> dict[str, Any]:
    """Return the keywords of `add_argument` that parse a value of type `annotation`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        (value_type,) = (argument for argument in arguments if argument is not NoneType)
        return _get_type_keywords(value_type)
    if origin is Literal:
        return {"choices": arguments}
    if origin is list:
        return {"action": "append", "type": arguments[0]}
    if annotation is bool:
        return {"action": "store_true"}
    return {"type": annotation}


def _format_help(field: FieldInfo) -> str:
    """Format the field's description and default in the style of the other options' help."""
    text = " ".join((field.description or "").split()).removesuffix(".")
    if re.match(r"[A-Z][a-z ]", text):  # an acronym or symbol keeps its capitals
        text = text[:1].lower() + text[1:]
    if get_origin(field.annotation) is list:
        text += " (may be repeated)"
    elif not field.is_required() and field.default is not None and field.annotation is not bool:
        text += f" (default: {field.default})"
    return text.replace("%", "%%")  # argparse applies %-formatting to help
