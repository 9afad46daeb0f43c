"""Deblending: which peaks are stars, which are galaxies, and which are knots of a galaxy.

Each extended peak is fitted together with the sources that it overlaps. It is a galaxy of its own
if it stands out from the structure that its host has elsewhere at the same radius. The result does
not depend on which source is the target, so no flux is assigned twice.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.rings import compute_ring_median
from splusdist.kernels.jit import Indices
from splusdist.kernels.profiles.components import Component, Gaussians
from splusdist.kernels.segmentation import contrast
from splusdist.kernels.segmentation.appendages import is_appendage, is_plume, may_be_knot
from splusdist.kernels.segmentation.detection_image import FINE_SIGMA_PX
from splusdist.kernels.segmentation.diffuse import find_diffuse_sources
from splusdist.kernels.segmentation.hypotheses import (
    INITIAL_LOG_N,
    compare_models,
    estimate_profile,
)
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import Kind, Source

_ENVELOPE_RADIUS_FWHM = 2.0  # the brightness here is highest around a galaxy's centre
_MAX_HOST_DISTANCE_RHALF, _MAX_HOST_DISTANCE_PX = 8, 40  # their sum includes a tail

# The sources that are fitted together.
_MAX_GROUP_GALAXIES = _MAX_GROUP_STARS = 3
_MAX_GROUP_FLUX_RATIO = 50  # a brighter neighbour is not fitted again
_MAX_GROUP_DISTANCE = 0.7  # times the sum of two extents
_MAX_GROUP_STAR_DISTANCE_FWHM = 3
_MIN_BACKGROUND_SIGMA, _FIXED_MODEL_ERROR = 0.03, 0.3
_MAX_EXTENT_RHALF, _MAX_EXTENT_GROWTH = 3, 2
_COMPANION_EXTENT_FWHM = 8
_MAX_DIFFUSE_PART_FLUX, _MAX_DIFFUSE_PART_HEIGHT = 0.5, 5.0
# With this many stars within the radius, a peak may well be three of them, or any number.
_MIN_CROWDING_STARS, _CROWDING_RADIUS_FWHM = 5, 8
_MIN_CROWDING_COUNT, _MIN_CONFUSION_COUNT, _CONFUSION_RADIUS_FWHM = 18, 48, 14
_MIN_ENVELOPE_FRACTION = 0.1
_MIN_RESOLVED_FRACTION = 0.1  # the knots around a galaxy's centre hold less of its light

# The height of a separate source, over the structure of its host. The knots of 90 real spirals
# stay under these, also with the spirals moved four times as far.
_MIN_STAR_CONTRAST, _MIN_GALAXY_CONTRAST, _MIN_COMPANION_CONTRAST = 6.0, 15.0, 28.0
_MIN_AMBIGUOUS_CONTRAST = 0.6  # times those
_MIN_SEPARATION_FWHM, _MIN_COMPANION_SEPARATION_FWHM = 1.2, 2.0
_MIN_SEPARATION_RHALF = 0.5  # a dust lane divides one galaxy
_MAX_EMBEDDED_FLUX_FRACTION = 0.005
_MAX_PROFILE_HEIGHT_RATIO = 2.0  # of a fitted profile's height to its core's
_MAX_KNOT_BRIGHTNESS_RATIO = 2.0  # of a point to its host at that position


class Deblender:
    """Decides the `Kind` of the sources of a scene, and fits its galaxies.

    Parameters
    ----------
    footprints
        (y, x) labels of the connected regions. A knot is in the region of its host.
    is_star_forming
        `colours.is_star_forming`, bound to the scene's bands.
    min_flux
        An extended source that is evidently fainter remains UNFITTED.
    """

    def __init__(
        self,
        scene: Scene,
        footprints: Indices,
        is_star_forming: Callable[[Gaussians, Gaussians, bool, bool], bool],
        min_flux: float = 0.0,
    ) -> None:
        self._scene, self._footprints, self._min_flux = scene, footprints, min_flux
        self._is_star_forming = is_star_forming
        self._galaxies: dict[int, list[Source]] = {}  # by footprint
        self._max_distances: dict[Source, float] = {}  # of a knot from each galaxy
        self._core_tree = KDTree(np.reshape([source.peak for source in scene.sources], (-1, 2)))
        self._core_fluxes = np.array([source.model.flux for source in scene.sources])
        self._stars = [source for source in scene.sources if source.kind is Kind.STAR]
        self._star_positions = np.array([complex(*star.position) for star in self._stars], complex)

    def fit_galaxies(self) -> None:
        """Classify the extended sources, centres of galaxies first, then search for companions."""
        scene = self._scene
        extended = [source for source in scene.sources if source.kind is Kind.UNFITTED]
        for source in sorted(extended, key=self._measure_envelope, reverse=True):
            initial, source.extent = estimate_profile(scene, source)
            if initial.flux > self._min_flux:
                self._classify_extended(source, initial)
        for initial, extent in find_diffuse_sources(scene):
            if initial.flux > self._min_flux and not self._is_crowded(*initial.position):
                self._fit_diffuse(initial, extent)
        for galaxy in [source for source in scene.sources if source.kind is Kind.GALAXY]:
            if companion := contrast.find_companion(scene, galaxy):
                self._fit_companion(*companion, galaxy)

    def find_point_knots(self) -> None:
        """Reclassify the stars that are parts of a galaxy or of a halo."""
        for star in self._stars:
            self._attach_to_host(star, star.component, {})

    def _measure_envelope(self, source: Source) -> float:
        radius = _ENVELOPE_RADIUS_FWHM * source.psf.fwhm
        return compute_ring_median(self._scene.starless, Ellipse(*source.position), radius)

    def _list_footprint_galaxies(self, source: Source) -> list[Source]:
        (ny, nx), (x, y) = self._footprints.shape, map(round, source.peak)
        label = int(self._footprints[min(max(y, 0), ny - 1), min(max(x, 0), nx - 1)])
        return self._galaxies.setdefault(label, [])

    def _list_hosts(self, source: Source) -> list[tuple[float, Source]]:
        """Return the galaxies near `source` and their brightness there, brightest first."""
        hosts = [
            (galaxy.evaluate_at(*source.position), galaxy)
            for galaxy in self._list_footprint_galaxies(source)
            if math.dist(galaxy.peak, source.peak) < self._max_distances[galaxy]
        ]
        return sorted(hosts, key=lambda host: -host[0])

    def _classify_extended(self, source: Source, initial: Component) -> None:
        if self._is_confused(source, initial):
            source.kind = Kind.CONFUSED
            return
        distances = abs(self._star_positions - complex(*source.position)) / source.psf.fwhm
        stars = [self._stars[i] for i in np.flatnonzero(distances < _CROWDING_RADIUS_FWHM)]
        hosts = self._list_hosts(source)
        galaxies = [
            galaxy
            for _, galaxy in hosts
            if galaxy.component.flux < _MAX_GROUP_FLUX_RATIO * initial.flux
            and math.dist(galaxy.position, source.position)
            < _MAX_GROUP_DISTANCE * (galaxy.extent + source.extent)
        ][:_MAX_GROUP_GALAXIES]
        if hosts and hosts[0][1] not in galaxies and self._attach_faint_knot(source, hosts[0][1]):
            return
        nearest = np.flatnonzero(distances < _MAX_GROUP_STAR_DISTANCE_FWHM)
        nearest = nearest[np.argsort(distances[nearest])[:_MAX_GROUP_STARS]]
        neighbours = galaxies + [self._stars[index] for index in nearest]

        fixed_level = sum(level for level, galaxy in hosts if galaxy not in galaxies)
        fixed_level += compute_ring_median(self._scene.halo, Ellipse(*source.position), 0.0)
        background_sigma = _MIN_BACKGROUND_SIGMA + _FIXED_MODEL_ERROR * abs(fixed_level)
        is_crowded = len(stars) >= _MIN_CROWDING_STARS
        best, fitted = compare_models(
            self._scene, [source, *neighbours], initial, background_sigma, 3 if is_crowded else 2
        )
        if best[0].is_point:
            self._add_stars(source, best)
        elif contrast.is_star_residual(best[0].convolve(source.psf), stars):
            source.kind = Kind.ARTEFACT
        elif not self._attach_to_host(source, best[0], dict(zip(neighbours, fitted, strict=True))):
            self._add_galaxy(source, dict(zip([source, *neighbours], best + fitted, strict=True)))

    def _list_nearby_cores(self, x: float, y: float) -> list[int]:
        radius = _CONFUSION_RADIUS_FWHM * self._scene.get_psf(x, y).fwhm
        return self._core_tree.query_ball_point((x, y), radius)

    def _is_crowded(self, x: float, y: float) -> bool:
        return len(self._list_nearby_cores(x, y)) >= _MIN_CROWDING_COUNT

    def _is_confused(self, source: Source, initial: Component) -> bool:
        """Return whether many cores surround `source`, with a flux comparable to its envelope's."""
        radius = _CONFUSION_RADIUS_FWHM * source.psf.fwhm
        nearby = self._list_nearby_cores(*source.peak)
        if len(nearby) < _MIN_CONFUSION_COUNT:  # a clump of stars has no envelope
            has_envelope = initial.flux > (1 + _MIN_ENVELOPE_FRACTION) * source.model.flux
            return len(nearby) >= _MIN_CROWDING_COUNT and not has_envelope
        level = compute_ring_median(self._scene.starless, Ellipse(*source.position), radius / 2)
        envelope_flux = max(level * math.pi * radius**2, initial.flux - source.model.flux)
        resolved_flux = self._core_fluxes[nearby].sum() - source.model.flux
        return bool(resolved_flux > _MIN_RESOLVED_FRACTION * envelope_flux)

    def _fit_diffuse(self, initial: Component, extent: float) -> None:
        """Fit a diffuse galaxy, and make knots of the faint galaxies that are its noise."""
        scene, (x, y) = self._scene, initial.position
        source = scene.add_point(Kind.UNFITTED, Component.from_point(x, y, 0), scene.get_psf(x, y))
        if any(is_plume(initial, host.component) for _, host in self._list_hosts(source)):
            return
        source.extent, galaxies = extent, self._list_footprint_galaxies(source)
        parts = {
            galaxy: galaxy.component
            for galaxy in galaxies
            if math.dist(galaxy.position, (x, y)) < initial.rhalf
            and galaxy.component.flux < _MAX_DIFFUSE_PART_FLUX * initial.flux
            and galaxy.evaluate_at(*galaxy.position) < _MAX_DIFFUSE_PART_HEIGHT
        }
        for part in parts:
            galaxies.remove(part)
            scene.replace_model(part, Component.from_point(*part.position, 0))
        self._classify_extended(source, initial)
        for part, component in parts.items():
            if source.kind is Kind.GALAXY:
                part.kind, part.host = Kind.KNOT, source
            else:
                galaxies.append(part)
                scene.replace_model(part, component)

    def _fit_companion(self, x: float, y: float, flux: float, galaxy: Source) -> None:
        source = self._scene.add_point(Kind.UNFITTED, Component.from_point(x, y, 0), galaxy.psf)
        source.extent = _COMPANION_EXTENT_FWHM * source.psf.fwhm
        parameters = np.array([flux, math.log(source.psf.fwhm), INITIAL_LOG_N, x, y, 0, 0])
        self._classify_extended(source, Component(parameters, False))

    def _add_stars(self, source: Source, points: list[Component]) -> None:
        source.kind = Kind.STAR
        self._scene.replace_model(source, points[0])
        stars = [source, *(self._scene.add_point(Kind.STAR, p, source.psf) for p in points[1:])]
        self._stars += stars
        positions = [complex(*star.position) for star in stars]
        self._star_positions = np.append(self._star_positions, positions)

    def _add_galaxy(self, source: Source, components: dict[Source, Component]) -> None:
        source.kind = Kind.GALAXY
        self._list_footprint_galaxies(source).append(source)
        for member, component in components.items():
            extent = min(_MAX_EXTENT_RHALF * component.rhalf, _MAX_EXTENT_GROWTH * member.extent)
            self._max_distances[member] = (
                _MAX_HOST_DISTANCE_RHALF * component.rhalf + _MAX_HOST_DISTANCE_PX
            )
            member.extent = max(member.extent, extent)
            self._scene.replace_model(member, component)

    def _attach_faint_knot(self, source: Source, host: Source) -> bool:
        """Mark `source` as a knot without fitting it, if its core is too low to be a galaxy."""
        model = host.component.convolve(host.psf, FINE_SIGMA_PX)
        position = complex(*source.position)
        structure = contrast.measure_host_structure(
            self._scene, position, host.component.ellipse, [model]
        )
        max_height = _MAX_PROFILE_HEIGHT_RATIO * source.evaluate_at(*source.position)
        if max_height < _MIN_GALAXY_CONTRAST * structure:
            source.kind, source.host = Kind.KNOT, host
        return source.kind is Kind.KNOT

    def _attach_to_host(
        self, source: Source, component: Component, refitted: dict[Source, Component]
    ) -> bool:
        """Return whether `source`, as `component`, is part of a galaxy or halo, and mark it so."""
        hosts, position = self._list_hosts(source), complex(*component.position)
        halo_structure = contrast.measure_halo_structure(self._scene, position)
        if not (hosts or halo_structure):
            return False
        min_contrast = _MIN_GALAXY_CONTRAST if source.has_maximum else _MIN_COMPANION_CONTRAST
        min_contrast = _MIN_STAR_CONTRAST if component.is_point else min_contrast
        model = component.convolve(source.psf, FINE_SIGMA_PX)
        height = model.evaluate(np.array([position]))[0]
        if height < min_contrast * halo_structure:
            source.kind = Kind.ARTEFACT
            return True
        if not hosts:
            return False

        level, host = hosts[0]
        galaxies = [
            refitted.get(other, other.component) for _, other in hosts[:_MAX_GROUP_GALAXIES]
        ]
        separation = math.dist(component.position, galaxies[0].position)
        min_fwhms = _MIN_SEPARATION_FWHM if source.has_maximum else _MIN_COMPANION_SEPARATION_FWHM
        min_separation = max(
            0 if component.is_point else min_fwhms * source.psf.fwhm,
            _MIN_SEPARATION_RHALF * min(component.rhalf, galaxies[0].rhalf),
        )
        is_embedded = component.flux < _MAX_EMBEDDED_FLUX_FRACTION * galaxies[0].flux and level > 1
        is_star_forming = may_be_knot(component, galaxies[0]) and self._is_star_forming(
            component.convolve(source.psf),
            galaxies[0].convolve(source.psf),
            component.is_point,
            is_embedded,
        )
        peak_contrast = math.inf
        if not (component.is_point and height > _MAX_KNOT_BRIGHTNESS_RATIO * level):
            models = [galaxy.convolve(source.psf, FINE_SIGMA_PX) for galaxy in galaxies]
            models += [] if component.is_point else [model]
            peak_contrast = height / contrast.measure_host_structure(
                self._scene, position, galaxies[0].ellipse, models, component.is_point
            )
        is_part = (
            is_star_forming or separation < min_separation or is_appendage(component, galaxies[0])
        )
        if peak_contrast > min_contrast and not is_part:
            return False
        source.kind, source.host = Kind.KNOT, host
        if peak_contrast > _MIN_AMBIGUOUS_CONTRAST * min_contrast:
            source.ambiguous_flux = component.flux
        return True
