import pytest

from schemas.generate import ROOT, generate_files
from splusdist.core.columns import get_catalogue_columns
from splusdist.core.errors import InputError
from splusdist.core.settings import load_settings


@pytest.mark.parametrize(("path", "text"), generate_files().items(), ids=list(generate_files()))
def test_generated_files_are_current(path, text):
    assert (ROOT / path).read_text(encoding="utf-8") == text, "stale: run `make schemas`"


def test_column_names_are_unique():
    names = [column.name.lower() for column in get_catalogue_columns()]
    assert len(names) == len(set(names))


def test_options_override_config_file(tmp_path):
    config = tmp_path / "a.toml"
    config.write_text('\ufeffmag-limit = 18\nworkers = 2\nmodel = "mine"\n', encoding="utf-8")
    settings = load_settings(str(config), workers=3, mag_limit=None)
    assert (settings.mag_limit, settings.workers, settings.model) == (18, 3, ["mine"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mag_limt = 18", r"a\.toml: unknown setting 'mag_limt' \(did you mean mag_limit\?\)"),
        ("[run]\nworkers = 1", "unknown setting 'run'"),
        ("workers = 0", r"a\.toml: workers is 0, but .* greater than or equal to 1"),
        ("mag_limit = nan", "mag_limit is nan"),
        ('uncalibrated = "no"', "uncalibrated is 'no'"),
        ('where = "r < 17"', "targets is not set"),
        ('workers = 2\nscheduler = "tcp://127.0.0.1:1"', "cannot be combined with scheduler"),
        ("workers =", r"a\.toml is not valid TOML"),
        ("mag_limit = 18\nmag-limit = 17", "sets mag_limit twice"),
    ],
)
def test_invalid_setting_is_named_in_error(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(str(tmp_path / "a.toml"))
