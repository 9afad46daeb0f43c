"""Options that are generated from the pydantic fields of the settings."""

import argparse
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from splusdist.cli.main import build_parser
from splusdist.cli.setting_options import add_setting_options, get_setting_values
from splusdist.core.settings import load_settings


class ExampleSettings(BaseModel):
    row_limit: int | None = Field(None, description="CPU rows to keep.")
    fraction: float = Field(0.5, description="A fraction of 100%.")
    mode: Literal["fast", "exact"] = Field("fast", description="The algorithm.")
    files: list[str] = Field([], description="Input files.")
    force: bool = Field(False, description="Overwrite the output.")


@pytest.fixture
def parser():
    parser = argparse.ArgumentParser()
    add_setting_options(parser, *ExampleSettings.model_fields, model=ExampleSettings)
    return parser


def parse_run_settings(*arguments):
    args = build_parser().parse_args(["run", "-o", "OUT", *arguments])
    return load_settings(args.config, **get_setting_values(args))


def test_options_have_field_types(parser):
    arguments = "--row-limit 3 --fraction 1 --mode exact --files a --files b --force"
    expected = {"row_limit": 3, "fraction": 1, "mode": "exact", "files": ["a", "b"], "force": True}
    assert vars(parser.parse_args(arguments.split())) == expected


@pytest.mark.parametrize("argument", ["--row-limit=1.5", "--mode=slow", "--force=1"])
def test_invalid_value_is_usage_error(parser, argument):
    with pytest.raises(SystemExit) as error:
        parser.parse_args([argument])
    assert error.value.code == 2


def test_help_has_field_descriptions_and_defaults(parser):
    help_text = " ".join(parser.format_help().split())
    assert "CPU rows to keep" in help_text
    assert "a fraction of 100% (default: 0.5)" in help_text
    assert "the algorithm (default: fast)" in help_text
    assert "input files (may be repeated)" in help_text
    assert help_text.endswith("overwrite the output")


def test_omitted_options_stay_out_of_model_fields_set():
    assert parse_run_settings().model_fields_set == set()


def test_option_with_default_value_is_in_model_fields_set():
    assert parse_run_settings("--mag-limit", "19.5").model_fields_set == {"mag_limit"}


def test_only_specified_options_override_config_file(tmp_path):
    config_path = tmp_path / "settings.toml"
    config_path.write_text("mag_limit = 18\ndrop_cubes = true\nworkers = 2\n")
    settings = parse_run_settings("--config", str(config_path), "--workers", "3")
    assert (settings.mag_limit, settings.drop_cubes, settings.workers) == (18, True, 3)
