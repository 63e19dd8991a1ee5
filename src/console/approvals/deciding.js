// Sending a decision, and finding out whether it was used.

/** @import { Approval, Decision } from "../api/types.js" */

import { useLayoutEffect, useRef } from "preact/hooks";
import { decideApproval, getApproval } from "../api/client.js";
import { ApiError, hasStatus } from "../api/http.js";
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
 * Says whether this request decided the approval. If an earlier one did, whose answer was lost, it raises no alarm.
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
    if (!hasStatus(error, 409)) throw error;
    const current = await getApproval(id);
    const cause = current.decided_by
      ? `It was already decided by ${nameOf(current.decided_by)}`
      : "It is no longer waiting";
    const whose = current.decided_by === session.value.me?.identity ? "this second" : "your";
    if (!hasMine(current, decisions)) notify(`${cause}, so ${whose} decision was not used.`);
    approvalChanged(current);
    return false;
  }
}

/**
 * Gives the function that sends a form's decisions, unless its `check` fails. What was typed is kept if the form goes away with it unused.
 *
 * @param {string} id
 * @param {{ current: HTMLFormElement | null }} form
 * @param {string} typed
 */
export function useDeciding(id, form, typed) {
  const draft = useRef({
    typed,
    sent: false,
    inDoubt: /** @type {{ decisions: Decision[], typed: string } | null} */ (null),
  }).current;
  draft.typed = typed;
  /** @param {boolean} wasTyping */
  const keepUnlessUsed = async (wasTyping) => {
    const lost = draft.inDoubt?.typed === draft.typed ? draft.inDoubt : null;
    const current = lost && (await getApproval(id).catch(() => null));
    const used = current && hasMine(current, lost.decisions);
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
  /** @type {(decisions: Decision[], note: string) => Promise<boolean>} */
  const send = (decisions, note) => {
    const sentText = draft.typed;
    return decide(id, decisions, note).catch((error) => {
      if (!leavesDoubt(error)) throw error;
      draft.inDoubt = { decisions, typed: sentText };
      throw new Error(NO_ANSWER, { cause: error });
    });
  };
  /** @type {(decisions: Decision[], note: string, check: () => Promise<void>) => Promise<void>} */
  return async (decisions, note, check) => {
    // Before any request, since word of the decision can take the form away ahead of the reply.
    draft.sent = true;
    let used = false;
    try {
      await check();
      used = await send(decisions, note);
    } finally {
      draft.sent = used;
      if (!used && !form.current) keepUnlessUsed(false);
    }
  };
}
