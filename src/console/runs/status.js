// How runs stand, what they cost, and why they failed, in words.

/** @import { ComponentChildren } from "preact" */
/** @import { Cost, Failure, Run } from "../api/types.js" */
/** @import { Tone } from "../ui/controls.js" */
/** @import { IconName } from "../ui/icons.js" */

import { Badge } from "../ui/controls.js";
import { formatCost } from "../ui/format.js";
import { html, sentence } from "../ui/html.js";
import { Notice } from "../ui/states.js";

/** @type {Record<Run["status"], { label: string, tone: Tone, icon: IconName }>} */
const STATUSES = {
  pending: { label: "Queued", tone: "neutral", icon: "clock" },
  running: { label: "Running", tone: "accent", icon: "spinner" },
  success: { label: "Finished", tone: "success", icon: "check" },
  error: { label: "Failed", tone: "danger", icon: "alert" },
  timeout: { label: "Timed out", tone: "danger", icon: "clock" },
  interrupted: { label: "Stopped", tone: "neutral", icon: "stop" },
};

/** @type {Record<string, string | undefined>} */
const CAUSES = {
  AgentNotFoundError: "This agent is no longer in the config",
  BudgetError: "The run's budget cannot be applied",
  BudgetExceededError: "The run used up its budget",
  ContextOverflowError: "The conversation is too long for the model",
  GraphRecursionError: "The agent reached its limit of steps",
  MiddlewareError: "One of the agent's middleware failed",
  ModelError: "The model did not answer",
  ProgramError: "The workflow failed",
  RunStalledError: "The run was given up after several attempts",
  StructuredOutputError: "The answer did not have the required form",
};

/** @type {Record<"approval" | "wait", { label: string, tone: Tone, icon: IconName }>} */
const PAUSES = {
  approval: { label: "Asked for approval", tone: "warning", icon: "shield" },
  wait: { label: "Ended to wait", tone: "warning", icon: "clock" },
};

/**
 * The API calls a run that ended to wait a success, so that is told apart here.
 *
 * @param {{ run: Run, pause?: keyof typeof PAUSES }} props
 */
export function RunStatus({ run, pause }) {
  const { label, ...look } = pause && run.status === "success" ? PAUSES[pause] : STATUSES[run.status];
  return html`<${Badge} ...${look}>${label}<//>`;
}

/**
 * @param {Cost} spent
 * @param {(cost: number) => string} [format]
 */
export function costOf({ cost, cost_is_whole, unpriced_calls }, format = formatCost) {
  if (cost_is_whole) return format(cost);
  return unpriced_calls && !cost ? html`–<small>no price set</small>` : html`${format(cost)}<small>partial</small>`;
}

/** @param {{ failure: Failure, action?: ComponentChildren }} props */
export function RunFailure({ failure, action }) {
  const title = CAUSES[failure.error] ?? "The run failed";
  return html`<${Notice} tone="danger" title=${title} action=${action}>${sentence(failure.message)}<//>`;
}
