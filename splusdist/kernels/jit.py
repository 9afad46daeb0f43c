"""The shared Numba configuration, the array types, and a vectorisable exponential."""

import hashlib
import inspect
import re
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Image = NDArray[np.float32]
Mask = NDArray[np.bool_]
Vector = NDArray[np.float64]
Indices = NDArray[np.int32]

f32 = np.float32

_FLOAT32_EXPONENT_BIAS = 127
_FLOAT32_EXPONENT_UNIT = 1 << 23  # the least significant bit of the exponent field
_MAX_EXPONENT = 60  # keeps later products out of the slow subnormal range

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their semantics.
# Callees are inlined: otherwise a process that compiles and one that loads the cache call
# differently optimised copies of them, and their results differ in the last bit.
_compile_function = numba.njit(
    cache=True,
    nogil=True,
    forceinline=True,
    error_model="numpy",
    fastmath={"reassoc", "contract", "arcp", "nsz", "afn"},
)

_IMPORT_ROOT = Path(__file__).parents[2]  # the directory that contains the package
# Only module-level imports can define a kernel's globals. A regex is used because parsing every
# module with `ast` would slow the start of each process.
_IMPORT_PATTERN = re.compile(
    rb"^(?:from (?P<dots>\.*)(?P<module>[\w.]*) )?import (?P<names>\([^)]*\)|.*)", re.MULTILINE
)


def kernel(function: Any) -> Any:
    """Compile `function` on first use, and cache the machine code on disk.

    Compiled code includes the kernels that it calls and the constants that it reads, but Numba
    validates a cache entry against the function's own file only. This decorator extends the check
    to every module of the package that the file imports, directly or transitively.
    """
    dispatcher: Any = _compile_function(function)
    # Private state of Numba, patched here only. The public alternative,
    # NUMBA_CACHE_LOCATOR_CLASSES, is process-wide: it would replace the locators of the user's own
    # cached functions too. tests/kernels/test_jit.py fails if Numba renames or ignores this field.
    cache_index = dispatcher._cache._cache_file
    dependency_hash = _hash_dependencies(Path(inspect.getfile(function)))
    cache_index._source_stamp = cache_index._source_stamp, dependency_hash
    return dispatcher


@cache
def _hash_dependencies(module_path: Path) -> str:
    """Hash the source of a module and of its transitive imports within the package."""
    visited, pending = set[Path](), {module_path}
    while pending:
        path = pending.pop()
        visited.add(path)
        pending |= _find_imported_paths(path) - visited
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(visited)))).hexdigest()


@cache
def _find_imported_paths(module_path: Path) -> frozenset[Path]:
    """Return the source files of the package that a module imports at module level."""
    paths = set()
    for statement in _IMPORT_PATTERN.finditer(module_path.read_bytes()):
        dots, module, names = (group.decode() for group in statement.groups(b""))
        root = module_path.parents[len(dots) - 1] if dots else _IMPORT_ROOT
        # In `from module import name`, the name may be a submodule.
        targets = [module, *(f"{module}.{name}" for name in re.findall(r"\w[\w.]*", names))]
        for target in targets:
            if dots or target.lstrip(".").partition(".")[0] == "splusdist":
                base_path = root.joinpath(*target.split("."))
                paths |= {base_path.with_suffix(".py"), base_path / "__init__.py"}
    return frozenset(filter(Path.is_file, paths))


@intrinsic
def _bitcast_to_float(context: Any, bits: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float32))

    return numba.float32(numba.int32), generate_code


@kernel
def exp2_negative(exponent: np.float32) -> np.float32:
    """Return 2 ** -exponent for `exponent` >= 0, with a relative error under 4e-6.

    A call to libm's exp would prevent SIMD vectorisation of the calling loop.
    """
    exponent = min(exponent, f32(_MAX_EXPONENT))
    ceiling = np.ceil(exponent)
    # 2 ** -exponent = 2 ** t × 2 ** -ceiling: a polynomial in t, times a float built from its bits.
    t = ceiling - exponent
    polynomial = f32(0.2414428) + t * (f32(0.0520114) + t * f32(0.0135342))
    polynomial = f32(1.0000026) + t * (f32(0.6930038) + t * polynomial)
    bits = np.int32((f32(_FLOAT32_EXPONENT_BIAS) - ceiling) * f32(_FLOAT32_EXPONENT_UNIT))
    return polynomial * _bitcast_to_float(bits)  # type: ignore
