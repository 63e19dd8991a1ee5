// Runs across threads, newest first. The address holds the filters.

/** @import { RunSummary, Thread } from "../api/types.js" */
/** @import { Query } from "../app/router.js" */

import { searchRuns, searchThreads } from "../api/client.js";
import { AgentFilter, ChoiceFilter, DayFilters, TextFilter } from "../app/filters.js";
import { link, route } from "../app/router.js";
import { seesOthers } from "../app/session.js";
import { titleOf, withTitles } from "../app/threads.js";
import { Ago, Button, ListEnd } from "../ui/controls.js";
import { excerpt, formatDuration, formatPerson } from "../ui/format.js";
import { useLimit, useResource, useTicks } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { PageHead } from "../ui/page.js";
import { Empty, NoneFits, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { costOf, RunStatus } from "./status.js";

const PAGE = 50;
const POLL_MS = 5000;

const STATUS_OPTIONS = [
  ["pending", "Queued"],
  ["running", "Running"],
  ["success", "Finished, or ended to wait"],
  ["error", "Failed"],
  ["interrupted", "Stopped"],
];

/**
 * @param {Query} query
 * @param {number} limit
 */
async function load({ status, agent, owner, tenant, from, to }, limit) {
  const runs = await searchRuns({ status, agent, owner, tenant, from, to, limit });
  const ids = [...new Set(runs.map((run) => run.thread_id))];
  const threads = ids.length ? await withTitles(await searchThreads({ ids, limit: ids.length })) : [];
  return runs.map((run) => ({ run, thread: threads.find((thread) => thread.thread_id === run.thread_id) }));
}

export function RunsOverview() {
  const { query } = useStore(route);
  const { limit, more } = useLimit(PAGE);
  const rows = useResource(() => load(query, limit), [JSON.stringify(query), limit], [useTicks(POLL_MS)]);
  const empty = Object.keys(query).length
    ? html`<${NoneFits} />`
    : html`<${Empty} icon="runs" title="No runs yet" action=${html`<${Button} href=${link()}>Start a chat<//>`}>
        Each run is recorded here, with its time, tokens and cost.
      <//>`;
  return html`<${PageHead} title="Runs" />
    <div class="scroll">
      <div class="sheet">
        <div class="filters">
          <${ChoiceFilter} label="Status" name="status" options=${STATUS_OPTIONS} />
          <${AgentFilter} />
          ${seesOthers() && html`<${TextFilter} label="Owner" name="owner" />`}
          ${(query.tenant || query.owner || rows.value?.some(({ run }) => run.tenant)) && seesOthers() && html`<${TextFilter} label="Tenant" name="tenant" />`}
          <${DayFilters} />
        </div>
        ${whenLoaded(rows, "Runs", (found) => (found.length ? html`<${RunTable} rows=${found} />` : empty))}
        <${ListEnd} count=${rows.value?.length} more=${more} />
      </div>
    </div>`;
}

/** @param {{ rows: { run: RunSummary, thread?: Thread }[] }} props */
function RunTable({ rows }) {
  return html`<div class="table overview">
    <table>
      <thead>
        <tr>
          <th>Run</th>
          <th>Status</th>
          <th class="right optional">Time</th>
          <th class="right optional">Cost</th>
        </tr>
      </thead>
      <tbody>
        ${rows.map(({ run, thread }) => {
          const owner = seesOthers() && formatPerson(run.owner, run.tenant);
          return html`<tr key=${run.run_id}>
            <td>
              <a href=${link("runs", run.thread_id, run.run_id)}>${thread ? titleOf(thread) : "Untitled thread"}</a>
              <p class="hint">
                ${`${[run.agent, owner].filter(Boolean).join(" · ")} · `}<${Ago} time=${run.created_at} />
              </p>
              ${run.error && html`<p class="hint">${sentence(excerpt(run.error.message, 140))}</p>`}
            </td>
            <td><${RunStatus} run=${run} pause=${run.paused ? "wait" : undefined} /></td>
            <td class="right optional muted">${run.duration !== null && formatDuration(run.duration * 1000)}</td>
            <td class="right optional muted">${run.usage && costOf(run.usage)}</td>
          </tr>`;
        })}
      </tbody>
    </table>
  </div>`;
}
