// Cancelling one run, and trying a failed one again.

/** @import { Run } from "../api/types.js" */

import { useState } from "preact/hooks";
import { cancelRun, getStateWithoutMessages, listRuns, startRun } from "../api/client.js";
import { parseJson, prettyJson } from "../api/json.js";
import { go } from "../app/router.js";
import { contextOf } from "../chat/context.js";
import { isActive } from "../chat/conversation.js";
import { Button, TextArea } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { html } from "../ui/html.js";

/**
 * @param {object} props
 * @param {Run} props.run
 * @param {string} [props.agent]
 * @param {boolean} props.isLatest Only then is what it left undone still due.
 * @param {() => void} props.onChange
 */
export function RunActions({ run, agent, isLatest, onChange }) {
  const [dialog, setDialog] = useState(/** @type {"cancel" | "retry" | null} */ (null));
  const close = () => {
    setDialog(null);
    onChange();
  };
  return html`${isActive(run) && html`<${Button} icon="stop" onClick=${() => setDialog("cancel")}>Cancel run<//>`}
  ${isLatest && !isActive(run) && run.status !== "success" && html`<${Button} icon="retry" onClick=${() => setDialog("retry")}>Retry<//>`}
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
  ${dialog === "retry" && html`<${Retry} run=${run} agent=${agent} onClose=${close} />`}`;
}

/** @param {{ run: Run, agent?: string, onClose: () => void }} props */
function Retry({ run, agent, onClose }) {
  const [context, setContext] = useState(prettyJson(contextOf(agent) ?? {}));
  const retry = async () => {
    const thread = run.thread_id;
    const [[latest], { next }] = await Promise.all([listRuns(thread, 1), getStateWithoutMessages(thread)]);
    if (latest.run_id !== run.run_id) throw new Error("The thread has gone on since.");
    if (!next.length)
      throw new Error("Nothing is due: the run stopped before it had taken its input. Send that again.");
    const request = { assistant_id: run.assistant_id, context: parseJson(context), multitask_strategy: "reject" };
    go("runs", thread, (await startRun(thread, request)).run_id);
  };
  return html`<${FormDialog} title="Retry this run?" confirm="Retry it" action=${retry} onClose=${onClose}>
    <p>A new run goes on from where this one stopped. Calls that have a result are not made again.</p>
    <label class="field">
      Context, as JSON. The new run does not get the old one's.
      <${TextArea} class="mono" value=${context} onValue=${setContext} />
    </label>
  <//>`;
}
