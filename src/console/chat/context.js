// The `context` of runs, for agents that declare one. It may hold secrets, so it is kept in memory only.

/** @import { Agent, JsonObject, Message } from "../api/types.js" */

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

/** @type {(agent: string | undefined, model: string | undefined) => JsonObject} */
export const contextWith = (agent, model) => ({ ...contextOf(agent), ...(model && { model }) });

/**
 * The model for an agent's next run, if it has a choice: the one picked here, or else the one that replied last.
 *
 * @param {Agent | undefined} agent
 * @param {string | undefined} picked
 * @param {Message[]} messages
 */
export function modelFor(agent, picked, messages) {
  const names = agent?.models?.map(({ name }) => name) ?? [];
  const last = messages.findLast((message) => message.response_metadata?.model_name)?.response_metadata;
  // A provider may add a date to the name that it was asked for.
  const used = names.toSorted().findLast((name) => `${last?.model_provider}:${last?.model_name}`.startsWith(name));
  const wanted = [picked, contextOf(agent?.name)?.model, used];
  return wanted.map(String).find((name) => names.includes(name)) ?? names.at(0);
}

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
