"""A five-band SDSS frame, compared with SDSS's own catalogue and with the deeper coadd's."""

from functools import partial

import numpy as np

from benchmarks.real_sky.catalogues import describe_row, get_positions, is_flagged, match_rows
from benchmarks.real_sky.cubes import ingest_frames
from benchmarks.real_sky.peers import PEER_NAME
from benchmarks.real_sky.sdss import read_coadd_objects, read_photo_objects
from benchmarks.scoring import get_column, print_score

SAMPLE_MAG_LIMIT, ISOLATED_MAG_LIMIT = 20.0, 19.0
RUN_MAG_LIMIT = 20.5  # Kron magnitudes are fainter than SDSS's totals
EDGE_WIDTH_PX = 25  # photoObj omits many sources there, or leaves them unclassified
# A galaxy is isolated if these Petrosian radii contain no edge and no source with 10% of its flux.
ISOLATION_PETROSIAN_RADII, NEIGHBOUR_CONTRAST_MAG = 3.0, 2.5


def score_stripe82(options, tools):
    directory = options.data / "sdss-stripe82"
    ingested = ingest_frames(directory, options.cache)
    cube = ingested.cube
    sources, coadd = (
        read(directory, cube.wcs) for read in (read_photo_objects, read_coadd_objects)
    )
    for name, run_tool in tools.items():
        if name == PEER_NAME:
            run_tool = partial(run_tool, fitted_bands="gri")
        catalogue = run_tool(ingested, RUN_MAG_LIMIT)
        print(f"sdss-stripe82: {name}")
        comparison = _Comparison(cube, sources, coadd, catalogue.rows, name)
        comparison.print_completeness()
        comparison.print_purity()
        comparison.print_colours()
        comparison.print_isolated_flags()
        comparison.print_coadd_scores()
        print_score("CPU seconds", catalogue.cpu_seconds, format_spec=".1f")


class _Comparison:
    """The scores of one tool's `rows`. Each disagreement is listed with its pixel position."""

    def __init__(self, cube, sources, coadd, rows, tool_name):
        self.cube, self.sources, self.coadd = cube, sources, coadd
        self.rows, self.tool_name = rows, tool_name
        self.match = partial(match_rows, pixel_scale=cube.pixel_scale)
        self.galaxies = [
            source
            for source in _select_galaxies(sources, SAMPLE_MAG_LIMIT)
            if not source["is_on_edge"]
        ]
        self.matches = self.match(self.galaxies, rows)

    def print_completeness(self):
        label = f"found, of {len(self.galaxies)} galaxies to r = {SAMPLE_MAG_LIMIT:g}"
        print_score(label, _compute_matched_fraction(self.matches), 0.97, format_spec=".1%")
        for galaxy, row in zip(self.galaxies, self.matches, strict=True):
            if not row:
                print(f"    ({galaxy['x']:.0f}, {galaxy['y']:.0f}); {self._describe_truth(galaxy)}")

    def print_purity(self):
        galaxies = [source for source in self.sources if source["kind"] == "galaxy"]
        for mag_limit in (SAMPLE_MAG_LIMIT, RUN_MAG_LIMIT):
            rows = [row for row in self.rows if row["mag_r"] <= mag_limit]
            matches = self.match(rows, galaxies)
            label = f"no galaxy, of {len(rows)} rows to r = {mag_limit:g}"
            print_score(label, 1 - _compute_matched_fraction(matches), high=0.02, format_spec=".1%")
        inner_rows = [row for row in rows if self._compute_edge_distance_px(row) > EDGE_WIDTH_PX]
        label = f"no galaxy, of those {len(inner_rows)} over {EDGE_WIDTH_PX} pixels from the edge"
        fraction = 1 - _compute_matched_fraction(self.match(inner_rows, galaxies))
        print_score(label, fraction, format_spec=".1%")
        for row, galaxy in zip(rows, matches, strict=True):
            if not galaxy:
                print(f"    {describe_row(row, self.tool_name)}; {self._describe_truth(row)}")

    def print_colours(self):
        name = "sersic_mag" if self.tool_name == PEER_NAME else "mag_total"
        colours = np.subtract(*(get_column(self.matches, f"{name}_{band}") for band in "gi"))
        errors = colours - get_column(self.galaxies, "g_i")
        label = f"fitted g - i minus MODELMAG's, of {np.isfinite(errors).sum()}: median"
        print_score(label, np.nanmedian(errors), -0.04, 0.04)
        print_score("the same: median absolute value", np.nanmedian(abs(errors)), high=0.04)
        errors = get_column(self.matches, f"{name}_r") - get_column(self.galaxies, "mag_r")
        label = f"total r minus CMODELMAG, of {np.isfinite(errors).sum()}: median"
        print_score(label, np.nanmedian(errors), -0.06, 0.06)
        print_score("the same: median absolute value", np.nanmedian(abs(errors)), high=0.06)

    def print_isolated_flags(self):
        galaxies = filter(self._is_isolated, _select_galaxies(self.galaxies, ISOLATED_MAG_LIMIT))
        rows = self.match(list(galaxies), self.rows)
        label = f"without a flag, of {len(rows)} isolated galaxies to r = {ISOLATED_MAG_LIMIT:g}"
        fraction = np.mean([bool(row) and not is_flagged(row) for row in rows])
        print_score(label, fraction, 0.7, format_spec=".1%")
        for row in rows:
            if row and is_flagged(row):
                print(f"    {describe_row(row, self.tool_name)}")

    def print_coadd_scores(self):
        galaxies = [
            galaxy
            for galaxy in _select_galaxies(self.coadd, SAMPLE_MAG_LIMIT)
            if self._compute_edge_distance_px(galaxy) > 0
        ]
        fraction = _compute_matched_fraction(self.match(galaxies, self.rows))
        print_score(f"coadd: found, of {len(galaxies)} galaxies", fraction, format_spec=".1%")
        # The coadd catalogue has gaps, so only a row on one of its stars counts as wrong.
        matches = list(filter(None, self.match(self.rows, self.coadd)))
        fraction = np.mean([source["kind"] == "star" for source in matches])
        print_score(f"coadd: stars, of {len(matches)} matched rows", fraction, format_spec=".1%")

    def _is_isolated(self, galaxy):
        radius_px = ISOLATION_PETROSIAN_RADII * galaxy["petrosian_radius"] / self.cube.pixel_scale
        is_near = np.hypot(*(get_positions(self.sources) - get_positions([galaxy])).T) < radius_px
        is_bright = get_column(self.sources, "mag_r") < galaxy["mag_r"] + NEIGHBOUR_CONTRAST_MAG
        has_neighbour = np.sum(is_near & is_bright) > 1  # the galaxy itself is among the sources
        return not has_neighbour and self._compute_edge_distance_px(galaxy) > radius_px

    def _compute_edge_distance_px(self, source):
        (height, width), x, y = self.cube.shape, source["x"], source["y"]
        return min(x, y, width - 1 - x, height - 1 - y)

    def _describe_truth(self, position):
        descriptions = []
        for name, sources in (("photoObj", self.sources), ("coadd", self.coadd)):
            (source,) = self.match([position], sources)
            descriptions.append(
                f"{name}: {source['kind']}, r = {source['mag_r']:.2f}"
                if source
                else f"{name}: nothing"
            )
        return "; ".join(descriptions)


def _select_galaxies(sources, mag_limit):
    return [
        source for source in sources if source["kind"] == "galaxy" and source["mag_r"] < mag_limit
    ]


def _compute_matched_fraction(matches):
    return np.mean([bool(match) for match in matches])
