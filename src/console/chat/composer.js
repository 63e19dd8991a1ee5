/** @import { ComponentChildren } from "preact" */
/** @import { Agent, StoredFile } from "../api/types.js" */

import { useState } from "preact/hooks";
import { Button, IconButton, isSendKey, onSubmit, TextArea } from "../ui/controls.js";
import { drafts } from "../ui/drafts.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Problem } from "../ui/states.js";
import { ContextDialog } from "./context.js";
import { FilePicker, readFiles } from "./files.js";
import { usesStateFiles } from "./workspace.js";

/**
 * @param {object} props
 * @param {string} props.place The thread's id, or any name for a new one.
 * @param {Agent} [props.agent]
 * @param {string} [props.hint]
 * @param {(text: string, files: Record<string, StoredFile>) => Promise<void>} props.onSend
 * @param {() => Promise<void>} [props.onStop] Is there while a run is going.
 * @param {ComponentChildren} [props.children] More controls.
 */
export function Composer({ place, agent, hint, onSend, onStop, children }) {
  const [text, setText] = useState(drafts.get(place) ?? "");
  const [files, setFiles] = useState(/** @type {Record<string, StoredFile>} */ ({}));
  const [editingContext, setEditingContext] = useState(false);
  const [sending, stopping] = [useAction(), useAction()];

  /** @param {string} value */
  const write = (value) => {
    drafts.set(place, value);
    setText(value);
  };
  const submit = () =>
    text.trim() &&
    sending.run(async () => {
      write("");
      drafts.set(`sending to ${place}`, text);
      try {
        await onSend(text, files);
      } catch (error) {
        write(text + drafts.get(place));
        throw error;
      } finally {
        drafts.delete(`sending to ${place}`);
      }
      setFiles({});
    });
  /** @param {File[]} picked */
  const attach = (picked) => sending.run(async () => setFiles({ ...files, ...(await readFiles(picked)) }));
  /** @param {string} path */
  const detach = (path) => setFiles(Object.fromEntries(Object.entries(files).filter(([other]) => other !== path)));

  return html`<div class="composer">
    <${Problem} error=${sending.error ?? stopping.error} />
    <form onSubmit=${onSubmit(submit)}>
      <${TextArea}
        aria-label="Message"
        placeholder=${onStop ? "Steer the agent while it works" : `Message ${agent?.name ?? "the agent"}`}
        focused=${matchMedia("(pointer: fine)").matches}
        value=${text}
        onValue=${write}
        onKeyDown=${(/** @type {KeyboardEvent} */ event) => isSendKey(event) && onSubmit(submit)(event)}
      />
      <div class="composer-tools">
        ${usesStateFiles(agent) && html`<${FilePicker} icon="attach" label="Attach files" onFiles=${attach} />`}
        ${children}
        ${agent?.context_schema && html`<${Button} look="quiet" onClick=${() => setEditingContext(true)}>Context<//>`}
        ${Object.keys(files).map(
          (path) =>
            html`<span class="chip"
              >${path.slice(1)}<${IconButton} icon="close" label="Remove ${path}" onClick=${() => detach(path)}
            /></span>`,
        )}
        <span class="hint">${hint}</span>
        ${onStop && html`<${Button} busy=${stopping.busy} onClick=${() => stopping.run(onStop)} icon="stop">Stop <//>`}
        <${Button} type="submit" look="primary square" aria-label=${onStop ? "Steer" : "Send"} disabled=${!text.trim()}>
          <${Icon} name=${sending.busy ? "spinner" : "send"} />
        <//>
      </div>
    </form>
    ${editingContext && html`<${ContextDialog} agent=${agent} onClose=${() => setEditingContext(false)} />`}
  </div>`;
}
