// Requests, with the credential. Paths are relative, so the console also works under a proxy's prefix.

import { contact, noteAnswer, noteSilence } from "./contact.js";
import { credential } from "./credential.js";
import { parseJson } from "./json.js";

/** @typedef {{ token: string, refresh_token?: string | null }} Tokens A key is a `token` too. */

const TRIES_OVER_LIMIT = 10;
const OVER_LIMIT_PAUSE_MS = 1000;

export class ApiError extends Error {
  /**
   * @param {number} status Zero if there was no answer.
   * @param {string} message
   * @param {string} [code]
   */
  constructor(status, message, code) {
    super(message);
    this.status = status;
    this.code = code;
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

/** @param {unknown} error Whether the server has answered, and has done nothing. */
export const isRefusal = (error) => error instanceof ApiError && error.status >= 400 && error.status < 500;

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
      return await sendWithinLimit(method, path, { ...options, token });
    } catch (error) {
      if (!hasStatus(error, 401) || !(await recover(untried, token))) throw error;
    }
  }
}

/**
 * A page makes a dozen requests as it opens. One that is over its sender's rate has done nothing, and is sent again.
 *
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} options
 */
async function sendWithinLimit(method, path, options) {
  for (let tries = 1; ; tries++) {
    try {
      return await sendOnce(method, path, options);
    } catch (error) {
      if (!(error instanceof ApiError) || error.code !== "over_limit" || tries === TRIES_OVER_LIMIT) throw error;
      await new Promise((retry) => setTimeout(retry, OVER_LIMIT_PAUSE_MS * (0.5 + Math.random())));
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
  throw new ApiError(
    response.status,
    problem?.detail ?? `The server answered with status ${response.status}.`,
    problem?.code,
  );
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
