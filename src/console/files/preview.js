// Showing one file, and saving it.

/** @import { ComponentChildren } from "preact" */
/** @import { Files } from "../api/client.js" */
/** @import { StoredFile } from "../api/types.js" */

import { useState } from "preact/hooks";
import { getFile, getStartOfFile } from "../api/client.js";
import { toBase64, toBlob } from "../chat/attachments.js";
import { nameOf } from "../chat/messages.js";
import { Code } from "../ui/code.js";
import { IconButton, Segments } from "../ui/controls.js";
import { Dialog } from "../ui/dialog.js";
import { formatSize } from "../ui/format.js";
import { useAction, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Markdown } from "../ui/markdown.js";
import { Empty, whenLoaded } from "../ui/states.js";
import { notify } from "../ui/toasts.js";

const TEXT_BYTES = 250_000;
const IMAGE_BYTES = 20_000_000;

const IMAGE_TYPES = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
]);

/** @typedef {{ size: number, image?: string, text?: string, isCut?: boolean }} Shown Neither, if it has no preview. */

/** @param {string} path */
const extensionOf = (path) => /\.(\w+)$/.exec(path)?.[1].toLowerCase() ?? "";

/** @param {string} path */
const bytesToShow = (path) => (IMAGE_TYPES.has(extensionOf(path)) ? IMAGE_BYTES : TEXT_BYTES);

/**
 * Text is read as the agent reads it: as UTF-8, or as UTF-16 after a byte order mark.
 *
 * @param {string} path
 * @param {{ start: Blob, size: number }} file
 * @returns {Promise<Shown>}
 */
async function toShown(path, { start, size }) {
  const [type, isCut] = [IMAGE_TYPES.get(extensionOf(path)), start.size < size];
  if (type) return { size, image: isCut ? undefined : `data:${type};base64,${await toBase64(start)}` };
  const bytes = new Uint8Array(await start.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[String(bytes.slice(0, 2))];
  const text = new TextDecoder(encoding).decode(bytes, { stream: isCut });
  return { size, isCut, text: text.includes("\0") || text.startsWith("%PDF-") ? undefined : text };
}

/** @param {{ path: string, load: () => Promise<{ start: Blob, size: number }>, startRendered?: boolean }} props */
function Preview({ path, load, startRendered = false }) {
  const shown = useResource(async () => toShown(path, await load()), []);
  const [isRendered, setRendered] = useState(startRendered);
  const extension = extensionOf(path);
  return whenLoaded(shown, "The file", ({ size, image, text, isCut }) => {
    if (image) return html`<img class="picture" src=${image} alt=${path} />`;
    if (text === undefined)
      return html`<${Empty} icon="file" title="No preview"
        >${`Download it to open it. It has ${formatSize(size)}.`}<//
      >`;
    const isMarkdown = ["md", "markdown"].includes(extension);
    const views = [
      [true, "Formatted"],
      [false, "Source"],
    ];
    return html`${isMarkdown && html`<${Segments} label="View" options=${views} value=${isRendered} onValue=${setRendered} />`}
    ${isCut && html`<p class="hint">${`These are the first ${formatSize(TEXT_BYTES)} of ${formatSize(size)}.`}</p>`}
    ${
      isMarkdown && isRendered
        ? html`<${Markdown} text=${text} />`
        : html`<${Code} text=${text} language=${extension} label=${formatSize(size)} />`
    }`;
  });
}

/** @param {{ path: string, file: StoredFile }} props One that came with a state or a checkpoint. */
export function FileContent({ path, file }) {
  const load = async () => {
    const blob = toBlob(file);
    return { start: blob.slice(0, bytesToShow(path)), size: blob.size };
  };
  return html`<${Preview} path=${path} load=${load} />`;
}

/** @param {{ files: Files, path: string, tools?: ComponentChildren, onClose: () => void }} props */
export function FileDialog({ files, path, tools, onClose }) {
  const download = html`<${Download} label="Download" name=${nameOf(path)} load=${() => getFile(files, path)} />`;
  return html`<${Dialog} wide title=${path} tools=${[tools, download]} onClose=${onClose}>
    <${Preview} startRendered path=${path} load=${() => getStartOfFile(files, path, bytesToShow(path))} />
  <//>`;
}

/** @param {{ label: string, name: string, load: () => Promise<Blob> }} props */
export function Download({ label, name, load }) {
  const { busy, run } = useAction();
  const download = () =>
    load().then(
      (blob) => save(name, blob),
      (error) => notify(`${name} was not downloaded: ${error.message}`),
    );
  return html`<${IconButton} icon=${busy ? "spinner" : "download"} label=${label} onClick=${() => run(download)} />`;
}

/**
 * @param {string} name
 * @param {Blob} blob
 */
function save(name, blob) {
  // With any other type, a page that the agent wrote could be opened on the console's own origin.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
