// What to call an approval, whom it waits for, and what was made of it. Nothing here draws or fetches.

/** @import { Approval, Decision, DecisionType } from "../api/types.js" */
/** @import { Tone } from "../ui/controls.js" */
/** @import { IconName } from "../ui/icons.js" */

import { session } from "../app/session.js";

/** @typedef {{ label: string, tone: Tone, icon: IconName }} Verdict */

/** @type {Record<DecisionType, Verdict>} */
export const DECISIONS = {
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

const eitherOf = new Intl.ListFormat("en", { type: "disjunction" });

/** @param {Approval} approval */
export const questionOf = (approval) => QUESTIONS[approval.kind] ?? "Approval needed";

/** @param {Approval} approval */
export const actionsOf = (approval) => [...new Set(approval.action_requests.map((request) => request.name))].join(", ");

/** @param {string | null} identity */
export const nameOf = (identity) => (identity === session.value.me?.identity ? "you" : identity);

/** @param {Approval} approval */
export const isAboutCalls = ({ kind }) => kind === "tool_calls" || kind === "unknown_outcome";

/** @param {Decision | undefined} decision */
export const allows = (decision) => decision?.type === "approve" || decision?.type === "edit";

/** @param {string} party */
const partyName = (party) => nameOf(party.replace(/^group:/, "the group ").replace(/^role:/, "any ")) ?? party;

/**
 * Who may decide.
 *
 * @param {Approval} approval
 */
export function decidersOf({ approvers, self_approval, requested_by }) {
  if (!session.value.me?.auth) return "you";
  const anyone = self_approval ? [requested_by, "role:approver"] : ["role:approver"];
  const names = eitherOf.format((approvers.length ? approvers : anyone).map(partyName));
  return self_approval ? names : `${names}, but not ${nameOf(requested_by)}`;
}

/**
 * What the deadline would allow, as a sentence. Empty if nothing.
 *
 * @param {Approval} approval
 */
export function warningOf(approval) {
  const allowed = approval.action_requests.filter((_, at) => allows(approval.decisions_at_expiry?.[at]));
  if (!allowed.length) return "";
  if (!isAboutCalls(approval)) return "If nobody decides in time, it is approved.";
  return `If nobody decides in time, ${actionsOf({ ...approval, action_requests: allowed })} will run.`;
}

/**
 * @param {Decision[]} decisions
 * @returns {Verdict}
 */
export function verdictOfExpiry(decisions) {
  if (!decisions.some(allows)) return { label: "Expired, not approved", tone: "neutral", icon: "clock" };
  const label = decisions.every(allows) ? "Approved by timeout" : "Partly approved by timeout";
  return { label, tone: "warning", icon: "clock" };
}

/**
 * @param {Approval} approval One that is no longer pending.
 * @returns {Verdict}
 */
export function verdictOf({ status, decisions }) {
  if (status === "expired") return verdictOfExpiry(decisions ?? []);
  if (status === "abandoned") return { label: "Withdrawn", tone: "neutral", icon: "close" };
  const [type, ...others] = new Set(decisions?.map((decision) => decision.type));
  return others.length ? { label: "Decided", tone: "accent", icon: "check" } : DECISIONS[type];
}

/** @param {Approval} approval */
export function headlineOf(approval) {
  const { label } = verdictOf(approval);
  return approval.decided_by ? `${label} by ${nameOf(approval.decided_by)}` : label;
}
