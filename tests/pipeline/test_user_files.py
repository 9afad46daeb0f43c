"""A user's files in OUT survive every publish, while the pipeline's obsolete files are deleted.

The versions here contain placeholder bytes, since activation and cleanup read no data.
`test_upkeep.py` and `test_s3.py` put a user's files into real runs.
"""

import shutil
import uuid
from pathlib import Path

import pytest

from splusdist.pipeline.publish import public
from splusdist.pipeline.publish.sweep import delete_unused_files
from splusdist.storage.directory import Directory
from splusdist.storage.markers import compute_checksums, write_marker
from splusdist.stores.index.files import store_file
from splusdist.stores.index.metadata import IndexMetadata, ShardRecord
from splusdist.stores.run.manifest import (
    Manifest,
    PartitionRecord,
    PatchRecord,
    commit_manifest,
    read_latest_manifest,
)

USER_FILES = (
    "notes.txt",
    "catalogue/notes/2027/a.txt",
    "catalogue/dataset/Norder=9/Dir=0/Npix=9.parquet",
    "embeddings/2027-01.parquet",
    "index/projection.npy",
    f"index/files/{'0' * 32}.shard.arrow",
    "neighbours/mine/a.parquet",
    "partitions/notes.done",
    "patches/A/cube-mine.zarr/zarr.json",
    "choices/notes.txt",
    "uncovered/mine.parquet",
    "versions/000001-backup/notes.txt",
)


def write_version(output_directory, pixel):
    """Write a version that shares no file with any other, and has one partition at `pixel`."""
    previous, key = read_latest_manifest(output_directory), uuid.uuid4().hex[:8]
    version = previous.version + 1 if previous else 1
    (output_directory / "versions").mark_pending(f"{version:06}-{key}")
    directory = f"versions/{version:06}-{key}"
    output_directory.write(f"{directory}/catalogue/hats.properties", key.encode())
    output_directory.write(f"{directory}/ids.parquet", b"ids")
    partition = PartitionRecord(order=1, pixel=pixel, row_count=1, vector_count=1, key=key)
    for name in (partition.rows_path, partition.embeddings_path):
        output_directory.write(name, b"pipeline data")
    patch = PatchRecord(
        field="A",
        inputs=[],
        cube=f"patches/A/cube-{key}.zarr",
        galaxies=f"patches/A/galaxies-{key}.arrow",
        mag_limit=None,
    )
    output_directory.write(f"{patch.cube}/zarr.json", b"{}")
    write_marker(output_directory, patch.cube)
    vectors = store_file(output_directory / "index", "shard.arrow", b"vectors")
    shards = [ShardRecord(vectors=vectors, row_count=0, extents=[])]
    files = write_marker(output_directory, partition.directory).files
    return Manifest(
        version=version,
        created="2027-01-01T00:00:00+00:00",
        software="0",
        settings={},
        faults=[],
        classifier=None,
        encoder=None,
        target_list_path=None,
        index=IndexMetadata(dimension=1, encoder={}, shards=shards),
        directory=directory,
        files=compute_checksums(output_directory, directory)
        | compute_checksums(output_directory, f"index/{vectors.name}"),
        partitions=[partition.model_copy(update={"files": files})],
        patches={"A": patch},
    )


def publish_version(output_directory, pixel):
    previous, manifest = (
        read_latest_manifest(output_directory),
        write_version(output_directory, pixel),
    )
    assert commit_manifest(output_directory, manifest)
    public.activate_version(output_directory, manifest)
    delete_unused_files(
        output_directory, [manifest, previous] if previous else [manifest], skipped_patches=()
    )
    return manifest


def list_unused_files(output_directory, retained_manifests):
    """Return the files in the pipeline's directories that no retained manifest lists."""
    used_paths = {"index/index.json"}
    for manifest in retained_manifests:
        (partition,), cube = manifest.partitions, manifest.patches["A"].cube
        used_paths.update(
            manifest.files, partition.files, public.map_public_files(manifest).values()
        )
        used_paths.update([f"{partition.directory}.done", f"{cube}.done", f"{cube}/zarr.json"])
        used_paths.update(
            f"{manifest.directory}/{name}" for name in public.map_public_files(manifest)
        )
    directories = "versions", "partitions", "patches", "index"
    unused_paths = {
        name for directory in directories for name in output_directory.list_file_sizes(directory)
    } - used_paths
    return {name.removeprefix(f"{retained_manifests[-1].directory}/") for name in unused_paths}


@pytest.fixture(params=["disk", "s3"])
def output_directory(request, tmp_path):
    parent = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return Directory(f"{parent}/out")


def test_user_files_survive_publishes(output_directory):
    first = publish_version(output_directory, 1)
    names = *USER_FILES, f"{first.partitions[0].directory}/notes.txt"
    for name in names:
        output_directory.write(name, name.encode())
    retained_manifests = [publish_version(output_directory, pixel) for pixel in (2, 3)]
    assert [output_directory.read(name).decode() for name in names] == list(names)
    assert list_unused_files(output_directory, retained_manifests) <= {
        *names
    } and not output_directory.list_file_sizes(first.directory)
    assert output_directory.list_names("embeddings") == ["1-3.parquet", "2027-01.parquet"]
    assert output_directory.list_names("catalogue/dataset/Norder=1/Dir=0") == ["Npix=3.parquet"]


def test_incomplete_outputs_of_abandoned_keys_are_deleted(output_directory):
    publish_version(output_directory, 1)
    key = "0123456789abcdef0123"
    incomplete_paths = [
        f"patches/A/cube-{key}.zarr/image/c/0/0/0",
        f"patches/A/predictions-{key}-{key}.arrow.parts/0-32.arrow",
        f"patches/A/.{'0' * 32}.draft",
        f"partitions/1-7-{key}/embeddings/1-7.parquet",
        f"choices/{key}/views.parquet",
    ]
    for name in incomplete_paths:
        output_directory.write(name, b"incomplete")
    publish_version(output_directory, 2)
    assert not any(map(output_directory.exists, incomplete_paths))


def test_user_file_is_displaced_only_when_a_version_needs_its_name(output_directory):
    for pixel in (1, 2):
        publish_version(output_directory, pixel)
    output_directory.write(name := "embeddings/1-1.parquet", b"user data")
    publish_version(output_directory, 3)
    assert output_directory.read(name) == b"user data"
    publish_version(output_directory, 1)
    (displaced,) = output_directory.list_file_sizes("displaced")
    assert displaced.endswith(name) and output_directory.read(displaced) == b"user data"
    assert output_directory.read(name) == b"pipeline data"


@pytest.mark.parametrize("layout", ["links", "copied without links"])
def test_directories_and_symlinks_survive_publishes(tmp_path, layout):
    publish_version(Directory(str(root := tmp_path / "out")), 1)
    (root / "catalogue/notes.txt").write_text("user data")
    if layout == "copied without links":
        root = shutil.copytree(root, tmp_path / "copy")
    (external := tmp_path / "external").mkdir()
    (external / "a.txt").write_text("user data")
    (root / "catalogue/empty").mkdir()
    links = {
        "catalogue/directory": external,
        "catalogue/broken": tmp_path / "missing",
        "catalogue/sibling": Path("hats.properties"),
        "embeddings/0-1000.parquet": external / "a.txt",
        "index/files/directory": external,
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    relative = root / "catalogue/relative"
    relative.symlink_to(external.relative_to(relative.parent.resolve(), walk_up=True))
    for pixel in (2, 3, 4):
        publish_version(Directory(str(root)), pixel)
    assert {name: (root / name).readlink() for name in links} == links
    assert (root / "catalogue/empty").is_dir() and (relative / "a.txt").read_text() == "user data"
    assert (root / "catalogue/notes.txt").read_text() == "user data"
    assert not (root / "displaced").exists()


@pytest.mark.parametrize("step", ["commit", "switch"])
def test_interrupted_publish_loses_no_user_file_and_is_cleaned_up(tmp_path, monkeypatch, step):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    publish_version(output_directory := Directory(str(tmp_path)), 1)
    output_directory.write("catalogue/notes.txt", b"user data")
    if step == "commit":
        write_version(output_directory, 2)
    else:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(public._LinkedVersion, "_set_symlink", raise_interrupt)
            publish_version(output_directory, 2)
    retained_manifests = [
        read_latest_manifest(output_directory),
        publish_version(output_directory, 3),
    ]
    assert list_unused_files(output_directory, retained_manifests) == {"catalogue/notes.txt"}
    assert output_directory.read("catalogue/notes.txt") == b"user data"
