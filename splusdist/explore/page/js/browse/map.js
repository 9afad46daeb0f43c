// A map on which a drag selects galaxies, and a click opens one.

import { getJson } from "../api.js";
import { createElement, patchChildren, setChildren } from "../dom.js";
import { buildImageUrl } from "../image.js";
import { createViewLink } from "../link.js";
import { updateView } from "../navigation.js";
import { run } from "../run.js";
import { drawMap } from "./draw.js";
import { Viewport } from "./viewport.js";

const MIN_DRAG_PX = 6;

/** `plane` is "sky" or "map", and also names the URL parameter of the selected rectangle. */
export function createMap(plane, title) {
  const zoomParameter = `${plane}zoom`;
  const canvas = createElement("canvas", { role: "img" });
  const actions = createElement("span");
  const message = createElement("p.hint");
  const element = createElement(
    "figure.map",
    { "data-plane": plane },
    createElement("figcaption", {}, createElement("h2", {}, title), actions),
    createElement("div", {}, canvas, message),
  );
  // The server's response (see MapBuilder.build_map), and dragLimits, selectedLimits, highlightedId.
  const mapState = { plane, tiles: [] };
  let dragStart = null;
  let animationFrameId = null;

  const createViewport = () => new Viewport(canvas, mapState);
  const getPixel = (event) => [event.offsetX, event.offsetY];
  const isDragging = (event) =>
    dragStart && Math.hypot(event.offsetX - dragStart[0], event.offsetY - dragStart[1]) > MIN_DRAG_PX;
  const getDragLimits = (event) => createViewport().getLimits(dragStart, getPixel(event));

  canvas.ariaLabel = `${title}: drag to select galaxies`;
  canvas.onpointerdown = (event) => {
    dragStart = mapState.cells && event.button === 0 ? getPixel(event) : null;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!mapState.cells) return;
    mapState.dragLimits = isDragging(event) ? getDragLimits(event) : null;
    mapState.highlightedId = createViewport().findGalaxy(getPixel(event));
    canvas.title = mapState.highlightedId ?? "";
    scheduleRedraw();
  };
  canvas.onpointerup = (event) => {
    const id = dragStart && createViewport().findGalaxy(getPixel(event));
    if (isDragging(event)) updateView({ [plane]: getDragLimits(event).join(",") });
    else if (id) updateView({ id });
    resetPointer();
  };
  canvas.onpointercancel = canvas.onpointerleave = resetPointer;
  new ResizeObserver(scheduleRedraw).observe(canvas);

  function scheduleRedraw() {
    cancelAnimationFrame(animationFrameId);
    animationFrameId = requestAnimationFrame(
      () => mapState.cells && drawMap(canvas, createViewport(), mapState),
    );
  }

  function resetPointer() {
    dragStart = mapState.dragLimits = mapState.highlightedId = null;
    scheduleRedraw();
  }

  function loadTile([id, cell]) {
    const image = createElement("img", { src: buildImageUrl("thumbnail", id), onload: scheduleRedraw });
    return { id, cell, image };
  }

  function renderActions(view) {
    const [rectangle, zoom] = [view[plane], view[zoomParameter]];
    const createLink = (text, changes) => createViewLink("a", { changes, key: text }, text);
    const links = [
      rectangle && rectangle !== zoom && createLink("Zoom in", { [zoomParameter]: rectangle }),
      zoom && createLink("Zoom out", { [zoomParameter]: null }),
      rectangle && createLink("Clear", { [plane]: null }),
    ].filter(Boolean);
    patchChildren(actions, links.length ? links : createElement("span.hint", {}, "drag to select"));
  }

  async function renderView(view, pageParameters, signal) {
    if (plane === "map" && !run.embeddings) return setChildren(message, "This run has no embeddings.");
    renderActions(view);
    if (!element.offsetParent) return; // hidden on a narrow screen
    if (!mapState.cells) setChildren(message, "Computing the map…");
    element.ariaBusy = true;
    try {
      const parameters = { ...pageParameters, zoom: view[zoomParameter] };
      let response = null; // the server returns null until the embeddings are projected
      while (!response) response = await getJson(`maps/${plane}`, parameters, signal);
      Object.assign(mapState, response);
    } catch (error) {
      if (signal.aborted) return;
      element.ariaBusy = false;
      return setChildren(message, error.message);
    }
    mapState.tiles = view.tab === "maps" ? mapState.tiles.map(loadTile) : [];
    mapState.selectedLimits = view[plane]?.split(",").map(Number);
    element.ariaBusy = false;
    setChildren(message);
    scheduleRedraw();
  }

  function highlightGalaxy(id) {
    mapState.highlightedId = id;
    scheduleRedraw();
  }

  return { element, renderView, highlightGalaxy };
}
