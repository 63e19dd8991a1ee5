/** @import { ComponentChildren } from "preact" */

import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { Button, IconButton, onSubmit } from "./controls.js";
import { useAction } from "./hooks.js";
import { classes, html } from "./html.js";
import { Problem } from "./states.js";

/**
 * A modal that is open for as long as it is rendered. The browser traps focus in it, and gives it back afterwards.
 *
 * @param {{ onClose: () => void, children: ComponentChildren } & Record<string, unknown>} props
 */
export function Modal({ onClose, children, ...rest }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  /** @param {MouseEvent} event */
  const pressed = (event) => event.target === dialog.current && onClose();
  return html`<dialog ref=${dialog} onClose=${onClose} onMouseDown=${pressed} ...${rest}>${children}</dialog>`;
}

/**
 * @param {object} props
 * @param {string} props.title
 * @param {boolean} [props.wide]
 * @param {ComponentChildren} [props.tools]
 * @param {() => void} props.onClose
 * @param {ComponentChildren} props.children
 */
export function Dialog({ title, wide, tools, onClose, children }) {
  const heading = useId();
  return html`<${Modal} class=${classes("dialog", wide && "wide")} aria-labelledby=${heading} onClose=${onClose}>
    <div class="dialog-head">
      <h2 id=${heading}>${title}</h2>
      ${tools}
      <${IconButton} icon="close" label="Close" onClick=${onClose} />
    </div>
    <div class="dialog-body">${children}</div>
  <//>`;
}

/**
 * A dialog with one thing to do. It closes when that has worked, and otherwise says why not.
 *
 * @param {object} props
 * @param {string} props.title
 * @param {string} props.confirm The button's label.
 * @param {boolean} [props.destructive]
 * @param {() => Promise<unknown>} props.action
 * @param {() => void} props.onClose
 * @param {ComponentChildren} props.children
 */
export function FormDialog({ title, confirm, destructive, action, onClose, children }) {
  const { busy, error, run } = useAction();
  return html`<${Dialog} title=${title} onClose=${onClose}>
    <form class="stack" onSubmit=${onSubmit(() => run(() => action().then(onClose)))}>
      ${children}
      <${Problem} error=${error} />
      <div class="buttons end">
        <${Button} onClick=${onClose}>Cancel<//>
        <${Button} type="submit" look=${destructive ? "destructive" : "primary"} busy=${busy}>${confirm}<//>
      </div>
    </form>
  <//>`;
}
