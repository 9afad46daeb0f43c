// The measurements of one band, with errors and units: the main ones, and all in a collapsed list.

import { createElement } from "../dom.js";
import { formatFixed, formatWithError } from "../format.js";
import { run } from "../run.js";

const MAIN_QUANTITIES = {
  "Flux and size": ["mag", "mag_petro", "flux", "rpetro_ellip", "rhalf_ellip", "sn_per_pixel"],
  "Shape statistics": ["concentration", "asymmetry_debiased", "smoothness", "gini", "m20", "entropy"],
  "Sérsic fit": ["mag", "n", "rhalf", "ellip", "pa", "chi2_dof"].map((name) => `sersic_${name}`),
};

export function createMeasurements(row, band) {
  const isListed = ({ name }) => !name.endsWith("_err") && !["id", "_healpix_29"].includes(name);
  const entries = [
    run.columns.filter(isListed).map((column) => createEntry(row, column, "")),
    run.quantities.filter(isListed).map((quantity) => createEntry(row, quantity, `_${band}`)),
  ];
  return [
    createMeasurementGroups(row, band, MAIN_QUANTITIES),
    createElement(
      "details",
      {},
      createElement("summary", {}, "All measurements"),
      createElement("div.measurements", {}, entries),
    ),
  ];
}

/** `groups` maps titles to names of columns or per-band quantities. Those not in the run are omitted. */
export function createMeasurementGroups(row, band, groups) {
  const createNamedEntry = (name) => {
    const [column, quantity] = [run.columns, run.quantities].map((list) => list.find((item) => item.name === name));
    return column ? createEntry(row, column, "") : quantity && createEntry(row, quantity, `_${band}`);
  };
  const createGroup = ([title, names]) =>
    createElement("div", {}, createElement("h3", {}, title), names.map(createNamedEntry));
  return createElement("div.measurements", {}, Object.entries(groups).map(createGroup));
}

function createEntry(row, { name, unit, description }, suffix) {
  const [value, error] = [row[name + suffix], row[`${name}_err${suffix}`]];
  const decimals = name === "ra" || name === "dec" ? 6 : unit === "pix" && !error ? 2 : null;
  return createElement(
    "div.measurement",
    {},
    createElement("code", {}, name + suffix),
    createElement("b", {}, decimals ? formatFixed(value, decimals) : formatWithError(value, error)),
    createElement("span", {}, value == null ? "" : unit.replace(/2$/, "²")),
    createElement("small", {}, description),
  );
}
