import { useLayoutEffect, useRef } from "preact/hooks";
import { keepUnsent } from "../approvals/unsent.js";
import { warnOnLeaving } from "../ui/leaving.js";

/**
 * Keeps what is typed in a form from going with that form. It gives a function that runs something which uses the text
 * up, such as sending it.
 *
 * @param {string} text Empty if there is nothing to lose.
 */
export function useTypedText(text) {
  const form = useRef({ text, isUsed: false, isGone: false }).current;
  form.text = text;
  const keep = () => form.text.trim() && form.isGone && !form.isUsed && keepUnsent(form.text, false);
  useLayoutEffect(() => {
    const stopWarning = warnOnLeaving(() => Boolean(form.text.trim()) && !form.isUsed);
    return () => {
      stopWarning();
      form.isGone = true;
      keep();
    };
  }, []);
  /** @param {() => unknown} use */
  return async (use) => {
    // The form may go as a result, before the answer has come.
    form.isUsed = true;
    try {
      await use();
    } catch (error) {
      form.isUsed = false;
      keep();
      throw error;
    }
  };
}
