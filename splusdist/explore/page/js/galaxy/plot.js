// The frame of an SVG plot: its scales, ticks and axis labels.

import { createSvgElement } from "../dom.js";
import { computeTicks, formatFixed } from "../format.js";

const MARGIN = { left: 56, right: 12, top: 12, bottom: 44 };
const MOBILE_WIDTH_PX = 700;

export const isMobile = () => innerWidth < MOBILE_WIDTH_PX;

export const createText = (x, y, text, attributes = {}) =>
  createSvgElement("text", { x, y, ...attributes }, text);

/**
 * Create a plot. An axis is `{ label, range }`, whose range runs rightwards or upwards.
 * `createContent(scaleX, scaleY)` returns the marks; the two functions map values to SVG units.
 */
export function createPlot(className, { xAxis, yAxis }, createContent) {
  const [width, height] = isMobile() ? [380, 270] : [820, 290];
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const createScale = ([first, last], start, end) => (value) =>
    start + ((value - first) / (last - first)) * (end - start);
  const scaleX = createScale(xAxis.range, MARGIN.left, right);
  const scaleY = createScale(yAxis.range, bottom, MARGIN.top);
  const mapTicks = ({ range }, targetCount, createTick) => {
    const { values, decimals } = computeTicks(Math.min(...range), Math.max(...range), targetCount);
    return values.map((value) => createTick(value, formatFixed(value, decimals)));
  };
  return createSvgElement(
    `svg.plot.${className}`,
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yAxis.label} against ${xAxis.label}` },
    mapTicks(yAxis, 5, (value, text) => [
      createSvgElement("line.grid-line", { x1: MARGIN.left, x2: right, y1: scaleY(value), y2: scaleY(value) }),
      createText(MARGIN.left - 20, scaleY(value) + 4, text),
    ]),
    mapTicks(xAxis, 6, (value, text) => createText(scaleX(value), bottom + 18, text)),
    createText((MARGIN.left + width) / 2, height - 4, xAxis.label),
    createText(-bottom / 2, 11, yAxis.label, { transform: "rotate(-90)" }),
    // A nested element clips the marks below the plot.
    createSvgElement("svg", { width, height: bottom }, createContent(scaleX, scaleY)),
  );
}
