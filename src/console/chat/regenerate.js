/** @import { Message } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */

import { useState } from "preact/hooks";
import { Button } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Problem } from "../ui/states.js";
import { regenerate } from "./branching.js";
import { callsOf, newId } from "./messages.js";

/**
 * Writing a workflow's reply again would make all its calls again.
 *
 * @param {Conversation} conversation
 * @param {Message} last
 */
export const mayRegenerate = ({ editable, destination }, last) =>
  editable && destination.agent?.program === undefined && last.type === "ai" && !callsOf(last).length;

/** @param {{ conversation: Conversation, reply: Message }} props */
export function Regenerate({ conversation, reply }) {
  const [key] = useState(newId);
  const { busy, error, run } = useAction();
  const writeAgain = () => regenerate(conversation.destination, reply, key).finally(() => conversation.refresh());
  return html`<${Button} look="quiet regenerate" icon="retry" busy=${busy} onClick=${() => run(writeAgain)}
      >Regenerate<//
    >
    <${Problem} error=${error} />`;
}
