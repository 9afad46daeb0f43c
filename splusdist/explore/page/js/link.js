// Links to other views.

import { createElement } from "./dom.js";
import { buildViewUrl, updateView } from "./navigation.js";

/**
 * Create a link that applies `changes` to the view that is current at the click, which may be newer
 * than the one rendered. `previousIds` is as in `updateView`; other options are attributes.
 */
export function createViewLink(selector, { changes, previousIds, ...attributes }, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    updateView(changes, previousIds);
  };
  return createElement(selector, { href: buildViewUrl(changes), onclick, ...attributes }, children);
}
