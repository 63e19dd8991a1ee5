import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { contact } from "../api/contact.js";
import { coalesce } from "./store.js";

/**
 * @template Value
 * @typedef {{ value?: Value, error?: Error, reload: () => void }} Resource
 */

/**
 * Loads something whenever one of `inputs` changes. The old value stays until the new one has come or has failed to, so
 * a component that turns to another thing altogether needs another `key`.
 *
 * A change in `signals`, such as a poll's tick, loads the same thing again. That waits for a load that is under way, so
 * a slow answer still shows, and if it fails the value stays beside the error, until the server is back.
 *
 * @template Value
 * @param {() => Promise<Value>} load
 * @param {unknown[]} inputs
 * @param {unknown[]} [signals]
 * @returns {Resource<Value>}
 */
export function useResource(load, inputs, signals = []) {
  const [loaded, setLoaded] = useState(/** @type {{ value?: Value, error?: Error }} */ ({}));
  const latest = useRef({ load, reload: () => {} }).current;
  latest.load = load;
  useLayoutEffect(() => {
    let wanted = true;
    /** @type {Value | undefined} */
    let value;
    latest.reload = coalesce(async () => {
      if (!wanted) return;
      try {
        value = await latest.load();
        if (wanted) setLoaded({ value });
      } catch (error) {
        if (wanted) setLoaded({ value, error: /** @type {Error} */ (error) });
      }
    }, 0);
    return () => void (wanted = false);
  }, inputs);
  useLayoutEffect(() => void latest.reload(), [...inputs, ...signals]);
  useLayoutEffect(() => loaded.error && contact.watch(() => latest.reload()), [loaded.error]);
  return { ...loaded, reload: () => void latest.reload() };
}

/** Runs what a person asked for, once at a time, and keeps its error for showing. */
export function useAction() {
  const [state, setState] = useState(/** @type {{ busy: boolean, error?: Error }} */ ({ busy: false }));
  const running = useRef(false);
  /** @param {() => Promise<unknown>} action */
  const run = async (action) => {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    try {
      await action();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: /** @type {Error} */ (error) });
    }
    running.current = false;
  };
  return { ...state, run };
}

/**
 * A count that goes up while the page is visible.
 *
 * @param {number | null} everyMs Null stops it.
 */
export function useTicks(everyMs) {
  const [ticks, setTicks] = useState(0);
  useEffect(() => {
    if (everyMs === null) return;
    const timer = setInterval(() => document.hidden || setTicks((count) => count + 1), everyMs);
    return () => clearInterval(timer);
  }, [everyMs]);
  return ticks;
}

/** @param {string} query A media query. */
export function useMedia(query) {
  const [matches, setMatches] = useState(() => matchMedia(query).matches);
  useEffect(() => {
    const media = matchMedia(query);
    media.onchange = () => setMatches(media.matches);
    return () => void (media.onchange = null);
  }, [query]);
  return matches;
}

/** The API's largest `limit`. */
export const MOST_LISTED = 1000;

/**
 * The `limit` of a list that grows on request. Given how many were found, `more` gives a handler if there may be others.
 *
 * @param {number} step
 */
export function useLimit(step) {
  const [limit, setLimit] = useState(step);
  /** @param {number} found */
  const more = (found) =>
    found >= limit && limit < MOST_LISTED ? () => setLimit(Math.min(limit + step, MOST_LISTED)) : undefined;
  return { limit, more };
}
