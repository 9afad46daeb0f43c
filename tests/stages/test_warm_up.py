import subprocess
import sys

# Run in a separate process, since other tests load kernels.
SCRIPT = """
import gc, sys, numba
from splusdist.stores.cubes.cube import Box, open_cube
from splusdist.stages import warm_up

def list_compiled_kernels():
    dispatcher_type = numba.core.registry.CPUDispatcher
    dispatchers = [item for item in gc.get_objects() if type(item) is dispatcher_type]
    return {(kernel.__name__, types) for kernel in dispatchers for types in kernel.signatures}

assert warm_up.compile_kernels() == 2
compiled, cube = list_compiled_kernels(), warm_up.model_cube(open_cube(sys.argv[1]))
assert {"decode_rows", "_mask_near_zero_runs", "_quantise_chunk"} <= {name for name, _ in compiled}
positions = warm_up.detect_candidates(cube, Box(0, 1, 0, 1), 19.5)
assert len(warm_up.measure_candidates(cube, positions, 19.5)[0]) > 9
assert list_compiled_kernels() == compiled, list_compiled_kernels() - compiled
"""


def test_warm_up_compiles_all_kernels_of_a_run(finished_run):
    cube = min(finished_run.glob("patches/*/cube-*.zarr"))
    subprocess.run([sys.executable, "-c", SCRIPT, cube], check=True)
