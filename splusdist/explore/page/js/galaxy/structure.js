// The structure model of one galaxy: its images, profile and parameters.

import { createElement } from "../dom.js";
import { decodeFlags } from "../run.js";
import { createStructureFigures } from "./images.js";
import { createMeasurementGroups } from "./measurements.js";
import { createProfile } from "./profile.js";

const listColumns = (prefix, names) => names.map((name) => `${prefix}_${name}`);
const MODEL_COLUMNS = ["mag_total", "model_rhalf", "surface_brightness", "colour_gradient"];
// The titles and columns of the parameters, by `component_count`.
const PARAMETER_GROUPS = {
  1: {
    "Whole galaxy": MODEL_COLUMNS,
    "One Sérsic profile": listColumns("multiband", ["n", "rhalf", "ellip", "pa"]),
  },
  2: {
    "Whole galaxy": MODEL_COLUMNS,
    Bulge: listColumns("bulge", ["fraction", "n", "rhalf", "ellip"]),
    Disc: listColumns("disc", ["rhalf", "ellip", "pa"]),
  },
};

/** `profile` is as in `createProfile`. */
export function createStructure(row, band, profile) {
  const profileContainer = createElement("div.profile-container", {}, createProfile(profile, band));
  if (!row.component_count) {
    const hasFailed = decodeFlags(row.flags).some(({ name }) => name === "STRUCTURE_FAILED");
    const reason = hasFailed ? "the fit failed" : "it was not measured, or its row predates these fits";
    return [createElement("p.hint", {}, `This galaxy has no structure model: ${reason}.`), profileContainer];
  }
  return [
    createElement("div.structure-plots", {}, createStructureFigures(row, band), profileContainer),
    createMeasurementGroups(row, band, PARAMETER_GROUPS[row.component_count]),
  ];
}
