// Looking at other versions of a conversation. That changes nothing, so it withdraws no approval and stops no run.

/** @import { Versions } from "../api/types.js" */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { listVersions } from "../api/client.js";
import { setQuery } from "../app/router.js";
import { IconButton } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { Store } from "../ui/store.js";

/** @typedef {{ all: Versions[] }} Found */

/**
 * The versions along a thread's current branch. The server reads the whole journal for them, so they are asked for only
 * at first, and from a sign of a fork until its run has ended.
 *
 * @extends {Store<Found>}
 */
export class CurrentVersions extends Store {
  /** Counts the signs of a fork. */
  doubts = 1;
  #settled = 0;

  /** @param {string} thread */
  constructor(thread) {
    super({ all: [] });
    this.thread = thread;
  }

  doubt() {
    this.doubts++;
  }

  /** @param {{ doubts: number, isBusy: boolean }} seen The count just before the thread's status was read, and that status. */
  async update({ doubts, isBusy }) {
    if (this.#settled === this.doubts) return;
    const all = await listVersions(this.thread);
    // A branch that stops short of other versions gets its own with its next message.
    if (!isBusy && all.every((it) => it.message_id)) this.#settled = doubts;
    this.set({ all });
  }
}

/** The versions along the branch on screen, and along the thread's current one. */
export const ShownVersions = createContext(/** @type {{ shown: Versions[], current: Versions[] } | null} */ (null));

/** @param {string | undefined} checkpoint The end of a branch, or nothing for the current one. */
export const showVersion = (checkpoint) => setQuery({ version: checkpoint });

/** @param {{ message: string }} props Its id. */
export function VersionSwitch({ message }) {
  const versions = useContext(ShownVersions);
  const { index, checkpoint_ids: ends = [] } = versions?.shown.find((it) => it.message_id === message) ?? {};
  if (!versions || typeof index !== "number") return null;
  /** @param {string} end */
  const isCurrent = (end) => versions.current.some((it) => it.index !== null && it.checkpoint_ids[it.index] === end);
  /** @type {(label: string, icon: string, end: string | undefined) => unknown} */
  const step = (label, icon, end) =>
    html`<${IconButton}
      icon=${icon}
      label=${label}
      disabled=${!end}
      onClick=${() => end && showVersion(isCurrent(end) ? undefined : end)}
    />`;
  return html`<div class="versions" role="group" aria-label="Versions">
    ${step("Previous version", "back", ends[index - 1])}
    <span>${`${index + 1}/${ends.length}`}</span>
    ${step("Next version", "chevron", ends[index + 1])}
  </div>`;
}
