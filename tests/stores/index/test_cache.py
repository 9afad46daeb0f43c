import os

from splusdist.storage.directory import Directory
from splusdist.stores.index.files import _evict_deleted_files, store_file


def test_eviction_retains_stored_files_and_downloads_in_progress(tmp_path):
    directory = Directory(str(tmp_path / "index"))
    stored_name = os.path.basename(store_file(directory, "sieve.faiss", b"content").name)
    active_name, abandoned_name = (f".{digit * 32}.draft" for digit in "01")
    (cache_directory := tmp_path / "cache").mkdir()
    for name in (stored_name, "deleted.sieve.faiss", active_name, abandoned_name):
        (cache_directory / name).touch()
    os.utime(cache_directory / abandoned_name, (0, 0))

    _evict_deleted_files(directory, cache_directory)

    assert {path.name for path in cache_directory.iterdir()} == {stored_name, active_name}
