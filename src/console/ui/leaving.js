// Asking before a page is closed or reloaded with something on it that would be lost.

/** @type {Set<() => boolean>} */
const checks = new Set();

addEventListener("beforeunload", (event) => [...checks].some((wouldLose) => wouldLose()) && event.preventDefault());

/**
 * Holds until the function that it returns is called.
 *
 * @param {() => boolean} wouldLose
 */
export function warnOnLeaving(wouldLose) {
  checks.add(wouldLose);
  return () => void checks.delete(wouldLose);
}
