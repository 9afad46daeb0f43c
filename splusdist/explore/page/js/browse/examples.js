// The positive and negative examples by which the galaxies are ranked.

import { createElement } from "../dom.js";
import { createImage } from "../image.js";
import { createViewLink } from "../link.js";

export function createExamplesPanel(view) {
  if (!view.like.length && !view.unlike.length) return null;
  const createGroup = (parameter, label, hint) => {
    const ids = view[parameter];
    const createRemovalLink = (id) => {
      const changes = { [parameter]: ids.filter((other) => other !== id) };
      const title = `Remove ${id}`;
      const options = { changes, key: id, title, "aria-label": title };
      return createViewLink("a.example", options, createImage("thumbnail", id));
    };
    const content = ids.length ? ids.map(createRemovalLink) : createElement("span.hint", {}, hint);
    return createElement(`div.${parameter}`, {}, createElement("h2", {}, label), content);
  };
  return createElement(
    "section.examples",
    {},
    createGroup("like", "More like", "Press + on a galaxy to rank the run"),
    createGroup("unlike", "Less like", "Press − on an irrelevant result"),
    createViewLink("a.button", { changes: { like: null, unlike: null } }, "Clear"),
  );
}
