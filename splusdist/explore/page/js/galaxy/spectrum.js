// The galaxy's magnitude in each band, against wavelength.

import { createElement, createSvgElement } from "../dom.js";
import { formatBandName, formatFixed, formatWithError } from "../format.js";
import { run } from "../run.js";
import { DETECTION_SIGMA, getPhotometry } from "./photometry.js";
import { createPlot, createText, isMobile } from "./plot.js";

const WAVELENGTH_AXIS = { label: "Wavelength (Å)", range: [3250, 9250] };
const DEFAULT_LABEL_OFFSET = [0, -12];
// The labels of closely spaced bands would overlap.
const LABEL_OFFSETS = { j0378: [-18, -10], j0395: [22, 16], j0410: [-16, -11], j0430: [20, 18] };

/** Return a colour that approximates the hue of the wavelength `pivot` (Å). */
export const getBandColour = (pivot) =>
  `oklch(0.76 0.15 ${pivot < 6600 ? 310 - (pivot - 3500) / 11.5 : 40 - (pivot - 6600) / 60})`;

export function createSpectrum(row, selectedBand) {
  const points = run.bands
    .map((band) => ({ ...band, ...getPhotometry(row, band.name) }))
    .filter(({ mag }) => mag != null);
  if (!points.length) return createElement("p.hint", {}, "This galaxy has no calibrated fluxes.");
  const minMag = Math.min(...points.map(({ mag, error }) => mag - error)) - 0.3;
  const maxMag = Math.max(...points.map(({ mag, error }) => mag + error)) + 0.35;
  const axes = { xAxis: WAVELENGTH_AXIS, yAxis: { label: "AB magnitude", range: [maxMag, minMag] } };
  const plot = createPlot("spectrum", axes, (...scales) => createMarks(points, selectedBand, ...scales));
  const legend = ["■ broad band", "● narrow band", `▼ ${DETECTION_SIGMA}σ limit`];
  return [plot, createElement("p.hint.plot-legend", {}, legend.map((text) => createElement("span", {}, text)))];
}

function createMarks(points, selectedBand, scaleX, scaleY) {
  const createMarker = ({ name, pivot, mag, error, isUpperLimit }) => {
    const label = formatBandName(name);
    const value = isUpperLimit ? `> ${formatFixed(mag, 2)}` : formatWithError(mag, error);
    const y = scaleY(mag);
    return createSvgElement(
      name === selectedBand ? "g.point.selected" : "g.point",
      { transform: `translate(${scaleX(pivot)} ${y})`, "--colour": getBandColour(pivot) },
      createSvgElement("title", {}, `${label} ${value}`),
      createSvgElement("line", { y1: scaleY(mag - error) - y, y2: scaleY(mag + error) - y }),
      createSymbol(name, isUpperLimit),
      (!isMobile() || isBroadBand(name)) && createText(...(LABEL_OFFSETS[name] ?? DEFAULT_LABEL_OFFSET), label),
    );
  };
  const vertices = points
    .filter(({ isUpperLimit }) => !isUpperLimit)
    .map(({ pivot, mag }) => `${scaleX(pivot)},${scaleY(mag)}`);
  return [createSvgElement("polyline", { points: vertices.join(" ") }), points.map(createMarker)];
}

const isBroadBand = (name) => name.length === 1;

function createSymbol(bandName, isUpperLimit) {
  if (isUpperLimit) return createSvgElement("path", { d: "M-5 0h10L0 9z" });
  if (isBroadBand(bandName)) return createSvgElement("rect", { x: -5, y: -5, width: 10, height: 10 });
  return createSvgElement("circle", { r: 4.5 });
}
