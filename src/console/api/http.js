// Requests, with the credential. Paths are relative, so the console also works under a proxy's prefix.

import { parseJson } from "./json.js";

const CREDENTIAL = "harnessd.credential";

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

/**
 * @param {unknown} error
 * @param {number} status
 */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;

export const credential = {
  get: () => sessionStorage.getItem(CREDENTIAL) ?? localStorage.getItem(CREDENTIAL),
  /**
   * @param {string} secret
   * @param {Storage} storage
   */
  keep: (secret, storage) => storage.setItem(CREDENTIAL, secret),
  forget: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(CREDENTIAL)),
  /** Is called whenever the server answers 401. */
  onRefused: () => {},
};

/**
 * @typedef {object} RequestOptions
 * @property {Record<string, string | number | null | undefined>} [query]
 * @property {unknown} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/**
 * Fails with an `ApiError` unless the answer is a success.
 *
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export async function send(method, path, { query = {}, body, headers, signal } = {}) {
  const url = new URL(path, document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value != null) url.searchParams.set(name, String(value));
  }
  const secret = credential.get();
  const response = await fetch(url, {
    method,
    signal,
    cache: "no-store",
    body: JSON.stringify(body),
    headers: { "content-type": "application/json", ...(secret && { authorization: `Bearer ${secret}` }), ...headers },
  }).catch(() => {
    throw new ApiError(0, "The server cannot be reached. Check your connection and that harnessd is running.");
  });
  if (response.ok) return response;
  if (response.status === 401) credential.onRefused();
  const problem = await response.json().catch(() => null);
  throw new ApiError(response.status, problem?.detail ?? `The server answered with status ${response.status}.`);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export async function request(method, path, options) {
  const text = await (await send(method, path, options)).text();
  return text ? parseJson(text) : null;
}

/**
 * A template tag for paths, whose values each stay one segment.
 *
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));
