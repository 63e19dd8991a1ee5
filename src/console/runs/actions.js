// Cancelling one run, and trying a failed one again.

/** @import { RunSummary, Span } from "../api/types.js" */

import { useState } from "preact/hooks";
import { cancelRun, getOtherState, listRuns, startRun } from "../api/client.js";
import { parseJson, prettyJson } from "../api/json.js";
import { go } from "../app/router.js";
import { agentNamed } from "../app/session.js";
import { contextOf } from "../chat/context.js";
import { isActive } from "../chat/conversation.js";
import { Button, TextArea } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { html } from "../ui/html.js";

/**
 * @param {object} props
 * @param {RunSummary} props.run
 * @param {Span[]} [props.spans] Its timeline, once that has loaded.
 * @param {boolean} props.isLatest Only then is what it left undone still due.
 * @param {() => void} props.onChange
 */
export function RunActions({ run, spans, isLatest, onChange }) {
  const [dialog, setDialog] = useState(/** @type {"cancel" | "retry" | null} */ (null));
  // One that was cancelled in the queue has left nothing, and what is due is an earlier run's.
  const mayRetry = isLatest && run.started_at && !isActive(run) && run.status !== "success";
  const close = () => {
    setDialog(null);
    onChange();
  };
  return html`${isActive(run) && html`<${Button} icon="stop" onClick=${() => setDialog("cancel")}>Cancel run<//>`}
  ${mayRetry && spans && html`<${Button} icon="retry" onClick=${() => setDialog("retry")}>Retry<//>`}
  ${
    dialog === "cancel" &&
    html`<${FormDialog}
      title="Cancel this run?"
      confirm="Cancel it"
      destructive
      action=${() => cancelRun(run)}
      onClose=${close}
    >
      <p>The thread's other runs go on. What this one has done is not undone.</p>
    <//>`
  }
  ${dialog === "retry" && html`<${Retry} run=${run} spans=${spans} onClose=${close} />`}`;
}

/**
 * The server does not repeat a run's context, but its timeline shows which model that picked.
 *
 * @param {RunSummary} run
 * @param {Span[]} spans
 */
function knownContext(run, spans) {
  const used = spans.find((span) => span.kind === "model" && !span.namespace && !span.purpose)?.name;
  const isPicked = agentNamed(run.agent)
    ?.models?.slice(1)
    .some(({ name }) => name === used);
  return { ...contextOf(run.agent), ...(isPicked && { model: used }) };
}

/** @param {{ run: RunSummary, spans: Span[], onClose: () => void }} props */
function Retry({ run, spans, onClose }) {
  const [context, setContext] = useState(prettyJson(knownContext(run, spans)));
  const retry = async () => {
    const thread = run.thread_id;
    const [[latest], { next }] = await Promise.all([listRuns(thread, 1), getOtherState(thread)]);
    if (latest.run_id !== run.run_id) throw new Error("The thread has gone on since.");
    if (!next.length)
      throw new Error("Nothing is due: the run stopped before it had taken its input. Send that again.");
    const request = {
      assistant_id: run.assistant_id,
      config: run.kwargs.config,
      context: parseJson(context),
      multitask_strategy: "reject",
    };
    go("runs", thread, (await startRun(thread, request)).run_id);
  };
  return html`<${FormDialog} title="Retry this run?" confirm="Retry it" action=${retry} onClose=${onClose}>
    <p>
      A new run goes on from where this one stopped, under the same limits. Calls that have a result are not made again.
    </p>
    <label class="field">
      Context, as JSON. The new run does not get the old one's.
      <${TextArea} class="mono" value=${context} onValue=${setContext} />
    </label>
  <//>`;
}
