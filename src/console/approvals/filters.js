// Which approvals are listed, and in what order. The address holds the choice.

/** @import { Query } from "../app/router.js" */

import { AgentFilter, ChoiceFilter, TextFilter } from "../app/filters.js";
import { setQuery } from "../app/router.js";
import { Fold, onCheck, Select } from "../ui/controls.js";
import { html } from "../ui/html.js";

const DEADLINES = [
  ["15", "15 minutes"],
  ["60", "An hour"],
  ["1440", "A day"],
];

const ORDERS = [
  ["", "Oldest first"],
  ["newest", "Newest first"],
  ["deadline", "Soonest deadline first"],
];

/** @param {Query} query */
export const isFiltered = ({ mine, agent, tool, due }) => Boolean(mine || agent || tool || due);

/**
 * The parameters of `GET /approvals`.
 *
 * @param {boolean} waiting
 * @param {Query} query
 */
export function searchOf(waiting, { mine, agent, tool, due, order }) {
  if (!waiting) return { agent, tool, status: "ended", sort_by: "changed_at", sort_order: "desc" };
  return {
    agent,
    tool,
    may_decide: mine && "true",
    expires_before: Number(due) > 0 ? new Date(Date.now() + Number(due) * 60_000).toISOString() : undefined,
    sort_by: order === "deadline" ? "expires_at" : "created_at",
    sort_order: order === "newest" ? "desc" : "asc",
  };
}

/** @param {{ waiting: boolean, query: Query }} props */
export function Filters({ waiting, query }) {
  return html`<div class="list-tools">
    ${
      waiting &&
      html`<div class="list-choices">
        <label class="check">
          <input
            type="checkbox"
            checked=${Boolean(query.mine)}
            onChange=${onCheck((on) => setQuery({ mine: on ? "1" : "" }))}
          />
          Mine to decide
        </label>
        <${Select}
          aria-label="Order"
          options=${ORDERS}
          value=${query.order ?? ""}
          onValue=${(/** @type {string} */ order) => setQuery({ order })}
        />
      </div>`
    }
    <${Fold} class="aside" summary="Filters" startOpen=${Boolean(query.agent || query.tool || query.due)}>
      <div class="filters">
        <${AgentFilter} />
        <${TextFilter} label="Tool" name="tool" placeholder="Its whole name" />
        ${waiting && html`<${ChoiceFilter} label="Due within" name="due" options=${DEADLINES} />`}
      </div>
    <//>
  </div>`;
}
