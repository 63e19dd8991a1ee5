/** @import { Approval } from "../api/types.js" */

import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Notice } from "../ui/states.js";
import { TimeLeft } from "./deadline.js";
import { questionOf, warningOf } from "./wording.js";

/**
 * The question of a pending approval, with the warnings that hold for all its calls.
 *
 * @param {{ approval: Approval, id?: string }} props `id` is the heading's.
 */
export function ApprovalHead({ approval, id }) {
  const warning = warningOf(approval);
  return html`<div class="approval-head">
      <${Icon} name="shield" />
      <h2 id=${id}>${questionOf(approval)}</h2>
      ${approval.subagent && html`<span class="hint">from ${approval.subagent}</span>`}
      ${approval.expires_at && html`<${TimeLeft} approval=${approval} />`}
    </div>
    ${approval.kept && html`<${Notice} tone="warning" icon="chat">The conversation has gone on since this was asked. Read what was said before you decide.<//>`}
    ${warning && html`<${Notice} tone="warning" icon="clock">${warning}<//>`}
    ${
      approval.renews &&
      html`<${Notice} tone="warning"
        >This was asked before the conversation was forked, copied or rolled back. Check that it has not run already.<//
      >`
    }`;
}
