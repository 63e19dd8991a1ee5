/** @import { ComponentChildren } from "preact" */

import { useEffect } from "preact/hooks";
import { IconButton } from "./controls.js";
import { html } from "./html.js";
import { Store } from "./store.js";

/** What the page is about, for the browser's tab. */
export const page = new Store({ title: "" });

/**
 * The bar at the top of a page.
 *
 * @param {object} props
 * @param {string} props.title
 * @param {{ href: string, label: string }} [props.back]
 * @param {ComponentChildren} [props.detail] Goes beside the title.
 * @param {ComponentChildren} [props.children] Go at the far end.
 */
export function PageHead({ title, back, detail, children }) {
  useEffect(() => page.set({ title }), [title]);
  return html`<div class="page-head">
    ${back && html`<${IconButton} icon="back" ...${back} />`}
    <h1>${title}</h1>
    ${detail}
    <div class="page-tools">${children}</div>
  </div>`;
}

/** @param {{ label: string, tabs: { href: string, label: ComponentChildren, current: boolean }[] }} props */
export function Tabs({ label, tabs }) {
  return html`<nav class="tabs" aria-label=${label}>
    ${tabs.map((tab) => html`<a href=${tab.href} aria-current=${tab.current ? "page" : undefined}>${tab.label}</a>`)}
  </nav>`;
}

/** @param {{ title: string, detail?: ComponentChildren, children: ComponentChildren }} props */
export function Section({ title, detail, children }) {
  return html`<section class="section">
    <div class="section-head">
      <h2>${title}</h2>
      ${detail}
    </div>
    ${children}
  </section>`;
}

/** @param {{ facts: [string, ComponentChildren][] }} props Those without a value are left out. */
export function Facts({ facts }) {
  return html`<dl class="facts">
    ${facts.map(
      ([name, value]) =>
        value &&
        html`<div>
          <dt>${name}</dt>
          <dd>${value}</dd>
        </div>`,
    )}
  </dl>`;
}
