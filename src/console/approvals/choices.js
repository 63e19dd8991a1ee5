// What an approver has chosen so far, and the decision that it comes to.

/** @import { ActionRequest, Decision, DecisionType } from "../api/types.js" */

import { parseJson, prettyJson } from "../api/json.js";
import { humanize } from "../ui/format.js";

/**
 * @typedef {object} Choice
 * @property {DecisionType} type
 * @property {Record<string, string>} edits The text of each argument that was changed.
 * @property {string} message
 * @property {boolean} forThread
 */

/**
 * @param {DecisionType} type
 * @returns {Choice}
 */
export const choiceOf = (type) => ({ type, edits: {}, message: "", forThread: false });

/**
 * An argument as it is edited: text as it is, and anything else as JSON.
 *
 * @param {unknown} value
 */
export const editable = (value) => (typeof value === "string" ? value : prettyJson(value));

/**
 * All that was typed for these choices.
 *
 * @param {Choice[]} choices
 */
export const typedIn = (choices) =>
  choices
    .flatMap(({ message, edits }) => [
      ...Object.entries(edits).map(([name, text]) => `${humanize(name)}: ${text}`),
      message,
    ])
    .filter(Boolean)
    .join("\n\n");

/**
 * @param {ActionRequest} request
 * @param {Choice["edits"]} edits
 */
function editedArguments({ args }, edits) {
  const changed = Object.entries(edits).map(([name, text]) => {
    try {
      return [name, typeof args[name] === "string" ? text : parseJson(text)];
    } catch {
      throw new Error(`${humanize(name)} must be ${typeof args[name] === "number" ? "a number" : "valid JSON"}.`);
    }
  });
  return { ...args, ...Object.fromEntries(changed) };
}

/**
 * Fails, in words for the approver, if the choice is not complete.
 *
 * @param {ActionRequest} request
 * @param {Choice} choice
 * @returns {Decision}
 */
export function toDecision(request, { type, edits, message, forThread }) {
  switch (type) {
    case "approve":
      return forThread ? { type, for_thread: true } : { type };
    case "edit":
      return { type, edited_action: { name: request.name, args: editedArguments(request, edits) } };
    case "reject":
      return message.trim() ? { type, message } : { type };
    case "respond":
      if (!message.trim()) throw new Error("Write the answer that the agent should get.");
      return { type, message };
  }
}
