// One open thread. The stored state is the truth: events only add tokens, and say when to read it again. So a reload,
// a second tab and a run that some other client started all take the same path.

/** @import { Approval, Message, Queued, Run, State, Thread, ThreadEvent, Wait } from "../api/types.js" */
/** @import { Outgoing } from "./drafts.js" */
/** @import { Destination } from "./sending.js" */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import * as api from "../api/client.js";
import { pauseUnlessBack } from "../api/contact.js";
import { hasStatus } from "../api/http.js";
import { agentNamed, isWorkflow, mayChange, usualAgent } from "../app/session.js";
import { threadsChanged, withTitles } from "../app/threads.js";
import { approvalNews } from "../approvals/inbox.js";
import { keepUnsent } from "../approvals/unsent.js";
import { MOST_LISTED } from "../ui/hooks.js";
import { coalesce, Store } from "../ui/store.js";
import { contextWith, modelFor } from "./context.js";
import { draftAt } from "./drafts.js";
import { Live } from "./live.js";
import { withNewest } from "./messages.js";
import { deliver, messageFor, unlessEnded } from "./sending.js";
import { CurrentVersions } from "./versions.js";

const PAGE = 50;
const REST_MS = 120;
const RETRY_MS = 3000;
const FILES_REST_MS = 1000;

/** No event tells of a message that another client has queued. */
const QUEUE_POLL_MS = 5000;

/** @typedef {{ message: Message, isBehind: boolean, accepted: boolean }} Sent */

/**
 * @typedef {object} Snapshot
 * @property {Thread} [thread] Is there once everything has loaded.
 * @property {Error} [error] Why the last reading failed.
 * @property {Message[]} messages The newest, and as many earlier ones as were asked for.
 * @property {number} total
 * @property {State} state Without messages and files.
 * @property {Run[]} runs The newest first.
 * @property {Approval[]} approvals The newest first, and enough to cover the messages.
 * @property {Wait[]} waits The other pending ones.
 * @property {Queued[]} queue Accepted, but not yet in the conversation.
 * @property {Sent[]} outbox Sent from this page, and in neither so far.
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
      queue: [],
      outbox: [],
    }),
  );
  /** For a thread that has had no run, and so has no agent of its own. */
  firstAgent = new Store({ name: usualAgent()?.name });
  /** Changes when the files may have. Most backends send no word of that, so any call counts. */
  fileChanges = new Store({});
  #open = false;
  #isRetryDue = false;
  #onlyStepsChanged = false;
  #read = coalesce(() => this.#load(), REST_MS);
  #filesChanged = coalesce(async () => this.fileChanges.set({}), FILES_REST_MS);

  /**
   * @param {string} id
   * @param {string} [checkpoint] The end of the branch that lanes are read from, if that is not the current one.
   */
  constructor(id, checkpoint) {
    this.id = id;
    this.checkpoint = checkpoint;
    this.versions = new CurrentVersions(id);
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
    const isBusy = () => this.snapshot.value.thread?.status === "busy";
    const poll = setInterval(() => isBusy() && !document.hidden && this.#pollQueue(), QUEUE_POLL_MS);
    return () => {
      this.#open = false;
      stopFollowing();
      stopWatching();
      clearInterval(poll);
    };
  }

  get editable() {
    return this.#open && mayChange(this.snapshot.value.approvals);
  }

  /** Whether anything is pending, kept calls included. */
  get isWaiting() {
    const { approvals, waits } = this.snapshot.value;
    return waits.length > 0 || approvals.some((approval) => approval.status === "pending");
  }

  get draft() {
    return draftAt(this.id);
  }

  get agentName() {
    return this.snapshot.value.thread?.metadata.graph_id ?? this.firstAgent.value.name;
  }

  /** The one that its next run gets, if its agent has a choice. */
  get model() {
    return modelFor(agentNamed(this.agentName), this.draft.value.model, this.snapshot.value.messages);
  }

  /** @returns {Destination} */
  get destination() {
    const { thread, runs } = this.snapshot.value;
    const assistant_id = thread?.metadata.assistant_id ?? this.agentName;
    const [agent, newest] = [agentNamed(this.agentName), runs.find(isActive)];
    // A workflow reads its input only as it starts. And a message must not overtake those that are queued.
    const maySteer = !isWorkflow(agent) && newest?.status === "running";
    const request = { assistant_id, context: contextWith(this.agentName, this.model) };
    return { thread: this.id, agent, request, running: maySteer ? newest : undefined };
  }

  refresh() {
    this.#onlyStepsChanged = false;
    return this.#read();
  }

  refreshAfterFork() {
    this.versions.doubt();
    return this.refresh();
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
   * @param {Outgoing} outgoing
   */
  async send(outgoing) {
    const { thread, outbox } = this.snapshot.value;
    const isBehind = thread?.status === "busy" || outbox.length > 0;
    const sent = { message: messageFor(outgoing), isBehind, accepted: false };
    // It is shown first, because the reply's first tokens can come before the request's answer.
    this.snapshot.set({ outbox: [...outbox, sent] });
    // The run of the message before may not be known yet.
    if (outbox.length) await this.refresh();
    try {
      await deliver(this.destination, outgoing);
      sent.accepted = true;
    } catch (error) {
      this.snapshot.set({ outbox: this.snapshot.value.outbox.filter((it) => it !== sent) });
      throw error;
    }
    this.refresh();
  }

  /**
   * @param {Wait} wait
   * @param {{ result: string } | { error: string }} outcome
   */
  async resolve(wait, outcome) {
    await api.resolveWait(wait.wait_id, outcome).finally(() => this.refresh());
  }

  /** Does whatever is due, such as the step that failed. */
  async resume() {
    const run = { ...this.destination.request, multitask_strategy: "reject" };
    await api.startRun(this.id, run).finally(() => this.refresh());
  }

  /** Cancels the first run in line. Those behind it go on. */
  async stop() {
    const first = (await api.listRuns(this.id, MOST_LISTED, "running")).at(-1);
    const run = first ?? (await api.listRuns(this.id, MOST_LISTED, "pending")).at(-1);
    await (run ? this.cancel(run.run_id) : this.refresh());
  }

  /** @param {string} run The messages that it drops by not having begun go back to the draft. */
  async cancel(run) {
    const queued = (await api.listQueue(this.id)).filter((it) => it.run_id === run);
    await api.cancelRun({ thread_id: this.id, run_id: run }, { wait: "true" }).catch(unlessEnded);
    await this.refresh();
    const isKept = (/** @type {Queued} */ it) => this.snapshot.value.messages.some(({ id }) => id === it.message.id);
    for (const dropped of queued.filter((it) => !isKept(it)).reverse()) this.draft.takeBack(dropped.message);
  }

  /** @param {ThreadEvent} event */
  #heard(event) {
    this.live.add(event);
    const { namespace, data } = event.params;
    if (event.method === "updates" && data.node !== "model") this.#filesChanged();
    if (namespace.length) return;
    if (event.method === "lifecycle") this.refresh();
    else if (event.method === "updates") this.#read();
  }

  async #pollQueue() {
    const ids = (/** @type {Queued[]} */ queue) => String(queue.map(({ message }) => message.id));
    const queue = await this.#loadQueue().catch(() => this.snapshot.value.queue);
    if (ids(queue) !== ids(this.snapshot.value.queue)) this.refresh();
  }

  async #load() {
    if (!this.#open) return;
    const everything = !this.#onlyStepsChanged;
    this.#onlyStepsChanged = true;
    const { doubts } = this.versions;
    const { outbox, thread: before, queue: queued } = this.snapshot.value;
    const [bridged, accepted] = [this.live.main.finished, outbox.filter((it) => everything && it.accepted)];
    try {
      // The status and the queue are read first. Whatever they say is over or taken is then among the messages.
      const status = everything ? await this.#loadStatus() : undefined;
      const isBusy = (status?.thread ?? before)?.status === "busy";
      const waiting = isBusy && (everything || queued.length) ? await this.#loadQueue() : [];
      const [{ messages, total }, state] = await Promise.all([
        everything ? this.#loadNewest() : this.#loadLastTurn(),
        api.getOtherState(this.id),
      ]);
      const queue = waiting.filter(({ message }) => !messages.some(({ id }) => id === message.id));
      const known = [...messages, ...queue.map(({ message }) => message)];
      const isPlaced = (/** @type {Sent} */ it) =>
        accepted.includes(it) || known.some(({ id }) => id === it.message.id);
      const stillOut = this.snapshot.value.outbox.filter((it) => !isPlaced(it));
      const last = this.snapshot.value.messages.at(-1);
      if (last && !messages.some(({ id }) => id === last.id)) this.versions.doubt();
      this.snapshot.set({ ...status, messages, total, state, queue, outbox: stillOut, error: undefined });
      this.live.release(bridged);
      this.draft.dropIfAmong(known);
      if (status) await this.versions.update({ doubts, isBusy });
      if (status && before) this.#filesChanged();
      if (status && status.thread.status !== before?.status) threadsChanged();
    } catch (error) {
      const gone = hasStatus(error, 404) || hasStatus(error, 422);
      this.snapshot.set({ error: /** @type {Error} */ (error), ...(gone && { thread: undefined }) });
      if (!gone) this.#retry();
      else if (this.draft.value.text) keepUnsent(this.draft.takeText(), false);
    }
  }

  async #retry() {
    if (this.#isRetryDue) return;
    this.#isRetryDue = true;
    await pauseUnlessBack(RETRY_MS);
    this.#isRetryDue = false;
    this.refresh();
  }

  async #loadNewest() {
    const { messages, total } = await api.listMessages(this.id, { limit: PAGE });
    return { messages: withNewest(this.snapshot.value.messages, messages), total };
  }

  /** A step changes nothing up to the user's last message, which may hold megabytes of images. */
  async #loadLastTurn() {
    const asked = this.snapshot.value.messages.slice(-PAGE).findLast((message) => message.type === "human");
    const page = asked && (await api.listMessages(this.id, { limit: PAGE, after: asked.id }).catch(() => undefined));
    if (!asked || !page || page.next) return this.#loadNewest();
    return { messages: withNewest(this.snapshot.value.messages, [asked, ...page.messages]), total: page.total };
  }

  /** Someone who only approves the thread's calls may not read it. */
  #loadQueue() {
    return api.listQueue(this.id).catch((error) => {
      if (hasStatus(error, 403) || hasStatus(error, 404)) return [];
      throw error;
    });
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

/** Null where messages stand by themselves, as in a checkpoint. */
export const ShownConversation = createContext(/** @type {Conversation | null} */ (null));

export const useConversation = () => useContext(ShownConversation);
