// The conversation up to an approval: what the user asked for, and the last steps.

/** @import { Approval, Message } from "../api/types.js" */

import { useMemo, useState } from "preact/hooks";
import { listChanges, listMessages, listThreadApprovals } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { Conversation, ShownConversation } from "../chat/conversation.js";
import { asideOf, callsOf } from "../chat/messages.js";
import { Transcript } from "../chat/transcript.js";
import { Button } from "../ui/controls.js";
import { plural } from "../ui/format.js";
import { useResource, useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Section } from "../ui/page.js";
import { whenLoaded } from "../ui/states.js";
import { ThreadApprovals } from "./rulings.js";

const LAST_MESSAGES = 12;
const PAGE = 100;
const POLL_MS = 10_000;

/** How far back the user's request is looked for. */
const MOST_MESSAGES = 1000;

/** @param {Message} message */
const isRequest = (message) => message.type === "human" && !asideOf(message);

/**
 * The last messages up to the pause. A thread that has gone on since is cut where the paused run ended.
 *
 * @param {Approval} approval
 */
async function lastMessages({ thread_id: thread, run_id, status, kept, tool_call_ids }) {
  if (status === "pending" && !kept) return (await listMessages(thread, { limit: LAST_MESSAGES })).messages;
  const changes = await listChanges(thread, { run_id, limit: LAST_MESSAGES });
  const own = changes.reverse().flatMap((change) => change.values.messages ?? []);
  return own.length ? own : replyWithCall(thread, tool_call_ids[0]);
}

/**
 * For a run that paused before it had added a message, as one does that asks whether to send a call again.
 *
 * @param {string} thread
 * @param {string | null} call
 */
async function replyWithCall(thread, call) {
  /** @type {string | undefined} */
  let before;
  for (let read = 0; call && read < MOST_MESSAGES; read += PAGE) {
    const { messages, next } = await listMessages(thread, { before, limit: PAGE });
    const reply = messages.findLast((message) => callsOf(message).some(({ id }) => id === call));
    if (reply) return [reply];
    if (!next) break;
    before = messages[0].id;
  }
  return [];
}

/**
 * Goes back until it has enough messages, and the user's request among them.
 *
 * @param {Approval} approval
 */
async function loadMessages(approval) {
  const messages = await lastMessages(approval);
  const isEnough = () => messages.length >= LAST_MESSAGES && messages.some(isRequest);
  while (messages.length && !isEnough() && messages.length < MOST_MESSAGES) {
    const limit = messages.some(isRequest) ? LAST_MESSAGES : PAGE;
    const page = await listMessages(approval.thread_id, { before: messages[0].id, limit }).catch((error) => {
      // They are not found if the thread has since been forked ahead of them.
      if (hasStatus(error, 404) || hasStatus(error, 422)) return null;
      throw error;
    });
    messages.unshift(...(page?.messages ?? []));
    if (!page?.next) break;
  }
  return messages;
}

/** @param {Approval} approval */
const load = (approval) => Promise.all([loadMessages(approval), listThreadApprovals(approval.thread_id, PAGE)]);

/** @param {{ approval: Approval }} props */
export function LeadUp({ approval }) {
  const loaded = useResource(() => load(approval), [], [approval.status]);
  // Subagents' lanes load through it. It is never opened, so nothing streams and nothing can be edited.
  const conversation = useMemo(() => new Conversation(approval.thread_id), []);
  /** @param {[Message[], Approval[]]} found */
  const show = ([messages, approvals]) =>
    html`<${ThreadApprovals.Provider} value=${approvals}>
      <${Excerpt} messages=${messages} activity=${approval.status === "pending" ? "waiting" : "past"} />
    <//>`;
  return html`<${Section} title="What led up to this">
    <${ShownConversation.Provider} value=${conversation}>${whenLoaded(loaded, "The conversation", show)}<//>
  <//>`;
}

/** @param {{ approval: Approval }} props One that is kept, whose requester may have changed their mind. */
export function SaidSince({ approval }) {
  const load = async () => {
    const [{ messages }, asked] = await Promise.all([
      listMessages(approval.thread_id, { limit: PAGE }),
      lastMessages(approval),
    ]);
    const since = messages.slice(messages.findIndex(({ id }) => id === asked.at(-1)?.id) + 1);
    return since.filter((message) => !approval.tool_call_ids.includes(message.tool_call_id ?? ""));
  };
  const since = useResource(load, [], [useTicks(POLL_MS)]);
  /** @param {Message[]} messages */
  const show = (messages) =>
    html`<div class="lead-up since"><${Transcript} messages=${messages} activity="past" /></div>`;
  return html`<${Section} title="What was said since">${whenLoaded(since, "The conversation", show)}<//>`;
}

/** @param {{ messages: Message[], activity: string }} props */
function Excerpt({ messages, activity }) {
  const [isWhole, setWhole] = useState(false);
  const request = messages.findLastIndex(isRequest);
  // It begins at no result, which would stand there without its call.
  const last = Math.max(
    messages.findLastIndex((message, at) => at <= messages.length - LAST_MESSAGES && message.type !== "tool"),
    0,
  );
  const between = request < 0 || isWhole ? 0 : last - request - 1;
  const from = between > 0 || request < 0 ? last : Math.min(request, last);
  return html`<div class="lead-up">
    ${request < 0 && html`<p class="hint">The user's request is not among these messages. The thread may have it.</p>`}
    ${
      between > 0 &&
      html`<${Transcript} messages=${[messages[request]]} activity="past" />
        <${Button} look="earlier" onClick=${() => setWhole(true)}>Show the ${plural(between, "message")} between<//>`
    }
    <${Transcript} messages=${messages.slice(from)} activity=${activity} />
  </div>`;
}
