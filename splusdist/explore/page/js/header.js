// The header bar: the run's name, the tabs and the search box.

import { createElement, patchChildren, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { createViewInput } from "./input.js";
import { createViewLink } from "./link.js";
import { getView, updateView } from "./navigation.js";
import { run } from "./run.js";

const TABS = { Gallery: undefined, Maps: "maps", Vote: "vote" };

/** Populate `element`, and return a function that updates it for a view. */
export function initialiseHeader(element) {
  const brand = createElement("div.brand");
  const tabs = createElement("nav", { "aria-label": "Views" });
  const search = createSearchBox();
  const size = `${formatCount(run.galaxies, "galaxy", "galaxies")} in ${formatCount(run.fields, "field")}`;
  const runSummary = createElement("span.run", {}, createElement("b", {}, run.name), " ", size);
  setChildren(element, brand, runSummary, tabs, search.element);
  return (view) => {
    const changes = Object.fromEntries(Object.keys(view).map((name) => [name, null]));
    const icon = createElement("img", { src: "icon.svg", alt: "", isOpaque: true });
    patchChildren(brand, createViewLink("a", { changes }, icon, createElement("b", {}, "splusdist")));
    const createTab = ([label, tab]) =>
      createViewLink("a", { changes: { tab, id: null }, "aria-current": view.tab === tab }, label);
    patchChildren(tabs, Object.entries(TABS).map(createTab));
    search.renderView();
  };
}

function createSearchBox() {
  const attributes = {
    type: "search",
    "aria-label": "Search by id or position",
    placeholder: "Search an id, or RA and Dec",
    title: "An id or part of one, or RA and Dec with an optional radius: 10:00:05 -30:00:36 2'",
  };
  const search = createViewInput("search", attributes, {
    getText: (view) => view.q ?? "",
    getChanges: (q) => ({ q, id: null, tab: null, sort: null, descending: null }),
  });
  search.input.addEventListener("input", () => !search.input.value && getView().q && updateView({ q: null }));
  return search;
}
