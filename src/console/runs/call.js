// One call of a timeline: what it was sent, and what it gave.

/** @import { CallRecord, Message, Run, Span } from "../api/types.js" */

import { getCall } from "../api/client.js";
import { Media } from "../chat/content.js";
import { textOf } from "../chat/messages.js";
import { Code, Json } from "../ui/code.js";
import { Fold } from "../ui/controls.js";
import { Dialog } from "../ui/dialog.js";
import { plural } from "../ui/format.js";
import { useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Notice, whenLoaded } from "../ui/states.js";

/** @param {{ run: Run, span: Span, onClose: () => void }} props */
export function CallDialog({ run, span, onClose }) {
  const call = useResource(() => getCall(run, span.call_id), [], [span.status]);
  const View = span.kind === "tool" ? ToolCall : ModelCall;
  return html`<${Dialog} wide title=${span.name} onClose=${onClose}>
    <div class="stack">
      ${whenLoaded(call, "The call", (it) => html`<${Attempts} attempts=${it.attempts} /><${View} call=${it} />`)}
    </div>
  <//>`;
}

/** @param {{ attempts: CallRecord["attempts"] }} props */
function Attempts({ attempts }) {
  return attempts.map(
    ({ error, name }, at) =>
      error && html`<${Notice} tone="warning" title="Try ${at + 1} of ${attempts.length}, with ${name}">${error}<//>`,
  );
}

/** @param {{ call: CallRecord, what: string }} props */
function Missing({ call, what }) {
  return html`<p class="hint">
    ${call.details_hidden ? `This server shows ${what} to admins only.` : `There is no record of ${what}.`}
  </p>`;
}

/** @param {{ call: CallRecord }} props */
function ToolCall({ call }) {
  const { args, result } = call;
  return html`${args ? html`<${Json} value=${args} label="Arguments" />` : html`<${Missing} call=${call} what="its arguments" />`}
  ${
    result
      ? html`<${Code} text=${textOf(result.content)} label="Result" /><${Media} content=${result.content} />`
      : html`<p class="hint">This try has given no result.</p>`
  }`;
}

/** @param {{ call: CallRecord }} props */
function ModelCall({ call }) {
  const { request, reply } = call;
  return html`${request ? html`<${Request} request=${request} />` : html`<${Missing} call=${call} what="its request" />`}
  ${reply ? html`<${Json} value=${reply} label="Reply" />` : html`<p class="hint">This try has given no reply.</p>`}`;
}

/** @param {{ request: NonNullable<CallRecord["request"]> }} props */
function Request({ request: { system, tools, messages, settings } }) {
  /** @param {Message} message */
  const fold = (message) => {
    const summary = html`<strong class="step-kind">${message.type}</strong
      ><span class="call-gist">${textOf(message.content).slice(0, 200)}</span>`;
    return html`<${Fold} summary=${summary}><${Json} value=${message} /><//>`;
  };
  return html`<p class="label">The request, as it left the last middleware</p>
    <div class="card folds">
      <${Fold} summary=${html`<strong class="call-gist">Settings</strong>`}><${Json} value=${settings} /><//>
      ${system !== null && html`<${Fold} summary=${html`<strong class="call-gist">System prompt</strong>`}><${Code} text=${system} /><//>`}
      ${tools && html`<${Fold} summary=${html`<strong class="call-gist">${plural(tools.length, "tool")}</strong>`}><${Json} value=${tools} /><//>`}
      ${messages.map(fold)}
    </div>`;
}
