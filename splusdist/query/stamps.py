"""Saving galaxies as FITS stamps or colour images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.bands import BANDS, parse_band_name
from splusdist.core.errors import InputError
from splusdist.query.arguments import Ids
from splusdist.query.file_names import make_file_stems
from splusdist.query.fits_stamps import FitsStampEncoder
from splusdist.rendering.colour import (
    choose_stamp_size,
    compute_sky_axes,
    encode_image,
    orient_north_up,
    render_colour_image,
)
from splusdist.stages.conditions import ModelledCube
from splusdist.storage.directory import Directory
from splusdist.stores.cubes.cube import Box, Cube

if TYPE_CHECKING:
    from splusdist.query.run import Run

PILLOW_FORMATS = {"png": "png", "jpg": "jpeg"}
FORMATS = ("fits", *PILLOW_FORMATS)
MAX_SIZE_PX = 4096
COLUMNS = ["id", "patch", "ra", "dec", "x", "y", "radius"]

Row = dict[str, Any]
StampEncoder = Callable[[Row, Box, list[str]], Iterator[tuple[str, bytes]]]  # names and contents


def save_stamps(
    run: "Run",
    url: str,
    ids: Ids,
    where: str | None,
    format: str,
    size_px: int | None,
    bands: Sequence[str] | None,
    overwrite: bool,
) -> pa.Table:
    """Implement `Run.save_stamps`, writing to the directory at `url`."""
    _validate_options(format, size_px, bands)
    requested_bands = {parse_band_name(band) for band in bands or BANDS}
    directory = Directory(url)
    galaxies = _select_galaxies(run, ids, where)
    stems = make_file_stems(galaxy["id"] for galaxy in galaxies)
    galaxies_by_patch: dict[str | None, list[Row]] = defaultdict(list)
    for galaxy in galaxies:
        galaxies_by_patch[galaxy["patch"]].append(galaxy | {"stem": stems[galaxy["id"]]})

    def save_galaxy(cube: Cube, encode_files: StampEncoder, galaxy: Row) -> list[Row]:
        width_px = size_px or choose_stamp_size(galaxy["radius"], cube.pixel_scale)
        y0, x0 = (round(galaxy[axis]) - width_px // 2 for axis in "yx")
        box = Box(y0, y0 + width_px, x0, x0 + width_px)
        available_bands = [band for band in cube.bands if band in requested_bands]
        if not available_bands:
            return [{"id": galaxy["id"]}]
        files = dict(encode_files(galaxy, box, available_bands))
        for name, content in files.items():
            # The user's own cut-outs may also be named ID_R.fits.
            if not overwrite and directory.exists(name) and directory.read(name) != content:
                raise InputError(
                    f"{directory.get_url(name)} exists and differs: choose another directory, or "
                    "replace such files with --overwrite"
                )
            directory.write(name, content)
        return [{"id": galaxy["id"], "file": directory.get_url(name)} for name in files]

    results = [{"id": galaxy["id"]} for galaxy in galaxies_by_patch.pop(None, [])]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for patch, patch_galaxies in galaxies_by_patch.items():
            cube = run.open_modelled_cube(str(patch))
            if format == "fits":
                encoder = _create_fits_encoder(run, str(patch), cube)
            else:
                encoder = _create_rgb_encoder(cube, patch_galaxies, format)
            rows = pool.map(partial(save_galaxy, cube, encoder), patch_galaxies)
            results += chain.from_iterable(rows)
    return pa.Table.from_pylist(results, pa.schema({"id": pa.string(), "file": pa.string()}))


def _validate_options(format: str, size_px: int | None, bands: Sequence[str] | None) -> None:
    if format not in FORMATS:
        raise InputError(f"the format is {format!r}, but must be one of {', '.join(FORMATS)}")
    if size_px is not None and not 1 <= size_px <= MAX_SIZE_PX:
        raise InputError(f"size is {size_px}, but must be from 1 to {MAX_SIZE_PX} pixels")
    for band in bands or []:
        if not parse_band_name(band):
            raise InputError(f"no band is called {band!r}; known: {', '.join(BANDS)}")


def _select_galaxies(run: "Run", ids: Ids, where: str | None) -> list[Row]:
    if ids is None:
        return run.catalogue(COLUMNS, where).to_pylist()
    galaxies = run.rows([*dict.fromkeys(run.resolve(ids))], COLUMNS)
    if where:
        galaxies = galaxies.filter(pc.is_in(galaxies["id"], run.catalogue(["id"], where)["id"]))
    return galaxies.to_pylist()


def _create_fits_encoder(run: "Run", patch: str, cube: ModelledCube) -> StampEncoder:
    rows = run.published.read_measurements(patch, ["id", "mask"]).to_pylist()
    return FitsStampEncoder(cube, {row["id"]: row["mask"] for row in rows}).encode_files


def _create_rgb_encoder(cube: Cube, galaxies: list[Row], format: str) -> StampEncoder:
    # Computed in advance, since a WCS is not thread-safe.
    sky_axes = {
        galaxy["id"]: compute_sky_axes(cube.wcs, galaxy["x"], galaxy["y"]) for galaxy in galaxies
    }

    def encode_files(galaxy: Row, box: Box, bands: list[str]) -> Iterator[tuple[str, bytes]]:
        image = render_colour_image(cube.read_window(box, bands), bands)
        image = orient_north_up(image, sky_axes[galaxy["id"]])
        yield f"{galaxy['stem']}.{format}", encode_image(image, PILLOW_FORMATS[format])

    return encode_files
