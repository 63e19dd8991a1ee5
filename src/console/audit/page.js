// The audit record, newest first, for admins.

/** @import { AuditEntry } from "../api/types.js" */

import { listAudit } from "../api/client.js";
import { ChoiceFilter, DayFilters, TextFilter } from "../app/filters.js";
import { link, route } from "../app/router.js";
import { DECISIONS, verdictOfExpiry } from "../approvals/wording.js";
import { gistOf } from "../chat/messages.js";
import { Json } from "../ui/code.js";
import { Badge, Fold, ListEnd } from "../ui/controls.js";
import { formatPerson } from "../ui/format.js";
import { useLimit, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { PageHead } from "../ui/page.js";
import { Empty, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";

const PAGE = 50;

const KINDS = {
  decision: "Decision",
  acting_for: "Request by a service",
  sign_in: "Sign-in to a connection",
  sign_out: "Sign-out of a connection",
  erasure: "Erasure",
};

export function AuditPage() {
  const { kind, user, by, tenant, from, to } = useStore(route).query;
  const { limit, more } = useLimit(PAGE);
  const search = { kind, user, by, tenant, from, to, limit };
  const entries = useResource(() => listAudit(search), Object.values(search));
  return html`<${PageHead} title="Audit record" />
    <div class="scroll">
      <div class="sheet">
        <div class="filters">
          <${ChoiceFilter} label="Kind" name="kind" options=${Object.entries(KINDS)} />
          <${TextFilter} label="About" name="user" />
          <${TextFilter} label="Done by" name="by" />
          ${(tenant || user || by || entries.value?.some((entry) => entry.tenant)) && html`<${TextFilter} label="Tenant" name="tenant" />`}
          <${DayFilters} />
        </div>
        ${whenLoaded(entries, "The record", (found) =>
          found.length
            ? html`<div class="audit">
                ${found.map((entry) => html`<${Entry} key=${entry.audit_id} entry=${entry} />`)}
              </div>`
            : html`<${Empty} icon="book" title="No entries"
                >Decisions and sign-ins that fit the filters are listed here.<//
              >`,
        )}
        <${ListEnd} count=${entries.value?.length} more=${more} />
      </div>
    </div>`;
}

/** @param {{ entry: AuditEntry }} props */
function Entry({ entry }) {
  const { actions = [], by, through } = entry;
  const about = formatPerson(entry.user, entry.tenant);
  const subject = entry.agent ?? entry.connection ?? [entry.method, entry.path].filter(Boolean).join(" ");
  return html`<article class="card audit-entry">
    <p><strong>${KINDS[entry.kind] ?? entry.kind}</strong>${subject && html` <span class="mono">${subject}</span>`}</p>
    ${actions.map(({ name, args, edited_action, decision, for_thread }) => {
      const { label, tone } = by ? DECISIONS[decision] : verdictOfExpiry([{ type: decision }]);
      return html`<p>
        <span class="mono">${name}</span>
        ${" "}<${Badge} tone=${tone}>${label}<//
        >${for_thread && html` <${Badge} tone="warning">Allowed for the thread<//>`}${` ${gistOf(edited_action?.args ?? args)}`}
      </p>`;
    })}
    ${entry.note && html`<p class="audit-note">${entry.note}</p>`}
    <p class="hint">
      <time datetime=${entry.at}>${new Date(entry.at).toLocaleString()}</time>
      ${` · about ${about} · by ${by ?? "the server"}${through ? ` through ${through}` : ""}`}
      ${entry.approval_id && html`${" · "}<a href=${link("decisions", entry.approval_id)}>The approval</a>`}
    </p>
    <${Fold} class="aside" summary="The whole entry"><${Json} value=${entry} /><//>
  </article>`;
}
