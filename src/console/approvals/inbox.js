// The approvals that wait, kept live for as long as the console is open.

/** @import { Approval } from "../api/types.js" */

import { followApprovals, listApprovals } from "../api/client.js";
import { threadsChanged } from "../app/threads.js";
import { coalesce, Store } from "../ui/store.js";

/** The most that are counted. */
const INBOX_LIMIT = 200;

/** A hidden tab has no stream, but its title should still show the count. */
const POLL_MS = 30_000;

/**
 * @typedef {object} Inbox
 * @property {Approval[]} [pending] Oldest first.
 * @property {boolean} offline
 */

export const inbox = new Store(/** @type {Inbox} */ ({ offline: false }));

/** @param {Approval[]} pending */
export const pendingCount = ({ length }) => (length > INBOX_LIMIT ? `${INBOX_LIMIT}+` : String(length));

/** The approval that was last made or changed. */
export const approvalNews = new Store(/** @type {{ approval?: Approval }} */ ({}));

export const refreshInbox = coalesce(async () => {
  await listApprovals({ limit: INBOX_LIMIT + 1 }).then(
    (pending) => inbox.set({ pending }),
    // The lists load again with each new value, and show their own errors.
    () => inbox.set({ pending: [...(inbox.value.pending ?? [])] }),
  );
}, 300);

/** @param {Approval} approval */
export function approvalChanged(approval) {
  approvalNews.set({ approval });
  refreshInbox();
  threadsChanged();
}

export function watchInbox() {
  refreshInbox();
  const poll = setInterval(refreshInbox, POLL_MS);
  const stop = followApprovals({
    opened: () => {
      inbox.set({ offline: false });
      refreshInbox();
    },
    event: approvalChanged,
    lost: () => inbox.set({ offline: true }),
  });
  return () => {
    clearInterval(poll);
    stop();
  };
}
