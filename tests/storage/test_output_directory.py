"""Tests of completion markers and the write lock, on a local disk and on S3."""

import json
import zlib

import pytest

from splusdist.core.errors import InputError, LockHeldError, UnsupportedFormatError
from splusdist.core.settings import Settings
from splusdist.storage.atomic import make_temporary_name
from splusdist.storage.directory import Directory
from splusdist.storage.lock import (
    LOCK_FILE,
    acquire_write_lock,
    is_write_locked,
    open_output_directory,
)
from splusdist.storage.markers import read_marker, read_valid_marker, write_marker


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    return Directory(request.getfixturevalue("bucket") if request.param == "s3" else tmp_path)


def test_write_if_absent_never_overwrites(directory):
    assert directory.write_if_absent("a", b"first")
    assert directory.write_if_absent("a", b"first")  # a retry of the same write succeeds
    assert not directory.write_if_absent("a", b"second")
    assert directory.read("a") == b"first"


def test_marker_uses_stored_keys_and_excludes_temporary_files(directory):
    directory.write("cube/0", b"pixels")
    directory.write(f"cube/{make_temporary_name()}", b"partial")
    marker = write_marker(directory, "cube", {"ingest": 0.12345}, rows=3)
    assert json.loads(directory.read("cube.done")) == {
        "files": {"cube/0": [6, zlib.crc32(b"pixels")]},
        "seconds": {"ingest": 0.123},
        "facts": {"rows": 3},
    }
    assert read_valid_marker(directory, "cube") == marker and marker.metadata == {"rows": 3}


def test_marker_is_invalid_after_file_is_truncated(directory):
    directory.write("cube/0", b"pixels")
    write_marker(directory, "cube")
    directory.write("cube/0", b"pix")
    assert read_marker(directory, "cube") and read_valid_marker(directory, "cube") is None


def test_corrupt_marker_is_named_in_error(directory):
    directory.write("cube.done", b"{")
    with pytest.raises(InputError, match=r"cube\.done is corrupt"):
        read_marker(directory, "cube")


def test_second_writer_is_rejected_until_lock_is_released(directory):
    settings = Settings(lease_seconds=10)
    with acquire_write_lock(directory, settings) as check_lock:
        assert is_write_locked(directory)
        with pytest.raises(LockHeldError), acquire_write_lock(directory, settings):
            pass
        check_lock()
    with acquire_write_lock(directory, settings) as check_lock:
        check_lock()


def test_newer_output_format_is_rejected(directory):
    directory.write(LOCK_FILE, b"format 2\n")
    with pytest.raises(UnsupportedFormatError, match="newer splusdist"):
        open_output_directory(directory.get_url())
