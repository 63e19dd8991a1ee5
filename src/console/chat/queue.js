// Messages that have been sent, and that the agent has yet to take.

/** @import { Message } from "../api/types.js" */
/** @import { Conversation, Snapshot } from "./conversation.js" */

import { isWorkflow } from "../app/session.js";
import { Button } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Problem } from "../ui/states.js";
import { UserMessage } from "./user-message.js";

/**
 * Those that the run at work is taking this moment, and so stand in the conversation, and the rest.
 *
 * @param {Snapshot} snapshot
 * @returns {{ opening: Message[], waiting: { message: Message, run?: string, note: string }[] }}
 */
export function unplacedIn({ queue, outbox, runs }) {
  const isRunning = (/** @type {string} */ id) => runs.some((run) => run.run_id === id && run.status === "running");
  const all = [
    ...queue.map(({ message, run_id, steers }) => {
      if (!isRunning(run_id) && !steers) return { message, run: run_id, note: "Queued. It waits for its turn." };
      return { message, note: steers ? "The agent reads this at its next step." : "" };
    }),
    ...outbox.map(({ message, isBehind }) => ({ message, note: isBehind ? "Sending…" : "" })),
  ];
  return { opening: all.filter((it) => !it.note).map((it) => it.message), waiting: all.filter((it) => it.note) };
}

/** @param {{ conversation: Conversation, message: Message, run?: string, note: string }} props */
export function WaitingMessage({ conversation, message, run, note }) {
  const { busy, error, run: act } = useAction();
  const takeBack =
    run &&
    html`<${Button} look="quiet" busy=${busy} onClick=${() => act(() => conversation.cancel(run))}>Take back<//>`;
  const restarts = run && isWorkflow(conversation.destination.agent);
  const warning = restarts ? " It starts the workflow afresh, and drops any question that has been asked by then." : "";
  return html`<${UserMessage} message=${message} note=${html`<span>${note + warning}</span>${takeBack}`} /><${Problem}
      error=${error}
    />`;
}
