// What a thread waits for, apart from approvals. A question can be answered here, and a sign-in begun.

/** @import { Wait } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */

import { useId, useState } from "preact/hooks";
import { Button, onSubmit, TextArea } from "../ui/controls.js";
import { formatSpan } from "../ui/format.js";
import { useAction, useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Notice, Problem } from "../ui/states.js";
import { useTypedText } from "./typed.js";

/** @param {{ conversation: Conversation, wait: Wait }} props */
export function WaitView({ conversation, wait }) {
  const { value } = wait;
  switch (value.type) {
    case "question":
      return html`<${Question} conversation=${conversation} wait=${wait} ...${value} />`;
    case "authorization":
      return html`<${Authorization} conversation=${conversation} wait=${wait} ...${value} />`;
    case "tool":
      return html`<${Notice} icon="tool">The agent waits for its application to run ${value.tool_call.name}.<//>`;
    case "callback":
      return html`<${Notice} icon="clock"
        >${`The result of ${value.tool} is still to come. It is given up on at `}<${Moment} time=${value.expires_at}
      /><//>`;
    case "timer":
      return html`<${Notice} icon="clock">${"The agent sleeps until "}<${Moment} time=${value.until} /><//>`;
  }
}

/** @param {{ time: string }} props It ends a sentence. */
function Moment({ time }) {
  useTicks(1000);
  const left = Date.parse(time) - Date.now();
  return `${new Date(time).toLocaleString()}${left >= 1000 ? `, in ${formatSpan(left)}` : ""}.`;
}

/**
 * The link opens in this tab, since another would not have the person's credential when the browser comes back.
 *
 * @param {{ conversation: Conversation, wait: Wait, connection: string, url: string }} props
 */
function Authorization({ conversation, wait, connection, url }) {
  const { busy, error, run } = useAction();
  const buttons = html`<div class="buttons">
    <${Button} look="primary" href=${url}>Sign in to ${connection}<//>
    <${Button} busy=${busy} onClick=${() => run(() => conversation.resolve(wait, { error: "declined" }))}>Not now<//>
  </div>`;
  return html`<${Notice} icon="tool" action=${conversation.editable && buttons}>
      The agent needs access to ${connection}. The link leads to ${new URL(url).host}.
    <//>
    <${Problem} error=${error} />`;
}

/** @param {{ conversation: Conversation, wait: Wait, question: string, options: string[] }} props */
function Question({ conversation, wait, question, options }) {
  const [id, [text, setText], { busy, error, run }] = [useId(), useState(""), useAction()];
  const spend = useTypedText(text);
  /** @param {string} answer */
  const send = (answer) => answer.trim() && run(() => spend(() => conversation.resolve(wait, { result: answer })));
  return html`<form class="card approval question" aria-labelledby=${id} onSubmit=${onSubmit(() => send(text))}>
    <div class="approval-head">
      <${Icon} name="chat" />
      <h2 id=${id}>The agent has a question</h2>
      ${wait.subagent && html`<span class="hint">from ${wait.subagent}</span>`}
    </div>
    <div class="action">
      <p class="question-text">${question}</p>
      ${
        conversation.editable &&
        html`<div class="buttons">
            ${options.map((option) => html`<${Button} onClick=${() => send(option)}>${option}<//>`)}
          </div>
          <label class="field">Your answer<${TextArea} value=${text} onValue=${setText} /></label>
          <${Problem} error=${error} />
          <div class="buttons"><button class="button primary" aria-busy=${busy}>Answer</button></div>`
      }
    </div>
  </form>`;
}
