// What stands in for content that is loading, missing or broken.

/** @import { ComponentChildren } from "preact" */
/** @import { Tone } from "./controls.js" */
/** @import { IconName } from "./icons.js" */

import { contact } from "../api/contact.js";
import { Unreachable } from "../api/http.js";
import { Button } from "./controls.js";
import { html, sentence } from "./html.js";
import { Icon } from "./icons.js";
import { useStore } from "./store.js";

export function Loading() {
  return html`<div class="skeleton" role="status" aria-label="Loading"><span /><span /><span /></div>`;
}

/** @param {{ icon: IconName, title: string, action?: ComponentChildren, children?: ComponentChildren }} props */
export function Empty({ icon, title, action, children }) {
  return html`<div class="empty">
    <span class="empty-icon"><${Icon} name=${icon} /></span>
    <h2>${title}</h2>
    <p>${children}</p>
    ${action}
  </div>`;
}

/**
 * @param {object} props
 * @param {Tone} [props.tone]
 * @param {IconName} [props.icon]
 * @param {string} [props.title]
 * @param {ComponentChildren} [props.action]
 * @param {ComponentChildren} [props.children]
 */
export function Notice({ tone = "neutral", icon = "alert", title, action, children }) {
  return html`<div class="notice ${tone}" role=${tone === "danger" ? "alert" : undefined}>
    <${Icon} name=${icon} />
    <div class="notice-text">${title && html`<strong>${title}</strong>`}${children && html`<p>${children}</p>`}</div>
    ${action}
  </div>`;
}

/** @param {{ error?: Error, title?: string, retry?: () => void }} props */
export function Problem({ error, title, retry }) {
  const action = retry && html`<${Button} onClick=${retry}>Try again<//>`;
  useStore(contact);
  if (error instanceof Unreachable && error.isOver) {
    return html`<${Notice} tone="warning" title=${title} action=${action}
      >That got no answer. The server is back now, so try again.<//
    >`;
  }
  return error && html`<${Notice} tone="danger" title=${title} action=${action}>${sentence(error.message)}<//>`;
}

/** @param {{ error?: Error, retry?: () => void }} props `error` is why what is on screen could not be read again. */
export const OutOfDate = ({ error, retry }) =>
  html`<${Problem} error=${error} title="This may be out of date" retry=${retry} />`;

export const NoneFits = () =>
  html`<${Empty} icon="search" title="None fits these filters">Others may be hidden by them.<//>`;

/**
 * Shows a resource once it is there.
 *
 * @template Value
 * @param {import("./hooks.js").Resource<Value>} resource
 * @param {string} what Such as "The runs".
 * @param {(value: Value) => ComponentChildren} show
 */
export function whenLoaded({ value, error, reload }, what, show) {
  if (value !== undefined) return html`<${OutOfDate} error=${error} retry=${reload} />${show(value)}`;
  return error
    ? html`<${Problem} error=${error} title="${what} could not be loaded" retry=${reload} />`
    : html`<${Loading} />`;
}
