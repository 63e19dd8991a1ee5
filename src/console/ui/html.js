/** @import { ComponentChildren } from "preact" */

import htm from "htm";
import { Component, h } from "preact";
import { capitalize } from "./format.js";

/**
 * Markup whose values are always text or nodes, never HTML. htm drops a space that is next to a line break, so put a
 * space that matters inside a value.
 */
export const html = htm.bind(h);

/**
 * A class attribute of the names that are not falsy.
 *
 * @param {unknown[]} names
 */
export const classes = (...names) => names.filter(Boolean).join(" ");

/**
 * A component that is drawn again only when one of its props is another value.
 *
 * @template {Record<string, unknown>} Props
 * @param {(props: Props) => ComponentChildren} View
 * @returns {import("preact").ComponentClass<Props>}
 */
export function memo(View) {
  return /** @extends {Component<Props>} */ class extends Component {
    /** @param {Props} next */
    shouldComponentUpdate(next) {
      return Object.keys(next).some((name) => next[name] !== this.props[name]);
    }

    render() {
      return h(View, this.props);
    }
  };
}

/**
 * The server's words as a sentence, with its `names` set as code.
 *
 * @param {string} text
 */
export function sentence(text) {
  const parts = capitalize(text).split(/`([^`\n]+)`/);
  return parts.map((part, at) => (at % 2 ? html`<code class="mono">${part}</code>` : part));
}
