// Threads by how their runs stand.

import { useState } from "preact/hooks";
import { link } from "../app/router.js";
import { THREAD_STATUS, titleOf, useThreads } from "../app/threads.js";
import { Ago, Badge, Button, Segments, ShowMore } from "../ui/controls.js";
import { excerpt } from "../ui/format.js";
import { html, sentence } from "../ui/html.js";
import { PageHead } from "../ui/page.js";
import { Empty, whenLoaded } from "../ui/states.js";

const FILTERS = [[undefined, "All"], ...Object.entries(THREAD_STATUS).map(([status, { label }]) => [status, label])];

export function ThreadsOverview() {
  const [status, setStatus] = useState(/** @type {string | undefined} */ (undefined));
  const { threads, more } = useThreads({ search: "", status });
  const empty = status
    ? html`<${Empty} icon="runs" title="None right now">No thread has this status.<//>`
    : html`<${Empty} icon="runs" title="No runs yet" action=${html`<${Button} href=${link()}>Start a chat<//>`}>
        Each run is recorded here, with its time, tokens and cost.
      <//>`;
  return html`<${PageHead} title="Runs" />
    <div class="scroll">
      <div class="sheet">
        <${Segments} label="Status" options=${FILTERS} value=${status} onValue=${setStatus} />
        ${whenLoaded(threads, "Threads", (found) => (found.length ? html`<${ThreadTable} threads=${found} />` : empty))}
        <${ShowMore} onClick=${more} />
      </div>
    </div>`;
}

/** @param {{ threads: import("../api/types.js").Thread[] }} props */
function ThreadTable({ threads }) {
  return html`<div class="table overview">
    <table>
      <thead>
        <tr>
          <th>Thread</th>
          <th class="optional">Agent</th>
          <th>Status</th>
          <th class="right optional">Last active</th>
        </tr>
      </thead>
      <tbody>
        ${threads.map((thread) => {
          const { label, ...look } = THREAD_STATUS[thread.status];
          return html`<tr key=${thread.thread_id}>
            <td>
              <a href=${link("runs", thread.thread_id)}>${titleOf(thread)}</a>
              ${
                thread.status === "error" &&
                thread.error &&
                html`<p class="hint">${sentence(excerpt(thread.error.message, 140))}</p>`
              }
            </td>
            <td class="optional muted">${thread.metadata.graph_id}</td>
            <td><${Badge} ...${look}>${label}<//></td>
            <td class="right optional muted"><${Ago} time=${thread.updated_at} /></td>
          </tr>`;
        })}
      </tbody>
    </table>
  </div>`;
}
