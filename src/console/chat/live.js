// What a thread's stream shows ahead of its stored state: replies being written, subagents at work, and output.

/** @import { EventData, Message, ThreadEvent } from "../api/types.js" */

import { Store } from "../ui/store.js";

/**
 * @typedef {object} Lane What one agent has done in this run.
 * @property {string} [call] The call that a subagent or a program works for.
 * @property {Message[]} finished
 * @property {Message} [draft]
 * @property {Retry} [retry]
 * @property {string} [printed] By its workflow.
 */

/** @typedef {{ error: string, at: number }} Retry Why a model call failed, and when it is made again. */

const MAIN = "";

/** The main agent's replies only bridge the moment until the stored ones have loaded. */
const BRIDGED_REPLIES = 3;
const LANE_MESSAGES = 200;
const OUTPUT_CHARACTERS = 20_000;

export class Live {
  /** Changes at most once a frame, however fast tokens come. */
  frames = new Store({});
  /** @type {Map<string, Lane>} */
  #lanes = new Map();
  /** The end of what each command has printed, by its call. @type {Map<string, string>} */
  #outputs = new Map();
  #due = false;

  get main() {
    return this.#lane(MAIN);
  }

  /** @param {string} call */
  laneOf(call) {
    return [...this.#lanes.values()].findLast((lane) => lane.call === call);
  }

  /** For an agent that is a workflow, and so has no other lane directly below it. */
  get workflow() {
    return [...this.#lanes].findLast(([name]) => name !== MAIN && !name.includes("|"))?.[1];
  }

  /** @param {string} call */
  outputOf(call) {
    return this.#outputs.get(call);
  }

  clear() {
    this.#lanes.clear();
    this.#outputs.clear();
    this.#publish();
  }

  /**
   * Forgets replies of the main agent, once the stored state has been read after them.
   *
   * @param {Message[]} replies
   */
  release(replies) {
    this.main.finished = this.main.finished.filter((reply) => !replies.includes(reply));
    this.#publish();
  }

  /** @param {ThreadEvent} event */
  add({ method, params: { timestamp, namespace, data } }) {
    const name = namespace.join("|");
    if (method === "lifecycle" && data.event === "running") this.clear();
    const lane = this.#lane(name);
    /** @param {Message[]} messages */
    const finish = (messages) => {
      const others = lane.finished.filter((old) => !messages.some((message) => message.id === old.id));
      lane.finished = [...others, ...messages].slice(name === MAIN ? -BRIDGED_REPLIES : -LANE_MESSAGES);
      if (messages.some((message) => message.id === lane.draft?.id)) lane.draft = undefined;
    };
    if (method !== "custom") lane.retry = undefined;
    if (method === "custom") {
      this.#print(lane, data.payload);
    } else if (method === "retries") {
      // The server's time is the right one in a replay, unless its clock is ahead of this one.
      lane.retry = { error: data.error ?? "", at: Math.min(timestamp, Date.now()) + 1000 * (data.retry_in ?? 0) };
      lane.draft = undefined;
    } else if (method === "messages") {
      lane.draft = written(lane.draft, data);
    } else if (method === "updates") {
      finish((data.values?.messages ?? []).filter((message) => name !== MAIN || message.type === "ai"));
    } else if (data.cause) {
      lane.call = data.cause.tool_call_id;
    } else {
      // The run or the subagent has stopped, and with it every reply below.
      if (name === MAIN && lane.draft) finish([lane.draft]);
      for (const [below, stopped] of this.#lanes) {
        if (below.startsWith(name)) Object.assign(stopped, { draft: undefined, retry: undefined });
      }
    }
    this.#publish();
  }

  /**
   * @param {Lane} lane
   * @param {EventData["payload"]} payload
   */
  #print(lane, payload) {
    /** @param {string | undefined} before */
    const after = (before) => `${before ?? ""}${payload.text}`.slice(-OUTPUT_CHARACTERS);
    if (payload?.type === "program_output") lane.printed = after(lane.printed);
    if (payload?.type === "command_output")
      this.#outputs.set(payload.tool_call_id, after(this.outputOf(payload.tool_call_id)));
  }

  /** @param {string} name */
  #lane(name) {
    const lane = this.#lanes.get(name) ?? { finished: [] };
    this.#lanes.set(name, lane);
    return lane;
  }

  #publish() {
    if (this.#due) return;
    this.#due = true;
    requestAnimationFrame(() => {
      this.#due = false;
      this.frames.set({});
    });
  }
}

/**
 * A reply after one more event of the `messages` channel. A start replaces a reply that was given up for a retry.
 *
 * @param {Message | undefined} draft
 * @param {EventData} data
 * @returns {Message | undefined}
 */
function written(draft, { event, id, content, delta }) {
  if (event === "message-start" && id) return { id, type: "ai", content: "", tool_calls: [] };
  if (!draft) return undefined;
  const calls = draft.tool_calls ?? [];
  if (content?.type === "tool_call_chunk") return { ...draft, tool_calls: [...calls, { ...content, args: "" }] };
  const { text, reasoning, fields } = delta ?? {};
  if (text) return { ...draft, content: draft.content + text };
  if (fields) return { ...draft, tool_calls: calls.map((call) => (call.id === fields.id ? fields : call)) };
  if (!reasoning) return draft;
  return {
    ...draft,
    additional_kwargs: { reasoning_content: (draft.additional_kwargs?.reasoning_content ?? "") + reasoning },
  };
}

/**
 * Stored messages, then whatever a lane has that they lack.
 *
 * @param {Message[]} stored
 * @param {Lane | undefined} lane
 */
export function withLane(stored, lane) {
  const known = new Set(stored.map((message) => message.id));
  const live = [...(lane?.finished ?? []), ...(lane?.draft ? [lane.draft] : [])];
  return [...stored, ...live.filter((message) => !known.has(message.id))];
}
