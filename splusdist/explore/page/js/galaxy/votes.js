// The predicted answers to Galaxy Zoo 2's questions.

import { createElement } from "../dom.js";
import { run } from "../run.js";
import { createFractionBar } from "./classification.js";

const MIN_QUESTION_WEIGHT = 0.2; // the fraction of volunteers below which a question is dimmed

export function createVoteFractions(row) {
  if (run.votes.every(({ column }) => row[column] == null)) {
    return createElement("p.hint", {}, "The model predicts no votes for this galaxy: it is outside their limits.");
  }
  const createQuestion = ([question, votes]) => {
    const fractions = votes.map(({ column }) => row[column] ?? 0);
    const isRelevant = fractions.reduce((sum, fraction) => sum + fraction) >= MIN_QUESTION_WEIGHT;
    const createBar = ({ column, answer }, index) => {
      const isSelected = isRelevant && fractions[index] === Math.max(...fractions);
      return createFractionBar(row, column, answer, { isSelected, decimals: 2 });
    };
    const title = createElement("h3", {}, question);
    return createElement(isRelevant ? "div" : "div.rarely-asked", {}, title, votes.map(createBar));
  };
  const hint = "Each value is the predicted fraction of all volunteers who reach the question and give the answer.";
  return [
    createElement("div.questions", {}, [...Map.groupBy(run.votes, ({ question }) => question)].map(createQuestion)),
    createElement("p.hint", {}, hint),
  ];
}
