// A page's address is in the fragment, because the paths belong to the API.

import { Store } from "../ui/store.js";

function read() {
  try {
    return location.hash.slice(2).split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

export const route = new Store({ segments: read() });

addEventListener("hashchange", () => route.set({ segments: read() }));

/** @param {string[]} segments */
export const link = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

/** @param {string[]} segments */
export const go = (...segments) => location.assign(link(...segments));

/**
 * Goes there without a step in the browser's history.
 *
 * @param {string[]} segments
 */
export const redirect = (...segments) => location.replace(link(...segments));
