// A text input that is bound to the view: its text is being edited, applied, or marked as rejected.

import { getJson } from "./api.js";
import { createElement, createForm, setChildren } from "./dom.js";
import { getSelectionParameters, getView, updateView } from "./navigation.js";

const pendingSubmissions = new Set();

/** Wait until the text of each submitted input is applied or rejected. */
export const waitForSubmissions = () => Promise.all(pendingSubmissions);

/**
 * Create a form with one input. Enter or a loss of focus submits the text, and Escape reverts it.
 *
 * `getText(view)` returns the text for a view, and `getChanges(text)` returns the changes of the
 * view or throws an error. With `needsValidation`, they apply only if the server accepts them.
 */
export function createViewInput(className, attributes, { getText = () => "", getChanges, needsValidation }) {
  let state = "applied"; // or "edited", "submitted" or "rejected"
  const errorMessage = createElement("p.error", { role: "alert" });
  const input = createElement("input", {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
    oninput: () => setState("edited"),
    onkeydown: ({ key }) => key === "Escape" && showAppliedText(),
    onblur: handleBlur,
  });

  function setState(newState, message) {
    state = newState;
    input.ariaInvalid = state === "rejected";
    setChildren(errorMessage, message);
  }

  function showAppliedText() {
    setState("applied");
    input.value = getText(getView());
  }

  function handleBlur() {
    // An input stays the active element when the whole window loses focus.
    if (state !== "edited" || document.activeElement === input) return;
    if (input.value.trim() === getText(getView())) showAppliedText();
    else submitText();
  }

  async function applyText() {
    const text = input.value;
    const isCurrent = () => state === "submitted" && input.value === text;
    setState("submitted");
    try {
      if (needsValidation) {
        await getJson("galaxies", getSelectionParameters({ ...getView(), ...getChanges(text.trim()) }));
      }
      const changes = getChanges(text.trim()); // the view may have changed during the validation
      if (isCurrent()) setState("applied");
      updateView(changes);
    } catch (error) {
      if (isCurrent()) setState("rejected", `Not applied. ${error.message}`);
    }
  }

  function submitText() {
    if (state === "submitted") return;
    const submission = applyText().finally(() => pendingSubmissions.delete(submission));
    pendingSubmissions.add(submission);
  }

  function renderView() {
    if (state === "applied" || (state === "rejected" && document.activeElement !== input)) showAppliedText();
  }

  return { element: createForm(className, submitText, input, errorMessage), input, submitText, renderView };
}
