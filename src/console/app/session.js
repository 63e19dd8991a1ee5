// Who is signed in, and the agents that they may use.

/** @import { Tokens } from "../api/http.js" */
/** @import { Agent, Approval, Me } from "../api/types.js" */

import { getMe, listAgents } from "../api/client.js";
import { credential } from "../api/credential.js";
import { hasStatus, recoveries, reloadPage } from "../api/http.js";
import { keepUnsent } from "../approvals/unsent.js";
import { useResource, useTicks } from "../ui/hooks.js";
import { Store } from "../ui/store.js";
import { leaveForProvider, renew, returnFromProvider } from "./sso.js";

/**
 * @typedef {object} Session
 * @property {"starting" | "signed-out" | "expired" | "ready"} phase
 * @property {Me | null} me
 * @property {Agent[]} agents
 * @property {Error} [error] Why it could not start, or why nobody is signed in.
 */

export const session = new Store(/** @type {Session} */ ({ phase: "starting", me: null, agents: [] }));

const AGENTS_POLL_MS = 10_000;
const TYPED = "harnessd.typed";

/** @param {Me} me */
const personOf = ({ tenant, identity }) => JSON.stringify([tenant, identity]);

/**
 * Holds a request back until the person has signed in again, so that the page and what they typed stay as they are.
 *
 * @param {string | null} refused
 * @returns {Promise<boolean>}
 */
async function signInAgain(refused) {
  if (credential.token() && credential.token() !== refused) return true;
  credential.expire();
  if (!session.value.me) return false;
  session.set({ phase: "expired" });
  return new Promise((resume) => {
    const stopWatching = session.watch(() => {
      if (session.value.phase !== "ready") return;
      stopWatching();
      resume(true);
    });
  });
}

recoveries.push(renew, signInAgain);

// Another tab has changed the local storage.
addEventListener("storage", () => {
  if (credential.hasChangedHands()) location.reload();
  else if (session.value.phase === "expired" && credential.token()) session.set({ phase: "ready" });
});

/** @param {Me} me */
async function open(me) {
  const agents = await listAgents();
  restoreTyped(me);
  session.set({ phase: "ready", me, agents, error: undefined });
}

export async function resumeSession() {
  session.set({ error: undefined });
  const returning = returnFromProvider();
  if (returning) return finishAtProvider(returning).catch((error) => session.set({ phase: "signed-out", error }));
  try {
    const token = credential.token();
    const me = await getMe();
    // The token may have been renewed meanwhile, but it may also be another person's by now.
    if (credential.token() !== token) return resumeSession();
    credential.nameHolder(personOf(me));
    await open(me);
  } catch (fault) {
    const error = /** @type {Error} */ (fault);
    if (hasStatus(error, 401)) return session.set({ phase: "signed-out" });
    if (!hasStatus(error, 403)) return session.set({ error });
    // It has no role, so it would be refused again at every visit.
    credential.expire();
    session.set({ phase: "signed-out", error });
  }
}

/**
 * Keeps the tokens only once the server has accepted them.
 *
 * @param {Tokens} tokens
 * @param {boolean} remember
 */
async function signIn(tokens, remember) {
  const me = await getMe(tokens.token);
  credential.keep(personOf(me), tokens, remember ? localStorage : sessionStorage);
  // Whatever is in memory belongs to the person before.
  if (credential.hasChangedHands()) await reloadPage();
  await open(me);
}

/**
 * @param {string} token
 * @param {boolean} remember
 */
export async function signInWithKey(token, remember) {
  if (!/^[\x21-\x7e]+$/.test(token))
    throw new Error("A key or token has no spaces or special characters. Paste it again.");
  await signIn({ token }, remember);
}

/** A message's draft is not among it, since that is kept in any case. */
function typedInForms() {
  const fields = [...document.querySelectorAll("textarea")].filter((field) => !field.closest(".composer"));
  return [...new Set(fields.map((field) => field.value))].filter(Boolean).join("\n\n");
}

/** @param {boolean} remember */
export function signInAtProvider(remember) {
  const { me } = session.value;
  if (me) sessionStorage.setItem(TYPED, JSON.stringify({ person: personOf(me), text: typedInForms() }));
  return leaveForProvider({ remember, from: location.href });
}

/** @param {NonNullable<ReturnType<typeof returnFromProvider>>} returning */
const finishAtProvider = async ({ departure, tokens }) => signIn(await tokens(), departure.remember);

/**
 * Gives back what was typed before the page was left for the provider, to its writer alone.
 *
 * @param {Me} me
 */
function restoreTyped(me) {
  const typed = JSON.parse(sessionStorage.getItem(TYPED) ?? "null");
  sessionStorage.removeItem(TYPED);
  // A page that was never left still has it all.
  if (typed?.text && typed.person === personOf(me) && !session.value.me) keepUnsent(typed.text, false);
}

/** Keeps the session's agents as the server has them, through reloads of its config and restarts. */
export const useFreshAgents = () => useResource(refreshAgents, [], [useTicks(AGENTS_POLL_MS)]);

async function refreshAgents() {
  const agents = await listAgents();
  if (JSON.stringify(agents) !== JSON.stringify(session.value.agents)) session.set({ agents });
  return agents;
}

export function signOut() {
  credential.forget();
  location.reload();
}

export const isAdmin = () => session.value.me?.roles.includes("admin") ?? false;

/** Without sign-in there is only one person. */
export const seesOthers = () => isAdmin() && session.value.me?.auth;

/** Someone who is only an approver can read and decide, but not start or change anything. */
export const mayRun = () => isAdmin() || (session.value.me?.roles.includes("user") ?? false);

/**
 * Whether the person may change a thread that they can read. An approver reads other people's for their approvals.
 *
 * @param {Approval[]} approvals The thread's.
 */
export function mayChange(approvals) {
  const { identity, tenant } = session.value.me ?? {};
  return isAdmin() || (mayRun() && approvals.every((it) => it.requested_by === identity && it.tenant === tenant));
}

/** @param {string | undefined} name */
export const agentNamed = (name) => session.value.agents.find((agent) => agent.name === name);

/** @param {Agent | undefined} agent */
export const isWorkflow = (agent) => agent?.program !== undefined;

const LAST_AGENT = "harnessd.agent";

/** The agent that was last used, or else the first that can run. */
export function usualAgent() {
  const usable = session.value.agents.filter((agent) => !agent.unavailable);
  return (
    usable.find((agent) => agent.name === localStorage.getItem(LAST_AGENT)) ??
    usable.at(0) ??
    session.value.agents.at(0)
  );
}

/** @param {Agent} agent */
export const rememberAgent = (agent) => localStorage.setItem(LAST_AGENT, agent.name);
