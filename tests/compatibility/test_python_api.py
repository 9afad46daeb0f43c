"""The documented Python names keep their module paths, parameters and defaults."""

# The formatter does not wrap the parameters of a lambda.
# ruff: noqa: E501

import inspect
from importlib import import_module
from operator import attrgetter

import numpy as np
import pytest

import splusdist
from tests.compatibility.helpers import read_csv

# Each lambda declares a released signature. The trailing parameters `settings` and `observer` of
# some functions are omitted: they are undocumented, and take instances of internal classes.
FUNCTIONS = {
    "splusdist:open_run": lambda url: ...,
    "splusdist:open_index": lambda url, encoder=None: ...,
    "splusdist:isolate": lambda image, psf_fwhm=3.0, bands=(): ...,
    "splusdist:measure": (
        lambda image, psf=None, sigma=None, segmentation=None, mask=None, pixel_scale=1.0, quantities="all": (
            ...
        )
    ),
    "splusdist:report": lambda out, file=None, compare=None, columns=None, radius=2: ...,
    "splusdist:completeness": lambda out, count=1000, seed=0, workers=None, scheduler=None: ...,
    "splusdist.masking.cleaning:keep_target": lambda image, masks=None: ...,
    "splusdist.masking.cleaning:replace_neighbours": lambda image, masks=None, seed=0: ...,
    "splusdist.simulation.stamps:galaxy_stamp": lambda kind, mag=16.0, size=256, seed=0: ...,
    "splusdist.jellyfish:candidates": lambda run, tables=(), sigma=3.0: ...,
    "splusdist.jellyfish:panels": lambda run, tables, folder: ...,
    "splusdist.jellyfish:jclass": lambda votes, run=None, keep_last=False: ...,
    "splusdist.jellyfish:recalibrate": lambda run, tables, k=4: ...,
    "splusdist.jellyfish:search": lambda run, examples, tables=(): ...,
    "splusdist.jellyfish:sfr": (
        lambda run, tables, cluster=None, clusters=None, ebv=None, imf="salpeter", cigale=None, maps=None: (
            ...
        )
    ),
    "splusdist.jellyfish:cigale": lambda run, tables, cluster=None, clusters=None, ebv=None: ...,
    "splusdist.jellyfish:environment": (
        lambda tables, cluster=None, clusters=None, run=None, from_tail=False: ...
    ),
    "splusdist.jellyfish:statistics": lambda tables, run=None, max_error=0.5: ...,
}
RUN_METHODS = {
    "catalogue": lambda columns=None, where=None, cone=None: ...,
    "rows": lambda ids, columns=None: ...,
    "cone": lambda ra, dec, radius, columns=None, where=None: ...,
    "query": lambda statement, cone=None, **tables: ...,
    "stream": lambda statement, cone=None, tables=None: ...,
    "match": lambda table, radius=2, columns=None, keep_unmatched=False: ...,
    "similar": (
        lambda id=None, k=10, where=None, *, unlike=None, among=None, position=None, vectors=None, columns=None: (
            ...
        )
    ),
    "strangest": lambda k=10, where=None, columns=None: ...,
    "embeddings": lambda ids=None: ...,
    "save_stamps": (
        lambda folder, ids=None, where=None, *, format="fits", size=None, bands=None, overwrite=False: (
            ...
        )
    ),
    "columns": lambda words="": ...,
    "count": lambda where=None: ...,
    "resolve": lambda ids: ...,
    "pictures": lambda ids: ...,
    "stamps": lambda ids, size=256: ...,
    "mask": lambda id: ...,
    "cube": lambda name: ...,
    "index.search": lambda vectors, k=10, among=None, effort=1: ...,
    "index.vectors": lambda ids: ...,
}
FLAG_NAMES_BY_BIT = """
    NOT_COVERED NO_SIGNAL RUINED BAD_PIXELS SATURATED EDGE BLENDED LOW_SIGNAL UNRESOLVED SKY
    NO_PETROSIAN OFF_CENTRE SEGMENTS_DIFFER FIT_FAILED FIT_ON_BOUND FIT_TOO_LARGE NO_PSF
    UNCALIBRATED UNCLASSIFIED BRIGHT_STAR CLUMP
"""


def assert_signature_compatible(function, declaration):
    """Check that `function` has the parameters of `declaration`, and that any other is optional."""
    actual = inspect.signature(function).parameters
    expected = inspect.signature(declaration).parameters
    for index, (name, parameter) in enumerate(expected.items()):
        assert name in actual, f"parameter {name} is missing from {list(actual)}"
        assert (actual[name].kind, actual[name].default) == (parameter.kind, parameter.default), (
            f"{actual[name]} differs from {parameter} in kind or default"
        )
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert list(actual).index(name) == index, f"parameter {name} has moved"
    for name in actual.keys() - expected.keys():
        parameter = actual[name]
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        assert is_variadic or parameter.default is not parameter.empty, f"{name} has no default"


@pytest.mark.parametrize("path", FUNCTIONS)
def test_function_signature(path):
    module_name, function_name = path.split(":")
    assert_signature_compatible(getattr(import_module(module_name), function_name), FUNCTIONS[path])


def test_run_and_index_method_signatures(extract_fixture, subtests):
    run = splusdist.open_run(extract_fixture("targets") / "run")
    for name, declaration in RUN_METHODS.items():
        with subtests.test(name):
            assert_signature_compatible(attrgetter(name)(run), declaration)


def test_run_attributes(extract_fixture):
    run = splusdist.open_run(extract_fixture("targets") / "run")
    assert run.fields == ["SIM-0001"]
    assert run.schema.names == run.catalogue().column_names
    assert run.manifest is not None
    assert run.index.recall == 1


def test_flag_values():
    for bit, name in enumerate(FLAG_NAMES_BY_BIT.split()):
        assert splusdist.Flag(1 << bit).name == name


def test_input_error_is_raised_as_value_error(tmp_path):
    with pytest.raises(splusdist.InputError) as error:
        splusdist.open_run(tmp_path)
    assert isinstance(error.value, ValueError)


def test_galaxy_stamp_attributes():
    from splusdist.simulation.stamps import galaxy_stamp

    stamp = galaxy_stamp("spiral", size=64)
    assert stamp.image.shape == stamp.noise_free.shape == (12, 64, 64)
    assert stamp.truth["kind"] == "spiral"
    assert "j0660" in stamp.conditions


def test_isolate_result_attributes():
    y, x = np.mgrid[-32:33, -32:33]
    image = 50 * np.exp(-np.hypot(x, y) / 4) + np.random.default_rng(0).normal(size=x.shape)
    masks = splusdist.isolate(image)
    assert masks.target[32, 32] and not masks.neighbours[32, 32]


def test_jellyfish_result_attributes(tmp_path):
    from splusdist import jellyfish

    galaxies_path = tmp_path / "galaxies.csv"
    galaxies_path.write_text("id,ra,dec,z,trail_pa\na,54.7,-35.4,0.005,90\n")
    result = jellyfish.environment([galaxies_path], cluster="Fornax")
    assert result.table["id"].to_pylist() == ["a"]
    assert callable(result.plots["map"])
    assert result.faults == {}
    result.save(output=tmp_path / "environment.csv")
    assert read_csv(tmp_path / "environment.csv").column_names == result.table.column_names
