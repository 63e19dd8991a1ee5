// One open thread. The stored state is the truth: events only add tokens, and say when to read it again. So a reload,
// a second tab and a run that some other client started all take the same path.

/** @import { Approval, JsonObject, Message, Run, State, StoredFile, Thread, ThreadEvent, Wait } from "../api/types.js" */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import * as api from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { mayChange, usualAgent } from "../app/session.js";
import { threadsChanged, withTitles } from "../app/threads.js";
import { approvalNews } from "../approvals/inbox.js";
import { MOST_LISTED } from "../ui/hooks.js";
import { coalesce, Store } from "../ui/store.js";
import { contextOf } from "./context.js";
import { Live } from "./live.js";
import { userMessage, withNewest } from "./messages.js";

const PAGE = 50;
const REST_MS = 120;
const RETRY_MS = 3000;

/** @typedef {{ message: Message, steers: boolean, accepted: boolean }} Outgoing */

/**
 * @typedef {object} Snapshot
 * @property {Thread} [thread] Is there once everything has loaded.
 * @property {Error} [error] Why the last reading failed.
 * @property {Message[]} messages The newest, and as many earlier ones as were asked for.
 * @property {number} total
 * @property {State} state
 * @property {Run[]} runs The newest first.
 * @property {Approval[]} approvals The newest first, and enough to cover the messages.
 * @property {Wait[]} waits The other pending ones.
 * @property {Outgoing[]} outbox Sent, but not yet in the conversation.
 */

/** @param {Run} run */
export const isActive = (run) => run.status === "pending" || run.status === "running";

export class Conversation {
  live = new Live();
  snapshot = new Store(
    /** @type {Snapshot} */ ({
      messages: [],
      total: 0,
      state: { values: {}, next: [] },
      runs: [],
      approvals: [],
      waits: [],
      outbox: [],
    }),
  );
  /** For a thread that has had no run, and so has no agent of its own. */
  firstAgent = new Store({ name: usualAgent()?.name });
  #open = false;
  #retry = 0;
  #onlyMessagesChanged = false;
  #read = coalesce(() => this.#load(), REST_MS);

  /** @param {string} id */
  constructor(id) {
    this.id = id;
  }

  /** Follows the thread until the function that it returns is called. */
  open() {
    this.#open = true;
    this.refresh();
    const stopFollowing = api.followThread(this.id, {
      opened: () => {
        // The stream replays the current run from its start.
        this.live.clear();
        this.refresh();
      },
      event: (event) => event.params && this.#heard(event),
      lost: () => this.refresh(),
    });
    const stopWatching = approvalNews.watch(() => approvalNews.value.approval?.thread_id === this.id && this.refresh());
    return () => {
      this.#open = false;
      stopFollowing();
      stopWatching();
    };
  }

  get editable() {
    return this.#open && mayChange(this.snapshot.value.approvals);
  }

  refresh() {
    this.#onlyMessagesChanged = false;
    return this.#read();
  }

  async showEarlier() {
    const before = this.snapshot.value.messages[0].id;
    const page = await api.listMessages(this.id, { limit: PAGE, before });
    const { messages } = this.snapshot.value;
    if (messages[0]?.id === before) this.snapshot.set({ messages: [...page.messages, ...messages] });
    await this.refresh();
  }

  /**
   * Steers the run that is going, or else starts one.
   *
   * @param {string} text
   * @param {Record<string, StoredFile>} files
   */
  async send(text, files) {
    const message = userMessage(text);
    const [input, run] = [{ messages: [message], files }, this.snapshot.value.runs.findLast(isActive)];
    /** @param {Outgoing[]} items */
    const show = (...items) =>
      this.snapshot.set({ outbox: [...this.snapshot.value.outbox.filter((it) => it.message !== message), ...items] });
    // It is shown first, because the reply's first tokens can come before the request's answer.
    show({ message, steers: Boolean(run), accepted: false });
    try {
      const steers = run ? await api.steerRun(run, input).then(() => true, unlessEnded) : false;
      if (!steers) await this.#start({ input });
      if (this.snapshot.value.outbox.some((item) => item.message === message))
        show({ message, steers, accepted: true });
    } catch (error) {
      show();
      throw error;
    }
    await this.refresh();
  }

  /**
   * Goes on from just before a message, with other words in its place.
   *
   * @param {Message} original
   * @param {string} text
   */
  async fork(original, text) {
    const [change] = await api.listChanges(this.id, { message_id: original.id });
    if (!change) throw new Error("This message is not part of a saved step yet. Try again when the run has stopped.");
    // Whatever came in the same step as the message is not in the checkpoint before, so it is sent again.
    const { messages = [], files } = change.values;
    const earlier = messages.slice(
      0,
      messages.findIndex((message) => message.id === original.id),
    );
    const blocks = typeof original.content === "string" ? [] : original.content;
    const media = blocks.filter((block) => typeof block !== "string" && block.type !== "text");
    const edited = { ...userMessage(text), content: media.length ? [{ type: "text", text }, ...media] : text };
    const from = change.parent_checkpoint_id;
    const clearing = from ? [] : [{ type: "remove", id: "__remove_all__" }];
    const input = { messages: [...clearing, ...earlier, edited], files };
    await this.#start({ input, checkpoint_id: from, multitask_strategy: "interrupt" });
    await this.refresh();
  }

  /**
   * @param {Wait} question
   * @param {string} text
   */
  async answer(question, text) {
    await api.resolveWait(question.wait_id, { result: text });
    await this.refresh();
  }

  /** @param {Wait} signIn */
  async decline(signIn) {
    await api.resolveWait(signIn.wait_id, { error: "declined" });
    await this.refresh();
  }

  /** Does whatever is due, such as the step that failed. */
  async resume() {
    await this.#start({});
    await this.refresh();
  }

  async stop() {
    const active = (await api.listRuns(this.id, PAGE)).filter(isActive);
    await Promise.all(active.map((run) => api.cancelRun(run).catch(unlessEnded)));
    await this.refresh();
  }

  /** @param {Record<string, StoredFile>} files */
  async upload(files) {
    await api.updateState(this.id, { values: { files } });
    await this.refresh();
  }

  /** @param {JsonObject} run */
  #start(run) {
    const { graph_id = this.firstAgent.value.name, assistant_id = graph_id } =
      this.snapshot.value.thread?.metadata ?? {};
    return api.startRun(this.id, { assistant_id, context: contextOf(graph_id), ...run });
  }

  /** @param {ThreadEvent} event */
  #heard(event) {
    this.live.add(event);
    const { namespace, data } = event.params;
    const changed = Object.keys(data.values ?? {});
    if (changed.some((key) => key !== "messages")) this.refresh();
    else if (namespace.length) return;
    else if (event.method === "lifecycle") this.refresh();
    else if (event.method === "updates") this.#read();
  }

  async #load() {
    if (!this.#open) return;
    const everything = !this.#onlyMessagesChanged;
    this.#onlyMessagesChanged = true;
    const [bridged, { outbox: sent, thread: before }] = [this.live.main.finished, this.snapshot.value];
    try {
      // The status is read first. If it says that the run is over, the messages are then all there.
      const status = everything ? await this.#loadStatus() : undefined;
      const [page, state] = await Promise.all([
        api.listMessages(this.id, { limit: PAGE }),
        everything ? api.getStateWithoutMessages(this.id) : this.snapshot.value.state,
      ]);
      const messages = withNewest(this.snapshot.value.messages, page.messages);
      // A message that answers a question becomes that call's result, and so never shows under its own id.
      /** @param {Outgoing} item */
      const isTaken = (item) =>
        status && (item.steers ? status.thread.status === "idle" : status.thread.status !== "busy");
      const outbox = this.snapshot.value.outbox.filter(
        (item) =>
          !messages.some(({ id }) => id === item.message.id) &&
          !(isTaken(item) && item.accepted && sent.includes(item)),
      );
      this.snapshot.set({ ...status, messages, total: page.total, state, outbox, error: undefined });
      this.live.release(bridged);
      if (status && status.thread.status !== before?.status) threadsChanged();
    } catch (error) {
      const gone = hasStatus(error, 404) || hasStatus(error, 422);
      this.snapshot.set({ error: /** @type {Error} */ (error), ...(gone && { thread: undefined }) });
      clearTimeout(this.#retry);
      if (!gone) this.#retry = setTimeout(() => this.refresh(), RETRY_MS);
    }
  }

  async #loadStatus() {
    const [thread, runs] = await Promise.all([api.getThread(this.id), api.listRuns(this.id, 5)]);
    const limit = Math.min(this.snapshot.value.messages.length + PAGE, MOST_LISTED);
    const [approvals, pending] = await Promise.all([
      api.listThreadApprovals(this.id, limit),
      api.listWaits({ thread_id: this.id, limit: PAGE }),
      withTitles([thread]),
    ]);
    return { thread, runs, approvals, waits: pending.filter((wait) => wait.kind !== "approval") };
  }
}

/**
 * A run may end just before a request about it arrives.
 *
 * @param {unknown} error
 */
function unlessEnded(error) {
  if (hasStatus(error, 409) || hasStatus(error, 404)) return false;
  throw error;
}

/** Null where messages stand by themselves, as in a checkpoint. */
export const ShownConversation = createContext(/** @type {Conversation | null} */ (null));

export const useConversation = () => useContext(ShownConversation);
