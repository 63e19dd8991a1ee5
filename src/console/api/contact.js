// Whether the server can be reached, so that nothing goes on saying that it cannot once it is back.

import { Store } from "../ui/store.js";

const PROBE_MS = 2000;

/** `returns` counts the times that the server has answered after a request had got no answer. */
export const contact = new Store({ returns: 0 });

let probe = 0;

export function noteSilence() {
  const ask = () => fetch(new URL("ok", document.baseURI), { cache: "no-store" }).then(noteAnswer, () => {});
  probe ||= setInterval(ask, PROBE_MS);
}

export function noteAnswer() {
  if (!probe) return;
  clearInterval(probe);
  probe = 0;
  contact.set({ returns: contact.value.returns + 1 });
}

/**
 * Waits for this long, or until the server is back.
 *
 * @param {number} ms
 * @returns {Promise<void>}
 */
export function pauseUnlessBack(ms) {
  return new Promise((resume) => {
    const timer = setTimeout(end, ms);
    const stopWatching = contact.watch(end);
    function end() {
      clearTimeout(timer);
      stopWatching();
      resume();
    }
  });
}
