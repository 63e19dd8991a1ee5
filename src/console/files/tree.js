// A thread's files on any backend. A folder is listed while it is open, and a file is read when it is asked for.

/** @import { Files } from "../api/client.js" */
/** @import { FileEntry } from "../api/types.js" */

import { createContext } from "preact";
import { useContext, useState } from "preact/hooks";
import { deleteFile, getFile, getStateFiles, listFiles } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { nameOf } from "../chat/messages.js";
import { Button, Fold, IconButton, ShowMore } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { formatCount, formatSize } from "../ui/format.js";
import { MOST_LISTED, useLimit, useResource } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Section } from "../ui/page.js";
import { Problem, whenLoaded } from "../ui/states.js";
import { Download, FileContent, FileDialog } from "./preview.js";
import { Upload } from "./upload.js";

const PAGE = 100;

/**
 * @typedef {object} Tree
 * @property {Files} files
 * @property {unknown} version Open folders are listed again when it changes.
 * @property {string} [closed] Why nothing can be changed just now.
 * @property {(error?: Error) => void} onDone After a change.
 * @property {(path: string) => void} onOpen
 */

const ShownTree = createContext(/** @type {Tree} */ ({}));

/** @param {Pick<Tree, "files" | "version" | "closed"> & { onChanged: () => void }} props */
export function FileTree({ files, version, closed, onChanged }) {
  const [[opened, setOpened], [doomed, setDoomed]] = [useState(""), useState("")];
  const [error, setError] = useState(/** @type {Error | undefined} */ (undefined));
  /** @type {Tree["onDone"]} */
  const onDone = (fault) => {
    setError(fault);
    onChanged();
  };
  const remove = async () => {
    await deleteFile(files, doomed);
    setOpened("");
    onDone();
  };
  const removal = html`<${IconButton}
    icon="trash"
    label=${closed ?? "Delete the file"}
    disabled=${Boolean(closed)}
    onClick=${() => setDoomed(opened)}
  />`;
  return html`<${ShownTree.Provider} value=${{ files, version, closed, onDone, onOpen: setOpened }}>
    <${Section} title="Files" detail=${html`<${FolderTools} path="/" />`}>
      <${Problem} error=${error} />
      <${Children} path="/" />
    <//>
    ${opened && html`<${FileDialog} files=${files} path=${opened} tools=${removal} onClose=${() => setOpened("")} />`}
    ${
      doomed &&
      html`<${FormDialog}
        title="Delete this file?"
        confirm="Delete"
        destructive
        action=${remove}
        onClose=${() => setDoomed("")}
      >
        <p class="mono">${doomed}</p>
      <//>`
    }
  <//>`;
}

/** @param {{ path: string }} props */
function FolderTools({ path }) {
  const { files, closed, onDone } = useContext(ShownTree);
  const label = path === "/" ? "Download all files" : `Download ${path}`;
  return html`<span class="folder-tools">
    <${Upload} files=${files} folder=${path} closed=${closed} onDone=${onDone} />
    <${Download} label=${label} name="${nameOf(path) || "files"}.tar" load=${() => getFile(files, path)} />
  </span>`;
}

/** @param {{ path: string }} props */
function Children({ path }) {
  const { files, version } = useContext(ShownTree);
  const { limit, more } = useLimit(PAGE);
  const listed = useResource(() => listFiles(files, { path, limit }), [limit, files.agent], [version]);
  if (hasStatus(listed.error, 403)) return html`<p class="hint">${sentence(listed.error?.message ?? "")}</p>`;
  return whenLoaded(listed, "The files", (entries) => {
    if (!entries.length)
      return html`<p class="hint">
        ${path === "/" ? "Files that you upload or the agent writes appear here." : "Empty"}
      </p>`;
    const foldersFirst = entries.toSorted((a, b) => Number(b.is_dir) - Number(a.is_dir));
    return html`<ul class="files">
        ${foldersFirst.map(
          (entry) =>
            html`<${entry.is_dir ? Folder : File} key=${entry.path} entry=${entry} isAlone=${entries.length === 1} />`,
        )}
      </ul>
      <${ShowMore} onClick=${more(entries.length)} />
      ${entries.length >= MOST_LISTED && html`<p class="hint">${`These are the first ${formatCount(MOST_LISTED)}. A download of the folder has all.`}</p>`}`;
  });
}

/** @param {{ entry: FileEntry, isAlone: boolean }} props */
function Folder({ entry: { path }, isAlone }) {
  const [isOpen, setOpen] = useState(isAlone);
  return html`<li>
    <div class="file-row">
      <button type="button" class="file" title=${path} aria-expanded=${isOpen} onClick=${() => setOpen(!isOpen)}>
        <${Icon} name="chevron" tone="muted" /><span class="folder-name">${nameOf(path)}</span>
      </button>
      <${FolderTools} path=${path} />
    </div>
    ${isOpen && html`<div class="folder"><${Children} path=${path} /></div>`}
  </li>`;
}

/** @param {{ entry: FileEntry }} props */
function File({ entry: { path, size } }) {
  const { files, onOpen } = useContext(ShownTree);
  return html`<li class="file-row">
    <button type="button" class="file" title=${path} onClick=${() => onOpen(path)}>
      <${Icon} name="file" tone="muted" /><span class="file-name">${nameOf(path)}</span>
      ${size !== null && html`<span class="hint">${formatSize(size)}</span>`}
    </button>
    <${Download} label="Download ${path}" name=${nameOf(path)} load=${() => getFile(files, path)} />
  </li>`;
}

/** @param {{ thread: string }} props For someone who may read the thread's state, but not use its file routes. */
export function StateFiles({ thread }) {
  const [isAsked, setAsked] = useState(false);
  const files = useResource(async () => (isAsked ? Object.entries(await getStateFiles(thread)) : undefined), [isAsked]);
  return html`<${Section} title="Files">
    <p class="hint">You can read only those in the thread's state.</p>
    ${
      isAsked
        ? whenLoaded(files, "The files", (found) =>
            found?.length
              ? found.map(
                  ([path, file]) =>
                    html`<${Fold} class="boxed" summary=${path}><${FileContent} path=${path} file=${file} /><//>`,
                )
              : html`<p class="hint">It has none.</p>`,
          )
        : html`<div class="buttons"><${Button} onClick=${() => setAsked(true)}>Show them<//></div>`
    }
  <//>`;
}
