"""Exit statuses, `--verbose`, the imports of `--help`, and the early start of the fork server."""

import logging
import subprocess
import sys

import pytest

from splusdist.cli.fork_server import prestart_fork_server
from splusdist.cli.main import build_parser
from splusdist.core.errors import (
    ClusterUnavailableError,
    FatalError,
    InputError,
    StorageUnavailableError,
)

LIST_MODULES_SCRIPT = """
import atexit, sys
from splusdist.cli.main import program
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
program()
"""


@pytest.fixture
def set_demo_error(monkeypatch):
    """Return a function that makes `splusdist demo` log one message and raise an exception."""

    def set_demo_error(error):
        def raise_error(args):
            logging.getLogger("splusdist.example").debug("example message")
            raise error

        monkeypatch.setattr("splusdist.cli.demo.run_demo", raise_error)

    return set_demo_error


@pytest.mark.parametrize(
    "error_type",
    [InputError, FatalError, StorageUnavailableError, ClusterUnavailableError, OSError],
)
def test_expected_error_prints_one_line_and_exits_with_2(command, set_demo_error, error_type):
    set_demo_error(error_type("example error"))
    result = command("demo")
    assert (result.status, result.err) == (2, "splusdist: error: example error\n")


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (BrokenPipeError, 0)])
def test_interrupt_and_broken_pipe_statuses(command, set_demo_error, error, status):
    set_demo_error(error)
    assert command("demo").status == status


def test_unexpected_error_propagates(command, set_demo_error):
    set_demo_error(ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        command("demo")


@pytest.mark.parametrize("arguments", [("--verbose", "demo"), ("demo", "--verbose")])
def test_verbose_prints_log_and_traceback_for_one_call(command, set_demo_error, arguments):
    set_demo_error(InputError("example error"))
    result = command(*arguments)
    assert (result.status, result.out) == (2, "")
    assert "DEBUG splusdist.example: example message" in result.err and "Traceback" in result.err
    assert result.err.endswith("splusdist: error: example error\n")
    assert command("demo").err == "splusdist: error: example error\n"


@pytest.mark.parametrize("index", range(4))
def test_verbose_is_accepted_around_nested_subcommand(index):
    arguments = ["jellyfish", "jclass", "votes.csv"]
    arguments.insert(index, "--verbose")
    assert build_parser().parse_args(arguments).verbose


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        ([], {"numpy", "pydantic", "splusdist.cli.run"}),
        (["run"], {"numpy", "fsspec", "rich", "splusdist.cli.train"}),
        (["train", "classifier"], {"numpy", "fsspec", "rich", "splusdist.models.bundle"}),
    ],
)
def test_help_imports_no_slow_modules(arguments, forbidden_modules):
    command = [sys.executable, "-c", LIST_MODULES_SCRIPT, *arguments, "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = set(process.stderr.split())
    assert "splusdist.cli.main" in modules and not modules & forbidden_modules


def test_fork_server_starts_only_if_local_workers_are_certain(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(
        "splusdist.dask_runtime.forking.start_fork_server",
        lambda *modules, models: calls.append((modules, models)),
    )
    prestart_fork_server(None, preload_models=True, output_url=str(tmp_path))
    prestart_fork_server(None, preload_modules=["json"])
    prestart_fork_server("tcp://127.0.0.1:8786")
    (tmp_path / "manifest.json").touch()
    prestart_fork_server(None, output_url=str(tmp_path))
    assert calls == [((), True), (("json",), False)]
