"""A stateful property test: seeded random sequences of commands on one output directory.

The oracle is a `State`, which records the requests so far, and a fresh run of that state.
Set SPLUSDIST_TEST_SEQUENCES to try more seeds.
"""

import importlib
import multiprocessing
import os
import random
from dataclasses import dataclass, field, replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import splusdist
from splusdist.core.flags import Flag
from splusdist.core.settings import Settings, load_settings
from splusdist.pipeline.driver import run_pipeline
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import read_latest_manifest
from tests.clusters import TIMEOUT_SECONDS, wait_until
from tests.pipeline.inputs import write_targets, write_zero_points

FIELDS = ("SIM-0001", "SIM-0002")
MODEL_COLUMNS = ["p_round", "p_flat", "morph_class", "unclassified_reason"]
SEEDS = range(int(os.environ.get("SPLUSDIST_TEST_SEQUENCES", 3)))
# Each sequence has every kind of command, in a random order and combined with others.
KINDS = (
    *("add", "add", "fewer_bands", "targets", "targets", "detect", "limit", "zero_points"),
    *("model", "until", "drop_cubes", "kill", "remove"),
)


@dataclass(frozen=True)
class State:
    images: frozenset = frozenset()  # (field, band)
    shift: float = 0.0
    mag_limit: float = 19.5
    tables: frozenset = frozenset()  # of targets; empty for detection
    encoder: str | None = None

    @property
    def fields(self):
        return {name for name, _ in self.images}


@dataclass
class Command:
    images: frozenset
    state: State  # after it
    options: dict = field(default_factory=dict)


@pytest.fixture(scope="module")
def test_inputs(simulated, undisturbed, bundles, cluster, tmp_path_factory):
    """The input files, and a cached fresh run for any State."""
    directory = tmp_path_factory.mktemp("sequences")
    off_image = [{"id": "off-image", "ra": 200.0, "dec": 45.0}]
    rows = {"a": (undisturbed.take([0, 1, 7]), off_image), "b": (undisturbed.take([1, 2, 5]), [])}
    targets = {name: str(write_targets(directory / f"{name}.csv", *rows[name])) for name in rows}
    zero_points = {
        shift: str(write_zero_points(directory / f"zero-points-{shift}.csv", simulated, shift))
        for shift in (0.0, 0.05)
    }

    def list_paths(images):
        return [str(simulated / f"{name}_{band}_swp.fz") for name, band in sorted(images)]

    @cache
    def run_fresh_state(state):
        output_directory = tmp_path_factory.mktemp("fresh")
        union = write_targets(
            output_directory / "union.csv",
            *(group for name in state.tables for group in rows[name]),
        )
        union.write_text("\n".join(dict.fromkeys(union.read_text().splitlines())))
        settings = Settings(
            zero_points=zero_points[state.shift],
            mag_limit=state.mag_limit,
            targets=str(union) if state.tables else None,
            model=[str(bundles.classifier), *filter(None, [state.encoder])],
            scheduler=cluster.scheduler_address,
        )
        assert not run_pipeline(list_paths(state.images), output_directory / "out", settings).faults
        return read_snapshot(output_directory / "out")

    return SimpleNamespace(
        targets=targets,
        zero_points=zero_points,
        list_paths=list_paths,
        run_fresh_state=run_fresh_state,
    )


def read_snapshot(output_directory):
    """Return the published rows and embeddings, or None before the first version."""
    if not read_latest_manifest(Directory(str(output_directory))):
        return None
    run = splusdist.open_run(output_directory)
    rows = run.catalogue().sort_by("id")
    embeddings = run.embeddings(rows["id"]).sort_by("id") if run.manifest.encoder else None
    return SimpleNamespace(version=run.manifest.version, rows=rows, embeddings=embeddings)


def draw_command(generator, kind, state, test_inputs, bundles):
    """Return a `run` command of this kind, to which another kind may add its options."""
    kinds = {kind, generator.choice([kind, *KINDS])}
    field_names = generator.sample(FIELDS, generator.randint(1, 2))
    bands = generator.choice(["GR", "R", "I"]) if "fewer_bands" in kinds else "GRI"
    images = {(name, band) for name in field_names for band in bands}
    images |= {(name, band) for name in {*field_names} - state.fields for band in "GR"}
    if state.images and kind in ("limit", "zero_points", "model", "targets", "detect"):
        images = generator.choice([images, set(), state.images])

    options, state = {}, replace(state, images=state.images | images)
    if "targets" in kinds:
        name = generator.choice("ab")
        options["targets"], state = (
            test_inputs.targets[name],
            replace(state, tables=state.tables | {name}),
        )
    elif kinds & {"detect", "limit"}:
        options["targets"], state = "none", replace(state, tables=frozenset())
        if "limit" in kinds:
            options["mag_limit"] = 17.0 if state.mag_limit == 19.5 else 19.5
            state = replace(state, mag_limit=options["mag_limit"])
    if "zero_points" in kinds:
        state = replace(state, shift=0.05 - state.shift)
        options["zero_points"] = test_inputs.zero_points[state.shift]
    if "until" in kinds:
        options["until"] = (
            generator.choice(["measure", "measure", "ingest"]) if images else "measure"
        )
    elif "model" in kinds:
        encoder = str(generator.choice([bundles.encoder, bundles.other_encoder]))
        options["model"], state = [encoder], replace(state, encoder=encoder)
    if "drop_cubes" in kinds and options.get("until") != "ingest":
        options["drop_cubes"] = True
    if generator.random() < 0.5:
        options["allow_loss"] = True
    return Command(frozenset(images), state, options)


def format_options(options):
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            yield f"--{name.replace('_', '-')}" + ("" if item is True else f"={item}")


def find_same_rows(before, after):
    """Return the index in `after` of each row of `before`, or -1 if it is absent."""
    indices = []
    for row in before.select(["id", "ra", "dec"]).to_pylist():
        if row["id"].startswith("SIM"):  # a detection's id changes with its measured centre
            offsets = np.hypot(
                after["ra"].to_numpy() - row["ra"], after["dec"].to_numpy() - row["dec"]
            )
            is_detection = [name.startswith("SIM") for name in after["id"].to_pylist()]
            matches = np.flatnonzero((offsets < 1 / 3600) & is_detection)
        else:
            matches = np.flatnonzero(after["id"].to_numpy() == row["id"])
        indices.append(matches[0] if matches.size else -1)
    return np.array(indices)


def predict_rejection(command, state, before, test_inputs):
    """Return the option that the rejection must name; None if the command must succeed."""
    if not before or command.options.get("until") == "ingest":
        return None
    selections = {
        "targets" if each_state.tables else each_state.mag_limit
        for each_state in (state, command.state)
    }
    omitted_fields = state.fields - {name for name, _ in command.images}
    if len(selections) > 1 and command.images and omitted_fields:
        return "--allow-mixed"
    loses_rows = -1 in find_same_rows(before.rows, test_inputs.run_fresh_state(command.state).rows)
    return "--allow-loss" if loses_rows and not command.options.get("allow_loss") else None


def drop_model_columns(rows):
    flags = pa.array(rows["flags"].to_numpy() & ~int(Flag.UNCLASSIFIED))
    rows = rows.drop_columns(["flags", *({*MODEL_COLUMNS} & {*rows.column_names})])
    return rows.append_column("flags", flags).replace_schema_metadata()


def assert_matches_state(actual, before, expected, ran_inference):
    if ran_inference:
        assert actual.rows == expected.rows and actual.embeddings == expected.embeddings
        return
    assert drop_model_columns(actual.rows) == drop_model_columns(expected.rows)
    if before and before.embeddings:
        for old, new in enumerate(find_same_rows(before.rows, actual.rows).tolist()):
            if (
                new >= 0
                and before.rows["p_round"][old].is_valid
                and actual.rows["field"][new].is_valid
            ):
                assert actual.rows["p_round"][new] == before.rows["p_round"][old]


def run_and_kill_client(paths, output_directory, settings, kill_point, cluster):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["splusdist.pipeline.driver"])
    run_until_killed = importlib.import_module("fault_injection").run_until_killed
    client = context.Process(
        target=run_until_killed, args=(kill_point, paths, output_directory, settings)
    )
    client.start()
    client.join(TIMEOUT_SECONDS)
    wait_until(lambda: not any(worker.state.tasks for worker in cluster.workers.values()))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_of_commands_equals_a_fresh_run(
    seed, test_inputs, bundles, run, command, cluster, tmp_path, monkeypatch
):
    # So that a child process can import `fault_injection`.
    monkeypatch.syspath_prepend(os.path.dirname(__file__))
    generator, output_directory, state, history = random.Random(seed), tmp_path / "out", State(), []
    scheduler = {"scheduler": cluster.scheduler_address}
    first_kind = generator.choice(["add", "targets", "kill"])
    for kind in (first_kind, *generator.sample(KINDS, len(KINDS))):
        before = read_snapshot(output_directory)
        if kind == "remove" and len(state.fields) > 1:
            name = generator.choice(FIELDS)
            history.append(f"remove {name}")
            result = command(
                "remove", output_directory, "--field", name, *format_options(scheduler)
            )
            assert result.status == 0, (history, result.err)
            state = replace(
                state, images=frozenset(image for image in state.images if image[0] != name)
            )
            assert_matches_state(
                read_snapshot(output_directory), before, test_inputs.run_fresh_state(state), False
            )
            assert command("verify", output_directory).status == 0, history
            continue

        step = draw_command(generator, kind, state, test_inputs, bundles)
        if not before:
            step.options.pop("until", None)
            step.options["zero_points"] = test_inputs.zero_points[step.state.shift]
            step.options["model"] = [str(bundles.classifier), *step.options.get("model", [])]
        history.append((kind, sorted(step.images), step.options))
        paths, rejection = (
            test_inputs.list_paths(step.images),
            predict_rejection(step, state, before, test_inputs),
        )
        options = step.options
        if kind == "kill" and not rejection:
            settings = load_settings(**options, **scheduler)
            run_and_kill_client(paths, output_directory, settings, generator.randint(2, 8), cluster)
            if not before:
                options = {}  # a first run resumes with its options
            elif (after := read_snapshot(output_directory)).version == before.version:
                assert (
                    after.rows == before.rows and command("verify", output_directory).status == 0
                ), history
                continue

        result = run(*paths, "-o", output_directory, *format_options(options))
        assert result.status == (2 if rejection else 0), (history, result.err)
        after = read_snapshot(output_directory)
        if rejection or options.get("until") == "ingest":
            assert (rejection or "") in result.err, history
            assert after.version == before.version and after.rows == before.rows, history
        else:
            state = step.state
            assert_matches_state(
                after, before, test_inputs.run_fresh_state(state), "until" not in options
            )
        assert command("verify", output_directory).status == 0, history
