"""From S-PLUS fields to a galaxy morphology catalogue and a similarity index."""

import lazy_loader

__version__ = "0.2.0"

# Imported on first use, so that `import splusdist` loads neither Numba nor Dask nor torch.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "query.run": ["open_run"],
        "stores.index.search": ["open_index"],
        "kernels.segmentation.isolate": ["isolate"],
        "kernels.morphometry.measure": ["measure"],
        "kernels.structure.fit": ["fit_structure"],
        "derived.job": ["derive"],
        "releases.job": ["release"],
        "reports.report": ["report"],
        "diagnostics.completeness": ["completeness"],
        "core.errors": ["InputError", "SplusdistError"],
        "core.flags": ["Flag"],
    },
)
