// Keeps the spaces and Enters of typed words from pressing whatever has the focus in a form.

import { useRef } from "preact/hooks";

/**
 * Gives handlers for the form. Once a character is typed at a control, no key presses it until the focus has moved. And a
 * space never sends the form, since it may begin the words that follow a Tab.
 */
export function useStrayKeyGuard() {
  const typedAt = useRef(/** @type {EventTarget | null} */ (null));
  /** @param {KeyboardEvent} event */
  const guard = (event) => {
    const { key, target } = event;
    if (target instanceof HTMLTextAreaElement || event.ctrlKey || event.metaKey) return;
    const sends = target instanceof HTMLButtonElement && target.type === "submit";
    if (key === " " || key === "Enter") {
      // Enter in a checkbox or a radio button would send the form too.
      const isAccident = key === " " ? sends : event.repeat || target instanceof HTMLInputElement;
      if (isAccident || typedAt.current === target) event.preventDefault();
    } else if (key?.length === 1 && event.type === "keydown") {
      typedAt.current = target;
    }
  };
  // Some browsers press a button when the space comes up, whatever became of its going down.
  return { onKeyDownCapture: guard, onKeyUpCapture: guard, onFocusIn: () => void (typedAt.current = null) };
}
