import { useRef } from "preact/hooks";
import { IconButton } from "../ui/controls.js";
import { html } from "../ui/html.js";

/** @param {{ onFiles: (files: File[]) => void } & Record<string, unknown>} props The others are the button's. */
export function FilePicker({ onFiles, ...button }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  /** @param {{ currentTarget: HTMLInputElement }} event */
  const picked = ({ currentTarget }) => {
    onFiles([...(currentTarget.files ?? [])]);
    currentTarget.value = "";
  };
  return html`<${IconButton} ...${button} onClick=${() => input.current?.click()} />
    <input ref=${input} type="file" multiple hidden onChange=${picked} />`;
}
