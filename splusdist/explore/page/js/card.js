// A galaxy in a gallery, with the buttons that make it a positive or negative example.

import { createElement } from "./dom.js";
import { formatAngle, formatFixed, formatFlagName, formatNumber, shortenId } from "./format.js";
import { createImage } from "./image.js";
import { createViewLink } from "./link.js";
import { getView, updateView } from "./navigation.js";
import { decodeFlags, getClassColour, run } from "./run.js";

/** `order` is the name of the gallery's sort key, whose value is `galaxy.value`. */
export function createCard(galaxy, order) {
  const { id, value } = galaxy;
  const thumbnail = createImage("thumbnail", id);
  return createElement(
    "li.card",
    { key: id, "data-id": id },
    createViewLink("a", { changes: { id }, title: id }, thumbnail, createCaption(galaxy)),
    order !== "mag_r" && createElement("span.value", { title: order }, formatSortValue(order, value)),
    run.embeddings &&
      createElement(
        "span.example-buttons",
        {},
        createExampleButton(id, "like"),
        order === "similarity" && createExampleButton(id, "unlike"),
      ),
  );
}

function createCaption({ id, flags, morph_class: className, mag_r: magnitude }) {
  const flagNames = decodeFlags(flags).map(formatFlagName).join(", ");
  const details = createElement(
    "span.details",
    {},
    className ? createElement("span.class", { "--colour": getClassColour(className) }, className) : null,
    flagNames ? createElement("span.flagged", { title: flagNames }, "⚑") : null,
    magnitude != null &&
      createElement("span.magnitude", {}, createElement("i", {}, "r"), " ", formatFixed(magnitude, 1)),
  );
  return createElement("span.caption", {}, createElement("span.name", {}, shortenId(id)), details);
}

function formatSortValue(order, value) {
  if (order === "separation") return formatAngle(value);
  return order === "similarity" ? formatFixed(value, 3) : formatNumber(value);
}

/** `parameter` is "like" or "unlike". */
function createExampleButton(id, parameter) {
  const label = parameter === "like" ? "More like this" : "Fewer like this";
  const isPressed = getView()[parameter].includes(id);
  const onclick = () => {
    const view = getView();
    const getOtherIds = (name) => view[name].filter((other) => other !== id && other !== view.id);
    const examples = { like: getOtherIds("like"), unlike: getOtherIds("unlike") };
    if (!isPressed) examples[parameter].push(id);
    if (view.id) examples.like.unshift(view.id);
    // A galaxy's neighbours are from the whole run, so the search that found it must not apply.
    updateView({ ...examples, ...(view.id && { id: null, band: null, q: null }) });
  };
  const attributes = { title: label, "aria-label": label, "aria-pressed": isPressed, onclick };
  return createElement(`button.${parameter}`, attributes, parameter === "like" ? "+" : "−");
}
