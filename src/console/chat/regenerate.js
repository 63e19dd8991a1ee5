/** @import { Message } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */

import { useState } from "preact/hooks";
import { isWorkflow } from "../app/session.js";
import { Button } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { regenerate } from "./branching.js";
import { callsOf, newId } from "./messages.js";

/**
 * Writing a workflow's reply again would make all its calls again.
 *
 * @param {Conversation} conversation
 * @param {Message} last
 */
export const mayRegenerate = ({ editable, destination }, last) =>
  editable && !isWorkflow(destination.agent) && last.type === "ai" && !callsOf(last).length;

/** @param {{ conversation: Conversation, reply: Message }} props */
export function Regenerate({ conversation, reply }) {
  const [key] = useState(newId);
  const [isAsking, setAsking] = useState(false);
  const { busy, run } = useAction();
  // A fork has none of the waits that were open at its checkpoint, and that of a notice was.
  const before = conversation.snapshot.value.messages.at(-2);
  const costsWaits = conversation.isWaiting || Boolean(before?.additional_kwargs?.kept_call_id);
  const writeAgain = async () => {
    // The button goes with its reply, so the message box shows what went wrong.
    const showError = (/** @type {Error | undefined} */ error) => conversation.draft.set({ error });
    await regenerate(conversation.destination, reply, key).then(() => showError(undefined), showError);
    await conversation.refreshAfterFork();
  };
  const pressed = () => (costsWaits ? setAsking(true) : run(writeAgain));
  return html`<${Button} look="quiet regenerate" icon="retry" busy=${busy} onClick=${pressed}>Regenerate<//> ${
      isAsking &&
      html`<${FormDialog}
        title="Regenerate this reply?"
        confirm="Regenerate it"
        destructive
        action=${writeAgain}
        onClose=${() => setAsking(false)}
      >
        <p>
          A call was still waiting when this reply began. If it has a callback, its result is lost to the new version.
          If it needed approval, that is asked for again, even if it has run since.
        </p>
      <//>`
    }`;
}
