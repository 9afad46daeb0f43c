"""The Makefile's choice of interpreter and environment, and its errors. Nothing is downloaded."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = Path(sys.executable).resolve()
VERSION = sysconfig.get_python_version()


@pytest.fixture
def checkout(tmp_path):
    """A copy of the set-up files, with a `bin` directory that has no Python and no compiler."""
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "bin").mkdir()
    for name in ("make", "grep", "sed", "echo"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return tmp_path


def run_command(checkout, *arguments, **variables):
    environment = {"PATH": str(checkout / "bin"), **variables}
    return subprocess.run(arguments, cwd=checkout, env=environment, capture_output=True, text=True)


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def create_stub_venv(directory, version):
    """Create an installed environment whose interpreter fails every version check."""
    for name in ("pip", "python"):
        write_script(directory / "bin" / name, "exit 1")
    (directory / "pyvenv.cfg").write_text(f"version = {version}\n")
    (directory / "installed").touch()


def test_missing_compiler_is_reported_before_pip_runs(checkout):
    (checkout / "bin/python3").symlink_to(PYTHON)
    result = run_command(checkout, "make", "demo")
    assert result.returncode != 0
    assert "C compiler" in result.stderr and "build-essential" in result.stderr
    assert "pip install" not in result.stdout

    write_script(checkout / "bin/other-cc", "exit 0")
    result = run_command(checkout, "scripts/create-venv.sh", ".venv", VERSION, CC="other-cc -O2")
    assert result.returncode == 0, result.stderr


def test_version_not_selected_in_pyenv_is_found(checkout):
    shim = f'[ "$PYENV_VERSION" = {VERSION} ] && exec "{PYTHON}" "$@"'
    write_script(checkout / "bin/python3", shim)
    result = run_command(checkout, "scripts/create-venv.sh", ".venv", "3.0", VERSION, CC="make")
    assert result.returncode == 0, result.stderr
    assert (checkout / ".venv/bin/python").resolve() == PYTHON


@pytest.mark.parametrize("has_demo_venv", [False, True])
def test_make_test_reports_missing_python(checkout, has_demo_venv):
    if has_demo_venv:
        create_stub_venv(checkout / ".venv", "3.15.1")
    result = run_command(checkout, "make", "test")
    assert result.returncode != 0
    assert "Python 3.14 is required" in result.stderr and "GalSim" in result.stderr


def test_python_variable_disables_the_search(checkout):
    (checkout / "bin/python3").symlink_to(PYTHON)
    result = run_command(checkout, "make", "demo", "PYTHON=/missing/python")
    assert result.returncode != 0
    assert "not found in PYTHON=/missing/python" in result.stderr


@pytest.mark.parametrize(("version", "expected"), [("3.14.8", ".venv"), ("3.15.1", ".venv-3.14")])
def test_make_test_reuses_only_a_compatible_venv(checkout, version, expected):
    create_stub_venv(checkout / ".venv", version)
    assert f" {expected}/bin/pytest " in run_command(checkout, "make", "--dry-run", "test").stdout


def test_outdated_venv_is_reported(checkout):
    create_stub_venv(checkout / ".venv", "3.11.7")
    (checkout / ".venv/installed").unlink()
    result = run_command(checkout, "make", "demo")
    assert result.returncode != 0
    assert ".venv does not run Python 3.14 or 3.15" in result.stderr


@pytest.mark.parametrize(("target", "expected"), [("demo", ".[gpu]"), ("test", ".[gpu,dev]")])
def test_gpu_extra_is_installed_only_with_a_gpu(checkout, target, expected):
    assert "gpu" not in run_command(checkout, "make", "--dry-run", target).stdout
    write_script(checkout / "bin/nvidia-smi", "exit 0")
    assert f"--editable '{expected}'" in run_command(checkout, "make", "--dry-run", target).stdout
