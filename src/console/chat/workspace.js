// The todo list, the files and the rest of the state, beside the conversation.

/** @import { Todo, Values } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */

import { FileTree, StateFiles } from "../files/tree.js";
import { Json } from "../ui/code.js";
import { Fold } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Section } from "../ui/page.js";
import { useStore } from "../ui/store.js";

const TODO_STATUS = {
  pending: { label: "To do", icon: "circle", tone: "muted" },
  in_progress: { label: "In progress", icon: "progress", tone: "accent" },
  completed: { label: "Done", icon: "done", tone: "success" },
};

/** @param {{ conversation: Conversation, values: Values, closed?: string }} props `closed` is why no file can be changed. */
export function Workspace({ conversation, values, closed }) {
  const { id: thread, agentName, snapshot } = conversation;
  const version = useStore(conversation.fileChanges);
  const files = { thread, agent: snapshot.value.thread?.metadata.graph_id ? undefined : agentName };
  const others = Object.entries(values).filter(([key]) => !["messages", "files", "todos"].includes(key));
  return html`<${Todos} todos=${values.todos ?? []} /> ${
      conversation.editable
        ? html`<${FileTree}
            files=${files}
            version=${version}
            closed=${closed}
            onChanged=${() => conversation.refresh()}
          />`
        : html`<${StateFiles} thread=${thread} />`
    }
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
