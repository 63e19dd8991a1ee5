// Putting files into a folder. None takes the place of one that is there unless the person says so.

/** @import { Files } from "../api/client.js" */

import { useState } from "preact/hooks";
import { hasFile, putFile } from "../api/client.js";
import { asSegment } from "../chat/attachments.js";
import { FormDialog } from "../ui/dialog.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { warnOnLeaving } from "../ui/leaving.js";
import { notify } from "../ui/toasts.js";
import { FilePicker } from "./picker.js";

/**
 * @param {object} props
 * @param {Files} props.files
 * @param {string} props.folder
 * @param {string} [props.closed] Why nothing can be uploaded just now.
 * @param {(error?: Error) => void} props.onDone
 */
export function Upload({ files, folder, closed, onDone }) {
  const [clashing, setClashing] = useState(/** @type {File[]} */ ([]));
  const { busy, run } = useAction();
  /** @param {File} file */
  const pathOf = ({ name }) => `${folder.replace(/\/$/, "")}/${asSegment(name)}`;
  /**
   * One that fails does not keep the others out.
   *
   * @param {File[]} picked
   * @param {(file: File) => Promise<void>} put
   */
  const putEach = async (picked, put) => {
    const [faults, stopWarning] = [/** @type {string[]} */ ([]), warnOnLeaving(() => true)];
    for (const file of picked) {
      await put(file).catch((error) => faults.push(`\`${file.name}\` was not uploaded: ${error.message}`));
    }
    stopWarning();
    // The person may be on another page by now.
    if (faults.length) notify(`${faults.length} of ${picked.length} files could not be uploaded.`);
    onDone(faults.length ? new Error(faults.join(" ")) : undefined);
  };
  /** @param {File} file */
  const replace = (file) => putFile(files, pathOf(file), file);
  /** @param {File[]} picked */
  const add = async (picked) => {
    const taken = /** @type {File[]} */ ([]);
    await putEach(picked, async (file) =>
      (await hasFile(files, pathOf(file))) ? void taken.push(file) : replace(file),
    );
    setClashing(taken);
  };
  return html`<${FilePicker}
      icon=${busy ? "spinner" : "upload"}
      label=${closed ?? (folder === "/" ? "Upload files" : `Upload files to ${folder}`)}
      disabled=${Boolean(closed) || busy}
      onFiles=${(/** @type {File[]} */ picked) => run(() => add(picked))}
    />
    ${
      clashing.length > 0 &&
      html`<${FormDialog}
        title="Replace what is there?"
        confirm="Replace"
        destructive
        action=${() => putEach(clashing, replace)}
        onClose=${() => setClashing([])}
      >
        <p>The agent may have worked on these. To keep both, attach yours to a message, or rename it.</p>
        <ul>
          ${clashing.map((file) => html`<li class="mono">${pathOf(file)}</li>`)}
        </ul>
      <//>`
    }`;
}
