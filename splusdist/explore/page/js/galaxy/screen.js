// The screen of one galaxy.

import { getJson } from "../api.js";
import { createCard } from "../card.js";
import { createElement, patchChildren, setChildren } from "../dom.js";
import { formatBandName, formatFixed, formatPosition } from "../format.js";
import { createViewLink } from "../link.js";
import { getPreviousIds } from "../navigation.js";
import { run } from "../run.js";
import { createClassification, createFlagList } from "./classification.js";
import { createBandSelector, createFitFigures, createMainFigures } from "./images.js";
import { createMeasurements } from "./measurements.js";
import { createSpectrum } from "./spectrum.js";
import { createStructure } from "./structure.js";
import { createVoteFractions } from "./votes.js";

export function createGalaxyScreen() {
  const element = createElement("article.galaxy");
  let cache = {}; // the data of the current galaxy, reused when only the band changes

  async function renderView(view, signal) {
    if (cache.id !== view.id) {
      setChildren(element);
      cache = {};
      cache = { id: view.id, ...(await getJson("galaxy", { id: view.id }, signal)) };
    }
    const galaxy = cache;
    const renderSections = () => patchChildren(element, createSections(view, galaxy));
    const loadSection = async (path) => {
      galaxy[path] ??= await getJson(path, { id: galaxy.row.id }, signal);
      if (!signal.aborted) renderSections();
    };
    renderSections();
    return { completion: Promise.all(["neighbours", "profile"].filter((path) => !galaxy[path]).map(loadSection)) };
  }

  return { element, renderView };
}

function createSections(view, { row, width_arcsec: widthArcsec, neighbours, profile }) {
  const band = run.bands.some(({ name }) => name === view.band) ? view.band : getDefaultBand(row);
  const classPanel = createPanel("Class", createClassification(row));
  const hasVotes = run.votes.length > 0 && !row.unclassified_reason;
  const createTitle = (subject) => [`${subject} in `, createElement("i", {}, formatBandName(band))];
  return [
    createHeader(row),
    view.id !== row.id && createElement("p.notice", {}, `The id ${view.id} was superseded by this one.`),
    createElement("section.images.figures", {}, createMainFigures(row, widthArcsec), createFitFigures(row.id, band)),
    createBandSelector(row, band),
    createElement(
      "div.panels",
      {},
      createPanel("Spectrum", createSpectrum(row, band)),
      createElement("div", {}, classPanel, createPanel("Flags", createFlagList(row))),
    ),
    createNeighbourSection(neighbours),
    hasVotes && createPanel("Galaxy Zoo votes", createVoteFractions(row)),
    createPanel(createTitle("Structure"), createStructure(row, band, profile)),
    createPanel(createTitle("Measurements"), createMeasurements(row, band)),
  ];
}

/** `galaxies` is undefined until the neighbours have loaded. */
function createNeighbourSection({ galaxies, missing } = {}) {
  const list = createElement(
    "ul.gallery.strip",
    {},
    galaxies?.map((galaxy) => createCard(galaxy, "similarity")),
    galaxies?.length === 0 && createElement("li.empty", {}, missing ?? "There is no other galaxy."),
  );
  return createElement("section.neighbours", {}, createElement("h2", {}, "Nearest neighbours"), list);
}

const createPanel = (title, content) =>
  createElement("section.panel", {}, createElement("h2", {}, title), content);

function getDefaultBand(row) {
  const names = ["r", "i", "g", ...run.bands.map((band) => band.name)];
  return names.find((name) => row[`sn_per_pixel_${name}`] != null) ?? "r";
}

function createHeader({ id, ra, dec, field }) {
  const previousIds = getPreviousIds();
  const back = { changes: { id: previousIds.at(-1), band: null }, previousIds: previousIds.slice(0, -1) };
  const similar = { changes: { id: null, band: null, tab: null, q: null, like: id, unlike: null } };
  const locations = [
    formatPosition(ra, dec),
    `${formatFixed(ra, 5)}° ${formatFixed(dec, 5)}°`,
    field ?? "in no field",
  ].map((text) => createElement("span", {}, text));
  return createElement(
    "header",
    {},
    createViewLink("a.button.back", { ...back, "aria-label": "Back" }, "←"),
    createElement("div", {}, createElement("h1", {}, id), createElement("p", {}, locations)),
    createElement(
      "nav",
      {},
      createViewLink("a.button", { changes: { tab: "vote", band: null } }, "Vote on it"),
      run.embeddings && createViewLink("a.button.primary", similar, "More like this"),
    ),
  );
}
