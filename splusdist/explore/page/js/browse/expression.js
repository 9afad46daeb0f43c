// An input for an expression, with autocompletion of column and flag names.

import { createElement, setChildren } from "../dom.js";
import { createViewInput } from "../input.js";
import { columns, run } from "../run.js";

const IDENTIFIERS = [...columns, ...run.flags];
const MAX_SUGGESTIONS = 30;

/** `getChanges` is as in `createViewInput`. An empty input lists `defaultSuggestions`. */
export function createExpressionInput(name, { label, placeholder, getChanges, defaultSuggestions = [] }) {
  const suggestionList = createElement("datalist", { id: `${name}-suggestions` });
  const attributes = { list: suggestionList.id, "aria-label": label, placeholder };
  const control = createViewInput(name, attributes, { getChanges, needsValidation: true });

  function updateSuggestions() {
    const [, prefix, lastToken] = control.input.value.match(/^(.*?)([A-Za-z_]\w*|)$/);
    const matches = IDENTIFIERS.filter(({ name }) => name.toLowerCase().startsWith(lastToken.toLowerCase()));
    const suggestions = lastToken ? matches.slice(0, MAX_SUGGESTIONS) : prefix ? [] : defaultSuggestions;
    const createOption = ({ name, description }) =>
      createElement("option", { value: prefix + name }, description);
    setChildren(suggestionList, suggestions.map(createOption));
  }

  for (const type of ["focus", "input"]) control.input.addEventListener(type, updateSuggestions);
  control.element.append(suggestionList);
  return control;
}
