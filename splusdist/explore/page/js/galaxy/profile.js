// The surface-brightness profile in one band, with the structure model and its components.

import { createElement, createSvgElement } from "../dom.js";
import { formatBandName, formatNumber, formatWithError } from "../format.js";
import { DETECTION_SIGMA, convertToMagnitude } from "./photometry.js";
import { createPlot } from "./plot.js";

const CURVE_NAMES = ["model", "bulge", "disc"];
const PADDING_MAG = 0.4;

/** `profile` is the server's response (see describe_profile), or undefined while it loads. */
export function createProfile(profile, band) {
  if (!profile?.annuli) return createElement("p.hint", {}, profile?.missing ?? "Measuring the profile…");
  const annuli = profile.annuli.filter((annulus) => annulus.band === band);
  const points = annuli
    .filter(({ intensity, intensity_err: error }) => error > 0 && intensity >= DETECTION_SIGMA * error)
    .map(({ radius, intensity, intensity_err: error, surface_brightness_err: magError }) => ({
      radius,
      magError,
      mag: convertToMagnitude(intensity),
      magRange: [intensity + error, intensity - error].map(convertToMagnitude),
    }));
  if (!points.length) return createElement("p.hint", {}, `No annulus is detected in ${formatBandName(band)}.`);

  const curves = CURVE_NAMES.map((name) => ({
    name,
    vertices: annuli
      .filter((annulus) => annulus[`${name}_intensity`] > 0)
      .map((annulus) => [annulus.radius, convertToMagnitude(annulus[`${name}_intensity`])]),
  })).filter(({ vertices }) => vertices.length);
  const mags = points.flatMap(({ magRange }) => magRange);
  const xAxis = { label: "Semi-major axis (arcsec)", range: [0, annuli.at(-1).outer_radius] };
  const yAxis = {
    label: points[0].magError == null ? "Uncalibrated mag/arcsec²" : "mag/arcsec²",
    range: [Math.max(...mags) + PADDING_MAG, Math.min(...mags) - PADDING_MAG],
  };
  const plot = createPlot("profile", { xAxis, yAxis }, (scaleX, scaleY) => [
    curves.map(({ name, vertices }) =>
      createSvgElement(`polyline.${name}-curve`, {
        points: vertices.map(([radius, mag]) => `${scaleX(radius)},${scaleY(mag)}`).join(" "),
      }),
    ),
    points.map(({ radius, mag, magError, magRange }) => {
      const [x, [y1, y2]] = [scaleX(radius), magRange.map(scaleY)];
      return createSvgElement(
        "g.point",
        {},
        createSvgElement("title", {}, `${formatNumber(radius, 3)}″: ${formatWithError(mag, magError)}`),
        createSvgElement("line", { x1: x, x2: x, y1, y2 }),
        createSvgElement("circle", { cx: x, cy: scaleY(mag), r: 3 }),
      );
    }),
  ]);
  const legend = curves.map(({ name }) => createElement(`span.${name}-curve`, {}, `━ ${name}`));
  const dataEntry = createElement("span", {}, `● data above ${DETECTION_SIGMA}σ`);
  return [plot, createElement("p.hint.plot-legend", {}, dataEntry, legend)];
}
