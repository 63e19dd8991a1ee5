// A thread's runs, with one of them in detail.

/** @import { Run } from "../api/types.js" */

import { useContext, useState } from "preact/hooks";
import { getRun, getThread, getUsage, listRuns, listThreadApprovals, listWaits, searchRuns } from "../api/client.js";
import { link } from "../app/router.js";
import { mayChange, session } from "../app/session.js";
import { titleOf, withTitles } from "../app/threads.js";
import { ThreadApprovals } from "../approvals/rulings.js";
import { isActive } from "../chat/conversation.js";
import { Unloaded } from "../chat/page.js";
import { ThreadTabs } from "../chat/thread-tools.js";
import { Ago, ShowMore } from "../ui/controls.js";
import { useLimit, useResource, useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { PageHead, Section } from "../ui/page.js";
import { Empty, Notice, OutOfDate, whenLoaded } from "../ui/states.js";
import { RunActions } from "./actions.js";
import { CallDialog } from "./call.js";
import { Checkpoints } from "./checkpoints.js";
import { RunFailure, RunStatus } from "./status.js";
import { Timeline, Totals } from "./timeline.js";

const PAGE = 50;
const POLL_MS = 3000;

/**
 * @param {string} id
 * @param {number} limit
 * @param {string | undefined} wanted
 */
async function load(id, limit, wanted) {
  const [thread, runs, approvals, waits] = await Promise.all([
    getThread(id),
    listRuns(id, limit),
    listThreadApprovals(id, limit),
    listWaits({ thread_id: id, status: "all", sort_order: "desc", limit }),
  ]);
  await withTitles([thread]);
  if (wanted && !runs.some((run) => run.run_id === wanted)) runs.push(await getRun(id, wanted));
  /** @type {Map<string, "approval" | "wait">} */
  const pauses = new Map(waits.map((wait) => [wait.run_id, "wait"]));
  approvals.forEach((approval) => pauses.set(approval.run_id, "approval"));
  return { thread, runs, approvals, pauses };
}

/** @param {Run} run */
const nameOf = (run) =>
  new Date(run.created_at).toLocaleString(undefined, {
    month: "short",
    day: "numeric",
    hour: "numeric",
    minute: "2-digit",
    second: "2-digit",
  });

/** @param {{ id: string, runId?: string }} props */
export function RunsPage({ id, runId }) {
  const { limit, more } = useLimit(PAGE);
  const ticks = useTicks(POLL_MS);
  const { value, error, reload } = useResource(() => load(id, limit, runId), [limit, runId], [ticks]);
  if (!value) return html`<${Unloaded} error=${error} retry=${reload} />`;
  const { thread, runs, approvals, pauses } = value;
  const shown = runs.find((run) => run.run_id === runId) ?? runs.at(0);
  return html`<${PageHead} title=${titleOf(thread)}><${ThreadTabs} id=${id} current="runs" /><//
    ><${OutOfDate} error=${error} retry=${reload} /> ${
      shown
        ? html`<div class="split stacking">
            <nav class="master slim" aria-label="Runs of this thread">
              ${runs.map(
                (run) =>
                  html`<a
                    key=${run.run_id}
                    class="row"
                    href=${link("runs", id, run.run_id)}
                    aria-current=${run === shown ? "page" : undefined}
                  >
                    <span class="row-title">${nameOf(run)}</span>
                    <span class="row-detail"><${RunStatus} run=${run} pause=${pauses.get(run.run_id)} /></span>
                  </a>`,
              )}
              <${ShowMore} onClick=${more(runs.length)} />
            </nav>
            <${ThreadApprovals.Provider} value=${approvals}
              ><${RunDetail}
                key=${shown.run_id}
                run=${shown}
                pause=${pauses.get(shown.run_id)}
                isLatest=${shown === runs[0]}
                onChange=${reload}
                version=${isActive(shown) ? ticks : shown.status}
            /><//>
          </div>`
        : html`<${Empty} icon="runs" title="No runs yet">A run begins when someone sends this thread a message.<//>`
    }`;
}

/** @param {{ run: Run, pause?: string, isLatest: boolean, onChange: () => void, version: unknown }} props */
function RunDetail({ run, pause, isLatest, onChange, version }) {
  const [opened, setOpened] = useState("");
  // An approver gets neither a run's summary nor what its calls were sent.
  const isTheirs = mayChange(useContext(ThreadApprovals));
  const loadSummary = async () => (isTheirs ? await searchRuns({ run_id: run.run_id }) : []);
  const summary = useResource(loadSummary, [], [run.status]).value?.at(0);
  const origin = summary && [summary.agent, session.value.me?.auth && summary.owner, summary.tenant];
  const usage = useResource(() => getUsage(run), [], [version]);
  const span = usage.value?.timeline.find((it) => it.call_id === opened);
  return html`<div class="scroll">
    <div class="sheet">
      <div class="heading">
        <h2>Run</h2>
        <${RunStatus} run=${run} pause=${pause ?? (summary?.paused ? "wait" : undefined)} />
        ${summary && html`<${RunActions} run=${{ ...summary, ...run }} spans=${usage.value?.timeline} isLatest=${isLatest} onChange=${onChange} />`}
        <p class="hint">
          ${[...(origin ?? []), "asked for "].filter(Boolean).join(" · ")}<${Ago} time=${run.created_at} />${" · "}
          <span class="mono">${run.run_id}</span>
        </p>
      </div>
      ${run.error && html`<${RunFailure} failure=${run.error} />`}
      ${whenLoaded(
        usage,
        "The timeline",
        (it) =>
          html`<${Totals} usage=${it} /><${Section} title="Timeline"
              >${it.pruned && html`<${Notice}>Some of its calls have been pruned. The totals still count them.<//>`}<${Timeline}
                spans=${it.timeline}
                onOpen=${isTheirs && setOpened}
            /><//>`,
      )}
      ${span && html`<${CallDialog} run=${run} span=${span} onClose=${() => setOpened("")} />`}
      <${Section} title="Checkpoints"><${Checkpoints} run=${run} version=${version} /><//>
    </div>
  </div>`;
}
