// Draws a map: all galaxies in grey, and each cell's selected ones in the colour of their modal class.

import { computeTicks, formatFixed } from "../format.js";
import { getClassColour, run } from "../run.js";

export const UNSELECTED_COLOUR = "#59637a";
const GRID_COLOUR = "#ffffff14";
const LABEL_COLOUR = "#8994ab";
const ACCENT_COLOUR = "#5eead4";
const MAX_DOT_COUNT = 2500; // with more occupied cells, the map is a density image
const MAX_LARGE_DOT_COUNT = 400;
const TILE_GAP_PX = 3;
const HIGHLIGHT_RADIUS_PX = 7;

export function drawMap(canvas, viewport, mapState) {
  canvas.width = viewport.width * devicePixelRatio;
  canvas.height = viewport.height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const { plane, limits, tiles, markers, highlightedId, grid: [, , tileSize] } = mapState;
  if (plane === "sky") drawGridLines(context, viewport, limits);
  drawGalaxies(context, viewport, mapState);
  if (plane === "sky") drawGridLabels(context, viewport, limits);
  for (const tile of tiles) drawTile(context, viewport, tile, tileSize, highlightedId);
  const rectangle = mapState.dragLimits ?? mapState.selectedLimits;
  if (rectangle) drawRectangle(context, viewport, rectangle);
  const marker = markers.find(([id]) => id === highlightedId);
  if (marker && !tiles.length) drawHighlight(context, ...viewport.getCellCentre(marker[1]));
}

function drawGalaxies(context, viewport, { cells, counts, selected, tiles, grid }) {
  const [gridWidth, gridHeight, tileSize] = grid;
  const classCounts = cells.map((_, index) => selected.map((countsOfClass) => countsOfClass[index]));
  const selectedCounts = classCounts.map((cellCounts) => cellCounts.reduce((sum, count) => sum + count));
  const getModalClassColour = (index) =>
    getClassColour(run.classes[classCounts[index].indexOf(Math.max(...classCounts[index]))]);
  const loadedTiles = new Set(tiles.filter(({ image }) => image.naturalWidth).map(({ cell }) => cell));
  const getTileCell = (cell) =>
    cell - (Math.floor(cell / gridWidth) % tileSize) * gridWidth - ((cell % gridWidth) % tileSize);

  const useDots = cells.length <= MAX_DOT_COUNT;
  const dotRadiusPx = (cells.length < MAX_LARGE_DOT_COUNT ? 2.1 : 1.3) * (viewport.isLarge ? 1.35 : 1);
  const densityImage = new OffscreenCanvas(gridWidth, gridHeight); // one pixel per cell
  const target = useDots ? context : densityImage.getContext("2d");

  const drawLayer = (layerCounts, getColour, opacity) => {
    const maxLogCount = Math.log1p(Math.max(...layerCounts));
    layerCounts.forEach((count, index) => {
      if (!count || loadedTiles.has(getTileCell(cells[index]))) return;
      const [x, y] = viewport.getCellCentre(cells[index]);
      const level = Math.log1p(count) / maxLogCount;
      target.fillStyle = getColour(index);
      target.globalAlpha = opacity * (useDots ? 0.7 + 0.3 * level : 0.2 + 0.8 * level ** 2);
      target.beginPath();
      if (useDots) {
        target.arc(x, y, dotRadiusPx, 0, 2 * Math.PI);
      } else {
        target.rect(Math.floor(x / viewport.cellSizePx), Math.floor((y * gridHeight) / viewport.height), 1, 1);
      }
      target.fill();
    });
  };
  drawLayer(counts, () => UNSELECTED_COLOUR, 0.6);
  drawLayer(selectedCounts, getModalClassColour, 1);
  context.globalAlpha = 1;
  if (!useDots) context.drawImage(densityImage, 0, 0, viewport.width, viewport.height);
}

/** Return the ticks of RA and Dec, each with its pixel coordinate and its label. */
function computeSkyTicks(viewport, [x0, x1, y0, y1]) {
  const raTicks = computeTicks(x0, x1, viewport.isLarge ? 8 : 5);
  const decTicks = computeTicks(y0, y1, viewport.isLarge ? 6 : 4);
  return {
    ra: raTicks.values.map((ra) => ({
      x: viewport.toPixel(ra, y0)[0],
      label: `${formatFixed((ra + 720) % 360, raTicks.decimals)}°`,
    })),
    dec: decTicks.values
      .filter((dec) => Math.abs(dec) <= 90)
      .map((dec) => ({ y: viewport.toPixel(x0, dec)[1], label: `${formatFixed(dec, decTicks.decimals)}°` })),
  };
}

function drawGridLines(context, viewport, limits) {
  const ticks = computeSkyTicks(viewport, limits);
  context.fillStyle = GRID_COLOUR;
  for (const { x } of ticks.ra) context.fillRect(Math.round(x), 0, 1, viewport.height);
  for (const { y } of ticks.dec) context.fillRect(0, Math.round(y), viewport.width, 1);
}

/** Draw the labels, except those that the canvas's edges would clip. */
function drawGridLabels(context, viewport, limits) {
  const ticks = computeSkyTicks(viewport, limits);
  context.font = `${viewport.isLarge ? 12 : 10}px ${getComputedStyle(document.body).fontFamily}`;
  context.fillStyle = LABEL_COLOUR;
  for (const { x, label } of ticks.ra) {
    if (x > 40 && x < viewport.width - 40) context.fillText(label, x + 4, viewport.height - 6);
  }
  for (const { y, label } of ticks.dec) {
    if (y > 16) context.fillText(label, 6, y - 4);
  }
}

/** Draw the central three quarters of the tile's thumbnail. */
function drawTile(context, viewport, { id, cell, image }, tileSize, highlightedId) {
  if (!image.naturalWidth) return;
  const [x, y] = viewport.getCellCentre(cell, tileSize);
  const sizePx = tileSize * viewport.cellSizePx - TILE_GAP_PX;
  const destination = [x - sizePx / 2, y - sizePx / 2, sizePx, sizePx];
  const margin = image.naturalWidth / 8;
  context.drawImage(image, margin, margin, 6 * margin, 6 * margin, ...destination);
  context.strokeStyle = ACCENT_COLOUR;
  if (id === highlightedId) context.strokeRect(...destination);
}

function drawRectangle(context, viewport, [x0, x1, y0, y1]) {
  const { plane, limits } = viewport.mapState;
  // The rectangle and the map may express RA in ranges that differ by 360°.
  const shift = plane === "sky" ? 360 * Math.round((limits[0] + limits[1] - x0 - x1) / 720) : 0;
  const [left, top] = viewport.toPixel(x0 + shift, y1);
  const [right, bottom] = viewport.toPixel(x1 + shift, y0);
  Object.assign(context, { strokeStyle: ACCENT_COLOUR, fillStyle: `${ACCENT_COLOUR}14`, lineWidth: 1.25 });
  context.fillRect(left, top, right - left, bottom - top);
  context.strokeRect(left, top, right - left, bottom - top);
}

function drawHighlight(context, x, y) {
  Object.assign(context, { strokeStyle: "white", lineWidth: 1.5 });
  context.beginPath();
  context.arc(x, y, HIGHLIGHT_RADIUS_PX, 0, 2 * Math.PI);
  context.stroke();
}
