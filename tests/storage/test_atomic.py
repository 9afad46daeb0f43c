"""Tests of atomic writes to local files."""

import re

import pytest

from splusdist.storage.atomic import TEMPORARY_NAME_PATTERN, write_atomically


def test_file_appears_only_after_block_completes(tmp_path):
    path = tmp_path / "new" / "a.txt"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("content")
        assert re.fullmatch(TEMPORARY_NAME_PATTERN, temporary_path.name)
        assert not path.exists()
    assert path.read_text() == "content" and list(path.parent.iterdir()) == [path]


def test_interrupted_write_preserves_previous_content(tmp_path):
    (path := tmp_path / "a.txt").write_text("previous")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert path.read_text() == "previous" and list(tmp_path.iterdir()) == [path]


def test_existing_file_is_rejected_without_overwrite(tmp_path):
    (path := tmp_path / "a.txt").write_text("previous")
    with pytest.raises(FileExistsError), write_atomically(path, overwrite=False) as temporary_path:
        temporary_path.write_text("new")
    assert path.read_text() == "previous" and list(tmp_path.iterdir()) == [path]


def test_symlink_is_replaced_without_modifying_its_target(tmp_path):
    (target := tmp_path / "target").write_text("previous")
    (link := tmp_path / "link").symlink_to(target)
    with write_atomically(link) as temporary_path:
        temporary_path.symlink_to("other")
    assert str(link.readlink()) == "other" and target.read_text() == "previous"
