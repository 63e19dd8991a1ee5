// What a person had typed into a form when the form went away.

import { useLayoutEffect, useRef } from "preact/hooks";
import { Button, onInput } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { Store, useStore } from "../ui/store.js";
import { useStrayKeyGuard } from "./stray-keys.js";

/** `text` is null while there is nothing to show. `handovers` counts the times that it had to take the keyboard. */
const unsent = new Store(/** @type {{ text: string | null, handovers: number }} */ ({ text: null, handovers: 0 }));

/**
 * @param {string} text
 * @param {boolean} wasTyping Their next keys then go on with the text, and reach nothing else.
 */
export function keepUnsent(text, wasTyping) {
  const { text: earlier, handovers } = unsent.value;
  unsent.set({ text: [earlier, text].filter(Boolean).join("\n\n"), handovers: handovers + Number(wasTyping) });
}

const forgetUnsent = () => unsent.set({ text: null, handovers: 0 });

/** @param {SubmitEvent} event */
function dismiss(event) {
  event.preventDefault();
  forgetUnsent();
}

export function Unsent() {
  const { text, handovers } = useStore(unsent);
  const field = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  useLayoutEffect(() => {
    if (!handovers || !field.current) return;
    field.current.focus();
    field.current.selectionStart = field.current.value.length;
  }, [handovers]);
  const strayKeyGuard = useStrayKeyGuard();
  if (text === null) return null;
  /** @param {KeyboardEvent} event */
  const pressed = (event) => event.key === "Escape" && field.current?.blur();
  // Words may follow a Tab, so only Enter or a click presses the button, and no Enter that comes after them.
  return html`<form class="unsent" role="status" onSubmit=${dismiss} ...${strayKeyGuard}>
    <label class="field">
      What you typed was not sent: what it was for is no longer there, or you left its page.
      <textarea
        ref=${field}
        rows="4"
        value=${text}
        onInput=${onInput((typed) => unsent.set({ text: typed }))}
        onKeyDown=${pressed}
      />
    </label>
    <${Button} type="submit">Dismiss<//>
  </form>`;
}
