// A galaxy's class, features and T type, and its flags with their descriptions.

import { createElement } from "../dom.js";
import { formatBandName, formatFixed, formatFlagName, formatWithError } from "../format.js";
import { MAJORITY_FRACTION, features, getClassColour, hasColumn, run } from "../run.js";

const MIN_T_TYPE = -6;
const HUBBLE_STAGES = "cE E cD S0⁻ S0 S0⁺ S0/a Sa Sab Sb Sbc Sc Scd Sd Sdm Sm Im".split(" "); // from MIN_T_TYPE

export function createClassification(row) {
  const outputs = [
    features.map(({ name, label }) =>
      createFractionBar(row, name, createElement("span.feature", {}, label), {
        isSelected: row[name] > MAJORITY_FRACTION,
      }),
    ),
    hasColumn("t_type") && createTType(row),
  ].flat().filter(Boolean);
  if (!run.classes.length && !outputs.length) return createElement("p.hint", {}, "No classifier has run.");
  if (row.unclassified_reason) return createElement("p.unclassified", {}, `No class: ${row.unclassified_reason}`);
  const createClassBar = (name) =>
    createFractionBar(row, `p_${name}`, createElement("span.class", {}, name), {
      isSelected: name === row.morph_class,
      colour: getClassColour(name),
    });
  const isClassMissing = run.classes.length > 0 && row.morph_class == null;
  const isOutputMissing = row.t_type === null || features.some(({ name }) => row[name] === null);
  return [
    run.classes.map(createClassBar),
    outputs.length > 0 && createElement("div.outputs", {}, outputs),
    isClassMissing && createElement("p.hint", {}, "The model assigned no class to this galaxy."),
    isOutputMissing && createElement("p.hint", {}, "A dash marks an output whose limits exclude this galaxy."),
  ];
}

/** Create a labelled bar for the value of `column`, from 0 to 1. */
export function createFractionBar(row, column, label, { isSelected, colour, decimals = 3 }) {
  return createElement(
    isSelected ? "div.probability.selected" : "div.probability",
    { title: column, "--colour": colour, "--fraction": row[column] ?? 0 },
    createElement("span", {}, label),
    createElement("span.bar"),
    formatFixed(row[column], decimals),
  );
}

function createTType({ t_type: tType, t_type_err: error }) {
  const index = Math.min(Math.max(Math.round(tType) - MIN_T_TYPE, 0), HUBBLE_STAGES.length - 1);
  return createElement(
    "div.probability.t-type",
    { title: "t_type" },
    createElement("span", {}, "T type"),
    createElement("b", {}, formatWithError(tType, error), tType != null && ` (${HUBBLE_STAGES[index]})`),
  );
}

/** List the flags that are set, with those of the whole galaxy before those of single bands. */
export function createFlagList(row) {
  const isGalaxyWide = (flag) => Boolean(row.flags & flag.value);
  const createEntry = (flag) => {
    const bands = run.bands.filter(({ name }) => row[`flags_${name}`] & flag.value);
    if (!isGalaxyWide(flag) && !bands.length) return null;
    let scope = bands.map(({ name }) => formatBandName(name)).join(" ");
    if (isGalaxyWide(flag)) scope = "whole galaxy";
    else if (bands.length === run.bands.length) scope = "all bands";
    return createElement(
      isGalaxyWide(flag) ? "div.galaxy-wide" : "div",
      {},
      createElement("dt", {}, formatFlagName(flag), createElement("span", {}, scope)),
      createElement("dd", {}, flag.description),
    );
  };
  const sortedFlags = run.flags.toSorted((a, b) => isGalaxyWide(b) - isGalaxyWide(a));
  return [
    row.flags === 0 && createElement("p.clean", {}, "The galaxy as a whole is clean."),
    createElement("dl.flags", {}, sortedFlags.map(createEntry)),
  ];
}
