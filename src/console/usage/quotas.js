// How the person who is signed in stands against each quota.

/** @import { QuotaStanding } from "../api/types.js" */

import { listQuotas } from "../api/client.js";
import { Badge } from "../ui/controls.js";
import { formatExactly, humanize } from "../ui/format.js";
import { useResource, useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Section } from "../ui/page.js";
import { whenLoaded } from "../ui/states.js";

const POLL_MS = 30_000;

export function Quotas() {
  const quotas = useResource(listQuotas, [], [useTicks(POLL_MS)]);
  /** @param {QuotaStanding[]} found */
  const show = (found) =>
    found.length
      ? html`<div class="tiles">${found.map((quota) => html`<${Quota} quota=${quota} />`)}</div>`
      : html`<p class="muted">None applies to you.</p>`;
  return html`<${Section} title="Your quotas">${whenLoaded(quotas, "Quotas", show)}<//>`;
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
