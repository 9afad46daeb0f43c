// The controls of one voter's pass through the selection. Actions run one at a time.

import { buildApiUrl } from "../api.js";
import { createFilterChips } from "../browse/chips.js";
import { createElement, patchChildren, setChildren } from "../dom.js";
import { buildImageUrl, createImage } from "../image.js";
import { VoteQueue, formatVote } from "./queue.js";

const JCLASS_LABELS = ["No stripping", "Weakest", "Weak", "Moderate", "Strong", "Most extreme"];
const MIN_DISPLAY_MS = 300; // before a vote on the image is accepted

export async function startVotingSession(element, { voter, view, signal, onChangeVoter }) {
  const queue = new VoteQueue(voter, view, signal);
  let actions = Promise.resolve(); // settles when all requested actions have finished
  let actionCount = 0; // running or waiting
  let isUndoBlocked = false; // from an undo until its galaxy was displayed
  let display = null; // { id, isSettled, isLoaded } of the image in the viewer

  const viewer = createElement("div.viewer");
  const imageContainer = createElement("div");
  const caption = createElement("p");
  const progress = createElement("div.progress");
  const chips = createElement("div.chips");
  const status = createElement("p.status", { role: "status" });
  const buttonsByKey = {};
  const jclassButtons = JCLASS_LABELS.map((label, jclass) =>
    createActionButton(`${jclass}`, label, () => queue.castVote({ jclass })),
  );
  const mergerButton = createActionButton("m", "Merger", () => queue.castVote({ merger: true }));
  const skipButton = createActionButton("s", "Skip", () => queue.skipGalaxy());
  const undoButton = createActionButton("u", "Undo", () => queue.canUndo && queue.undoVote());
  const retryButton = createElement("button", { onclick: () => enqueueAction(() => queue.synchronise()) }, "Retry");

  function createActionButton(key, label, action) {
    const onclick = () => {
      isUndoBlocked = key === "u";
      enqueueAction(action);
    };
    const keyLabel = createElement("kbd", {}, key.toUpperCase());
    buttonsByKey[key] = createElement("button", { onclick }, keyLabel, label);
    return buttonsByKey[key];
  }

  /** Run `action`, which returns a status message, after those requested earlier. */
  function enqueueAction(action) {
    actionCount += 1;
    updateButtons();
    actions = actions.then(async () => {
      setChildren(status, "Waiting for the server…");
      try {
        setChildren(status, await action());
      } catch (error) {
        setChildren(status, createElement("span.error", {}, error.message), queue.isStale && retryButton);
      }
      actionCount -= 1;
      if (!actionCount) renderQueue();
    });
  }

  /** Only an undo may wait for a vote in flight. A double click counts once on every button. */
  function updateButtons() {
    const isIdle = !actionCount && !queue.isStale && queue.currentId;
    for (const button of [...jclassButtons, mergerButton]) button.disabled = !(isIdle && display.isLoaded);
    skipButton.disabled = !isIdle;
    retryButton.disabled = actionCount > 0;
    if (!actionCount && display?.isSettled) isUndoBlocked = false;
    undoButton.disabled = isUndoBlocked || !(actionCount || queue.canUndo);
  }

  function displayGalaxy(id) {
    const newDisplay = (display = { id });
    const onSettled = async (isLoaded) => {
      for (const id of queue.pendingIds) createElement("img", { src: buildImageUrl("inspection", id) });
      await new Promise((resolve) => setTimeout(resolve, MIN_DISPLAY_MS));
      Object.assign(newDisplay, { isSettled: true, isLoaded });
      updateButtons();
    };
    viewer.dataset.id = id ?? "";
    setChildren(imageContainer, id ? createImage("inspection", id, { onSettled }) : createEndMessage(queue.state));
    if (!id) onSettled(false);
  }

  function renderQueue() {
    const { current, done, total } = queue.state;
    displayGalaxy(queue.currentId);
    const currentVote = current && createElement("b", {}, ` Your current vote: ${formatVote(current)}`);
    setChildren(caption, queue.currentId, currentVote);
    setChildren(
      progress,
      createElement("progress", { value: done, max: total }),
      `${done.toLocaleString("en")} of ${total.toLocaleString("en")}`,
    );
    patchChildren(chips, createFilterChips(view));
    updateButtons();
  }

  function handleKeyDown(event) {
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (event.target.matches("input") || hasModifier || event.repeat) return;
    buttonsByKey[event.key.toLowerCase()]?.click();
  }

  const changeVoterButton = createElement("button", { onclick: onChangeVoter }, "Change voter");
  const downloadUrl = buildApiUrl("votes/own", { voter });
  setChildren(chips, createFilterChips(view));
  setChildren(
    element,
    setChildren(viewer, imageContainer, caption),
    createElement(
      "aside",
      {},
      createElement("header", {}, createElement("h1", {}, voter), changeVoterButton),
      progress,
      chips,
      createElement("div.choices", { role: "group", "aria-label": "JClass" }, jclassButtons),
      createElement("div.actions", {}, mergerButton, skipButton, undoButton),
      status,
      createElement("a", { href: downloadUrl, download: true }, "Download my votes"),
    ),
  );
  addEventListener("keydown", handleKeyDown, { signal });
  updateButtons();
  await queue.advance(view.id);
  renderQueue();
}

function createEndMessage({ done, total, explanation }) {
  const remark = done < total ? "Reload the page to see those that you skipped." : "Thank you.";
  const text = total ? `You have reached the end. ${remark}` : `The selection is empty. ${explanation}`;
  return createElement("div.finished", {}, text);
}
