"""The jellyfish study of Gondhalekar et al. (2024), with one function for each step.

A table may be a path, a URL, a `pyarrow.Table` or the `Result` of an earlier step.
"""

import lazy_loader

# Imported on first use, so that counting votes imports neither Numba nor Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "selection": ["candidates"],
        "subjects": ["panels"],
        "votes": ["jclass"],
        "recalibration": ["recalibrate"],
        "ranking": ["search"],
        "star_formation": ["sfr"],
        "sed_fitting": ["cigale"],
        "phase_space": ["environment"],
        "comparisons": ["statistics"],
    },
)
