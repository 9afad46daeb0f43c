"""A grid of colour images of galaxies, for display in a notebook."""

from functools import cache
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw, ImageFont

from splusdist.core.errors import InputError
from splusdist.query.arguments import Ids
from splusdist.rendering.colour import UNEXPOSED_COLOUR, choose_stamp_size, render_galaxy_image

if TYPE_CHECKING:
    from splusdist.query.run import Run

MAX_GALAXIES = 500
MAX_COLUMNS = 5
TILE_PX = 192
GAP_PX = 4
CAPTION_PX = 16
FONT_SIZE = 11


def render_montage(run: "Run", ids: Ids) -> Image.Image:
    """Return one tile per galaxy, labelled with its index, its width in arcsec and its id."""
    galaxies = run.rows(ids, ["id", "patch", "x", "y", "radius"])
    if not 1 <= len(galaxies) <= MAX_GALAXIES:
        raise InputError(f"a montage shows 1 to {MAX_GALAXIES} galaxies, not {len(galaxies):,}")
    column_count = min(len(galaxies), MAX_COLUMNS)
    row_count = -(-len(galaxies) // column_count)
    x_step, y_step = TILE_PX + GAP_PX, TILE_PX + CAPTION_PX + GAP_PX
    montage = Image.new("RGB", (column_count * x_step - GAP_PX, row_count * y_step - GAP_PX))
    draw, font = ImageDraw.Draw(montage), ImageFont.load_default(FONT_SIZE)
    open_cube = cache(run.open_modelled_cube)
    for index, galaxy in enumerate(galaxies.to_pylist()):
        left, top = index % column_count * x_step, index // column_count * y_step
        label, tile = f"#{index}", Image.new("RGB", (1, 1), UNEXPOSED_COLOUR)
        if galaxy["patch"]:
            cube = open_cube(galaxy["patch"])
            size_px = choose_stamp_size(galaxy["radius"], cube.pixel_scale)
            pixels = render_galaxy_image(cube, galaxy["x"], galaxy["y"], size_px)
            tile = Image.fromarray(pixels.copy())
            label += f'   {size_px * cube.pixel_scale:.0f}"'
        montage.paste(tile.resize((TILE_PX, TILE_PX), Image.Resampling.LANCZOS), (left, top))
        draw.text((left + 4, top + 2), label, "white", font, stroke_width=1, stroke_fill="black")
        caption = " ".join(galaxy["id"].split())
        while draw.textlength(caption, font) > TILE_PX:
            caption = f"…{caption[2:]}"  # truncate the start, since ids differ most at the end
        draw.text((left, top + TILE_PX + 1), caption, "lightgrey", font)
    return montage
