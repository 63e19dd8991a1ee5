// Going on from an earlier point: editing a message, asking for a reply again, and going back.

/** @import { Agent, Change, FileEntry, JsonObject, Message } from "../api/types.js" */
/** @import { Destination } from "./sending.js" */

import * as api from "../api/client.js";
import { isRefusal } from "../api/http.js";
import { agentNamed } from "../app/session.js";
import { MOST_LISTED } from "../ui/hooks.js";
import { partsOf, userMessage } from "./attachments.js";
import { asideOf } from "./messages.js";
import { unlessArrived } from "./sending.js";

/** @typedef {FileEntry & { blob: Blob }} Upload */

const RECENT_RUNS = 20;

/**
 * Goes on with other words in a message's place.
 *
 * @param {Destination} destination
 * @param {Message} original
 * @param {{ id: string, text: string }} edit
 */
export async function editMessage(destination, original, { id, text }) {
  const change = await stepThatBrought(destination.thread, original);
  const { from, messages, files } = withoutMessage(change, original);
  const input = { messages: [...messages, userMessage(id, text, partsOf(original))], files };
  const run = { input, multitask_strategy: "interrupt" };
  await unlessArrived(destination.thread, id, () => runFrom(destination, from, run, id));
}

/**
 * A checkpoint, and the input that leaves the conversation there as it was just ahead of a message.
 *
 * @param {Change} change The step that brought the message.
 * @param {Message} message
 */
function withoutMessage({ checkpoint_id, parent_checkpoint_id: parent, values: { messages = [], files } }, message) {
  const removal = { type: "remove", id: message.id };
  const at = messages.findIndex(({ id }) => id === message.id);
  // Its own checkpoint has the files that came with it, wherever the agent keeps those.
  if (at === messages.length - 1) return { from: checkpoint_id, messages: [removal] };
  // Otherwise the same step has its reply too, so what came before it in that step is sent again.
  const clearing = parent ? removal : { type: "remove", id: "__remove_all__" };
  return { from: parent, messages: [clearing, ...messages.slice(0, at)], files };
}

/**
 * Has the model write a reply again. The calls before it keep their results, and are not made again.
 *
 * @param {Destination} destination
 * @param {Message} reply
 * @param {string} key For the request's idempotency.
 */
export async function regenerate(destination, reply, key) {
  const { parent_checkpoint_id: from, values } = await stepThatBrought(destination.thread, reply);
  if (!from) throw new Error("The steps before this reply have been pruned. Edit your message instead.");
  // A steering message joins the conversation in the step of the reply to it. The server adds its own notices again.
  const messages = (values.messages ?? []).filter((message) => message.type === "human" && !asideOf(message));
  const command = messages.length ? { update: { messages, files: values.files } } : undefined;
  await runFrom(destination, from, { command, multitask_strategy: "reject" }, key);
}

/**
 * @param {string} thread
 * @param {Message} message
 */
async function stepThatBrought(thread, message) {
  const [change] = await api.listChanges(thread, { message_id: message.id });
  if (!change) throw new Error("This message is not part of a saved step. Try again when the run has stopped.");
  return change;
}

/**
 * @param {Destination} destination
 * @param {string | null} from A checkpoint, or null for the newest.
 * @param {JsonObject} run
 * @param {string} key
 */
async function runFrom({ thread, agent, request }, from, run, key) {
  const uploads = from ? await uploadsSinceLastRun(thread, agent) : [];
  /** @param {string | null} checkpoint_id */
  const start = (checkpoint_id) => api.startRun(thread, { ...request, ...run, checkpoint_id }, key);
  await (from && uploads.length ? moveWith(thread, { checkpoint_id: from }, uploads, () => start(null)) : start(from));
}

/**
 * @param {string} thread
 * @param {{ checkpoint_id: string, as_node?: string }} to
 */
export async function goBack(thread, to) {
  const agent = agentNamed((await api.getThread(thread)).metadata.graph_id);
  await moveWith(thread, to, await uploadsSinceLastRun(thread, agent));
}

/**
 * No one request moves a thread and puts files into any backend. So if a later one is refused, the thread is moved back.
 *
 * @param {string} thread
 * @param {{ checkpoint_id: string, as_node?: string }} to
 * @param {Upload[]} uploads
 * @param {() => Promise<unknown>} [goOn]
 */
async function moveWith(thread, to, uploads, goOn) {
  if (!uploads.length) return api.updateState(thread, to);
  const { checkpoint } = await api.getOtherState(thread);
  await api.updateState(thread, to);
  const moveBack = () => api.updateState(thread, { checkpoint_id: checkpoint?.checkpoint_id }).catch(() => {});
  try {
    const there = new Map((await allFiles(thread)).map((file) => [file.path, file.modified_at]));
    for (const { path, blob } of uploads.filter(({ path, modified_at }) => there.get(path) !== modified_at)) {
      await api.putFile({ thread }, path, blob);
    }
  } catch (error) {
    await moveBack();
    const cause = /** @type {Error} */ (error).message;
    throw new Error(`The uploads could not be taken along, and are in the version that had them: ${cause}`, {
      cause: error,
    });
  }
  await goOn?.().catch(async (error) => {
    // After any other failure the run may be going.
    if (isRefusal(error)) await moveBack();
    throw error;
  });
}

/**
 * No run has seen these, so they belong to what comes next, and not to the branch that is being left.
 *
 * @param {string} thread
 * @param {Agent | undefined} agent
 * @returns {Promise<Upload[]>}
 */
async function uploadsSinceLastRun(thread, agent) {
  if (!agent || !hasFilesOnBranches(agent)) return [];
  if ((await api.getOtherState(thread)).metadata?.source !== "update") return [];
  const ended = await endOfLastRun(thread);
  const uploads = [];
  for (const file of await allFiles(thread)) {
    if (Date.parse(file.modified_at ?? "") <= ended || !file.modified_at || !isOnBranch(agent, file.path)) continue;
    uploads.push({ ...file, blob: await api.getFile({ thread }, file.path) });
  }
  return uploads;
}

/** @param {string} thread One that was cancelled in the queue has seen nothing, and does not count. */
async function endOfLastRun(thread) {
  for (const { run_id, updated_at } of await api.listRuns(thread, RECENT_RUNS)) {
    const steps = await api.listChanges(thread, { run_id, limit: 1 });
    if (steps.length) return Date.parse(updated_at);
  }
  return Infinity;
}

/** @param {Agent} agent */
const hasFilesOnBranches = (agent) =>
  ["/", ...Object.keys(agent.backend.routes ?? {})].some((path) => isOnBranch(agent, path));

/**
 * Whether a fork may take a path back to what it was.
 *
 * @param {Agent} agent
 * @param {string} path
 */
function isOnBranch({ backend, details_hidden }, path) {
  const routes = Object.entries(backend.routes ?? {}).filter(([prefix]) => path.startsWith(prefix));
  const { type = "state", durable } = routes.sort(([a], [b]) => b.length - a.length)[0]?.[1] ?? backend;
  return type === "state" || (type === "sandbox" && Boolean(durable || details_hidden));
}

/** @param {string} thread */
async function allFiles(thread) {
  const files = [];
  for (;;) {
    /** @type {FileEntry[]} */
    const page = await api.listFiles({ thread }, { recursive: "true", limit: MOST_LISTED, offset: files.length });
    files.push(...page);
    if (page.length < MOST_LISTED) return files;
  }
}
