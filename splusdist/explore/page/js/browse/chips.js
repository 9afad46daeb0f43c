// The active filters, each as a link that removes it.

import { createElement } from "../dom.js";
import { createViewLink } from "../link.js";

export function createFilterChips(view) {
  return [
    view.where.map((text) => createChip(text, { where: view.where.filter((other) => other !== text) })),
    view.q ? createChip(`search: ${view.q}`, { q: null }) : null,
    view.sky ? createChip("sky region", { sky: null }) : null,
    view.map ? createChip("embedding region", { map: null }) : null,
  ];
}

function createChip(text, changes) {
  const options = { changes, key: text, title: `Remove: ${text}` };
  return createViewLink("a.chip", options, createElement("span", {}, text), "×");
}
