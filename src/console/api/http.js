// Requests, with the credential. Paths are relative, so the console also works under a proxy's prefix.

import { contact, noteAnswer, noteSilence } from "./contact.js";
import { credential } from "./credential.js";
import { parseJson } from "./json.js";

/** @typedef {{ token: string, refresh_token?: string | null }} Tokens A key is a `token` too. */

export class ApiError extends Error {
  /**
   * @param {number} status Zero if there was no answer.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A request got no answer. */
export class Unreachable extends ApiError {
  #returnsBefore = contact.value.returns;

  constructor() {
    super(0, "The server cannot be reached. Check your connection and that harnessd is running.");
  }

  /** Whether the server has answered since. */
  get isOver() {
    return contact.value.returns > this.#returnsBefore;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

/**
 * What is tried, in turn, when the server refuses a token. Each says whether the request is worth sending again.
 *
 * @type {((refused: string | null) => Promise<boolean>)[]}
 */
export const recoveries = [];

/**
 * @typedef {object} RequestOptions
 * @property {Record<string, string | number | null | undefined>} [query]
 * @property {unknown} [body] A `Blob` goes as it is, and anything else as JSON.
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {string | null} [token] To send in place of the one that is kept. Nothing recovers from its refusal.
 */

/**
 * Fails with an `ApiError` unless the answer is a success.
 *
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export async function send(method, path, options = {}) {
  if (options.token !== undefined) return sendOnce(method, path, options);
  const untried = [...recoveries];
  for (;;) {
    if (credential.hasChangedHands()) await reloadPage();
    const token = credential.token();
    try {
      return await sendOnce(method, path, { ...options, token });
    } catch (error) {
      if (!hasStatus(error, 401) || !(await recover(untried, token))) throw error;
    }
  }
}

/**
 * @param {typeof recoveries} untried It takes out those that it tries.
 * @param {string | null} refused
 */
async function recover(untried, refused) {
  while (untried.length) {
    if (await untried.shift()?.(refused)) return true;
  }
  return false;
}

/** It never settles, so nothing more is done with what the page has in memory. */
export const reloadPage = () => new Promise(() => location.reload());

/**
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} options
 */
async function sendOnce(method, path, { query = {}, body, headers, signal, token }) {
  const url = new URL(path, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value != null) url.searchParams.set(name, String(value));
  }
  const isFile = body instanceof Blob;
  const type = isFile ? "application/octet-stream" : "application/json";
  const response = await fetch(url, {
    method,
    signal,
    cache: "no-store",
    body: isFile ? body : JSON.stringify(body),
    headers: { "content-type": type, ...(token && { authorization: `Bearer ${token}` }), ...headers },
  }).catch((error) => (signal?.aborted ? Promise.reject(error) : unreachable()));
  noteAnswer();
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  throw new ApiError(response.status, problem?.detail ?? `The server answered with status ${response.status}.`);
}

/** @returns {never} */
export function unreachable() {
  noteSilence();
  throw new Unreachable();
}

/**
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export async function request(method, path, options) {
  const text = await (await send(method, path, options)).text().catch(unreachable);
  return text ? parseJson(text) : null;
}

/**
 * A template tag for paths, whose values each stay one segment.
 *
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));
