// The run's metadata: its size, classes, columns and flags.

import { getJson } from "./api.js";

export const run = await getJson("run").catch((error) => {
  Object.assign(document.querySelector("#error"), { textContent: error.message, hidden: false });
  throw error;
});

const UNCLASSIFIED_COLOUR = "#aab4c8";
const DEFAULT_CLASS_COLOURS = { spiral: "#6db4ff", early: "#ffb35c" };
const PALETTE = ["#7ee0a8", "#ff86c2", "#c3a2ff", "#f1e36b", "#62dbe0", "#ff8f7a"];

export function getClassColour(name) {
  const index = run.classes.indexOf(name);
  if (index < 0) return UNCLASSIFIED_COLOUR;
  if (Object.hasOwn(DEFAULT_CLASS_COLOURS, name)) return DEFAULT_CLASS_COLOURS[name];
  return PALETTE[index % PALETTE.length];
}

/** Every column with its unit and description. Among the bands, r is first. */
export const columns = [
  ...run.columns,
  ...["r", ...run.bands.map((band) => band.name).filter((name) => name !== "r")].flatMap((band) =>
    run.quantities.map((quantity) => ({ ...quantity, name: `${quantity.name}_${band}` })),
  ),
];

export const hasColumn = (name) => columns.some((column) => column.name === name);

export const MAJORITY_FRACTION = 0.5; // above which a probability or a vote fraction selects a galaxy

/** The model's probabilities other than those of its classes, such as `p_bar`, each with a label. */
export const features = run.columns
  .filter(({ name }) => name.startsWith("p_") && !run.classes.includes(name.slice(2)))
  .map((column) => ({ ...column, label: column.name.slice(2).replaceAll("_", "-") }));

export const decodeFlags = (bitMask) => run.flags.filter((flag) => bitMask & flag.value);
