// How a person stands against each quota.

/** @import { QuotaStanding } from "../api/types.js" */

import { listQuotas } from "../api/client.js";
import { TextFilter } from "../app/filters.js";
import { route } from "../app/router.js";
import { seesOthers } from "../app/session.js";
import { Badge } from "../ui/controls.js";
import { formatExactly, formatPerson, humanize } from "../ui/format.js";
import { useResource, useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Section } from "../ui/page.js";
import { whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";

const POLL_MS = 30_000;

export function Quotas() {
  const { owner, tenant } = useStore(route).query;
  const whose = seesOthers() && owner ? { user: owner, tenant } : {};
  const quotas = useResource(() => listQuotas(whose), [whose.user, whose.tenant], [useTicks(POLL_MS)]);
  /** @param {QuotaStanding[]} found */
  const show = (found) =>
    found.length
      ? html`<div class="tiles">${found.map((quota) => html`<${Quota} quota=${quota} />`)}</div>`
      : html`<p class="muted">None applies.</p>`;
  return html`<${Section} title=${whose.user ? `Quotas of ${formatPerson(whose.user, tenant)}` : "Your quotas"}
    >${seesOthers() && html`<div class="filters"><${TextFilter} label="Person" name="owner" placeholder="You" /><${TextFilter} label="Their tenant" name="tenant" /></div>`}${whenLoaded(quotas, "Quotas", show)}<//
  >`;
}

/** @param {{ quota: QuotaStanding }} props */
function Quota({ quota: { per, user, tenant, period, resets_at, caps, used, used_up } }) {
  return html`<div class="card tile quota">
    <strong
      >${user ?? tenant ?? humanize(per)}${period && `, each ${period}`}${used_up && html`<${Badge} tone="danger">Used up<//>`}</strong
    >
    ${Object.entries(caps).map(
      ([name, cap]) =>
        html`<label>
          ${`${humanize(name)}: ${formatExactly(used[name])} of ${formatExactly(cap)}`}<progress
            value=${used[name]}
            max=${cap}
          />
        </label>`,
    )}
    ${resets_at && html`<span class="hint">Starts again ${new Date(resets_at).toLocaleString()}</span>`}
  </div>`;
}
