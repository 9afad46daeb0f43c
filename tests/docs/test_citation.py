import subprocess
import sys
import tomllib

import yaml

from schemas.generate import ROOT
from splusdist import __version__


def test_citation_is_valid_and_matches_package():
    path = ROOT / "CITATION.cff"
    validator = [sys.executable, "-m", "check_jsonschema", "--default-filetype", "yaml"]
    subprocess.run([*validator, "--builtin-schema", "citation-file-format", path], check=True)
    citation = yaml.safe_load(path.read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert citation["version"] == __version__
    assert (citation["license"], citation["authors"]) == (project["license"], project["authors"])
