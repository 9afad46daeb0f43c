"""Resolving overlaps group by group, on synthetic measurements with known errors."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.pipeline.publish import overlaps
from splusdist.pipeline.publish.contents import VersionContents
from splusdist.pipeline.publish.version import write_version
from splusdist.query.run import open_run
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import PatchRecord, commit_manifest, read_latest_manifest
from splusdist.stores.run.paths import DUPLICATES, get_footprint_path

FIELD_SIZE_DEG, FIELD_SPACING_DEG = 1.4, 1.1
POSITION_ERROR_ARCSEC, MAG_ERROR = 0.15, 0.05


def publish_patches(output_directory, patches, **options):
    """Publish `patches` with every task run in this process, and open the new version."""
    contents = VersionContents(dict(sorted(patches.items())), None, None, None, [], [], [])
    previous, settings = read_latest_manifest(output_directory), Settings(**options)
    manifest = write_version(
        output_directory, itertools.starmap, previous, contents, settings, Observer()
    )
    commit_manifest(output_directory, manifest)
    return open_run(output_directory.get_url())


def store_patch(output_directory, name, galaxies, centre, field=None, is_targeted=False, key="0"):
    galaxies_path = f"patches/{name}/galaxies-{key}.arrow"
    output_directory.write_table(
        galaxies_path, pa.table({"flags": np.zeros(len(galaxies["id"]), np.int32)} | galaxies)
    )
    np.save(
        output_directory.get_path(get_footprint_path(galaxies_path)), np.empty((0, 2), np.uint64)
    )
    return PatchRecord(
        field=field or name,
        inputs=[],
        cube="",
        galaxies=galaxies_path,
        mag_limit=None if is_targeted else 19.5,
        circle=(centre[0] % 360, centre[1], FIELD_SIZE_DEG / np.sqrt(2)),
    )


def store_survey(output_directory):
    """Store nine fields around RA = 0; return their records and each detection's primary id."""
    rng = np.random.default_rng(0)
    grid = np.mgrid[-1.75:1.75:0.05, -1.75:1.75:0.05].reshape(2, -1).T + 0.013
    patches, detections = {}, []
    for field_index, centre in enumerate(
        itertools.product((-FIELD_SPACING_DEG, 0, FIELD_SPACING_DEG), repeat=2)
    ):
        (galaxy_indices,) = np.nonzero((abs(grid - centre) < FIELD_SIZE_DEG / 2).all(axis=1))
        ra, dec = (
            grid[galaxy_indices]
            + rng.normal(0, POSITION_ERROR_ARCSEC / 3600, (len(galaxy_indices), 2))
        ).T
        sn = rng.uniform(20, 100, len(galaxy_indices)).astype(np.float32)
        galaxies = {
            "id": [f"F{field_index}_{index}" for index in galaxy_indices],
            "ra": ra % 360,
            "dec": dec,
        }
        galaxies |= {"sn": sn, "radius": np.full(len(galaxy_indices), 4, np.float32)}
        galaxies |= {"mag_r": rng.normal(18, MAG_ERROR, len(galaxy_indices)).astype(np.float32)}
        galaxies |= {"mag_err_r": np.full(len(galaxy_indices), MAG_ERROR / 2, np.float32)}
        patches[f"F{field_index}"] = store_patch(
            output_directory, f"F{field_index}", galaxies, centre
        )
        detections += zip(galaxy_indices, sn, galaxies["id"], strict=True)
    primaries = {galaxy: name for galaxy, _, name in sorted(detections)}
    return patches, {name: primaries[galaxy] for galaxy, _, name in detections}


@pytest.fixture
def output_directory(tmp_path):
    return Directory(str(tmp_path))


@pytest.mark.parametrize("max_group_patches", [1, 64])
def test_primary_detections_are_independent_of_grouping_and_order(
    output_directory, monkeypatch, max_group_patches
):
    monkeypatch.setattr(overlaps, "MAX_GROUP_PATCHES", max_group_patches)
    patches, expected_ids = store_survey(output_directory)
    initial_patches = {
        name: patches[name]
        for name in (("F4", "F0") if max_group_patches == 1 else ("F8", "F1", "F5"))
    }
    publish_patches(output_directory, initial_patches)
    run = publish_patches(output_directory, patches, partition_rows=1500)
    assert len(run.manifest.selection_paths) == 9 or max_group_patches > 1
    assert sorted(run.catalogue(["id"])["id"].to_pylist()) == sorted(set(expected_ids.values()))
    assert run.resolve(list(expected_ids)) == list(expected_ids.values())
    assert max(partition.row_count for partition in run.manifest.partitions) <= 1500

    scatter = {row.column: row for row in run.manifest.scatter}
    pairs = pq.read_table(output_directory.get_path(f"{run.manifest.directory}/{DUPLICATES}"))
    assert (
        scatter["mag_r"].pair_count
        == len(pairs)
        == len(expected_ids) - run.manifest.row_count
        > 1000
    )
    assert [scatter[name].sigma for name in ("ra", "dec", "mag_r")] == pytest.approx(
        [POSITION_ERROR_ARCSEC, POSITION_ERROR_ARCSEC, MAG_ERROR], rel=0.08
    )
    assert scatter["mag_r"].pull == pytest.approx(2, rel=0.08) and "mag_g" not in scatter


def make_galaxy(name, ra_offset_arcsec=0.0, dec=0.0):
    columns = {"id": [name], "ra": [ra_offset_arcsec / 3600 % 360], "dec": [dec]}
    return columns | dict.fromkeys(("sn", "radius", "mag_r"), np.ones(1, np.float32))


def test_cutouts_of_one_field_contribute_no_scatter(output_directory):
    run = publish_patches(
        output_directory,
        {
            name: store_patch(output_directory, name, make_galaxy(name), (0, 0), field="F")
            for name in "ab"
        },
    )
    assert run.manifest.row_count == 1 and run.manifest.scatter == []


def test_retired_id_resolves_after_remeasurement(output_directory):
    publish_patches(
        output_directory,
        {"A": store_patch(output_directory, "A", make_galaxy("first", -0.1), (0, 0))},
    )
    publish_patches(
        output_directory,
        {"A": store_patch(output_directory, "A", make_galaxy("second", 0.1), (0, 0), key="1")},
    )
    run = publish_patches(
        output_directory,
        {"A": store_patch(output_directory, "A", make_galaxy("another", 60), (0, 0), key="2")},
    )
    assert run.resolve(["first", "second"]) == ["first", "second"]
    run = publish_patches(
        output_directory,
        {"A": store_patch(output_directory, "A", make_galaxy("third", 0.2), (0, 0), key="3")},
    )
    assert run.resolve(["first", "second", "another"]) == ["third", "third", "another"]


def test_alias_of_large_galaxy_resolves_after_remeasurement(output_directory):
    def store_large_galaxy(patch, name, ra_offset_arcsec, key="0"):
        galaxy = make_galaxy(name, ra_offset_arcsec) | {"radius": np.float32([40])}
        return store_patch(output_directory, patch, galaxy, (0, 0), key=key)

    primaries = {"A": store_large_galaxy("A", "best", 0)}
    assert publish_patches(
        output_directory, primaries | {"B": store_large_galaxy("B", "old", 6)}
    ).resolve(["old"]) == ["best"]
    run = publish_patches(
        output_directory, primaries | {"B": store_large_galaxy("B", "new", 6.1, key="1")}
    )
    assert run.resolve(["old", "new"]) == ["best", "best"]


def test_normalised_id_resolves_to_the_spelling_that_release_0_1_stored(output_directory):
    stored_id = "NGC\xa01316"
    run = publish_patches(
        output_directory,
        {"A": store_patch(output_directory, "A", make_galaxy(stored_id), (0, 0), is_targeted=True)},
    )
    assert run.resolve(["NGC 1316", stored_id, "other"]) == [stored_id, stored_id, "other"]


def test_same_id_in_distant_groups_is_rejected(output_directory, monkeypatch):
    monkeypatch.setattr(overlaps, "MAX_GROUP_PATCHES", 1)
    patches = {
        name: store_patch(
            output_directory, name, make_galaxy("1", dec=dec), (0, dec), is_targeted=True
        )
        for name, dec in (("A", 0.0), ("B", -40.0))
    }
    with pytest.raises(InputError, match="the id '1' names two targets"):
        publish_patches(output_directory, patches)
