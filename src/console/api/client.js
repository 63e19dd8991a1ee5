// Every route that the console uses.

/** @import { Agent, Approval, Change, Decision, JsonObject, Me, MessagePage } from "./types.js" */
/** @import { ApprovalDetails, AuditEntry, Run, State, Thread, Usage, Wait } from "./types.js" */
/** @import { RequestOptions, Tokens } from "./http.js" */
/** @import { CallRecord, QuotaStanding, RunSummary, UsageSum } from "./types.js" */
/** @import { Listener } from "./stream.js" */

import { ApiError, path, request } from "./http.js";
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

/** @type {(id: string) => Promise<State>} */
export const getStateWithoutMessages = (id) =>
  request("GET", path`threads/${id}/state`, { query: { last_messages: 0 } });

/** @type {(id: string, update: { values?: JsonObject, checkpoint_id?: string, as_node?: string }) => Promise<void>} */
export const updateState = (id, update) => request("POST", path`threads/${id}/state`, { body: update });

/** @type {(id: string, query: { limit: number, before?: string, tool_call_id?: string }) => Promise<MessagePage>} */
export const listMessages = (id, query) => request("GET", path`threads/${id}/messages`, { query });

/** @type {(id: string, query: { limit?: number, run_id?: string, message_id?: string }) => Promise<Change[]>} */
export const listChanges = (id, query) => request("GET", path`threads/${id}/changes`, { query });

/** @type {(id: string, listener: Listener) => () => void} */
export const followThread = (id, listener) =>
  follow(path`threads/${id}/stream/events`, { channels: ["messages", "updates", "lifecycle"] }, listener);

/** @type {(thread: string, limit: number) => Promise<Run[]>} */
export const listRuns = (thread, limit) => request("GET", path`threads/${thread}/runs`, { query: { limit } });

/** @type {(thread: string, run: string) => Promise<Run>} */
export const getRun = (thread, run) => request("GET", path`threads/${thread}/runs/${run}`);

/** @type {(thread: string, run: JsonObject) => Promise<Run>} */
export const startRun = (thread, run) =>
  request("POST", path`threads/${thread}/runs`, { body: { stream_resumable: true, ...run } });

/** @type {(run: Run, input: JsonObject) => Promise<void>} */
export const steerRun = (run, input) =>
  request("POST", path`threads/${run.thread_id}/runs/${run.run_id}/steer`, { body: { input } });

/** @type {(run: Run) => Promise<void>} */
export const cancelRun = (run) => request("POST", path`threads/${run.thread_id}/runs/${run.run_id}/cancel`);

/** @type {(query: RequestOptions["query"]) => Promise<RunSummary[]>} */
export const searchRuns = (query) => request("GET", "runs", { query });

/** @type {(run: Run, call: string) => Promise<CallRecord>} */
export const getCall = (run, call) => request("GET", path`threads/${run.thread_id}/runs/${run.run_id}/calls/${call}`);

/** @type {(query: RequestOptions["query"]) => Promise<UsageSum[]>} */
export const listUsage = (query) => request("GET", "usage", { query });

/** @type {() => Promise<QuotaStanding[]>} */
export const listQuotas = () => request("GET", "quotas");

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
