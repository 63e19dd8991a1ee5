// Single keys as shortcuts. Words that are typed outside any field, by mistake, must not set them off.

import { useLayoutEffect } from "preact/hooks";

/** How long after a key of a word the next ones count as typing too. */
const TYPING_MS = 1500;

/** A key is a shortcut only if it stands alone: no other comes this soon before or after it. */
const ALONE_MS = 350;

/** These are commands, so the key before them began no word. */
const COMMAND_KEYS = ["Control", "Meta", "Tab", "Enter"];

/** @typedef {{ run: () => void, repeats?: boolean }} Shortcut One that `repeats` may be pressed in quick succession. */

/** The shortcuts of each component that has some. @type {Set<Record<string, Shortcut>>} */
const keymaps = new Set();
let typingUntil = 0;
let isSuspended = false;

/** The key that may yet prove to stand alone. @type {{ key: string, timer: number } | null} */
let waiting = null;

/** @param {string} key */
const shortcutOf = (key) => [...keymaps].map((shortcuts) => shortcuts[key]).find(Boolean);

function stopWaiting() {
  clearTimeout(waiting?.timer);
  waiting = null;
}

function runWaiting() {
  const shortcut = waiting && shortcutOf(waiting.key);
  stopWaiting();
  shortcut?.run();
}

/** @param {KeyboardEvent} event */
export function countAsTyping(event) {
  typingUntil = event.timeStamp + TYPING_MS;
}

/** Until Esc or a click. It is for a person whose field has gone, and who may type on at any speed. */
export function suspendShortcuts() {
  isSuspended = true;
}

function clicked() {
  isSuspended = false;
  stopWaiting();
}

/** @param {KeyboardEvent} event */
function pressed(event) {
  if (COMMAND_KEYS.includes(event.key)) return runWaiting();
  const key = event.key?.toLowerCase();
  const shortcut = shortcutOf(key);
  if (shortcut?.repeats && waiting?.key === key) runWaiting();
  const followsAnother = waiting !== null;
  stopWaiting();
  if (key === "escape") [typingUntil, isSuspended] = [0, false];
  const inField = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (key?.length !== 1 || inField || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!shortcut || isSuspended || followsAnother || event.timeStamp < typingUntil) return countAsTyping(event);
  event.preventDefault();
  waiting = { key, timer: setTimeout(runWaiting, ALONE_MS) };
}

/**
 * Handles single keys, except while a dialog is open or a person is typing, in a field or outside one.
 *
 * @param {Record<string, Shortcut>} shortcuts By lower-case key.
 */
export function useShortcuts(shortcuts) {
  useLayoutEffect(() => {
    keymaps.add(shortcuts);
    // Adding the same listener again does nothing.
    addEventListener("keydown", pressed);
    addEventListener("pointerdown", clicked);
    return () => void keymaps.delete(shortcuts);
  });
}
