"""Classification of star-forming knots, as opposed to stars and other galaxies, by colour."""

import math
from collections.abc import Sequence

import numpy as np

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.profiles.components import Gaussians

_MAX_KNOT_COLOUR, _MAX_EMBEDDED_KNOT_COLOUR = 0.4, 0.75  # g - r
_MAX_HOST_COLOUR = (
    0.78  # g - r: a redder galaxy forms no stars, so a blue neighbour is another galaxy
)
_RADIUS_PX = 9  # of the fitted pixels
_MIN_PIXEL_COUNT = 30
_R_WEIGHT, _I_WEIGHT = 0.75, 0.25  # in the continuum at J0660
_MIN_EXCESS_FRACTION = 0.5  # of the continuum
_MIN_EXCESS_SNR = 3


def is_star_forming(
    image: np.ndarray,
    bands: Sequence[str],
    source: Gaussians,
    host: Gaussians,
    is_point: bool,
    is_embedded: bool,
) -> bool:
    """Return whether `source` emits H-alpha, or is extended, blue and not beside a red `host`.

    The fluxes of the two are fitted together in each band.

    Parameters
    ----------
    image
        (band, y, x) pixels in a common flux unit.
    is_point
        Whether the source could be a star, so that a blue colour is not sufficient.
    is_embedded
        Whether it is a small clump within a disc. Such a clump may be redder because of dust, and
        is assumed to be star-forming if `bands` provide no colour.
    """
    if "r" not in bands or not {"g", "j0660"} & set(bands):
        return is_embedded and not is_point
    rows, columns = box = Ellipse(*source.position).get_bounding_box(_RADIUS_PX, image.shape[1:])
    used_bands = [band for band in ("g", "r", "j0660", "i") if band in bands]
    pixels = image[:, rows, columns][[bands.index(band) for band in used_bands]].astype(float)
    is_finite = np.isfinite(pixels).all(axis=0)
    if np.count_nonzero(is_finite) < _MIN_PIXEL_COUNT:
        return False
    design = np.column_stack([model.render(box)[is_finite] for model in (source, host)])
    projection = np.linalg.pinv(design.astype(float))
    amplitudes = projection @ pixels[:, is_finite].T
    flux = dict(zip(used_bands, amplitudes[0], strict=True))
    if not flux["r"] > 0:
        return False
    if "j0660" in bands:
        continuum = _R_WEIGHT * flux["r"] + _I_WEIGHT * flux.get("i", flux["r"])
        # Differences along rows measure the noise even where the models are poor.
        sigma = np.nanstd(np.diff(pixels[used_bands.index("j0660")])) / math.sqrt(2)
        noise = sigma * np.linalg.norm(projection[0])
        if flux["j0660"] - continuum > max(
            _MIN_EXCESS_FRACTION * continuum, _MIN_EXCESS_SNR * noise
        ):
            return True
    max_colour = _MAX_EMBEDDED_KNOT_COLOUR if is_embedded else _MAX_KNOT_COLOUR
    is_blue = flux.get("g", 0) > flux["r"] * 10 ** (-0.4 * max_colour)
    return bool(not is_point and is_blue and (is_embedded or not _is_red(image, bands, host)))


def _is_red(image: np.ndarray, bands: Sequence[str], galaxy: Gaussians) -> bool:
    if "g" not in bands:
        return False
    rows, columns = Ellipse(*galaxy.position).get_bounding_box(_RADIUS_PX, image.shape[1:])
    g, r = (image[bands.index(band), rows, columns] for band in "gr")
    is_finite = np.isfinite(g + r)
    return bool(g[is_finite].sum() < r[is_finite].sum() * 10 ** (-0.4 * _MAX_HOST_COLOUR))
