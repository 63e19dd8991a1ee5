/** @import { ComponentChildren } from "preact" */
/** @import { Agent } from "../api/types.js" */
/** @import { Attachment } from "./attachments.js" */
/** @import { Draft } from "./drafts.js" */

import { useEffect, useState } from "preact/hooks";
import { FilePicker } from "../files/picker.js";
import { Button, IconButton, isSendKey, onSubmit, Select, TextArea } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { classes, html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { isImage } from "./attachments.js";
import { ContextDialog } from "./context.js";

/**
 * @param {object} props
 * @param {Draft} props.draft
 * @param {Agent} [props.agent]
 * @param {(picked: string | undefined) => string | undefined} props.modelFor The next run's, if the agent has a choice.
 * @param {string} [props.hint]
 * @param {() => void} props.onSend
 * @param {() => Promise<void>} [props.onStop] Is there while a run is going.
 * @param {boolean} [props.steers] Whether a message would steer that run, and not wait for its end.
 * @param {ComponentChildren} [props.children] More controls.
 */
export function Composer({ draft, agent, modelFor, hint, onSend, onStop, steers, children }) {
  const { text, attachments, model, sending, error } = useStore(draft);
  const [editingContext, setEditingContext] = useState(false);
  const stopping = useAction();
  const isDragging = useDroppedFiles((files) => draft.attach(files));
  /** @param {ClipboardEvent} event */
  const pasted = (event) => {
    const { files = [], types = [] } = event.clipboardData ?? {};
    // Office programs add a picture of the text that was copied.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    draft.attach([...files]);
  };

  return html`<div class=${classes("composer", isDragging && "dragging")}>
    <${Problem} error=${error ?? stopping.error} />
    <form onSubmit=${onSubmit(onSend)}>
      ${
        attachments.length > 0 &&
        html`<div class="chips">
          ${attachments.map((it) => html`<${Chip} attachment=${it} onRemove=${() => draft.detach(it)} />`)}
        </div>`
      }
      <${TextArea}
        aria-label="Message"
        placeholder=${onStop && steers ? "Steer the agent while it works" : `Message ${agent?.name ?? "the agent"}`}
        focused=${matchMedia("(pointer: fine)").matches}
        value=${text}
        onValue=${(/** @type {string} */ text) => draft.set({ text })}
        onKeyDown=${(/** @type {KeyboardEvent} */ event) => isSendKey(event) && onSubmit(onSend)(event)}
        onPaste=${pasted}
      />
      <div class="composer-tools">
        <${FilePicker} icon="attach" label="Attach files" onFiles=${(/** @type {File[]} */ it) => draft.attach(it)} />
        ${children}
        ${
          agent?.models &&
          html`<${Select}
            aria-label="Model"
            title=${onStop ? "A run keeps the model that it began with" : "Model"}
            disabled=${Boolean(onStop)}
            options=${agent.models.map(({ name }) => [name, name])}
            value=${modelFor(model)}
            onValue=${(/** @type {string} */ model) => draft.set({ model })}
          />`
        }
        ${agent?.context_schema && html`<${Button} look="quiet" onClick=${() => setEditingContext(true)}>Context<//>`}
        <span class="hint">${isDragging ? "Drop files to attach them." : hint}</span>
        ${onStop && html`<${Button} busy=${stopping.busy} onClick=${() => stopping.run(onStop)} icon="stop">Stop <//>`}
        <${Button}
          type="submit"
          look="primary square"
          aria-label=${onStop ? (steers ? "Steer" : "Queue") : "Send"}
          disabled=${draft.isEmpty}
        >
          <${Icon} name=${sending ? "spinner" : "send"} />
        <//>
      </div>
    </form>
    ${editingContext && html`<${ContextDialog} agent=${agent} onClose=${() => setEditingContext(false)} />`}
  </div>`;
}

/** @param {{ attachment: Attachment, onRemove: () => void }} props */
function Chip({ attachment, onRemove }) {
  const { name, type, file } = attachment;
  return html`<span class=${classes("chip", !file && "lost")}>
    ${isImage(attachment) && html`<img src="data:${type};base64,${file?.content}" alt="" />`}
    <span class="chip-name">${file ? name : `${name}: attach it again`}</span>
    <${IconButton} icon="close" label="Remove ${name}" onClick=${onRemove} />
  </span>`;
}

/**
 * Takes files that are dropped anywhere on the page, since the browser would otherwise leave it to show one. It says
 * whether some are being dragged over it.
 *
 * @param {(files: File[]) => void} take
 */
function useDroppedFiles(take) {
  const [isDragging, setDragging] = useState(false);
  useEffect(() => {
    const listening = new AbortController();
    /** @type {(name: "dragover" | "dragleave" | "drop", handle: (event: DragEvent) => void) => void} */
    const on = (name, handle) => {
      /** @param {DragEvent} event */
      const handleFiles = (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        handle(event);
      };
      addEventListener(name, handleFiles, { signal: listening.signal });
    };
    on("dragover", () => setDragging(true));
    on("dragleave", (event) => event.relatedTarget || setDragging(false));
    on("drop", (event) => {
      setDragging(false);
      take([...(event.dataTransfer?.files ?? [])]);
    });
    return () => listening.abort();
  }, []);
  return isDragging;
}
