// The router: renders the screen that the URL specifies.

import { createBrowseScreen } from "./browse/screen.js";
import { createGalaxyScreen } from "./galaxy/screen.js";
import { initialiseHeader } from "./header.js";
import { getView } from "./navigation.js";
import { run } from "./run.js";
import { createVoteScreen } from "./vote/screen.js";

const main = document.querySelector("main");
const errorBanner = document.querySelector("#error");
const renderHeader = initialiseHeader(document.querySelector("#header"));
const screens = { browse: createBrowseScreen(), galaxy: createGalaxyScreen(), vote: createVoteScreen() };
const scrollPositions = new Map();
let abortController = new AbortController();
let clickedControl = null;
let scrollKey; // the view, without the parameters whose change preserves the scroll position

async function renderPage() {
  const view = getView();
  const screen = screens[view.tab === "vote" ? "vote" : view.id ? "galaxy" : "browse"];
  const previousScrollKey = scrollKey;
  scrollPositions.set(previousScrollKey, scrollY);
  scrollKey = JSON.stringify({ ...view, band: null, skyzoom: null, mapzoom: null });
  abortController.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  document.title = `${screen === screens.galaxy ? view.id : run.name} · splusdist`;
  errorBanner.hidden = true;
  renderHeader(view);
  if (!screen.element.isConnected) main.replaceChildren(screen.element);
  main.ariaBusy = true;
  try {
    // A screen may return the promise of its slow sections, which must not delay the scrolling.
    const { completion } = (await screen.renderView(view, signal)) ?? {};
    if (scrollKey !== previousScrollKey) {
      scrollTo(0, scrollPositions.get(scrollKey) ?? (view.tab === "maps" ? scrollY : 0));
    }
    await completion;
  } catch (error) {
    if (!signal.aborted) Object.assign(errorBanner, { textContent: error.message, hidden: false });
  }
  if (!signal.aborted) main.ariaBusy = false;
}

/** Ignore the second click of a double click if a redraw has put another control under the pointer. */
function filterRepeatedClick(event) {
  const control = event.target.closest("a, button");
  if (event.detail <= 1) {
    clickedControl = control;
  } else if (control !== clickedControl) {
    event.preventDefault();
    event.stopPropagation();
  }
}

history.scrollRestoration = "manual";
addEventListener("popstate", renderPage);
addEventListener("click", filterRepeatedClick, { capture: true });
renderPage();
