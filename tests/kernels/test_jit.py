"""Invalidation of Numba's disk cache. These tests fail if the patch in `kernel` stops working."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import splusdist

CALLER = """
from splusdist.kernels.callee import get_value
from splusdist.kernels.jit import kernel

@kernel
def call_kernel():
    return get_value()

print(call_kernel(), len(call_kernel.stats.cache_hits))
"""
CALLEE = """
from splusdist.kernels.jit import kernel
{statement}

@kernel
def get_value():
    return {expression}
"""


@pytest.fixture
def package(tmp_path):
    """A minimal package with the real jit.py, beside a script that calls one of its kernels."""
    package = tmp_path / "splusdist"
    for name in ("kernels", "core"):
        (package / name).mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(Path(splusdist.__file__).parent / "kernels/jit.py", package / "kernels")
    (tmp_path / "caller.py").write_text(CALLER)
    return package


def write_callee(package, expression, statement=""):
    source = CALLEE.format(statement=statement, expression=expression)
    (package / "kernels/callee.py").write_text(source)


def run_caller(package):
    """Return the kernel's result and its number of cache hits, in a new process."""
    output = subprocess.check_output([sys.executable, "-B", package.parent / "caller.py"])
    return tuple(map(int, output.split()))


def test_cache_is_used_until_called_kernel_changes(package):
    write_callee(package, "1")
    assert run_caller(package) == (1, 0)
    (package / "core/unrelated.py").write_text("VALUE = 5\n")
    assert run_caller(package) == (1, 1)
    write_callee(package, "22")
    assert run_caller(package) == (22, 0)


@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("from splusdist.core.constants import VALUE", "VALUE"),
        ("from splusdist.core import (\n    constants,\n)", "constants.VALUE"),
        ("import splusdist.core.constants as constants", "constants.VALUE"),
        ("from ..core.constants import VALUE", "VALUE"),
    ],
    ids=["name", "submodule", "alias", "relative"],
)
def test_cache_is_invalidated_by_constant_outside_kernels(package, statement, expression):
    write_callee(package, expression, statement)
    (package / "core/constants.py").write_text("from splusdist.core.base import VALUE\n")
    for value in (1, 22):
        (package / "core/base.py").write_text(f"VALUE = {value}\n")
        assert run_caller(package) == (value, 0)
