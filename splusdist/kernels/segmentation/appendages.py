"""Lobes and tails: parts of a galaxy that a Sérsic profile fits as well as it fits a companion.

Only their geometry tells them apart. About 2% of the galaxies in close pairs share it by chance.
"""

import math

from splusdist.kernels.image.apertures import compute_quadratic_form
from splusdist.kernels.profiles.components import Component

# Distances, radii and fluxes are relative to the host's half-light radius and flux.
_MAX_LOBE_DISTANCE, _MAX_LOBE_RADIUS, _MAX_LOBE_FLUX, _MAX_LOBE_N = 1.5, 0.72, 0.5, 1.4
_MAX_KNOT_FLUX, _MAX_ATTACHED_KNOT_FLUX = 0.2, 0.5
_MIN_TAIL_RADIUS, _MAX_TAIL_FLUX = 0.9, 0.26
_MIN_TAIL_DISTANCE = 2.0
_MAX_DIFFUSE_FLUX = 0.08
_PLUME_EXTENT = 3.0  # in the half-light radii of each
_MAX_TAIL_HOST_N = 2.5  # only discs have gas to lose
_MAX_TAIL_GAP = 3.5  # the distance, in the tail's own half-light radii
_MIN_TAIL_ELONGATION = 1.45
_MAX_TAIL_MISALIGNMENT = 0.45  # the sine of the angle from the direction of the host


def is_appendage(part: Component, host: Component) -> bool:
    """Return whether the profile `part` is a lobe, a tail or a plume of `host`."""
    dx, dy = (own - other for own, other in zip(part.position, host.position, strict=True))
    if part.is_point:
        return False
    is_diffuse = part.rhalf > host.rhalf and part.flux < _MAX_DIFFUSE_FLUX * host.flux
    return (
        _is_lobe(part, host, dx, dy)
        or _is_tail(part, host, dx, dy)
        or (is_diffuse and is_plume(part, host))
    )


def is_plume(part: Component, host: Component) -> bool:
    """Return whether a diffuse `part` touches a much brighter `host`, as tidal debris does."""
    gap = math.dist(part.position, host.position) - _PLUME_EXTENT * (part.rhalf + host.rhalf)
    return gap < 0 and part.flux < _MAX_TAIL_FLUX * host.flux


def may_be_knot(part: Component, host: Component) -> bool:
    """Return whether `part` is faint enough, or close enough, for its colours to decide."""
    is_attached = math.dist(part.position, host.position) < _MAX_TAIL_GAP * part.rhalf
    return part.flux < (_MAX_ATTACHED_KNOT_FLUX if is_attached else _MAX_KNOT_FLUX) * host.flux


def _is_lobe(part: Component, host: Component, dx: float, dy: float) -> bool:
    """Return whether `part` has no nucleus, and lies within its larger host."""
    a, b, c = compute_quadratic_form(host.ellipse)
    return (
        math.sqrt(a * dx**2 + 2 * b * dx * dy + c * dy**2) < _MAX_LOBE_DISTANCE * host.rhalf
        and part.rhalf < _MAX_LOBE_RADIUS * host.rhalf
        and part.flux < _MAX_LOBE_FLUX * host.flux
        and part.sersic_n < _MAX_LOBE_N
    )


def _is_tail(part: Component, host: Component, dx: float, dy: float) -> bool:
    """Return whether `part` is diffuse, and extends away from its host."""
    return (
        _MIN_TAIL_DISTANCE * host.rhalf < math.hypot(dx, dy) < _MAX_TAIL_GAP * part.rhalf
        and part.rhalf > _MIN_TAIL_RADIUS * host.rhalf
        and part.flux < _MAX_TAIL_FLUX * host.flux
        and host.sersic_n < _MAX_TAIL_HOST_N
        and part.ellipse.elongation > _MIN_TAIL_ELONGATION
        and abs(math.sin(part.ellipse.theta - math.atan2(dy, dx))) < _MAX_TAIL_MISALIGNMENT
    )
