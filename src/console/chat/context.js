// The `context` of runs, for agents that declare one. It may hold secrets, so it is kept in memory only.

/** @import { Agent, JsonObject } from "../api/types.js" */

import { useState } from "preact/hooks";
import { parseJson, prettyJson } from "../api/json.js";
import { Json } from "../ui/code.js";
import { Fold, TextArea } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { html } from "../ui/html.js";

/** @type {Map<string | undefined, JsonObject>} */
const contexts = new Map();

/** @param {string | undefined} agent */
export const contextOf = (agent) => contexts.get(agent);

/** @param {{ agent: Agent, onClose: () => void }} props */
export function ContextDialog({ agent, onClose }) {
  const [text, setText] = useState(prettyJson(contextOf(agent.name) ?? {}));
  const save = async () => contexts.set(agent.name, parseJson(text));
  return html`<${FormDialog} title="Context for ${agent.name}" confirm="Save" action=${save} onClose=${onClose}>
    <p class="muted">
      Values for the agent's tools. The model never sees them, and this page forgets them when it closes.
    </p>
    <label class="field">Context, as JSON<${TextArea} class="mono" autofocus value=${text} onValue=${setText} /></label>
    <${Fold} class="boxed" summary="What it must fit"><${Json} value=${agent.context_schema} label="Schema" /><//>
  <//>`;
}
