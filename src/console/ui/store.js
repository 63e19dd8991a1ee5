import { useLayoutEffect, useReducer } from "preact/hooks";

/**
 * A value that components can watch.
 *
 * @template {object} Value
 */
export class Store {
  /** @type {Set<() => void>} */
  #watchers = new Set();

  /** @param {Value} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {Partial<Value>} changes */
  set(changes) {
    this.value = { ...this.value, ...changes };
    this.#watchers.forEach((watcher) => watcher());
  }

  /** @param {() => void} watcher */
  watch(watcher) {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }
}

/**
 * @template {object} Value
 * @param {Store<Value>} store
 */
export function useStore(store) {
  const [, redraw] = useReducer((/** @type {number} */ count) => count + 1, 0);
  useLayoutEffect(() => store.watch(() => redraw(undefined)), [store]);
  return store.value;
}

/**
 * Makes a job run one at a time, with a rest after each. Calls that come meanwhile share one more run.
 *
 * @param {() => Promise<void>} job It handles its own errors.
 * @param {number} restMs
 */
export function coalesce(job, restMs) {
  let rested = Promise.resolve();
  /** @type {Promise<void> | null} */
  let queued = null;
  return () => {
    if (!queued) {
      queued = rested.then(() => {
        queued = null;
        return job();
      });
      rested = queued.then(() => new Promise((done) => setTimeout(done, restMs)));
    }
    return queued;
  };
}
