// The checkpoints that a run made, each with what it changed.

/** @import { Change, Message, Run } from "../api/types.js" */

import { useContext, useState } from "preact/hooks";
import { listChanges } from "../api/client.js";
import { go } from "../app/router.js";
import { mayChange } from "../app/session.js";
import { ThreadApprovals } from "../approvals/rulings.js";
import { callsOf, textOf } from "../chat/messages.js";
import { GoBackDialog } from "../chat/other-version.js";
import { Transcript } from "../chat/transcript.js";
import { FileContent } from "../files/preview.js";
import { Json } from "../ui/code.js";
import { Badge, Button, Fold, ShowMore } from "../ui/controls.js";
import { excerpt, plural } from "../ui/format.js";
import { useLimit, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { whenLoaded } from "../ui/states.js";

const PAGE = 50;

/** @param {{ run: Run, version: unknown }} props It loads again when `version` changes. */
export function Checkpoints({ run, version }) {
  const { limit, more } = useLimit(PAGE);
  const changes = useResource(() => listChanges(run.thread_id, { run_id: run.run_id, limit }), [limit], [version]);
  return whenLoaded(changes, "The checkpoints", (found) => {
    if (!found.length) return html`<p class="hint">This run made none, or they have been pruned.</p>`;
    return html`<${ShowMore} onClick=${more(found.length)} />
      <div class="card folds">
        ${found
          .toReversed()
          .map(
            (change) => html`<${Checkpoint} key=${change.checkpoint_id} thread=${run.thread_id} change=${change} />`,
          )}
      </div>`;
  });
}

/**
 * Who acted in a step, and what they said.
 *
 * @param {Message[]} messages
 */
function summarize(messages) {
  const last = messages.at(-1);
  if (!last) return ["State", ""];
  if (last.type === "tool")
    return [
      "Results",
      messages
        .map((message) => message.name)
        .filter(Boolean)
        .join(", "),
    ];
  const calls = callsOf(last).map((call) => call.name);
  return [
    last.type === "ai" ? "Reply" : "Input",
    calls.length ? `Calls ${calls.join(", ")}` : excerpt(textOf(last.content), 120),
  ];
}

/** @param {{ thread: string, change: Change }} props */
function Checkpoint({ thread, change }) {
  const [restoring, setRestoring] = useState(false);
  const approvals = useContext(ThreadApprovals);
  const { messages = [], files = {}, ...keys } = change.values;
  const [paths, names, removed] = [Object.keys(files), Object.keys(keys), change.removed_messages.length];
  const unchanged = !messages.length && !paths.length && !names.length && !removed;
  const [kind, gist] = unchanged ? ["Start", "Nothing changed"] : summarize(messages);
  const summary = html`<span class="step">${change.step + 2}</span>
    <strong class="step-kind">${kind}</strong>
    <span class="call-gist">${gist}</span>
    ${paths.length > 0 && html`<${Badge} icon="file">${plural(paths.length, "file")}<//>`}
    ${names.map((name) => html`<${Badge}>${name}<//>`)}
    <time class="hint optional" datetime=${change.created_at}
      >${new Date(change.created_at).toLocaleTimeString()}</time
    >`;
  return html`<${Fold} summary=${summary}>
    <${Transcript} messages=${messages} activity="past" />
    ${removed > 0 && html`<p class="hint">Removed ${plural(removed, "message")}.</p>`}
    ${Object.entries(files).map(
      ([path, file]) =>
        html`<p class="label">${file ? "Wrote" : "Deleted"} <span class="mono">${path}</span></p>
          ${file && html`<${FileContent} path=${path} file=${file} />`}`,
    )}
    ${names.map((name) => html`<${Json} value=${keys[name]} label=${name} />`)}
    <div class="buttons end">
      <span class="hint mono">${change.checkpoint_id}</span>
      ${mayChange(approvals) && html`<${Button} onClick=${() => setRestoring(true)} icon="retry">Go back to here<//>`}
    </div>
    ${
      restoring &&
      html`<${GoBackDialog}
        title="Go back to this checkpoint?"
        confirm="Go back"
        thread=${thread}
        to=${{ checkpoint_id: change.checkpoint_id, as_node: unchanged ? "__end__" : undefined }}
        onDone=${() => go("threads", thread)}
        onClose=${() => setRestoring(false)}
      />`
    }
  <//>`;
}
