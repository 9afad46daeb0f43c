// The control for the gallery's sort order.

import { createElement } from "../dom.js";
import { getView, updateView } from "../navigation.js";
import { columns, features, run } from "../run.js";
import { createExpressionInput } from "./expression.js";

const SUGGESTED_KEYS = [
  ...["mag_r", "novelty", ...run.classes.map((name) => `p_${name}`), ...features.map(({ name }) => name), "t_type"],
  ...["radius", "sersic_n_r", "bulge_fraction_r", "concentration_r", "asymmetry_debiased_r", "gini_r", "m20_r"],
  ...["ra", "dec", ...run.votes.map(({ column }) => column)],
];

export function createSortControl() {
  const sortKey = createExpressionInput("sort", {
    label: "Sort by",
    getChanges: (sort) => ({ sort }),
    defaultSuggestions: SUGGESTED_KEYS.flatMap((name) => columns.filter((column) => column.name === name)),
  });
  // Selecting a suggestion submits it. Some browsers send that event without an inputType.
  sortKey.input.addEventListener("input", ({ inputType = "insertReplacementText" }) => {
    if (inputType === "insertReplacementText") sortKey.submitText();
  });
  const onclick = () => updateView({ descending: getView().descending ? null : 1 });
  const directionButton = createElement("button", { "aria-label": "Reverse the order", onclick });
  const label = createElement("span", {}, "Sort by");
  const element = createElement("div.sorter", {}, label, sortKey.element, directionButton);

  function renderView(view, order) {
    // Only an empty input lists the suggested keys, so the current key is its placeholder.
    Object.assign(sortKey.input, { placeholder: order, disabled: order === "similarity" });
    sortKey.renderView();
    directionButton.disabled = ["similarity", "separation"].includes(order);
    const isDescending = directionButton.disabled ? order === "similarity" : view.descending;
    directionButton.textContent = isDescending ? "↓" : "↑";
    directionButton.title = isDescending ? "Descending" : "Ascending";
  }

  return { element, renderView };
}
