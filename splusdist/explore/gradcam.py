"""Grad-CAM with the model that classified the run. Torch is imported on the first request."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from splusdist.core.errors import InputError
from splusdist.query.run import Run
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.model_stamps import StampExtractor, compute_dereddening_gains
from splusdist.stores.cubes.cube import Box

if TYPE_CHECKING:
    from splusdist.models.explain import Explainer


class RunExplainer:
    """Thread-safe Grad-CAM for the galaxies of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._lock = threading.Lock()  # gradients accumulate in the shared network

    def compute_heat_map(self, id: str, cube: ModelledCube, box: Box) -> np.ndarray:
        """Return the evidence for the galaxy's class in `box`, shape (y, x), from 0 to 1."""
        if not self._run.manifest.classifier:
            raise InputError("No classifier has run.")
        (galaxy,) = self._run.rows([id]).to_pylist()
        if galaxy["morph_class"] is None:
            raise InputError("The model assigned no class to this galaxy.")
        galaxy["mask"] = self._run.mask(id).to_bytes()
        with self._lock:
            preprocessing = self._explainer.preprocessing
            registered = StampExtractor(cube, preprocessing).extract_registered_stamp(galaxy)
            if registered is None:
                raise InputError("This galaxy has no valid input stamp for the model.")
            (gains,) = compute_dereddening_gains(np.array([galaxy["ebv"]], float), preprocessing)
            registered = registered._replace(stamp=registered.stamp * gains)
            return self._explainer.explain_class_on_cube(registered, galaxy["morph_class"], box)

    @cached_property
    def _explainer(self) -> "Explainer":
        from splusdist.models.explain import Explainer

        assert self._run.manifest.classifier
        return Explainer(self._run.find_bundle(self._run.manifest.classifier))
