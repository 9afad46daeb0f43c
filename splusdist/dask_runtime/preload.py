"""Importing this loads what each worker would otherwise load during its first tasks."""

from importlib import import_module

import numpy as np

from splusdist.kernels.jit import exp2_negative

for module_name in (
    "splusdist.pipeline.driver",
    "splusdist.stores.cubes.windows",
    "cdshealpix",
    "mocpy",
    "pandas",  # pyarrow imports it for its first array
):
    import_module(module_name)
exp2_negative(np.float32(0))  # most of Numba is loaded for the first kernel
