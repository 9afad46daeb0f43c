// Elements are constructed, never parsed from HTML, so that ids and names cannot inject markup.

const creationArguments = new WeakMap(); // element → { selector, attributes }

/**
 * Create an HTML element. `selector` is a tag name followed by any classes, as in "a.button".
 * Two attributes are for `patchChildren`: `key` identifies the element among its siblings, and
 * `isOpaque` marks one that updates its own content.
 */
export function createElement(selector, attributes = {}, ...children) {
  return initialiseElement(document.createElement(selector.split(".")[0]), selector, attributes, children);
}

export function createSvgElement(selector, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", selector.split(".")[0]);
  return initialiseElement(element, selector, attributes, children);
}

/** Replace the element's children. Nested arrays are flattened; false and null are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...convertToNodes(children));
  return element;
}

/**
 * Like `setChildren`, but update in place each descendant whose selector and key are unchanged.
 * A replaced element would lose its focus, its open state and a click in progress. The caller must
 * keep no reference to `children`, which may be discarded.
 */
export function patchChildren(element, ...children) {
  const unmatchedNodes = new Set(element.childNodes);
  const nodes = convertToNodes(children).map((newNode) => {
    const oldNode = unmatchedNodes.values().find((node) => hasSameIdentity(node, newNode));
    unmatchedNodes.delete(oldNode);
    return oldNode ? patchNode(oldNode, newNode) : newNode;
  });
  for (const node of unmatchedNodes) node.remove();
  nodes.forEach((node, index) => {
    if (element.childNodes[index] !== node) element.insertBefore(node, element.childNodes[index] ?? null);
  });
}

export function createForm(className, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return createElement(`form.${className}`, { onsubmit }, children);
}

function convertToNodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== false && child != null && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(child)));
}

function hasSameIdentity(...nodes) {
  const [first, second] = nodes.map((node) => creationArguments.get(node)); // undefined for text
  return first?.selector === second?.selector && first?.attributes.key === second?.attributes.key;
}

function patchNode(oldNode, newNode) {
  if (oldNode instanceof Text) {
    if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    return oldNode;
  }
  const { selector, attributes } = creationArguments.get(newNode);
  if (attributes.isOpaque) return oldNode;
  const oldNames = Object.keys(creationArguments.get(oldNode).attributes);
  setAttributes(oldNode, { ...Object.fromEntries(oldNames.map((name) => [name, null])), ...attributes });
  creationArguments.set(oldNode, { selector, attributes });
  patchChildren(oldNode, [...newNode.childNodes]);
  return oldNode;
}

function initialiseElement(element, selector, attributes, children) {
  creationArguments.set(element, { selector, attributes });
  element.classList.add(...selector.split(".").slice(1));
  setAttributes(element, attributes);
  return setChildren(element, children);
}

function setAttributes(element, { key, isOpaque, ...attributes }) {
  for (const [name, value] of Object.entries(attributes)) {
    // The result is discarded: a handler that returned false would cancel its event.
    if (name.startsWith("on")) element[name] = value && ((event) => void value(event));
    else if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}
