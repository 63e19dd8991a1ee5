// Files between the browser and a thread's state.

/** @import { StoredFile } from "../api/types.js" */

import { useRef } from "preact/hooks";
import { Code } from "../ui/code.js";
import { IconButton } from "../ui/controls.js";
import { Dialog } from "../ui/dialog.js";
import { formatSize } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Empty } from "../ui/states.js";

/** The server's default limit for one file. */
const LARGEST_BYTES = 10 * 2 ** 20;

/** @type {Record<string, string | undefined>} */
const IMAGE_TYPES = { png: "image/png", jpg: "image/jpeg", jpeg: "image/jpeg", gif: "image/gif", webp: "image/webp" };

/** @param {StoredFile} file */
export const sizeOf = ({ content, encoding }) =>
  formatSize(encoding === "base64" ? Math.floor((content.length * 3) / 4) : new Blob([content]).size);

/**
 * @param {File} file
 * @returns {Promise<StoredFile>}
 */
async function encode(file) {
  if (file.size > LARGEST_BYTES)
    throw new Error(`${file.name} is ${formatSize(file.size)}. A file can be at most 10 MiB.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  try {
    return { content: new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes), encoding: "utf-8" };
  } catch {
    return { content: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")), encoding: "base64" };
  }
}

/**
 * @param {File[]} files
 * @returns {Promise<Record<string, StoredFile>>} By path.
 */
export async function readFiles(files) {
  return Object.fromEntries(await Promise.all(files.map(async (file) => [`/${file.name}`, await encode(file)])));
}

/**
 * @param {string} path
 * @param {StoredFile} file
 */
export function download(path, { content, encoding }) {
  const data = encoding === "base64" ? Uint8Array.from(atob(content), (character) => character.charCodeAt(0)) : content;
  // With any other type, a page that the agent wrote could be opened on the console's own origin.
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: path.split("/").at(-1) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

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

/** @param {{ path: string, file: StoredFile }} props */
export function FileContent({ path, file }) {
  const extension = /\.(\w+)$/.exec(path)?.[1].toLowerCase() ?? "";
  if (file.encoding !== "base64")
    return html`<${Code} text=${file.content} language=${extension} label=${sizeOf(file)} />`;
  return Object.hasOwn(IMAGE_TYPES, extension)
    ? html`<img class="picture" src="data:${IMAGE_TYPES[extension]};base64,${file.content}" alt=${path} />`
    : html`<${Empty} icon="file" title="No preview">This file is not text. Download it to open it.<//>`;
}

/** @param {{ path: string, file: StoredFile, onClose: () => void }} props */
export function FileDialog({ path, file, onClose }) {
  const tools = html`<${IconButton} icon="download" label="Download" onClick=${() => download(path, file)} />`;
  return html`<${Dialog} wide title=${path} tools=${tools} onClose=${onClose}
    ><${FileContent} path=${path} file=${file}
  /><//>`;
}
