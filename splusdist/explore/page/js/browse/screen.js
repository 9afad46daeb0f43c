// The gallery, with its filters and maps. The Maps tab is the same screen in another layout.

import { getJson } from "../api.js";
import { createCard } from "../card.js";
import { createElement, patchChildren, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { createViewLink } from "../link.js";
import { getSelectionParameters } from "../navigation.js";
import { getClassColour, run } from "../run.js";
import { createFilterChips } from "./chips.js";
import { createDownloadMenu } from "./download.js";
import { UNSELECTED_COLOUR } from "./draw.js";
import { createExamplesPanel } from "./examples.js";
import { createFilters } from "./filters.js";
import { createMap } from "./map.js";
import { createSortControl } from "./sorter.js";

export function createBrowseScreen() {
  const filters = createFilters();
  const sortControl = createSortControl();
  const maps = [createMap("sky", "Sky"), createMap("map", "Embeddings")];
  const handleHover = (event) => {
    const id = event.type === "pointerover" && event.target.closest(".card")?.dataset.id;
    maps.forEach((map) => map.highlightGalaxy(id));
  };
  const heading = createElement("h1");
  const chips = createElement("div.chips");
  const downloadContainer = createElement("div");
  const examplesContainer = createElement("div");
  const gallery = createElement("ul.gallery", { onpointerover: handleHover, onpointerleave: handleHover });
  const pagination = createElement("nav.pages", { "aria-label": "Pages" });
  const element = createElement(
    "div.browse",
    {},
    filters.element,
    createElement("div.maps", {}, maps.map((map) => map.element), createLegend()),
    createElement(
      "section.results",
      {},
      run.missing.length > 0 && createElement("p.notice", {}, run.missing.join(" ")),
      createElement("div.toolbar", {}, heading, chips, sortControl.element, downloadContainer),
      examplesContainer,
      gallery,
      pagination,
    ),
  );

  async function renderView(view, signal) {
    element.classList.toggle("large-maps", view.tab === "maps");
    filters.renderView(view);
    patchChildren(chips, createFilterChips(view));
    patchChildren(examplesContainer, createExamplesPanel(view));
    const pageParameters = { ...getSelectionParameters(view), page: view.page };
    const response = await getJson("galaxies", pageParameters, signal).catch((error) => {
      if (!signal.aborted) {
        for (const container of [heading, gallery, pagination, downloadContainer]) setChildren(container);
      }
      throw error;
    });
    const { galaxies, total, pages, order, explanation } = response;
    setChildren(heading, formatHeading(response));
    sortControl.renderView(view, order);
    patchChildren(downloadContainer, createDownloadMenu(total));
    const emptyMessage = total ? "This page is past the last one." : explanation;
    patchChildren(
      gallery,
      galaxies.map((galaxy) => createCard(galaxy, order)),
      !galaxies.length && createElement("li.empty", {}, emptyMessage),
    );
    patchChildren(pagination, createPageLinks(Number(view.page ?? 1), pages));
    maps.forEach((map) => map.renderView(view, pageParameters, signal));
  }

  return { element, renderView };
}

function formatHeading({ total, order, candidates }) {
  const countText = formatCount(candidates ?? total, "galaxy", "galaxies");
  if (order !== "similarity") return countText;
  return `${candidates ? `Top ${total} of ` : ""}${countText} by similarity`;
}

function createLegend() {
  const createEntry = (colour, label) => createElement("span.class", { "--colour": colour }, label);
  return createElement(
    "p.hint.legend",
    {},
    run.classes.map((name) => createEntry(getClassColour(name), name)),
    createEntry(getClassColour(null), run.classes.length ? "no class" : "selected"),
    createEntry(UNSELECTED_COLOUR, "not selected"),
  );
}

function createPageLinks(currentPage, pageCount) {
  if (pageCount <= 1 && currentPage <= 1) return null;
  const createLink = (page, label) =>
    page >= 1 && page <= pageCount
      ? createViewLink("a.button", { changes: { page }, key: label }, label)
      : createElement("span", { key: label });
  const text = `Page ${currentPage.toLocaleString("en")} of ${pageCount.toLocaleString("en")}`;
  return [
    createLink(Math.min(currentPage - 1, pageCount), "← Previous"),
    createElement("span", {}, text),
    createLink(currentPage + 1, "Next →"),
  ];
}
