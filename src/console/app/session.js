// Who is signed in, and the agents that they may use.

/** @import { Agent, Me } from "../api/types.js" */

import { getMe, listAgents } from "../api/client.js";
import { credential, hasStatus } from "../api/http.js";
import { Store } from "../ui/store.js";

/**
 * @typedef {object} Session
 * @property {"starting" | "signed-out" | "expired" | "ready"} phase
 * @property {Me | null} me
 * @property {Agent[]} agents
 * @property {Error} [error] Why it could not start.
 */

export const session = new Store(/** @type {Session} */ ({ phase: "starting", me: null, agents: [] }));

credential.onRefused = () => {
  credential.forget();
  if (session.value.phase === "ready") session.set({ phase: "expired" });
};

async function open() {
  const [me, agents] = [await getMe(), await listAgents()];
  // Whatever is in memory belongs to the person before.
  if (session.value.me && session.value.me.identity !== me.identity) return location.reload();
  session.set({ phase: "ready", me, agents });
}

export async function resumeSession() {
  session.set({ error: undefined });
  await open().catch((error) => session.set(hasStatus(error, 401) ? { phase: "signed-out" } : { error }));
}

/**
 * @param {string} secret
 * @param {Storage} storage
 */
export async function signIn(secret, storage) {
  if (!/^[\x21-\x7e]+$/.test(secret))
    throw new Error("A key or token has no spaces or special characters. Paste it again.");
  credential.forget();
  credential.keep(secret, storage);
  await open();
}

export function signOut() {
  credential.forget();
  location.reload();
}

/** Someone who is only an approver can read and decide, but not start or change anything. */
export const mayRun = () => session.value.me?.roles.some((role) => role !== "approver") ?? false;

/** @param {string | undefined} name */
export const agentNamed = (name) => session.value.agents.find((agent) => agent.name === name);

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
