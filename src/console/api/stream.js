// Server-sent events, read with `fetch` because `EventSource` cannot send a credential.

import { pauseUnlessBack } from "./contact.js";
import { hasStatus, send } from "./http.js";
import { parseJson } from "./json.js";

const LONGEST_RETRY_MS = 8000;

/** The server sends a heartbeat every 5 seconds, so a connection that is silent for this long is dead. */
const SILENCE_MS = 30_000;

/**
 * @typedef {object} Listener
 * @property {() => void} opened Events may have been missed before this.
 * @property {(data: any) => void} event
 * @property {() => void} lost
 */

/**
 * Keeps a stream open until the function that it returns is called. A hidden tab lets go of it, since a browser gives
 * all the tabs of a site only six HTTP/1.1 connections.
 *
 * @param {string} path
 * @param {unknown} body Makes it a POST.
 * @param {Listener} listener
 */
export function follow(path, body, listener) {
  let following = new AbortController();
  const restart = () => {
    following.abort();
    following = new AbortController();
    if (!document.hidden) reconnect(path, body, listener, following.signal);
  };
  document.addEventListener("visibilitychange", restart);
  restart();
  return () => {
    document.removeEventListener("visibilitychange", restart);
    following.abort();
  };
}

/**
 * @param {string} path
 * @param {unknown} body
 * @param {Listener} listener
 * @param {AbortSignal} stopped
 */
async function reconnect(path, body, listener, stopped) {
  let failures = 0;
  while (!stopped.aborted) {
    const silence = new AbortController();
    let watchdog = 0;
    try {
      const signal = AbortSignal.any([stopped, silence.signal]);
      const response = await send(body ? "POST" : "GET", path, { body, signal });
      failures = 0;
      listener.opened();
      await readEvents(response, listener, () => {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => silence.abort(), SILENCE_MS);
      });
    } catch (error) {
      if (stopped.aborted || hasStatus(error, 401)) return;
      if (failures > 0) listener.lost();
    } finally {
      clearTimeout(watchdog);
    }
    await pauseUnlessBack(Math.min(250 * 2 ** failures++, LONGEST_RETRY_MS));
  }
}

/**
 * Each of the server's events has one `data` line.
 *
 * @param {Response} response
 * @param {Listener} listener
 * @param {() => void} alive
 */
async function readEvents(response, listener, alive) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    alive();
    const { done, value } = await reader.read();
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line.startsWith("data:")) listener.event(parseJson(line.slice("data:".length)));
    }
  }
}
