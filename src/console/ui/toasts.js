import { html } from "./html.js";
import { Store, useStore } from "./store.js";

const SHOWN_MS = 6000;

const toast = new Store({ text: "" });
let timer = 0;

/**
 * Says something briefly, on screen and to screen readers.
 *
 * @param {string} text
 */
export function notify(text) {
  toast.set({ text });
  clearTimeout(timer);
  timer = setTimeout(() => toast.set({ text: "" }), SHOWN_MS);
}

export function Toasts() {
  const { text } = useStore(toast);
  return html`<div class="toasts" role="status">${text && html`<p>${text}</p>`}</div>`;
}
