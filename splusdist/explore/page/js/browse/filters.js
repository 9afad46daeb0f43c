// The filter controls. Each generates a condition that could also have been typed.

import { createElement, patchChildren } from "../dom.js";
import { formatFlagName } from "../format.js";
import { createViewInput } from "../input.js";
import { getView, updateView } from "../navigation.js";
import { MAJORITY_FRACTION, features, getClassColour, hasColumn, run } from "../run.js";
import { createExpressionInput } from "./expression.js";

/** Each control is `{ element, renderView }`. */
export function createFilters() {
  const hasFeatures = features.length > 0 || run.votes.length > 0;
  const rows = [
    run.classes.length > 0 && ["Class", createClassButtons()],
    hasFeatures && ["Feature", createSelect("Feature", listFeatureOptions())],
    hasColumn("t_type") && ["T type", createRange("t_type", "Earliest", "Latest")],
    [[createElement("i", {}, "r"), " mag"], createRange("mag_r", "Brightest", "Faintest", "decimal")],
    ["Flags", createSelect("Flags", listFlagOptions())],
    ["Where", createConditionInput()],
  ].filter(Boolean);
  const createRow = ([label, control]) =>
    createElement("div.filter", {}, createElement("span", {}, label), control.element);
  return {
    element: createElement("section.filters", { "aria-label": "Filters" }, rows.map(createRow)),
    renderView: (view) => rows.forEach(([, control]) => control.renderView(view)),
  };
}

/** Return the changes of the view that replace the conditions for which `isReplaced` is true. */
const replaceCondition = (isReplaced, condition) => ({
  where: [...getView().where.filter((text) => !isReplaced(text)), condition],
});

const createConditionInput = () =>
  createExpressionInput("condition", {
    label: "Condition",
    placeholder: "mag_g - mag_r > 0.7",
    getChanges: (condition) => replaceCondition((text) => text === condition, condition),
  });

function createClassButtons() {
  const element = createElement("div.segments", { role: "group", "aria-label": "Class" });
  const conditions = run.classes.map((name) => `morph_class = '${name.replaceAll("'", "''")}'`);
  const isClassCondition = (text) => conditions.includes(text);
  function renderView({ where }) {
    const createButton = (condition, label) => {
      const onclick = () => updateView(replaceCondition(isClassCondition, condition));
      return createElement("button", { "aria-pressed": where.find(isClassCondition) === condition, onclick }, label);
    };
    const createClassButton = (name, index) =>
      createButton(conditions[index], createElement("span.class", { "--colour": getClassColour(name) }, name));
    patchChildren(element, createButton(undefined, "All"), run.classes.map(createClassButton));
  }
  return { element, renderView };
}

/** The `inputmode` "decimal" selects a phone's numeric keyboard, which may have no minus sign. */
function createRange(column, minLabel, maxLabel, inputmode) {
  const min = createLimitInput(`${column} >=`, minLabel, inputmode);
  const max = createLimitInput(`${column} <=`, maxLabel, inputmode);
  return {
    element: createElement("div.range", {}, min.element, "to", max.element),
    renderView: () => [min, max].forEach((limit) => limit.renderView()),
  };
}

/** `comparison` is a column and an operator, to which the input appends a number. */
function createLimitInput(comparison, label, inputmode) {
  const pattern = new RegExp(String.raw`^${comparison} (-?(?:\d+\.?\d*|\.\d+))$`);
  const isLimit = (text) => pattern.test(text);
  const getChanges = (text) => {
    const condition = text && `${comparison} ${text.replace(",", ".").replace("−", "-")}`;
    if (text && !isLimit(condition)) throw new Error(`“${text}” is not a number.`);
    return replaceCondition(isLimit, condition);
  };
  const getText = ({ where }) => where.find(isLimit)?.match(pattern)[1] ?? "";
  const attributes = { inputmode, "aria-label": label, placeholder: label.toLowerCase() };
  return createViewInput("limit", attributes, { getText, getChanges });
}

/** The value of each of `options`, which may be in groups, is a condition. */
function createSelect(label, options) {
  const isOption = (text) => [...element.options].some(({ value }) => value === text);
  const onchange = () => updateView(replaceCondition(isOption, element.value));
  const element = createElement("select", { "aria-label": label, onchange }, createOption("", "Any"), options);
  return { element, renderView: ({ where }) => (element.value = where.find(isOption) ?? "") };
}

const createOption = (value, text, title) => createElement("option", { value, title }, text);

/** Each entry is the arguments of `createOption`. A closed list shows only the option's own text. */
const createOptionGroup = (label, entries) =>
  entries.length > 0 &&
  createElement(
    "optgroup",
    { label },
    entries.map(([condition, text, title]) => createOption(condition, `${label}: ${text}`, title)),
  );

function listFlagOptions() {
  const listEntries = (prefix) => run.flags.map((flag) => [prefix + flag.name, formatFlagName(flag), flag.description]);
  return [
    createOption("flags = 0", "Clean"),
    createOption("flags > 0", "Flagged"),
    createOptionGroup("Without", listEntries("not flags & ")),
    createOptionGroup("With", listEntries("flags & ")),
  ];
}

function listFeatureOptions() {
  const listEntries = (operator) =>
    features.map(({ name, label, description }) => [`${name} ${operator} ${MAJORITY_FRACTION}`, label, description]);
  const createVoteEntry = ({ column, question, answer }) => [
    `${column} > ${MAJORITY_FRACTION}`,
    `${question}, ${answer}`,
  ];
  return [
    createOptionGroup("Likely", listEntries(">")),
    createOptionGroup("Unlikely", listEntries("<=")),
    createOptionGroup("Majority", run.votes.map(createVoteEntry)),
  ];
}
