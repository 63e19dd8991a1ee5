// What a thread's approvals say of its calls. A result alone does not tell a call that ran from one that a person
// answered, and the conversation keeps an edited call as the model wrote it.

/** @import { Approval, Message, ToolCall } from "../api/types.js" */

import { createContext } from "preact";
import { allows, isAboutCalls } from "./wording.js";

/** @typedef {"waiting" | "rejected" | "answered" | "dropped" | "unknown" | "deferred" | "success" | "error"} Standing */

/** The approvals of the thread on screen, newest first. */
export const ThreadApprovals = createContext(/** @type {Approval[]} */ ([]));

/** @param {Omit<ToolCall, "id">} action */
const signatureOf = ({ name, args }) => JSON.stringify([name, args]);

/**
 * How a call stands, if its result would mislead, and what ran in its place, if a person edited it. A kept call that was
 * allowed has `kept` instead, since its own result only says that it waits.
 *
 * @param {Approval[]} approvals
 * @param {{ id: string, subagent: string | null }} call An id is unique only within one agent's conversation.
 * @param {Message | undefined} result
 * @returns {{ standing?: Standing, edited?: Omit<ToolCall, "id">, kept?: { approval: Approval, at: number } }}
 */
export function rulingOn(approvals, { id, subagent }, result) {
  const asked = approvals
    .filter(
      (approval) => isAboutCalls(approval) && approval.subagent === subagent && approval.tool_call_ids.includes(id),
    )
    .map((approval) => ({ approval, at: approval.tool_call_ids.indexOf(id) }));
  if (!asked.length) return {};
  const [{ approval, at }] = asked;
  const decision = approval.decisions?.[at];
  // An earlier edit counts only if the newest approval is about what it made. Otherwise it was on another branch.
  const newest = signatureOf(decision?.edited_action ?? approval.action_requests[at]);
  const edits = asked.map((it) => it.approval.decisions?.[it.at].edited_action);
  const edited = edits.find((edit) => edit && signatureOf(edit) === newest);
  if (approval.status === "pending") return { edited, standing: "waiting" };
  if (allows(decision)) return { edited, kept: approval.kept ? { approval, at } : undefined };
  if (decision?.type === "respond") return { edited, standing: "answered" };
  if (approval.kind === "unknown_outcome") return { edited, standing: "unknown" };
  // Then the approval is of another branch than the one on screen.
  if (result?.status === "success" && !approval.kept) return {};
  return { standing: approval.status === "decided" ? "rejected" : "dropped" };
}
