/** @import { ComponentChildren } from "preact" */
/** @import { IconName } from "./icons.js" */

import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatAgo, formatCount } from "./format.js";
import { MOST_LISTED, useTicks } from "./hooks.js";
import { classes, html } from "./html.js";
import { Icon } from "./icons.js";
import { notify } from "./toasts.js";

/** @typedef {"neutral" | "accent" | "success" | "warning" | "danger" | "delegate"} Tone */

/**
 * A button, or with `href` a link that looks like one. It submits a form only with `type="submit"`.
 *
 * @param {{ look?: string, icon?: IconName, busy?: boolean, children: ComponentChildren } & Record<string, unknown>} props
 */
export function Button({ look, icon, busy, children, ...rest }) {
  const [tag, type] = rest.href ? ["a"] : ["button", "button"];
  return html`<${tag} type=${type} class=${classes("button", look)} aria-busy=${busy} ...${rest}>
    ${icon && html`<${Icon} name=${busy ? "spinner" : icon} />`}${children}
  <//>`;
}

/** @param {{ onClick?: () => void }} props */
export const ShowMore = ({ onClick }) => onClick && html`<${Button} look="quiet" onClick=${onClick}>Show more<//>`;

/** @param {{ count?: number, more: (count: number) => (() => void) | undefined }} props `more` is from `useLimit`. */
export function ListEnd({ count = 0, more }) {
  if (count < MOST_LISTED) return html`<${ShowMore} onClick=${more(count)} />`;
  return html`<p class="hint">These are the first ${formatCount(MOST_LISTED)}. Use the filters to find others.</p>`;
}

/**
 * One choice of a few.
 *
 * @template Value
 * @param {{ label: string, options: [Value, string][], value: Value, onValue: (value: Value) => void }} props
 */
export function Segments({ label, options, value, onValue }) {
  const name = useId();
  return html`<div class="segments" role="radiogroup" aria-label=${label}>
    ${options.map(([option, text]) => {
      const input = html`<input
        type="radio"
        name=${name}
        checked=${option === value}
        onChange=${() => onValue(option)}
      />`;
      return html`<label>${input}${text}</label>`;
    })}
  </div>`;
}

/** @param {{ options: [string, string][], value: string, onValue: (value: string) => void } & Record<string, unknown>} props */
export function Select({ options, value, onValue, ...rest }) {
  return html`<select value=${value} onChange=${onInput(onValue)} ...${rest}>
    ${options.map(([option, text]) => html`<option value=${option}>${text}</option>`)}
  </select>`;
}

/** @param {{ label: string, icon: IconName, tone: Tone }} props */
export function StatusIcon({ label, icon, tone }) {
  return html`<span role="img" aria-label=${label} title=${label}><${Icon} name=${icon} tone=${tone} /></span>`;
}

/** @param {{ icon: IconName, label: string, href?: string } & Record<string, unknown>} props */
export function IconButton({ icon, label, ...rest }) {
  const [tag, type] = rest.href ? ["a"] : ["button", "button"];
  return html`<${tag} type=${type} class="icon-button" aria-label=${label} title=${label} ...${rest}>
    <${Icon} name=${icon} />
  <//>`;
}

/** @param {{ text: string, label: string }} props */
export function CopyButton({ text, label }) {
  const [copied, setCopied] = useState(false);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
      setTimeout(() => setCopied(false), 1500);
    } catch {
      notify("The browser does not let this page copy. Select the text instead.");
    }
  };
  return html`<${IconButton} icon=${copied ? "check" : "copy"} label=${copied ? "Copied" : label} onClick=${copy} />`;
}

/** @param {{ tone?: Tone, icon?: IconName, children: ComponentChildren }} props */
export function Badge({ tone = "neutral", icon, children }) {
  return html`<span class="badge ${tone}">${icon && html`<${Icon} name=${icon} />`}${children}</span>`;
}

/** @param {{ time: string }} props */
export function Ago({ time }) {
  useTicks(30_000);
  return html`<time datetime=${time} title=${new Date(time).toLocaleString()}>${formatAgo(time)}</time>`;
}

/**
 * A `details` whose content is made only while it is open.
 *
 * @param {{ class?: string, summary: ComponentChildren, startOpen?: boolean, children: ComponentChildren }} props
 */
export function Fold({ class: name, summary, startOpen = false, children }) {
  const [open, setOpen] = useState(startOpen);
  /** @param {{ currentTarget: HTMLDetailsElement }} event */
  const toggled = (event) => setOpen(event.currentTarget.open);
  return html`<details class=${classes("fold", name)} open=${open} onToggle=${toggled}>
    <summary>${summary}<${Icon} name="chevron" /></summary>
    ${open && html`<div class="fold-body">${children}</div>`}
  </details>`;
}

/**
 * A text area as tall as its text.
 *
 * @param {{ value: string, onValue: (value: string) => void, focused?: boolean } & Record<string, unknown>} props
 */
export function TextArea({ value, onValue, focused, ...rest }) {
  const area = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => {
    const element = area.current;
    if (!element) return;
    element.style.height = "auto";
    element.style.height = `${element.scrollHeight + element.offsetHeight - element.clientHeight}px`;
  }, [value]);
  useLayoutEffect(() => void (focused && area.current?.focus()), []);
  return html`<textarea ref=${area} rows="1" value=${value} onInput=${onInput(onValue)} ...${rest} />`;
}

/**
 * @param {(value: string) => void} handle
 * @returns {(event: { currentTarget: HTMLInputElement }) => void}
 */
export const onInput = (handle) => (event) => handle(event.currentTarget.value);

/**
 * @param {(checked: boolean) => void} handle
 * @returns {(event: { currentTarget: HTMLInputElement }) => void}
 */
export const onCheck = (handle) => (event) => handle(event.currentTarget.checked);

/**
 * @param {() => void} handle
 * @returns {(event: Event) => void}
 */
export const onSubmit = (handle) => (event) => {
  event.preventDefault();
  handle();
};

/**
 * Whether a key press means "send". Enter that picks a character in an input method does not.
 *
 * @param {KeyboardEvent} event
 */
export const isSendKey = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing;
