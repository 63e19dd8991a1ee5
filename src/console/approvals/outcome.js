// How an approval is named, how long it has left, and what became of it.

/** @import { Approval, DecisionType } from "../api/types.js" */
/** @import { Tone } from "../ui/controls.js" */
/** @import { IconName } from "../ui/icons.js" */

import { session } from "../app/session.js";
import { Arguments } from "../ui/code.js";
import { Ago, Badge } from "../ui/controls.js";
import { formatSpan } from "../ui/format.js";
import { useTicks } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Notice } from "../ui/states.js";
import { Action, Proposal } from "./action.js";

/** @typedef {{ label: string, tone: Tone, icon: IconName }} Verdict */

const URGENT_MS = 5 * 60_000;

/** @type {Record<DecisionType, Verdict>} */
const DECISIONS = {
  approve: { label: "Approved", tone: "success", icon: "check" },
  edit: { label: "Approved with edits", tone: "success", icon: "edit" },
  reject: { label: "Rejected", tone: "danger", icon: "close" },
  respond: { label: "Answered", tone: "accent", icon: "reply" },
};

/** @type {Record<string, string | undefined>} */
const QUESTIONS = {
  subagent_report: "Review a subagent's report",
  unknown_outcome: "This call may already have run. Send it again?",
  budget: "The budget is used up. Allow more?",
};

/** @param {Approval} approval */
export const questionOf = (approval) => QUESTIONS[approval.kind] ?? "Approval needed";

/** @param {Approval} approval */
export const actionsOf = (approval) => [...new Set(approval.action_requests.map((request) => request.name))].join(", ");

/** @param {string | null} identity */
export const nameOf = (identity) => (identity === session.value.me?.identity ? "you" : identity);

/**
 * @param {Approval} approval One that is no longer pending.
 * @returns {Verdict}
 */
export function verdictOf({ status, decisions }) {
  if (status === "expired") return { label: "Expired", tone: "neutral", icon: "clock" };
  if (status === "abandoned") return { label: "Withdrawn", tone: "neutral", icon: "close" };
  const [type, ...others] = new Set(decisions?.map((decision) => decision.type));
  return others.length ? { label: "Decided", tone: "accent", icon: "check" } : DECISIONS[type];
}

/** @param {Approval} approval */
function headline(approval) {
  const { label } = verdictOf(approval);
  return approval.decided_by ? `${label} by ${nameOf(approval.decided_by)}` : label;
}

/** @param {{ until: string }} props */
export function TimeLeft({ until }) {
  useTicks(1000);
  const left = Date.parse(until) - Date.now();
  return html`<${Badge} icon="clock" tone=${left < URGENT_MS ? "danger" : "neutral"}
    >${left > 0 ? `${formatSpan(left)} left` : "Expiring"}<//
  >`;
}

/** @param {{ approval: Approval }} props */
export function OutcomeLine({ approval }) {
  const { icon, tone } = verdictOf(approval);
  return html`<p class="outcome-line hint">
    <${Icon} name=${icon} tone=${tone} /><span
      >${headline(approval)}: <span class="mono">${actionsOf(approval)}</span></span
    >
  </p>`;
}

/** @type {Partial<Record<Approval["status"], string>>} */
const EXPLANATIONS = {
  expired: "Nobody decided in time.",
  abandoned: "The conversation moved on before anyone decided. Nothing was run.",
};

/** @param {{ approval: Approval }} props */
export function Outcome({ approval }) {
  const { icon, tone } = verdictOf(approval);
  const detail = EXPLANATIONS[approval.status] ?? (approval.decided_at && html`<${Ago} time=${approval.decided_at} />`);
  return html`<div class="card approval">
    <${Notice} tone=${tone} icon=${icon} title=${headline(approval)}>${detail}<//>
    ${approval.action_requests.map((request, at) => {
      const decision = approval.decisions?.[at];
      const verdict = decision && approval.action_requests.length > 1 && DECISIONS[decision.type];
      return html`<${Action}
        request=${request}
        control=${verdict && html`<${Badge} tone=${verdict.tone}>${verdict.label}<//>`}
      >
        <${Proposal} request=${request} />
        ${
          decision?.edited_action &&
          html`<p class="label">${sentence(`changed to \`${decision.edited_action.name}\` with`)}</p>
            <${Arguments} args=${decision.edited_action.args} />`
        }
        ${decision?.message && html`<${Arguments} args=${{ message_to_the_agent: decision.message }} />`}
        ${decision?.for_thread && html`<p class="hint">Allowed for the rest of the thread.</p>`}
      <//>`;
    })}
  </div>`;
}
