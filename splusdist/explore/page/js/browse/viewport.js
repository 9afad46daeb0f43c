// Conversions between a map's coordinates, its grid cells and canvas pixels. RA increases leftwards.

const HIT_RADIUS_PX = 9;
const LARGE_WIDTH_PX = 450;

/** Return the range, in fractions, of the tiles with their centre in a range, or else touching it. */
function snapToTiles(range, tileCount) {
  const [start, end] = range.map((fraction) => fraction * tileCount);
  const hasCentre = Math.round(start) < Math.round(end);
  const edges = hasCentre ? [Math.round(start), Math.round(end)] : [Math.floor(start), Math.floor(end) + 1];
  return edges.map((edge) => edge / tileCount);
}

export class Viewport {
  constructor(canvas, mapState) {
    this.mapState = mapState;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    this.isMirrored = mapState.plane === "sky";
    this.isLarge = this.width > LARGE_WIDTH_PX;
    this.cellSizePx = this.width / mapState.grid[0];
  }

  /** Convert map coordinates to a pixel. */
  toPixel(x, y) {
    const [x0, x1, y0, y1] = this.mapState.limits;
    return this.#fractionsToPixel((x - x0) / (x1 - x0), (y - y0) / (y1 - y0));
  }

  /** Return the centre pixel of the square of `size` cells that starts at the index `cell`. */
  getCellCentre(cell, size = 1) {
    const [gridWidth, gridHeight] = this.mapState.grid;
    const [column, row] = [cell % gridWidth, Math.floor(cell / gridWidth)];
    return this.#fractionsToPixel((column + size / 2) / gridWidth, (row + size / 2) / gridHeight);
  }

  /**
   * Return [x0, x1, y0, y1] of the rectangle between two pixels, rounded outwards to keep the URL
   * short. A thumbnail's galaxy is anywhere in its tile, so a map with tiles selects whole tiles.
   */
  getLimits(startPixel, endPixel) {
    const { limits: [x0, x1, y0, y1], tiles, grid: [gridWidth, gridHeight, tileSize] } = this.mapState;
    const getRange = (min, max, fractions, cellCount) => {
      let range = fractions.map((fraction) => Math.min(Math.max(fraction, 0), 1)).sort((a, b) => a - b);
      if (tiles.length) range = snapToTiles(range, cellCount / tileSize);
      const scale = 10 ** Math.max(Math.ceil(3 - Math.log10(max - min)), 0);
      const [start, end] = range.map((fraction) => (min + (max - min) * fraction) * scale);
      return [Math.floor(start) / scale, Math.ceil(end) / scale];
    };
    const corners = [startPixel, endPixel];
    const xFractions = corners.map(([x]) => (this.isMirrored ? 1 - x / this.width : x / this.width));
    const yFractions = corners.map(([, y]) => 1 - y / this.height);
    return [...getRange(x0, x1, xFractions, gridWidth), ...getRange(y0, y1, yFractions, gridHeight)];
  }

  /** Return the id of the tile under a pixel or, on a map without tiles, of the nearest marker. */
  findGalaxy([x, y]) {
    const { tiles, markers, grid: [, , tileSize] } = this.mapState;
    const getDistance = (cell, size) => {
      const [centreX, centreY] = this.getCellCentre(cell, size);
      return Math.max(Math.abs(centreX - x), Math.abs(centreY - y));
    };
    if (tiles.length) {
      return tiles.find(({ cell }) => getDistance(cell, tileSize) < (tileSize * this.cellSizePx) / 2)?.id;
    }
    const candidates = markers.filter(([, cell]) => getDistance(cell) < HIT_RADIUS_PX);
    return candidates.sort((a, b) => getDistance(a[1]) - getDistance(b[1]))[0]?.[0];
  }

  #fractionsToPixel(xFraction, yFraction) {
    return [this.width * (this.isMirrored ? 1 - xFraction : xFraction), this.height * (1 - yFraction)];
  }
}
