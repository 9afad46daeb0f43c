"""Fixtures that extract the archives written by each release."""

import tarfile
from pathlib import Path

import pytest

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
RELEASES = sorted(path.name for path in FIXTURE_DIRECTORY.iterdir() if path.is_dir())


@pytest.fixture(params=RELEASES)
def extract_fixture(request, tmp_path):
    """Return a function that extracts a private copy of an archive and returns its directory."""

    def extract_archive(name):
        with tarfile.open(FIXTURE_DIRECTORY / request.param / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path / name

    return extract_archive
