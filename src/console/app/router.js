// A page's address is in the fragment, because the paths belong to the API.

import { Store } from "../ui/store.js";

/** @typedef {Record<string, string | undefined>} Query */

/** @returns {{ segments: string[], query: Query }} */
function read() {
  const [path, search] = location.hash.slice(2).split("?");
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { segments: path.split("/").filter(Boolean).map(decodeURIComponent), query };
  } catch {
    return { segments: [location.hash], query };
  }
}

export const route = new Store(read());

addEventListener("hashchange", () => route.set(read()));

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

/** @type {(segments: string[], query: Query) => string} */
function address(segments, query) {
  const search = String(
    new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []))),
  );
  return search ? `${link(...segments)}?${search}` : link(...segments);
}

/**
 * A link that keeps the filters of the page on screen.
 *
 * @param {string[]} segments
 */
export const linkWithQuery = (...segments) => address(segments, route.value.query);

/**
 * Changes the page's filters, without a step in the browser's history. An empty value removes one.
 *
 * @param {Query} changes
 */
export function setQuery(changes) {
  history.replaceState(null, "", address(route.value.segments, { ...route.value.query, ...changes }));
  route.set(read());
}
