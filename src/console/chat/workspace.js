// The todo list, the files and the rest of the state, beside the conversation.

/** @import { Agent, Todo, Values } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */

import { useState } from "preact/hooks";
import { Json } from "../ui/code.js";
import { Fold, IconButton, ShowMore } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Section } from "../ui/page.js";
import { Problem } from "../ui/states.js";
import { download, FileDialog, FilePicker, readFiles, sizeOf } from "./files.js";

const FILES_PAGE = 100;

const TODO_STATUS = {
  pending: { label: "To do", icon: "circle", tone: "muted" },
  in_progress: { label: "In progress", icon: "progress", tone: "accent" },
  completed: { label: "Done", icon: "done", tone: "success" },
};

/**
 * Whether files in the thread's state are the ones that the agent sees.
 *
 * @param {Agent | undefined} agent
 */
export const usesStateFiles = (agent) => (agent?.backend.type ?? "state") === "state";

/** @param {{ conversation: Conversation, values: Values, agent?: Agent, busy: boolean }} props */
export function Workspace({ conversation, values, agent, busy }) {
  const others = Object.entries(values).filter(([key]) => !["messages", "files", "todos"].includes(key));
  return html`<${Todos} todos=${values.todos ?? []} />
    <${Files} conversation=${conversation} files=${values.files ?? {}} inState=${usesStateFiles(agent)} busy=${busy} />
    ${
      others.length > 0 &&
      html`<${Section} title="State">
        ${others.map(
          ([key, value]) => html`<${Fold} key=${key} class="boxed" summary=${key}><${Json} value=${value} /><//>`,
        )}
      <//>`
    }`;
}

/** @param {{ todos: Todo[] }} props */
function Todos({ todos }) {
  if (!todos.length)
    return html`<${Section} title="Plan"><p class="hint">For longer work, the agent keeps a todo list here.</p><//>`;
  const done = todos.filter((todo) => todo.status === "completed").length;
  return html`<${Section} title="Plan" detail=${html`<span class="hint">${done} of ${todos.length}</span>`}>
    <progress aria-label="Todos done" value=${done} max=${todos.length} />
    <ul class="todos">
      ${todos.map(({ content, status }) => {
        const { label, icon, tone } = TODO_STATUS[status] ?? TODO_STATUS.pending;
        return html`<li class=${status}>
          <${Icon} name=${icon} tone=${tone} /><span class="hidden">${label}: </span>${content}
        </li>`;
      })}
    </ul>
  <//>`;
}

/**
 * @param {object} props
 * @param {Conversation} props.conversation
 * @param {NonNullable<Values["files"]>} props.files
 * @param {boolean} props.inState
 * @param {boolean} props.busy
 */
function Files({ conversation, files, inState, busy }) {
  const [viewed, setViewed] = useState("");
  const [shown, setShown] = useState(FILES_PAGE);
  const upload = useAction();
  const entries = Object.entries(files);
  const picker = html`<${FilePicker}
    icon=${upload.busy ? "spinner" : "upload"}
    label=${busy ? "Files can be uploaded when the run has stopped" : "Upload files"}
    disabled=${busy}
    onFiles=${(/** @type {File[]} */ picked) => upload.run(async () => conversation.upload(await readFiles(picked)))}
  />`;
  return html`<${Section} title="Files" detail=${inState && conversation.editable && picker}>
    <${Problem} error=${upload.error} />
    ${!inState && html`<p class="hint">This agent keeps its files outside the thread, so they are not listed here.</p>`}
    ${inState && !entries.length && html`<p class="hint">Files that you upload or the agent writes appear here.</p>`}
    <ul class="files">
      ${entries.slice(0, shown).map(
        ([path, file]) =>
          file &&
          html`<li key=${path}>
            <button type="button" class="file" title=${path} onClick=${() => setViewed(path)}>
              <${Icon} name="file" tone="muted" /><span class="file-name">${path.slice(1)}</span>
              <span class="hint">${sizeOf(file)}</span>
            </button>
            <${IconButton} icon="download" label="Download ${path}" onClick=${() => download(path, file)} />
          </li>`,
      )}
    </ul>
    <${ShowMore} onClick=${entries.length > shown && (() => setShown(shown + FILES_PAGE))} />
    ${files[viewed] && html`<${FileDialog} path=${viewed} file=${files[viewed]} onClose=${() => setViewed("")} />`}
  <//>`;
}
