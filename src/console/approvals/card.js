// A pending approval, in the inbox and in a conversation alike: a form for those who may decide it.

/** @import { Approval, ApprovalDetails } from "../api/types.js" */

import { getApprovalDetails } from "../api/client.js";
import { useResource, useTicks } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Notice, whenLoaded } from "../ui/states.js";
import { Action, Context, FileWarning, Proposal } from "./action.js";
import { DecisionForm } from "./form.js";
import { ApprovalHead } from "./head.js";
import { decidersOf } from "./wording.js";

/** For a file that changes while its diff is read. It is checked once more when the decision is sent. */
const POLL_MS = 30_000;

/** @param {{ approval: Approval, shortcuts?: boolean }} props */
export function ApprovalCard({ approval, shortcuts }) {
  const hasDiff = approval.action_requests.some((request) => request.diff);
  const ticks = useTicks(hasDiff ? POLL_MS : null);
  const resource = useResource(() => getApprovalDetails(approval.approval_id), [], [ticks]);
  return whenLoaded(resource, "The approval", (details) =>
    details.may_decide
      ? html`<${DecisionForm}
          approval=${approval}
          details=${details}
          onStale=${resource.reload}
          shortcuts=${shortcuts}
        />`
      : html`<${ForOthers} approval=${approval} details=${details} />`,
  );
}

/** @param {{ approval: Approval, details: ApprovalDetails }} props */
function ForOthers({ approval, details }) {
  return html`<div class="card approval pending">
    <${ApprovalHead} approval=${approval} />
    ${approval.action_requests.map(
      (request, at) =>
        html`<${Action} request=${request}>
          <${FileWarning} request=${request} changed=${details.actions[at].file_changed} />
          <${Proposal} request=${request} />
        <//>`,
    )}
    <${Context} context=${details.context} />
    <${Notice} icon="user" title="It waits for ${decidersOf(approval)}.">${sentence(details.refusal ?? "")}<//>
  </div>`;
}
