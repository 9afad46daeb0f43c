"""Grad-CAM heat maps of a bundle's class scores and embedding similarities."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from splusdist.core.errors import InputError
from splusdist.models import bundle, weights
from splusdist.models.preprocessing import preprocess_batch
from splusdist.models.stamps import RegisteredStamp
from splusdist.networks.gradcam import ScoreFunction, compute_grad_cam
from splusdist.networks.network import NetworkOutputs
from splusdist.networks.resampling import unfoveate_images

if TYPE_CHECKING:
    from splusdist.stores.cubes.cube import Box


class Explainer:
    """Compute (y, x) heat maps, from 0 to 1, with the bundle at `bundle_url` on the CPU."""

    def __init__(self, bundle_url: str | None) -> None:
        self.config = bundle.read_config(bundle_url)
        self.preprocessing = self.config.preprocessing
        if self.preprocessing.columns:
            raise InputError(f"{bundle_url} reads morphometry, not pixels: it has no heat maps.")
        self.network = weights.load_network(bundle_url, self.config)

    def explain_class(self, stamp: np.ndarray, class_name: str) -> Tensor:
        """Map the evidence for `class_name` over the other classes, on the stamp."""
        classes = self.config.classes
        if class_name not in classes:
            raise InputError(
                f"The model has no class {class_name!r}; its classes are {', '.join(classes)}."
            )

        def compute_score(outputs: NetworkOutputs) -> Tensor:
            logits = outputs.logits[:, : len(classes)]
            return logits[:, classes.index(class_name)] - logits.mean(1)

        return self._compute_heat_map(stamp, compute_score)

    def explain_class_on_cube(
        self, registered: RegisteredStamp, class_name: str, box: "Box"
    ) -> np.ndarray:
        """Resample `explain_class` onto the cube's pixels in `box`; 0 outside the stamp."""
        heat_map = self.explain_class(registered.stamp, class_name)
        columns, rows = torch.arange(box.x0, box.x1), torch.arange(box.y0, box.y1)
        pixels = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
        matrix = torch.from_numpy(registered.matrix)
        grid = (pixels - matrix[:, 2]) @ matrix[:, :2].inverse().T
        return grid_sample(heat_map[None, None], grid[None], align_corners=False)[0, 0].numpy()

    def explain_similarity(self, stamp: np.ndarray, reference_stamp: np.ndarray) -> Tensor:
        """Map the regions of `stamp` that make its embedding similar to `reference_stamp`'s."""
        with torch.no_grad():
            reference_embedding = self.network(self._preprocess_stamp(reference_stamp)).embedding[0]
        return self._compute_heat_map(
            stamp, lambda outputs: outputs.embedding @ reference_embedding
        )

    def render_input(self, stamp: np.ndarray) -> Tensor:
        """Return the network's input as a grey (y, x) image on the grid of the heat maps."""
        return self._restore_geometry(self._preprocess_stamp(stamp)[0].mean(0))

    def _compute_heat_map(self, stamp: np.ndarray, compute_score: ScoreFunction) -> Tensor:
        heat_maps = compute_grad_cam(self.network, self._preprocess_stamp(stamp), compute_score)
        heat_map = self._restore_geometry(heat_maps[0])
        return heat_map / heat_map.max().clamp(min=1e-12)

    def _preprocess_stamp(self, stamp: np.ndarray) -> Tensor:
        return preprocess_batch(torch.tensor(stamp[None], dtype=torch.float32), self.preprocessing)

    def _restore_geometry(self, image: Tensor) -> Tensor:
        if self.preprocessing.rendering != "foveated":
            return image
        return unfoveate_images(image, self.preprocessing.stamp_size)
