/** @import { ComponentChildren } from "preact" */
/** @import { Message } from "../api/types.js" */
/** @import { Attached } from "./attachments.js" */
/** @import { Conversation } from "./conversation.js" */

import { useMemo, useState } from "preact/hooks";
import { FileDialog } from "../files/preview.js";
import { Button, CopyButton, IconButton, isSendKey, onSubmit, TextArea } from "../ui/controls.js";
import { formatSize } from "../ui/format.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Problem } from "../ui/states.js";
import { partsOf } from "./attachments.js";
import { editMessage } from "./branching.js";
import { Media } from "./content.js";
import { useConversation } from "./conversation.js";
import { nameOf, newId } from "./messages.js";
import { useTypedText } from "./typed.js";
import { VersionSwitch } from "./versions.js";

/** @param {{ message: Message, note?: ComponentChildren }} props A note says why it is not in the conversation yet. */
export function UserMessage({ message, note }) {
  const conversation = useConversation();
  const [editing, setEditing] = useState(false);
  if (editing)
    return html`<${Fork} conversation=${conversation} message=${message} onClose=${() => setEditing(false)} />`;
  const { text, attached, media } = partsOf(message);
  const isEditable = !note && conversation?.editable;
  return html`<div class="message from-user">
    <span class="hidden">The user said:</span>
    ${(text || media.length > 0) && html`<div class="bubble">${text}<${Media} content=${media} /></div>`}
    ${
      isEditable &&
      html`<div class="message-tools">
        <${CopyButton} text=${text} label="Copy the message" />
        <${IconButton} icon="edit" label="Edit and fork" onClick=${() => setEditing(true)} />
      </div>`
    }
    ${
      attached.length > 0 &&
      html`<div class="chips">
        ${attached.map((file) => html`<${AttachedFile} ...${file} thread=${isEditable && conversation.id} />`)}
      </div>`
    }
    ${note && html`<p class="hint">${note}</p>`}
    <${VersionSwitch} message=${message.id} />
  </div>`;
}

/** @param {Attached & { thread?: string | false }} props With a thread, it opens. */
function AttachedFile({ path, size, thread }) {
  const [isOpen, setOpen] = useState(false);
  const label = html`<${Icon} name="attach" /><span class="chip-name">${nameOf(path)}</span>
    <span class="muted">${formatSize(size)}</span>`;
  if (!thread) return html`<span class="chip" title=${path}>${label}</span>`;
  return html`<button type="button" class="chip" title=${path} onClick=${() => setOpen(true)}>${label}</button>
    ${isOpen && html`<${FileDialog} files=${{ thread }} path=${path} onClose=${() => setOpen(false)} />`}`;
}

/** @param {{ conversation: Conversation, message: Message, onClose: () => void }} props */
function Fork({ conversation, message, onClose }) {
  const original = partsOf(message);
  const [text, setText] = useState(original.text);
  // The same words are the same message, however often they are sent.
  const id = useMemo(newId, [text]);
  const { busy, error, run } = useAction();
  const spend = useTypedText(text === original.text ? "" : text);
  const cancel = () => spend(onClose);
  const submit = () =>
    (text.trim() || original.attached.length || original.media.length) &&
    run(async () => {
      await spend(() => editMessage(conversation.destination, message, { id, text }));
      await conversation.refreshAfterFork();
      onClose();
    });
  /** @param {KeyboardEvent} event */
  const pressed = (event) => {
    if (event.key === "Escape") cancel();
    else if (isSendKey(event)) onSubmit(submit)(event);
  };
  const hint = [
    "The agent answers afresh from here. What it did outside this thread is not undone.",
    conversation.snapshot.value.thread?.status === "busy" && "Its run is stopped, and queued messages are dropped.",
    conversation.isWaiting && "What it waits for is withdrawn, and a result that is still to come is lost.",
  ];
  return html`<form class="message card stack fork" onSubmit=${onSubmit(submit)}>
    <${TextArea} aria-label="Edited message" focused value=${text} onValue=${setText} onKeyDown=${pressed} />
    <${Problem} error=${error} />
    <div class="buttons end">
      <p class="hint">${hint.filter(Boolean).join(" ")}</p>
      <${Button} onClick=${cancel}>Cancel<//>
      <${Button} type="submit" look="primary" busy=${busy}>Fork<//>
    </div>
  </form>`;
}
