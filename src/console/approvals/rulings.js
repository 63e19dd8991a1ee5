// What a thread's approvals say of its calls. A result alone does not tell a call that ran from one that a person
// answered, and the conversation keeps an edited call as the model wrote it.

/** @import { Approval, Message, ToolCall } from "../api/types.js" */

import { createContext } from "preact";
import { allows, isAboutCalls } from "./wording.js";

/** @typedef {"waiting" | "rejected" | "answered" | "dropped" | "unknown" | "deferred"} Standing */

/** The approvals of the thread on screen, newest first. */
export const ThreadApprovals = createContext(/** @type {Approval[]} */ ([]));

/**
 * How a call stands, if its result would mislead, and what ran in its place, if a person edited it.
 *
 * @param {Approval[]} approvals
 * @param {string} id
 * @param {Message | undefined} result
 * @returns {{ standing?: Standing, edited?: Omit<ToolCall, "id"> }}
 */
export function rulingOn(approvals, id, result) {
  const asked = approvals
    .filter((approval) => isAboutCalls(approval) && approval.tool_call_ids.includes(id))
    .map((approval) => ({ approval, decision: approval.decisions?.[approval.tool_call_ids.indexOf(id)] }));
  if (!asked.length) return {};
  const edited = asked.find(({ decision }) => decision?.edited_action)?.decision?.edited_action;
  const [{ approval, decision }] = asked;
  if (approval.status === "pending") return { edited, standing: "waiting" };
  // A kept call's own result only says that it waits. What came of it is in a later notice.
  if (allows(decision)) return { edited, standing: approval.kept ? "deferred" : undefined };
  if (decision?.type === "respond") return { edited, standing: "answered" };
  if (approval.kind === "unknown_outcome") return { edited, standing: "unknown" };
  // Then the approval is of another branch than the one on screen.
  if (result?.status === "success" && !approval.kept) return {};
  return { standing: approval.status === "decided" ? "rejected" : "dropped" };
}
