// Getting a message to a thread exactly once, whatever becomes of the server's answer.

/** @import { Agent, JsonObject, Message, Run } from "../api/types.js" */
/** @import { Placed } from "./attachments.js" */
/** @import { Outgoing } from "./drafts.js" */

import * as api from "../api/client.js";
import { ApiError, hasStatus, isRefusal } from "../api/http.js";
import { folderFor, imagesAmong, isImage, place, toBlob, userMessage } from "./attachments.js";

/**
 * @typedef {object} Destination
 * @property {string} thread
 * @property {Agent | undefined} agent
 * @property {JsonObject} request What a run is started with, beside its input.
 * @property {Run} [running]
 */

/** @param {Agent | undefined} agent */
const backendOf = (agent) => agent?.backend.type ?? "state";

/** @param {Agent | undefined} agent */
const takesFilesInInput = (agent) => ["state", "sandbox"].includes(backendOf(agent));

/**
 * The message as it will stand in the conversation.
 *
 * @param {Outgoing} outgoing
 * @returns {Message}
 */
export function messageFor({ id, text, attachments }) {
  const placed = place(id, attachments);
  return userMessage(id, text, { attached: placed, media: imagesAmong(placed) });
}

/**
 * The run that a message is to steer, or null if it is to start one. A resend goes the way of its first try, since only
 * there does the server know it again. The files of a steering message reach no backend but the state.
 *
 * @param {Destination} destination
 * @param {Outgoing} outgoing
 */
function runToSteer({ agent, running }, { steers, attachments }) {
  if (steers !== undefined) return steers;
  return running && (!attachments.length || backendOf(agent) === "state") ? running.run_id : null;
}

/**
 * @param {Destination} destination
 * @param {Outgoing} outgoing
 */
export async function deliver(destination, outgoing) {
  const { thread, request } = destination;
  const isResend = outgoing.steers !== undefined;
  const hasArrivedBefore = async () => isResend && hasArrived(thread, outgoing.id);
  if (await hasArrivedBefore()) return;
  try {
    const input = await inputFor(destination, outgoing);
    const steers = runToSteer(destination, outgoing);
    outgoing.steers = steers;
    await unlessArrived(thread, outgoing.id, async () => {
      if (steers) {
        const isTaken = await api.steerRun(thread, steers, input).then(() => true, unlessEnded);
        if (isTaken || (await hasArrivedBefore())) return;
      }
      outgoing.steers = null;
      await api.startRun(thread, { ...request, input }, outgoing.id);
    });
  } catch (error) {
    if (isRefusal(error) && !isResend) await removeUploads(destination, outgoing);
    if (!hasStatus(error, 413) || !outgoing.attachments.length) throw error;
    const remedy = "Send fewer files at once, or upload them under Files.";
    throw new ApiError(413, `${/** @type {Error} */ (error).message}. ${remedy}`);
  }
}

/**
 * Those of a message that was refused. In a store they would otherwise show in all the person's threads.
 *
 * @param {Destination} destination
 * @param {Outgoing} outgoing
 */
async function removeUploads({ thread, agent }, { id, attachments }) {
  if (!attachments.length || takesFilesInInput(agent)) return;
  // There may be none, and the refusal matters more than this.
  await api.deleteFile({ thread, agent: agent?.name }, folderFor(id)).catch(() => {});
}

/**
 * Fails as `send` does, unless the message has got there all the same and only the answer was lost.
 *
 * @param {string} thread
 * @param {string} message Its id.
 * @param {() => Promise<unknown>} send
 */
export async function unlessArrived(thread, message, send) {
  try {
    await send();
  } catch (error) {
    if (!(await hasArrived(thread, message))) throw error;
  }
}

/**
 * The queue is read first, since a message goes from there to the conversation.
 *
 * @param {string} thread
 * @param {string} message Its id.
 */
export async function hasArrived(thread, message) {
  try {
    if ((await api.listQueue(thread)).some((queued) => queued.message.id === message)) return true;
    await api.listMessages(thread, { after: message, limit: 1 });
    return true;
  } catch (error) {
    if (hasStatus(error, 404)) return false;
    throw error;
  }
}

/**
 * A run's input takes files to the state and to a sandbox, and commits them with the message. Other backends get them first.
 *
 * @param {Destination} destination
 * @param {Outgoing} outgoing
 */
async function inputFor(destination, outgoing) {
  const placed = place(outgoing.id, outgoing.attachments);
  if (takesFilesInInput(destination.agent)) {
    return { messages: [messageFor(outgoing)], files: Object.fromEntries(placed.map((it) => [it.path, it.file])) };
  }
  const attached = [];
  for (const attachment of placed) {
    const isStored = await upload(destination, attachment);
    if (isStored) attached.push(attachment);
  }
  return { messages: [userMessage(outgoing.id, outgoing.text, { attached, media: imagesAmong(placed) })] };
}

/**
 * An image that the backend refuses still goes in the message.
 *
 * @param {Destination} destination
 * @param {Placed} attachment
 */
async function upload({ thread, agent }, attachment) {
  try {
    await api.putFile({ thread, agent: agent?.name }, attachment.path, toBlob(attachment.file));
    return true;
  } catch (error) {
    if (isImage(attachment) && (hasStatus(error, 403) || hasStatus(error, 409))) return false;
    if (!hasStatus(error, 409)) throw error;
    throw new Error("This agent takes files only while it neither works nor waits for an approval.", { cause: error });
  }
}

/**
 * A run may end just before a request about it arrives.
 *
 * @param {unknown} error
 */
export function unlessEnded(error) {
  if (hasStatus(error, 409) || hasStatus(error, 404)) return false;
  throw error;
}
