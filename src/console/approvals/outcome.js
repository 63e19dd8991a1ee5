// What became of an approval, and of its calls.

/** @import { ActionDetails, Approval } from "../api/types.js" */
/** @import { Verdict } from "./wording.js" */

import { useState } from "preact/hooks";
import { getApprovalDetails } from "../api/client.js";
import { Arguments } from "../ui/code.js";
import { Ago, Badge } from "../ui/controls.js";
import { useResource, useTicks } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Notice, Problem } from "../ui/states.js";
import { Action, Context, Proposal } from "./action.js";
import { actionsOf, allows, DECISIONS, headlineOf, isAboutCalls, verdictOf, verdictOfExpiry } from "./wording.js";

const POLL_MS = 1500;

/** A call that has not begun this long after its approval is no longer watched for. */
const WATCHED_MS = 10 * 60_000;

/** @type {Record<NonNullable<ActionDetails["status"]>, Verdict>} */
const RESULTS = {
  success: { label: "The call ran.", tone: "success", icon: "check" },
  error: { label: "The call failed.", tone: "danger", icon: "alert" },
  running: { label: "The call is running.", tone: "accent", icon: "spinner" },
  retried: { label: "The call is being tried again.", tone: "accent", icon: "spinner" },
  in_doubt: {
    label: "The call was sent, and no result came. It may have had its effect.",
    tone: "warning",
    icon: "alert",
  },
  stopped: { label: "The call was stopped.", tone: "neutral", icon: "stop" },
  waiting: { label: "The call began, and went on to wait. The thread has the rest.", tone: "neutral", icon: "clock" },
};

/** @type {Verdict} */
const NO_RECORD = {
  label: "No record of the call so far. Look in the thread before you repeat it.",
  tone: "neutral",
  icon: "clock",
};

/** @type {Partial<Record<Approval["status"], string>>} */
const EXPLANATIONS = {
  expired: "Nobody decided in time.",
  abandoned: "The conversation moved on before anyone decided, so this allowed nothing.",
};

/** @param {{ approval: Approval }} props */
export function OutcomeLine({ approval }) {
  const { icon, tone } = verdictOf(approval);
  return html`<p class="outcome-line hint">
    <${Icon} name=${icon} tone=${tone} /><span
      >${headlineOf(approval)}: <span class="mono">${actionsOf(approval)}</span></span
    >
  </p>`;
}

/**
 * Its details, read again until each call that it allowed has come to an end.
 *
 * @param {Approval} approval
 */
export function useDetails(approval) {
  const [isUnderWay, setUnderWay] = useState(false);
  const isRecent = Date.now() - Date.parse(approval.decided_at ?? "") < WATCHED_MS;
  /** @type {(action: ActionDetails, at: number) => boolean} */
  const mayChange = ({ status }, at) =>
    status === "running" || status === "retried" || (!status && isRecent && isCallAllowed(approval, at));
  const load = async () => {
    const details = await getApprovalDetails(approval.approval_id);
    setUnderWay(details.actions.some(mayChange));
    return details;
  };
  return useResource(load, [], [useTicks(isUnderWay ? POLL_MS : null)]);
}

/**
 * An approval that names no call, as one from 0.1.0, cannot say what came of it.
 *
 * @type {(approval: Approval, at: number) => boolean}
 */
const isCallAllowed = (approval, at) =>
  isAboutCalls(approval) && allows(approval.decisions?.[at]) && approval.tool_call_ids[at] !== null;

/** @param {{ action: ActionDetails }} props */
function CallResult({ action: { status, error } }) {
  const { label, ...look } = status ? RESULTS[status] : NO_RECORD;
  return html`<${Notice} ...${look} title=${label}>${error}<//>`;
}

/** @param {{ approval: Approval }} props */
export function Outcome({ approval }) {
  const { icon, tone } = verdictOf(approval);
  const { value: details, error, reload } = useDetails(approval);
  const detail = EXPLANATIONS[approval.status] ?? (approval.decided_at && html`<${Ago} time=${approval.decided_at} />`);
  return html`<div class="card approval">
    <${Notice} tone=${tone} icon=${icon} title=${headlineOf(approval)}>${detail}<//>
    ${approval.action_requests.map((request, at) => {
      const decision = approval.decisions?.[at];
      const verdict =
        decision && (approval.status === "expired" ? verdictOfExpiry([decision]) : DECISIONS[decision.type]);
      const badge = verdict && html`<${Badge} tone=${verdict.tone}>${verdict.label}<//>`;
      return html`<${Action} request=${request} control=${approval.action_requests.length > 1 && badge}>
        ${
          approval.kind === "unknown_outcome" &&
          !allows(decision) &&
          html`<${Notice} tone="warning">It was sent once, and may have had its effect. It was not sent again.<//>`
        }
        ${details && isCallAllowed(approval, at) && html`<${CallResult} action=${details.actions[at]} />`}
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
    ${details && html`<${Context} context=${details.context} />`}
    <${Problem} error=${error} title="What came of it could not be loaded" retry=${reload} />
  </div>`;
}
