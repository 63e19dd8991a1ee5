import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

/**
 * @template Value
 * @typedef {{ value?: Value, error?: Error, reload: () => void }} Resource
 */

/**
 * Loads something whenever one of `inputs` changes. The old value stays until the new one has come, so a component
 * that turns to another thing altogether needs another `key`.
 *
 * @template Value
 * @param {() => Promise<Value>} load
 * @param {unknown[]} inputs
 * @returns {Resource<Value>}
 */
export function useResource(load, inputs) {
  const [loaded, setLoaded] = useState(/** @type {{ value?: Value, error?: Error }} */ ({}));
  const [attempt, setAttempt] = useState(0);
  useLayoutEffect(() => {
    let wanted = true;
    load().then(
      (value) => wanted && setLoaded({ value }),
      (error) => wanted && setLoaded(({ value }) => ({ value, error })),
    );
    return () => void (wanted = false);
  }, [...inputs, attempt]);
  return { ...loaded, reload: () => setAttempt((count) => count + 1) };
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
const MOST = 1000;

/**
 * The `limit` of a list that grows on request. Given how many were found, `more` gives a handler if there may be others.
 *
 * @param {number} step
 */
export function useLimit(step) {
  const [limit, setLimit] = useState(step);
  /** @param {number} found */
  const more = (found) => (found >= limit && limit < MOST ? () => setLimit(Math.min(limit + step, MOST)) : undefined);
  return { limit, more };
}
