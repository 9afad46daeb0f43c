// The voting screen: prompts for the voter's name, then shows the selection one galaxy at a time.

import { createFilterChips } from "../browse/chips.js";
import { createElement, createForm, setChildren } from "../dom.js";
import { refreshView } from "../navigation.js";
import { startVotingSession } from "./session.js";

const INSTRUCTIONS =
  "You will see the gallery’s galaxies one by one. Rate the one at the centre for signs of " +
  "ram-pressure stripping, from JClass 0 (none) to 5 (the most extreme), or mark it as a merger.";

export function createVoteScreen() {
  const element = createElement("div.vote");

  // The name is stored per tab, not in the URL: a shared link must not vote as its sender.
  async function renderView(view, signal) {
    const voter = sessionStorage.getItem("voter");
    if (voter) return startVotingSession(element, { voter, view, signal, onChangeVoter: clearVoter });
    const nameInput = createElement("input", {
      "aria-label": "Your name",
      placeholder: "Your name",
      maxlength: 80,
    });
    nameInput.value = localStorage.getItem("voter") ?? "";
    const startButton = createElement("button.primary", {}, "Start");
    setChildren(
      element,
      createElement(
        "section.panel.welcome",
        {},
        createElement("h1", {}, "Jellyfish inspection"),
        createElement("p", {}, INSTRUCTIONS),
        createElement("div.chips", {}, createFilterChips(view)),
        createForm("name", () => setVoter(nameInput.value.trim()), nameInput, startButton),
        createElement("p.hint", {}, "Use the same name to resume later. You see no one else’s votes."),
      ),
    );
    nameInput.focus();
    nameInput.select();
  }

  return { element, renderView };
}

function setVoter(name) {
  if (!name) return;
  for (const storage of [sessionStorage, localStorage]) storage.setItem("voter", name);
  refreshView();
}

function clearVoter() {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem("voter");
  refreshView();
}
