// What a person has written or attached, and the server does not have yet. It outlasts a change of page and a reload,
// and like the credential it goes with the tab.

/** @import { Message } from "../api/types.js" */
/** @import { Attachment } from "./attachments.js" */

import { contact } from "../api/contact.js";
import { credential } from "../api/credential.js";
import { threadsChanged } from "../app/threads.js";
import { excerpt } from "../ui/format.js";
import { warnOnLeaving } from "../ui/leaving.js";
import { Store } from "../ui/store.js";
import { notify } from "../ui/toasts.js";
import { attachmentsOf, partsOf, readAttachment } from "./attachments.js";
import { newId } from "./messages.js";
import { hasArrived } from "./sending.js";

/**
 * A message on its way.
 *
 * @typedef {object} Outgoing
 * @property {string} id The message's, and the idempotency key of its request.
 * @property {string} text
 * @property {Attachment[]} attachments
 * @property {string | null} [steers] Once it has been tried: the run that it was to steer, or null if it was to start one.
 */

/**
 * @typedef {object} Content
 * @property {string} text
 * @property {Attachment[]} attachments
 * @property {string} [model]
 * @property {Outgoing} [sending]
 * @property {Unconfirmed} [unconfirmed] The last to have failed, which is back in the draft but may have arrived.
 * @property {Error} [error]
 */

/** @typedef {Omit<Outgoing, "attachments"> & { files: string[] }} Unconfirmed */

/** The place of the draft that starts a thread. That thread gets its first message's id. */
export const NEW_THREAD = "new";

const KEY = "harnessd.drafts";

/** A browser gives a tab about five million characters, and the credential must still fit. */
const STORED_CHARACTERS = 2_000_000;

/** @param {Attachment} attachment */
const labelOf = ({ name, size }) => `${size} ${name}`;

/** @param {string[]} texts */
const joined = (...texts) => texts.filter(Boolean).join("\n\n");

/**
 * @param {Content} content
 * @returns {Content} As it would be if what is being sent had failed.
 */
function withSendingBack({ sending, ...content }) {
  if (!sending) return content;
  const { attachments, ...tried } = sending;
  return {
    ...content,
    text: joined(sending.text, content.text),
    attachments: [...attachments, ...content.attachments],
    unconfirmed: { ...tried, files: attachments.map(labelOf) },
    sending: undefined,
  };
}

/** @extends {Store<Content>} */
export class Draft extends Store {
  #reading = Promise.resolve();
  /** Gives whether the message on its way got there. */
  #delivery = Promise.resolve(true);

  /**
   * @param {string} place
   * @param {Content} content
   */
  constructor(place, content) {
    super(content);
    this.place = place;
  }

  get isEmpty() {
    return !this.value.text.trim() && !this.value.attachments.length;
  }

  /** @param {File[]} picked One that cannot be taken does not keep the others out. */
  attach(picked) {
    this.set({ error: undefined });
    this.#reading = this.#reading.then(async () => {
      const read = await Promise.allSettled(picked.map(readAttachment));
      const added = read.flatMap((it) => (it.status === "fulfilled" ? [it.value] : []));
      const faults = read.flatMap((it) => (it.status === "rejected" ? [it.reason.message] : []));
      const isBack = (/** @type {Attachment} */ old) => !old.file && added.map(labelOf).includes(labelOf(old));
      const attachments = [...this.value.attachments.filter((old) => !isBack(old)), ...added];
      this.set({ attachments, error: faults.length ? new Error(faults.join(" ")) : undefined });
    });
  }

  /** @param {Attachment} attachment */
  detach(attachment) {
    this.set({ attachments: this.value.attachments.filter((it) => it !== attachment), error: undefined });
  }

  /**
   * Empties the draft into a message, and takes that back if it fails. The same content is then the same message again.
   *
   * @param {(outgoing: Outgoing) => Promise<void>} deliver
   * @param {string} [cue] Goes in place of the text, which stays.
   */
  async send(deliver, cue) {
    // One that waits for another goes only if that does, since it is otherwise back in the draft, ahead of this.
    if (this.value.sending && (cue || !(await this.#delivery))) return;
    await this.#reading;
    const isResend = () => {
      const { text, attachments, unconfirmed } = this.value;
      return unconfirmed?.text === (cue ?? text) && String(unconfirmed.files) === String(attachments.map(labelOf));
    };
    // Other words are a new message, which would repeat the earlier one if that had arrived.
    if (!isResend() && (await this.askAboutUnconfirmed()) !== "absent") return;
    if (this.value.sending || (this.isEmpty && !cue)) return;
    const { text, attachments, unconfirmed } = this.value;
    const words = cue ?? text;
    const { id, steers } = unconfirmed && isResend() ? unconfirmed : { id: newId(), steers: undefined };
    const sending = { id, steers, text: words, attachments };
    this.set({ text: cue && cue !== text ? text : "", attachments: [], sending, error: undefined });
    this.#delivery = this.#settle(deliver(sending));
  }

  /** @param {Promise<void>} delivery */
  async #settle(delivery) {
    try {
      await delivery;
      this.set({ sending: undefined, unconfirmed: undefined });
      return true;
    } catch (error) {
      this.set({ ...withSendingBack(this.value), error: /** @type {Error} */ (error) });
      return false;
    }
  }

  /** @returns {Promise<"arrived" | "absent" | "unknown">} */
  async askAboutUnconfirmed() {
    const id = this.value.unconfirmed?.id;
    if (!id) return "absent";
    try {
      if (!(await hasArrived(this.place === NEW_THREAD ? id : this.place, id))) return "absent";
      this.dropIfAmong([{ id }]);
      return "arrived";
    } catch (error) {
      this.set({ error: /** @type {Error} */ (error) });
      return "unknown";
    }
  }

  /** @param {{ id: string }[]} messages Those that the server has. One that was thought to have failed leaves the draft. */
  dropIfAmong(messages) {
    const { text, attachments, unconfirmed, sending } = this.value;
    if (sending || !unconfirmed || !messages.some(({ id }) => id === unconfirmed.id)) return;
    const sent = unconfirmed.text;
    const isUntouched = !sent || `${text}\n\n`.startsWith(`${sent}\n\n`);
    const warning = `“${excerpt(sent, 80)}” had arrived after all. What you have made of it would be another message.`;
    this.set({
      text: isUntouched ? text.slice(sent.length).trimStart() : text,
      attachments: attachments.filter((it) => !unconfirmed.files.includes(labelOf(it))),
      unconfirmed: undefined,
      error: isUntouched || !text ? undefined : new Error(warning),
    });
    if (isUntouched) notify("Your message had arrived after all.");
    threadsChanged();
  }

  /** @param {Message} message One that the server has dropped, together with its files. */
  takeBack(message) {
    this.#putFirst({ text: partsOf(message).text, attachments: attachmentsOf(message) });
  }

  takeText() {
    const { text } = this.value;
    this.set({ text: "" });
    return text;
  }

  /** @param {Draft} other It gets what has been written or attached here meanwhile. */
  async moveTo(other) {
    await this.#reading;
    other.#putFirst(this.value);
    other.set({ model: other.value.model ?? this.value.model });
    this.set({ text: "", attachments: [] });
  }

  /** @param {Pick<Content, "text" | "attachments">} more */
  #putFirst({ text, attachments }) {
    this.set({ text: joined(text, this.value.text), attachments: [...attachments, ...this.value.attachments] });
  }
}

/** Null until the person is known. @type {Map<string, Draft> | null} */
let drafts = null;

/** @param {string} place A thread's id, or `NEW_THREAD`. */
export function draftAt(place) {
  drafts ??= restore();
  const draft = drafts.get(place) ?? new Draft(place, { text: "", attachments: [] });
  drafts.set(place, draft);
  return draft;
}

/** @param {string} place */
export const forgetDraft = (place) => drafts?.delete(place);

function restore() {
  /** @type {{ holder: string, contents: [string, Content][] } | null} */
  const stored = JSON.parse(sessionStorage.getItem(KEY) ?? "null");
  const own = stored?.holder === credential.holder() ? stored?.contents : [];
  return new Map(own?.map(([place, content]) => [place, new Draft(place, content)]));
}

/** What can be stored, and whether that is all. Files that find no room keep only their names. */
function storable() {
  let [room, isWhole] = [STORED_CHARACTERS, true];
  /** @param {Attachment} attachment */
  const fitted = ({ file, ...attachment }) => {
    const length = file && file.content.length <= room ? JSON.stringify(file).length : Infinity;
    isWhole &&= !file || length <= room;
    if (length > room) return attachment;
    room -= length;
    return { ...attachment, file };
  };
  const contents = [...(drafts ?? [])].flatMap(([place, draft]) => {
    const { text, attachments, model, unconfirmed } = withSendingBack(draft.value);
    return text || attachments.length || model
      ? [[place, { text, attachments: attachments.map(fitted), model, unconfirmed }]]
      : [];
  });
  return { contents, isWhole };
}

/** Says whether everything has been stored. */
function store() {
  if (credential.hasChangedHands()) {
    sessionStorage.removeItem(KEY);
    return true;
  }
  if (!drafts) return true;
  const { contents, isWhole } = storable();
  try {
    sessionStorage.setItem(KEY, JSON.stringify({ holder: credential.holder(), contents }));
    return isWhole;
  } catch {
    return false;
  }
}

contact.watch(() => drafts?.forEach((draft) => draft.askAboutUnconfirmed()));
warnOnLeaving(() => !store());
// A phone may discard a hidden tab without a word.
document.addEventListener("visibilitychange", () => document.hidden && store());
addEventListener("pagehide", store);
