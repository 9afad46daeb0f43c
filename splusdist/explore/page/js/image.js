// An image of a galaxy, or a placeholder with the reason why it is unavailable.

import { buildApiUrl } from "./api.js";
import { createElement } from "./dom.js";
import { run } from "./run.js";

export const buildImageUrl = (kind, id, band) =>
  buildApiUrl(`pictures/${kind}`, { id, band, v: run.version });

/** The container gets the class `loaded` or `unavailable`, then `onSettled(isLoaded)` is called. */
export function createImage(kind, id, { band, alt = "", onSettled } = {}) {
  const src = buildImageUrl(kind, id, band);
  const onload = () => {
    container.classList.add("loaded");
    onSettled?.(true);
  };
  const onerror = async () => {
    const response = await fetch(src).catch(() => null);
    const isText = response?.headers.get("Content-Type")?.startsWith("text/");
    const reason = isText ? await response.text() : "The image failed to load: reload the page.";
    container.replaceChildren(createElement("p", { title: reason }, reason));
    container.classList.add("unavailable");
    onSettled?.(false);
  };
  const image = createElement("img", { alt, onload, onerror, draggable: "false" });
  const container = createElement("div.image", { key: src, isOpaque: true }, image);
  // `patchChildren` discards the container if it displays this image already.
  queueMicrotask(() => container.isConnected && (image.src = src));
  return container;
}
