// Files that go with a message: how they are read, where they are put, and what the model is told of them.

/** @import { ContentBlock, Message, StoredFile } from "../api/types.js" */

import { formatSize } from "../ui/format.js";
import { nameOf } from "./messages.js";

/**
 * @typedef {object} Attachment
 * @property {string} name
 * @property {number} size
 * @property {string} type
 * @property {StoredFile} [file] Missing if the page no longer has its content.
 */

/** @typedef {Attachment & { path: string, file: StoredFile }} Placed */
/** @typedef {{ path: string, size: number }} Attached What a message records of one. */

/** The server's default limit for one file in a request. */
const LARGEST_BYTES = 10 * 2 ** 20;

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** @param {Attachment} attachment */
export const isImage = ({ type, file }) => IMAGE_TYPES.includes(type) && file?.encoding === "base64";

/**
 * @param {Blob} blob
 * @returns {Promise<string>}
 */
export function toBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), {
      onload: () => resolve(String(reader.result).split(",").at(-1) ?? ""),
      onerror: () => reject(reader.error),
    });
    reader.readAsDataURL(blob);
  });
}

/** @param {StoredFile} file */
export const toBlob = ({ content, encoding }) =>
  new Blob([encoding === "base64" ? Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0)) : content]);

/**
 * @param {File} picked
 * @returns {Promise<Attachment>}
 */
export async function readAttachment(picked) {
  const { name, size, type } = picked;
  if (size > LARGEST_BYTES)
    throw new Error(`\`${name}\` has ${formatSize(size)}, and an attachment at most 10 MiB. Upload it under Files.`);
  const bytes = await picked.arrayBuffer().catch(() => {
    throw new Error(`\`${name}\` cannot be read. If it is a folder, attach the files in it.`);
  });
  try {
    const content = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
    return { name, size, type, file: { content, encoding: "utf-8" } };
  } catch {
    return { name, size, type, file: { content: await toBase64(picked), encoding: "base64" } };
  }
}

/**
 * A file's name as one segment of a path. The server takes a backslash for a slash.
 *
 * @param {string} name
 */
export const asSegment = (name) => name.replace(/[\\/\p{Cc}]|^\.{0,2}$/gu, "_");

/**
 * Each message's files get a folder of their own, so that none takes the place of a file that the agent has worked on.
 *
 * @param {string} messageId
 */
export const folderFor = (messageId) => `/attachments/${messageId.slice(0, 8)}`;

/**
 * @param {string} messageId
 * @param {Attachment[]} attachments
 * @returns {Placed[]}
 */
export function place(messageId, attachments) {
  const taken = new Set();
  return attachments.map(({ file, ...attachment }) => {
    if (!file) throw new Error(`This page no longer has \`${attachment.name}\`. Attach it again, or remove it.`);
    let name = asSegment(attachment.name);
    for (let copy = 2; taken.has(name); copy++) name = asSegment(attachment.name).replace(/(\.\w+)?$/, `-${copy}$1`);
    taken.add(name);
    return { ...attachment, file, path: `${folderFor(messageId)}/${name}` };
  });
}

/** @param {Attached[]} attached */
const noteOn = (attached) =>
  `\n\nAttached files:\n${attached.map(({ path, size }) => `- ${path} (${size} bytes)`).join("\n")}`;

/**
 * @param {string} id
 * @param {string} text
 * @param {{ attached: Attached[], media: ContentBlock[] }} parts
 * @returns {Message}
 */
export function userMessage(id, text, { attached, media }) {
  const texts = [text, attached.length ? noteOn(attached) : ""].filter((part) => part.trim());
  if (!attached.length && !media.length) return { id, type: "human", content: text };
  const content = [...texts.map((part) => ({ type: "text", text: part })), ...media];
  const attachments = attached.map(({ path, size }) => ({ path, size }));
  return { id, type: "human", content, additional_kwargs: { attachments } };
}

/**
 * @param {Placed[]} placed
 * @returns {ContentBlock[]}
 */
export const imagesAmong = (placed) =>
  placed.filter(isImage).map(({ type, file }) => ({ type: "image", mime_type: type, base64: file.content }));

/**
 * The reverse of `userMessage`. Text is taken for the note only if it says just what the files' chips do, so that no
 * client can hide words from a reader that the model gets.
 *
 * @param {Message} message
 * @returns {{ text: string, attached: Attached[], media: ContentBlock[] }}
 */
export function partsOf({ content, additional_kwargs }) {
  if (typeof content === "string") return { text: content, attached: [], media: [] };
  const blocks = content.filter(Boolean).map((it) => (typeof it === "string" ? { type: "text", text: it } : it));
  const texts = blocks.filter((block) => block.type === "text").map((block) => block.text ?? "");
  const listed = additional_kwargs?.attachments;
  const isListed = (/** @type {any} */ it) =>
    /^\/attachments\/\w{8}\/[^/\n]+$/.test(it?.path) && Number.isInteger(it.size);
  const hasNote =
    Array.isArray(listed) && listed.length > 0 && listed.every(isListed) && texts.at(-1) === noteOn(listed);
  return {
    text: (hasNote ? texts.slice(0, -1) : texts).join(""),
    attached: hasNote ? listed : [],
    media: blocks.filter((block) => block.type !== "text"),
  };
}

/**
 * A message's files, as far as it holds them. A pasted image has no file that could be attached again.
 *
 * @param {Message} message
 * @returns {Attachment[]}
 */
export function attachmentsOf(message) {
  const { attached, media } = partsOf(message);
  const listed = attached.map(({ path, size }) => ({ name: nameOf(path), size, type: "" }));
  const images = media.flatMap(({ base64, mime_type: type = "" }) => {
    if (!base64 || !IMAGE_TYPES.includes(type)) return [];
    const file = /** @type {StoredFile} */ ({ content: base64, encoding: "base64" });
    const { size } = toBlob(file);
    const at = listed.findIndex((it) => it.size === size);
    return [{ name: at < 0 ? type.replace("/", ".") : listed.splice(at, 1)[0].name, size, type, file }];
  });
  return [...listed, ...images];
}
