// One approval: where it comes from, its form or its outcome, and what led up to it.

/** @import { Approval } from "../api/types.js" */

import { useLayoutEffect } from "preact/hooks";
import { getApproval, getThread } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { link } from "../app/router.js";
import { titleOf, withTitles } from "../app/threads.js";
import { Ago, Button } from "../ui/controls.js";
import { useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Facts } from "../ui/page.js";
import { Empty, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { ApprovalCard } from "./card.js";
import { approvalNews, inbox } from "./inbox.js";
import { LeadUp, SaidSince } from "./lead-up.js";
import { Outcome } from "./outcome.js";
import { decidersOf, nameOf } from "./wording.js";

/** @param {{ id: string, next?: string }} props `next` is the address of the approval to go on to. */
export function Detail({ id, next }) {
  // The inbox is read again whenever news may have been missed.
  const approval = useResource(() => getApproval(id), [], [useStore(inbox).pending]);
  useLayoutEffect(
    () => approvalNews.watch(() => approvalNews.value.approval?.approval_id === id && approval.reload()),
    [],
  );
  if (hasStatus(approval.error, 404)) {
    return html`<div class="scroll">
      <${Empty} icon="inbox" title="There is no such approval">Its thread has been deleted, or it is not for you.<//>
    </div>`;
  }
  return html`<div class="scroll">
    <div class="sheet narrow">
      ${whenLoaded(
        approval,
        "The approval",
        (it) =>
          html`<${Origin} approval=${it} />
            ${it.status === "pending" && html`<${ApprovalCard} approval=${it} shortcuts />`}
            <div class="stack" role="status">${it.status !== "pending" && html`<${Outcome} approval=${it} />`}</div>
            ${
              it.status !== "pending" &&
              next &&
              html`<div class="buttons">
                <${Button} look="primary" href=${next}>Next approval<${Icon} name="chevron" /><//>
              </div>`
            }
            ${it.status === "pending" && it.kept && html`<${SaidSince} approval=${it} />`}
            <${LeadUp} approval=${it} />`,
      )}
    </div>
  </div>`;
}

/** @param {{ approval: Approval }} props */
function Origin({ approval }) {
  const thread = useResource(async () => withTitles([await getThread(approval.thread_id)]), []).value?.[0];
  const facts = [
    ["Requested by", nameOf(approval.requested_by)],
    ["Agent", [approval.agent, approval.subagent].filter(Boolean).join(" › ")],
    ["Tenant", approval.tenant],
    ["Waits for", approval.status === "pending" && decidersOf(approval)],
    ["Asked", html`<${Ago} time=${approval.created_at} />`],
    ["Thread", html`<a href=${link("threads", approval.thread_id)}>${thread ? titleOf(thread) : "Open"}</a>`],
  ];
  return html`<${Facts} facts=${facts} />`;
}
