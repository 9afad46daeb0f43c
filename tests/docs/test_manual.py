"""Every page's links and commands, and the README's quick start."""

import re
import shlex
from pathlib import Path

import pytest
from astropy.table import Table

from schemas.generate import ROOT, iter_commands
from splusdist.cli.main import build_parser

PAGES = [
    page.relative_to(ROOT)
    for pattern in ("*.md", "docs/**/*.md", "deploy/**/*.md", "splusdist/**/*.md")
    for page in sorted(ROOT.glob(pattern))
]


def read_prose(path):
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(path):
    headings = re.findall(r"^#+ (.+)", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iter_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(ROOT / page)):
        file, _, anchor = link.partition("#")
        yield ((ROOT / page).parent / (file or page.name)).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_resolve(page):
    for file, anchor in iter_links(page):
        assert file.exists()
        assert not anchor or anchor in list_anchors(file), (file, anchor)


def test_readme_quick_start_produces_catalogue(run_examples):
    run_examples("README.md")
    assert Table.read("clean.fits")["sersic_n_r"].size > 5


def test_readme_links_to_every_page():
    linked_pages = {file for file, _ in iter_links(Path("README.md"))}
    assert set(ROOT.glob("docs/**/*.md")) <= linked_pages


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_documented_commands_parse(page):
    """Parse every command, including those that need real data or a cluster to run."""
    code = "".join(re.findall(r"```(?:sh)?\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    for line in re.findall(r"^splusdist (.*)", code.replace("\\\n", " "), re.MULTILINE):
        arguments = shlex.split(re.sub(r"\s[|&>]\s.*|\s&$", "", line), comments=True)
        assert build_parser().parse_args(arguments).handler, line


def test_every_command_and_option_has_help():
    for name, summary, parser in iter_commands(build_parser()):
        assert summary, name
        assert parser._subparsers or all(action.help for action in parser._actions), name
