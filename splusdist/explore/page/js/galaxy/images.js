// The images of one galaxy, with their captions.

import { createElement } from "../dom.js";
import { formatAngle, formatBandName, formatFixed } from "../format.js";
import { createImage } from "../image.js";
import { createViewLink } from "../link.js";
import { run } from "../run.js";
import { getPhotometry } from "./photometry.js";
import { getBandColour } from "./spectrum.js";

const RESIDUAL_LEGEND = "±5σ; red is excess";
const SCALE_BARS_ARCSEC = [2, 5, 10, 20, 30, 60, 120, 300, 600];

/** Create the figures that do not depend on the selected band. */
export function createMainFigures({ id, morph_class: className }, widthArcsec) {
  const colourFigure = createFigure("colour", id, "Colour", "north up, east left");
  const barArcsec = SCALE_BARS_ARCSEC.findLast((length) => length <= widthArcsec / 4);
  if (barArcsec) {
    const attributes = { "--fraction": barArcsec / widthArcsec };
    colourFigure.append(createElement("span.scale", attributes, formatAngle(barArcsec)));
  }
  const maskLegend = [
    createElement("b.target-mask", {}, "galaxy"),
    " ",
    createElement("b.neighbour-mask", {}, "neighbours"),
  ];
  return [
    colourFigure,
    createFigure("halpha", id, "Hα", "J0660 excess in pink"),
    createFigure("mask", id, "Mask", maskLegend),
    createFigure("gradcam", id, "Grad-CAM", className && `evidence for ${className}`),
  ];
}

export function createFitFigures(id, band) {
  const bandName = formatBandName(band);
  return [
    createFigure("data", id, "Image", bandName, band),
    createFigure("model", id, "Sérsic model", bandName, band),
    createFigure("residual", id, "Residual", RESIDUAL_LEGEND, band),
  ];
}

export function createStructureFigures({ id, component_count: componentCount }, band) {
  const hasBulge = componentCount === 2;
  return createElement(
    "div.figures",
    {},
    createFigure("structure", id, "Model", hasBulge ? "bulge + disc" : "one profile", band),
    createFigure("structure_residual", id, "Residual", RESIDUAL_LEGEND, band),
    hasBulge && [createFigure("bulge", id, "Bulge", null, band), createFigure("disc", id, "Disc", null, band)],
  );
}

export function createBandSelector(row, selectedBand) {
  const createLink = ({ name: band, pivot }) => {
    const { mag, isUpperLimit } = getPhotometry(row, band) ?? {};
    const magText = isUpperLimit ? `>${formatFixed(mag, 1)}` : formatFixed(mag, 2);
    return createViewLink(
      "a",
      { changes: { band }, "aria-current": band === selectedBand, "--colour": getBandColour(pivot) },
      createImage("band", row.id, { band }),
      createElement("span", {}, createElement("b", {}, formatBandName(band)), magText),
    );
  };
  return createElement("nav.bands", { "aria-label": "Bands" }, run.bands.map(createLink));
}

function createFigure(kind, id, title, subtitle, band) {
  return createElement(
    `figure.${kind}`,
    {},
    createImage(kind, id, { band, alt: title }),
    createElement("figcaption", {}, createElement("b", {}, title), createElement("span", {}, subtitle)),
  );
}
