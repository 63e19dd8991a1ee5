// What runs have cost, by day, agent, model, tenant or person, and how the quotas stand.

/** @import { UsageSum } from "../api/types.js" */

import { listUsage } from "../api/client.js";
import { AgentFilter, DayFilters } from "../app/filters.js";
import { route, setQuery } from "../app/router.js";
import { seesOthers } from "../app/session.js";
import { costOf } from "../runs/status.js";
import { Segments } from "../ui/controls.js";
import { formatExactly, formatPerson } from "../ui/format.js";
import { MOST_LISTED, useResource, useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { PageHead } from "../ui/page.js";
import { Empty, Notice, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { Quotas } from "./quotas.js";

/** @typedef {"day" | "agent" | "model" | "tenant" | "owner"} Grouping */

const POLL_MS = 30_000;
const USUAL_DAYS = 30;

/** @type {[Grouping, string][]} */
const GROUPINGS = [
  ["day", "Day"],
  ["agent", "Agent"],
  ["model", "Model"],
  ["tenant", "Tenant"],
  ["owner", "Person"],
];

const usualStart = () =>
  new Date(Date.now() - (USUAL_DAYS - 1) * 86_400_000).toISOString().slice(0, "2026-01-31".length);

export function UsagePage() {
  const { query } = useStore(route);
  const offered = GROUPINGS.filter(([field]) => seesOthers() || !["tenant", "owner"].includes(field));
  const [by, heading] = offered.find(([field]) => field === query.by) ?? offered[0];
  const { agent, to, from = to ? undefined : usualStart() } = query;
  // The rows say how they are grouped, since they stay on screen while others load.
  const load = async () => ({
    by,
    heading,
    sums: await listUsage({ group_by: by, agent, from, to, limit: MOST_LISTED }),
  });
  const usage = useResource(load, [by, agent, from, to], [useTicks(POLL_MS)]);
  return html`<${PageHead} title="Usage" />
    <div class="scroll">
      <div class="sheet">
        <${Segments}
          label="Group by"
          options=${offered}
          value=${by}
          onValue=${(/** @type {string} */ field) => setQuery({ by: field })}
        />
        <div class="filters">
          <${AgentFilter} />
          <${DayFilters} />
        </div>
        <p class="hint">
          Runs that ended ${query.from || to ? "on these days" : `in the last ${USUAL_DAYS} days`}, at the prices that
          held for each call.
        </p>
        ${whenLoaded(usage, "Usage", (found) => html`<${Sums} ...${found} />`)}
        <${Quotas} />
      </div>
    </div>`;
}

/** @type {(sum: UsageSum, by: Grouping) => string} */
function nameOf(sum, by) {
  if (by !== "owner") return sum[by] ?? "No tenant";
  return formatPerson(sum.owner || "Erased people", sum.tenant);
}

/** @param {{ by: Grouping, heading: string, sums: UsageSum[] }} props */
function Sums({ by, heading, sums }) {
  // The row without a model has only what is no model's, such as tool calls.
  const rows = sums
    .filter((sum) => by !== "model" || sum.model)
    .sort((a, b) => (by === "day" ? String(b.day).localeCompare(String(a.day)) : b.cost - a.cost));
  if (!rows.length) return html`<${Empty} icon="runs" title="Nothing was spent">A run counts once it has ended.<//>`;
  const highest = Math.max(...rows.map((sum) => sum.cost));
  /** @param {"model_calls" | "input_tokens" | "output_tokens" | "cost" | "unpriced_calls"} field */
  const added = (field) => rows.reduce((total, sum) => total + sum[field], 0);
  const total = {
    model_calls: added("model_calls"),
    input_tokens: added("input_tokens"),
    output_tokens: added("output_tokens"),
    cost: added("cost"),
    unpriced_calls: added("unpriced_calls"),
    cost_is_whole: rows.every((sum) => sum.cost_is_whole),
  };
  /** @param {typeof total} sum */
  const numbers = (sum) =>
    html`${[sum.model_calls, sum.input_tokens, sum.output_tokens].map((count) => html`<td class="right optional">${formatExactly(count)}</td>`)}
      <td class="right">${costOf(sum, formatExactly)}</td>`;
  return html`${
      sums.length >= MOST_LISTED &&
      html`<${Notice} tone="warning"
        >There are more rows than can be shown, so the total is too low. Narrow the filters.<//
      >`
    }
    <div class="table usage">
      <table>
        <thead>
          <tr>
            <th>${heading}</th>
            <th class="right optional">Model calls</th>
            <th class="right optional">Tokens in</th>
            <th class="right optional">Tokens out</th>
            <th class="right">Cost</th>
          </tr>
        </thead>
        <tbody>
          ${rows.map(
            (sum) =>
              html`<tr>
                <td>
                  ${nameOf(sum, by)}
                  ${sum.cost > 0 && html`<span class="bar accent" style=${{ width: `${(100 * sum.cost) / highest}%` }} />`}
                </td>
                ${numbers(sum)}
              </tr>`,
          )}
        </tbody>
        <tfoot>
          <tr>
            <td>Total</td>
            ${numbers(total)}
          </tr>
        </tfoot>
      </table>
    </div>`;
}
