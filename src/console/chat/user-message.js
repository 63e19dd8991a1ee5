/** @import { Message } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */

import { useState } from "preact/hooks";
import { Button, CopyButton, IconButton, isSendKey, onSubmit, TextArea } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Problem } from "../ui/states.js";
import { notify } from "../ui/toasts.js";
import { Media } from "./content.js";
import { useConversation } from "./conversation.js";
import { textOf } from "./messages.js";

/** @param {{ message: Message, note?: string }} props A note says why it is not in the conversation yet. */
export function UserMessage({ message, note }) {
  const conversation = useConversation();
  const [editing, setEditing] = useState(false);
  if (editing)
    return html`<${Fork} conversation=${conversation} message=${message} onClose=${() => setEditing(false)} />`;
  const text = textOf(message.content);
  return html`<div class="message from-user">
    <span class="hidden">The user said:</span>
    <div class="bubble">${text}<${Media} content=${message.content} /></div>
    ${
      note
        ? html`<p class="hint">${note}</p>`
        : conversation?.editable &&
          html`<div class="message-tools">
            <${CopyButton} text=${text} label="Copy the message" />
            <${IconButton} icon="edit" label="Edit and fork" onClick=${() => setEditing(true)} />
          </div>`
    }
  </div>`;
}

/** @param {{ conversation: Conversation, message: Message, onClose: () => void }} props */
function Fork({ conversation, message, onClose }) {
  const [text, setText] = useState(textOf(message.content));
  const { busy, error, run } = useAction();
  const submit = () =>
    text.trim() &&
    run(async () => {
      await conversation.fork(message, text);
      notify("Forked. The earlier branch is kept under Runs.");
      onClose();
    });
  /** @param {KeyboardEvent} event */
  const pressed = (event) => {
    if (event.key === "Escape") onClose();
    else if (isSendKey(event)) onSubmit(submit)(event);
  };
  return html`<form class="message card stack fork" onSubmit=${onSubmit(submit)}>
    <${TextArea} aria-label="Edited message" focused value=${text} onValue=${setText} onKeyDown=${pressed} />
    <${Problem} error=${error} />
    <div class="buttons end">
      <p class="hint">The agent answers afresh from here. What it did outside this thread is not undone.</p>
      <${Button} onClick=${onClose}>Cancel<//>
      <${Button} type="submit" look="primary" busy=${busy}>Fork<//>
    </div>
  </form>`;
}
