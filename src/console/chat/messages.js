// Reading messages. Nothing here draws or fetches.

/** @import { Message, ToolCall } from "../api/types.js" */

import { excerpt, spellOutInvisible } from "../ui/format.js";

/** A message, with the results of its calls. @typedef {{ message: Message, results: Message[] }} Turn */

/** @param {Message["content"]} content */
export function textOf(content) {
  if (typeof content === "string") return content;
  return content
    .map((block) => (typeof block === "string" ? block : block?.type === "text" ? block.text : ""))
    .join("");
}

/**
 * What to call a message that neither the user nor the model wrote. The harness sends some in the user's role.
 *
 * @param {Message} message
 */
export function asideOf({ type, content, additional_kwargs }) {
  if (type === "system") return "System message";
  if (type !== "human") return undefined;
  if (additional_kwargs?.pinned_skill) return "Skill";
  const text = textOf(content);
  if (!text.startsWith("[Not from the user]")) return undefined;
  const [, tool, status] = /^<call id="[^"]*" tool="([^"]*)" status="(\w+)">/m.exec(text) ?? [];
  if (!additional_kwargs?.kept_call_id || !tool) return "Automatic notice";
  return `Automatic notice: ${status === "error" ? "an error from" : "the result of"} ${tool}`;
}

/** @param {Message} message */
export const callsOf = (message) => [...(message.tool_calls ?? []), ...(message.invalid_tool_calls ?? [])];

/**
 * Puts each result with the reply that asked for it. A turn that is as it was in `before` stays the same object, so
 * that it is not drawn again.
 *
 * @param {Message[]} messages
 * @param {Turn[]} before
 */
export function toTurns(messages, before) {
  /** @type {Turn[]} */
  const turns = [];
  for (const message of messages) {
    const asked = message.type === "tool" && turns.findLast((turn) => turn.message.type === "ai");
    if (asked && callsOf(asked.message).some((call) => call.id === message.tool_call_id)) asked.results.push(message);
    else turns.push({ message, results: [] });
  }
  const known = new Map(before.map((turn) => [turn.message, turn]));
  return turns.map((turn) => {
    const old = known.get(turn.message);
    return old?.results.length === turn.results.length && old.results.every((it, at) => it === turn.results[at])
      ? old
      : turn;
  });
}

/**
 * The messages on screen, with the newest page in place of their end. Older ones stay if the page joins on to them.
 *
 * @param {Message[]} shown
 * @param {Message[]} page
 */
export function withNewest(shown, page) {
  const joint = shown.findIndex((message) => message.id === page[0]?.id);
  const known = new Map(shown.map((message) => [message.id, message]));
  const newest = page.map((message) => {
    const old = known.get(message.id);
    return old && JSON.stringify(old) === JSON.stringify(message) ? old : message;
  });
  return [...shown.slice(0, Math.max(joint, 0)), ...newest];
}

/** @param {any} value An integer too large for a JavaScript number is parsed as raw JSON. */
const digitsIfRaw = (value) => value?.rawJSON ?? value;

/**
 * A few words that tell one call from another of the same tool.
 *
 * @param {ToolCall["args"]} args
 */
export function gistOf(args) {
  if (typeof args === "string") return excerpt(args, 120);
  if (Array.isArray(args.todos))
    return `${args.todos.filter((todo) => todo?.status === "completed").length} of ${args.todos.length} done`;
  const telling = args.file_path ?? args.command ?? args.description ?? args.code;
  const simple = Object.values(args)
    .map(digitsIfRaw)
    .filter((value) => typeof value === "string" || typeof value === "number");
  return spellOutInvisible(excerpt(typeof telling === "string" ? telling : simple.join(" · "), 120));
}

/** A version 4 UUID. `crypto.randomUUID` is missing on pages that are not served over HTTPS. */
export function newId() {
  const digit = () => crypto.getRandomValues(new Uint8Array(1))[0] % 16;
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replaceAll("x", () => digit().toString(16));
}

/** @param {string} path */
export const nameOf = (path) => path.split("/").findLast(Boolean) ?? "";
