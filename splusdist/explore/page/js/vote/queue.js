// One voter's position in the selection, and the operations that change it.

import { getJson, postJson } from "../api.js";
import { shortenId } from "../format.js";
import { getSelectionParameters, removeViewParameter } from "../navigation.js";
import { run } from "../run.js";

const PREFETCH_COUNT = 3; // images

export const formatVote = ({ jclass, merger }) => (merger ? "merger" : `JClass ${jclass}`);

/**
 * Each operation returns a status message or throws an error, and must finish before the next
 * starts. A failed request may have been executed, so its outcome is read from the server.
 */
export class VoteQueue {
  state = null; // the server's last response (see VoteResolver.build_queue)
  currentId = null;
  pendingIds = [];
  isStale = false; // whether `state` may predate the last operation
  #voter;
  #view;
  #signal;
  #skippedIds = new Set();
  #operation = null; // the last one, until it has succeeded

  constructor(voter, view, signal) {
    [this.#voter, this.#view, this.#signal] = [voter, view, signal];
  }

  get canUndo() {
    return Boolean(this.#operation?.isVote || (this.state?.last && !this.isStale));
  }

  /** Move to the galaxy `id` or, without one, to the first that has no vote and was not skipped. */
  async advance(id) {
    await this.#readState(id);
    this.currentId = this.state.id || this.pendingIds[0];
  }

  castVote(classification) {
    const [id, lastNumber] = [this.currentId, this.state.last?.number ?? 0];
    return this.#execute({
      isVote: true,
      send: () => postJson("votes", { voter: this.#voter, id, version: run.version, ...classification }),
      isApplied: ({ current }) =>
        current?.number > lastNumber && formatVote(current) === formatVote(classification),
      success: `Saved: ${formatVote(classification)} for ${shortenId(id)}`,
      failure: "Not saved.",
    });
  }

  async undoVote() {
    // After a failed vote, the user means that vote and not the one before it.
    if (this.#operation?.isVote && !(await this.#confirmOperation())) {
      this.#operation = null;
      return "Nothing was undone: the last vote was not saved.";
    }
    const vote = this.state.last;
    return this.#execute({
      send: () => postJson("votes/undo", { voter: this.#voter, number: vote.number }),
      isApplied: ({ last }) => (last?.number ?? 0) < vote.number,
      success: `Undone: ${formatVote(vote)} for ${shortenId(vote.id)}`,
      failure: "Not undone.",
      nextId: vote.id,
    });
  }

  skipGalaxy() {
    this.#skippedIds.add(this.currentId);
    return this.#execute({ send: () => {}, success: `Skipped ${shortenId(this.currentId)}` });
  }

  /** Read the outcome of the last operation, and advance if it succeeded. */
  async synchronise() {
    const { success, failure, error } = this.#operation;
    if (await this.#confirmOperation()) return success;
    throw new Error(`${failure} ${error.message}`);
  }

  async #execute(operation) {
    removeViewParameter("id"); // or a reload would present that galaxy again, and replace its vote
    this.#operation = operation;
    this.isStale = true;
    try {
      await operation.send();
    } catch (error) {
      operation.error = error;
    }
    return this.synchronise();
  }

  async #confirmOperation() {
    const operation = this.#operation;
    try {
      if (operation.error) {
        await this.#readState(this.currentId);
        if (!operation.isApplied(this.state)) return false;
        operation.error = null;
      }
      await this.advance(operation.nextId);
    } catch (error) {
      const outcome = operation.error ? "It is unknown whether the change was saved" : operation.success;
      throw new Error(`${outcome}. ${error.message}`);
    }
    this.#operation = null;
    return true;
  }

  async #readState(id) {
    const length = this.#skippedIds.size + PREFETCH_COUNT;
    const parameters = { ...getSelectionParameters(this.#view), voter: this.#voter, length, id };
    this.isStale = true;
    this.state = await getJson("votes/queue", parameters, this.#signal);
    this.isStale = false;
    this.pendingIds = this.state.pending.filter((pendingId) => !this.#skippedIds.has(pendingId));
  }
}
