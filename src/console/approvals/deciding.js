// Sending a decision, and finding out whether it was used.

/** @import { Approval, Decision } from "../api/types.js" */

import { useLayoutEffect, useRef } from "preact/hooks";
import { decideApproval, getApproval } from "../api/client.js";
import { ApiError } from "../api/http.js";
import { session } from "../app/session.js";
import { suspendShortcuts } from "../ui/shortcuts.js";
import { notify } from "../ui/toasts.js";
import { approvalChanged } from "./inbox.js";
import { keepUnsent } from "./unsent.js";
import { nameOf } from "./wording.js";

const NO_ANSWER = "No answer came, so your decision may or may not have arrived. Sending it again is safe.";

/** @type {(approval: Approval, decisions: Decision[]) => boolean} */
const hasMine = (approval, decisions) =>
  approval.decided_by === session.value.me?.identity &&
  JSON.stringify(approval.decisions) === JSON.stringify(decisions);

/**
 * Whether the server may have acted on a request that failed. A proxy may answer with a 5xx after it has.
 *
 * @param {unknown} error
 */
const leavesDoubt = (error) => error instanceof ApiError && (error.status === 0 || error.status >= 500);

/**
 * Says whether the decisions were used, by this request or by an earlier one whose answer was lost.
 *
 * @param {string} id
 * @param {Decision[]} decisions
 * @param {string} note
 */
async function decide(id, decisions, note) {
  try {
    approvalChanged(await decideApproval(id, decisions, note.trim() || undefined));
    return true;
  } catch (error) {
    if (!(error instanceof ApiError) || error.status !== 409) throw error;
    const current = await getApproval(id);
    const used = hasMine(current, decisions);
    const cause = current.decided_by
      ? `It was already decided by ${nameOf(current.decided_by)}`
      : "It is no longer waiting";
    const whose = current.decided_by === session.value.me?.identity ? "this second" : "your";
    if (!used) notify(`${cause}, so ${whose} decision was not used.`);
    approvalChanged(current);
    return used;
  }
}

/**
 * Gives the function that sends a form's decisions. What was typed is kept if the form goes away with it unused.
 *
 * @param {string} id
 * @param {{ current: HTMLFormElement | null }} form
 * @param {string} typed
 */
export function useDeciding(id, form, typed) {
  const draft = useRef({ typed, sent: false, inDoubt: /** @type {Decision[] | null} */ (null) }).current;
  draft.typed = typed;
  /** @param {boolean} wasTyping */
  const keepUnlessUsed = async (wasTyping) => {
    const current = draft.inDoubt && (await getApproval(id).catch(() => null));
    const used = current && draft.inDoubt && hasMine(current, draft.inDoubt);
    if (draft.typed && !used) keepUnsent(draft.typed, wasTyping);
  };
  useLayoutEffect(() => {
    const element = form.current;
    return () => {
      const wasTyping = Boolean(element?.querySelector("textarea:focus"));
      if (draft.sent) return;
      if (wasTyping) suspendShortcuts();
      keepUnlessUsed(wasTyping);
    };
  }, []);
  /** @type {(decisions: Decision[], note: string) => Promise<void>} */
  return async (decisions, note) => {
    // Before the request, since word of the decision can take the form away ahead of the reply.
    draft.sent = true;
    try {
      draft.sent = await decide(id, decisions, note);
    } catch (error) {
      draft.sent = false;
      if (!leavesDoubt(error)) throw error;
      draft.inDoubt = decisions;
      throw new Error(NO_ANSWER, { cause: error });
    } finally {
      if (!draft.sent && !form.current) keepUnlessUsed(false);
    }
  };
}
