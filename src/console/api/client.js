// Every route that the console uses.

/** @import { Agent, Approval, Change, Decision, JsonObject, Me, MessagePage } from "./types.js" */
/** @import { ApprovalDetails, AuditEntry, Run, State, Thread, Usage, Wait } from "./types.js" */
/** @import { RequestOptions, Tokens } from "./http.js" */
/** @import { CallRecord, QuotaStanding, RunSummary, UsageSum } from "./types.js" */
/** @import { FileEntry, McpTools, Queued, StoredFile, Versions } from "./types.js" */
/** @import { Listener } from "./stream.js" */

import { ApiError, hasStatus, path, request, send, unreachable } from "./http.js";
import { follow } from "./stream.js";

/** Without these a search would carry each thread's whole state. */
const THREAD_FIELDS = ["thread_id", "updated_at", "status", "metadata", "error"];

/** @type {(token?: string) => Promise<Me>} */
export const getMe = (token) => request("GET", "me", { token });

/** @type {() => Promise<{ url: string }>} */
export const getSsoLink = () => request("GET", "sso", { token: null });

/** @type {(grant: Record<string, string>) => Promise<Tokens>} */
export const requestTokens = (grant) => request("POST", "sso/token", { body: grant, token: null });

/** @type {() => Promise<Agent[]>} */
export const listAgents = () => request("GET", "agents");

/** @type {(agent: string) => Promise<McpTools>} */
export const listMcpTools = (agent) => request("GET", path`agents/${agent}/mcp_tools`);

/** @type {(search: JsonObject) => Promise<Thread[]>} */
export const searchThreads = (search) =>
  request("POST", "threads/search", { body: { select: THREAD_FIELDS, ...search } });

/** @param {string} id */
export async function getThread(id) {
  const [thread] = await searchThreads({ ids: [id] });
  if (!thread) throw new ApiError(404, "It has been deleted, or it belongs to someone else.");
  return thread;
}

/** @type {(id: string, title: string) => Promise<Thread>} */
export const createThread = (id, title) =>
  request("POST", "threads", { body: { thread_id: id, if_exists: "do_nothing", metadata: { title } } });

/** @type {(id: string, title: string) => Promise<void>} */
export const renameThread = (id, title) =>
  request("PATCH", path`threads/${id}`, { body: { metadata: { title } }, headers: { prefer: "return=minimal" } });

/** @type {(id: string) => Promise<void>} */
export const deleteThread = (id) => request("DELETE", path`threads/${id}`);

/** All but the messages and the files. @type {(id: string) => Promise<State>} */
export const getOtherState = (id) =>
  request("GET", path`threads/${id}/state`, { query: { last_messages: 0, without_files: "true" } });

/** @type {(id: string) => Promise<Record<string, StoredFile>>} */
export const getStateFiles = async (id) =>
  (await request("GET", path`threads/${id}/state`, { query: { last_messages: 0 } })).values.files ?? {};

/** @type {(id: string, update: { values?: JsonObject, checkpoint_id?: string, as_node?: string }) => Promise<void>} */
export const updateState = (id, update) => request("POST", path`threads/${id}/state`, { body: update });

/** @type {(id: string, query: RequestOptions["query"]) => Promise<MessagePage>} */
export const listMessages = (id, query) => request("GET", path`threads/${id}/messages`, { query });

/** @type {(id: string, query: { limit?: number, run_id?: string, message_id?: string }) => Promise<Change[]>} */
export const listChanges = (id, query) => request("GET", path`threads/${id}/changes`, { query });

/** @type {(id: string, query?: { checkpoint_id: string }) => Promise<Versions[]>} */
export const listVersions = (id, query) => request("GET", path`threads/${id}/versions`, { query });

/** @type {(id: string) => Promise<Queued[]>} */
export const listQueue = (id) => request("GET", path`threads/${id}/queue`);

/** @type {(id: string, listener: Listener) => () => void} */
export const followThread = (id, listener) =>
  follow(
    path`threads/${id}/stream/events`,
    { channels: ["messages", "updates", "lifecycle", "custom", "retries"] },
    listener,
  );

/** @type {(thread: string, limit: number, status?: Run["status"]) => Promise<Run[]>} */
export const listRuns = (thread, limit, status) =>
  request("GET", path`threads/${thread}/runs`, { query: { limit, status } });

/** @type {(thread: string, run: string) => Promise<Run>} */
export const getRun = (thread, run) => request("GET", path`threads/${thread}/runs/${run}`);

/** @type {(thread: string, run: JsonObject, idempotencyKey?: string) => Promise<Run>} */
export const startRun = (thread, run, idempotencyKey) =>
  request("POST", path`threads/${thread}/runs`, {
    body: { stream_resumable: true, ...run },
    headers: idempotencyKey ? { "idempotency-key": idempotencyKey } : undefined,
  });

/** @type {(thread: string, run: string, input: JsonObject) => Promise<void>} */
export const steerRun = (thread, run, input) =>
  request("POST", path`threads/${thread}/runs/${run}/steer`, { body: { input } });

/** @type {(run: Pick<Run, "thread_id" | "run_id">, query?: { wait: "true" }) => Promise<void>} */
export const cancelRun = (run, query) =>
  request("POST", path`threads/${run.thread_id}/runs/${run.run_id}/cancel`, { query });

/** @type {(query: RequestOptions["query"]) => Promise<RunSummary[]>} */
export const searchRuns = (query) => request("GET", "runs", { query });

/** @type {(run: Run, call: string) => Promise<CallRecord>} */
export const getCall = (run, call) => request("GET", path`threads/${run.thread_id}/runs/${run.run_id}/calls/${call}`);

/** @type {(query: RequestOptions["query"]) => Promise<UsageSum[]>} */
export const listUsage = (query) => request("GET", "usage", { query });

/** @type {(query: { user?: string, tenant?: string }) => Promise<QuotaStanding[]>} */
export const listQuotas = (query) => request("GET", "quotas", { query });

/** @type {(run: Run) => Promise<Usage>} */
export const getUsage = (run) => request("GET", path`threads/${run.thread_id}/runs/${run.run_id}/usage`);

/** @type {(query: RequestOptions["query"]) => Promise<Approval[]>} */
export const listApprovals = (query) => request("GET", "approvals", { query });

/** The newest first, whatever their status. @type {(thread: string, limit: number) => Promise<Approval[]>} */
export const listThreadApprovals = (thread, limit) =>
  listApprovals({ thread_id: thread, status: "all", sort_order: "desc", limit });

/** @type {(id: string) => Promise<Approval>} */
export const getApproval = (id) => request("GET", path`approvals/${id}`);

/** @type {(id: string) => Promise<ApprovalDetails>} */
export const getApprovalDetails = (id) => request("GET", path`approvals/${id}/details`);

/** @type {(id: string, decisions: Decision[], note?: string) => Promise<Approval>} */
export const decideApproval = (id, decisions, note) =>
  request("POST", path`approvals/${id}/resume`, { body: { decisions, note } });

/** @type {(query: RequestOptions["query"]) => Promise<AuditEntry[]>} */
export const listAudit = (query) => request("GET", "audit", { query: { ...query, sort_order: "desc" } });

/** @type {(listener: Listener) => () => void} */
export const followApprovals = (listener) => follow("approvals/stream", undefined, listener);

/** @type {(query: RequestOptions["query"]) => Promise<Wait[]>} */
export const listWaits = (query) => request("GET", "waits", { query });

/** @type {(id: string, body: { result: unknown } | { error: string }) => Promise<Wait>} */
export const resolveWait = (id, body) => request("POST", path`waits/${id}/resolve`, { body });

/** A thread's files. Those of one that has not run are named by their agent. @typedef {{ thread: string, agent?: string }} Files */

/** @type {(method: string, files: Files, file: string, options?: RequestOptions) => Promise<Response>} */
const sendForFile = (method, { thread, agent }, file, options) =>
  send(method, path`threads/${thread}/files` + file.split("/").map(encodeURIComponent).join("/"), {
    query: { assistant_id: agent },
    ...options,
  });

/** @type {(files: Files, query: RequestOptions["query"]) => Promise<FileEntry[]>} */
export const listFiles = ({ thread, agent }, query) =>
  request("GET", path`threads/${thread}/files`, { query: { assistant_id: agent, ...query } });

/** A folder comes as a tar archive. @type {(files: Files, file: string) => Promise<Blob>} */
export const getFile = async (files, file) => (await sendForFile("GET", files, file)).blob().catch(unreachable);

/** @type {(files: Files, file: string, bytes: number) => Promise<{ start: Blob, size: number }>} */
export async function getStartOfFile(files, file, bytes) {
  try {
    const response = await sendForFile("GET", files, file, { headers: { range: `bytes=0-${bytes - 1}` } });
    const start = await response.blob().catch(unreachable);
    return { start, size: Number(response.headers.get("content-range")?.split("/")[1] ?? start.size) };
  } catch (error) {
    // An empty file has no range at all.
    if (hasStatus(error, 416)) return { start: new Blob(), size: 0 };
    throw error;
  }
}

/** @type {(files: Files, file: string) => Promise<boolean>} */
export async function hasFile(files, file) {
  try {
    await sendForFile("HEAD", files, file);
    return true;
  } catch (error) {
    // Whatever else is wrong, the request that follows is told in words.
    if (hasStatus(error, 404) || hasStatus(error, 403)) return false;
    throw error;
  }
}

/** @type {(files: Files, file: string, content: Blob) => Promise<void>} */
export const putFile = async (files, file, content) => void (await sendForFile("PUT", files, file, { body: content }));

/** @type {(files: Files, file: string) => Promise<void>} */
export const deleteFile = async (files, file) => void (await sendForFile("DELETE", files, file));
