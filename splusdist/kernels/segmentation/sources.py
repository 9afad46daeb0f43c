"""A source in a detection image. Lengths are in pixels, and brightness in units of the noise."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from splusdist.kernels.image.psf import Psf
from splusdist.kernels.profiles.components import Component, Gaussians

MAX_POINT_BROADENING = 0.15
_STELLARITY_EXPONENT = 25
_MAX_GALAXY_STELLARITY = 0.49


class Kind(Enum):
    """What a peak is."""

    STAR = auto()
    GALAXY = auto()
    KNOT = auto()  # a part of a galaxy
    ARTEFACT = auto()  # a part of a saturated star's halo or spikes
    CONFUSED = auto()  # extended, among so many stars that it may be several of them
    UNFITTED = auto()  # extended, and modelled by its core only


@dataclass(eq=False, slots=True)
class Source:
    """A peak with its model."""

    kind: Kind
    component: Component  # a point, unless it is a GALAXY
    model: Gaussians  # as subtracted from its scene's residual
    psf: Psf
    peak: tuple[float, float]  # (x, y) of its core
    extent: float  # the radius of the pixels that constrain its fit
    broadening: float = np.inf  # of its core: the added variance over the PSF's
    host: "Source | None" = None  # of a KNOT
    ambiguous_flux: float = 0.0  # of a KNOT that nearly passed as a separate source
    has_nucleus: bool = False  # a GALAXY that one profile would fit as a point
    has_maximum: bool = True  # False if it was found in the residual of another source

    @property
    def position(self) -> tuple[float, float]:
        """The centre (x, y)."""
        return self.model.x, self.model.y

    @property
    def stellarity(self) -> float:
        """A score that is 0.5 or more for a star, and falls as the core is broader than the PSF."""
        size = (1 + self.broadening) / (1 + MAX_POINT_BROADENING)
        score = 1 / (1 + min(size, 10) ** _STELLARITY_EXPONENT)
        return max(score, 0.5) if self.kind is Kind.STAR else min(score, _MAX_GALAXY_STELLARITY)

    def get_owner(self) -> "Source":
        """Return the galaxy that this source is a knot of, or else the source itself."""
        return self.host.get_owner() if self.host else self

    def evaluate_at(self, x: float, y: float) -> float:
        """Return the model's brightness at a position."""
        return float(self.model.evaluate(np.array([complex(x, y)]))[0])
