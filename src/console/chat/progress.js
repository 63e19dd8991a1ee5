// What shows while there is no reply or result yet: a command's output, and why a model is silent.

/** @import { Conversation } from "./conversation.js" */
/** @import { Retry } from "./live.js" */

import { formatSpan } from "../ui/format.js";
import { useTicks } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Notice } from "../ui/states.js";
import { useStore } from "../ui/store.js";

/** A terminal's colours and cursor movements. */
const ESCAPES = new RegExp(`${String.fromCharCode(27)}\\[[\\d;?]*[A-Za-z]`, "g");

/** @param {{ text?: string, label: string }} props */
export function Output({ text, label }) {
  if (!text) return null;
  return html`<div class="code output" role="group" aria-label=${label} tabindex="0">
    <pre class="wrapped">${text.replace(ESCAPES, "")}</pre>
  </div>`;
}

/** @param {{ conversation: Conversation, call: string }} props */
export function CommandOutput({ conversation, call }) {
  useStore(conversation.live.frames);
  return html`<${Output} text=${conversation.live.outputOf(call)} label="Output so far" />`;
}

/** @param {Retry} props */
export function Retrying({ error, at }) {
  useTicks(1000);
  const left = at - Date.now();
  const title = left >= 1000 ? `Asking the model again in ${formatSpan(left)}` : "Asking the model again";
  return html`<${Notice} tone="warning" icon="retry" title=${title}>${sentence(error)}<//>`;
}
