// Signing in at the identity provider, by the authorization code flow with PKCE, and renewing the token.

/** @import { Tokens } from "../api/http.js" */

import { getSsoLink, requestTokens } from "../api/client.js";
import { credential } from "../api/credential.js";
import { hasStatus } from "../api/http.js";

const BEGUN = "harnessd.sso";

/**
 * What this tab keeps while the person is at the provider.
 *
 * @typedef {object} Departure
 * @property {boolean} remember Whether they are to stay signed in.
 * @property {string} from The address to come back to.
 */

const redirectUri = () => new URL("./", document.baseURI).href;

/** @param {Uint8Array} bytes */
const base64Url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const randomText = () => base64Url(crypto.getRandomValues(new Uint8Array(32)));

/** A provider that is down still counts, so that its button can say so. */
export const hasSso = () =>
  getSsoLink().then(
    () => true,
    (error) => hasStatus(error, 503),
  );

/** @param {Departure} departure */
export async function leaveForProvider(departure) {
  if (!isSecureContext) throw new Error("Single sign-on needs the console to be served over HTTPS.");
  const link = new URL((await getSsoLink()).url);
  const [state, verifier] = [randomText(), randomText()];
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  link.searchParams.set("redirect_uri", redirectUri());
  link.searchParams.set("state", state);
  link.searchParams.set("code_challenge", base64Url(new Uint8Array(digest)));
  link.searchParams.set("code_challenge_method", "S256");
  sessionStorage.setItem(BEGUN, JSON.stringify({ state, verifier, departure }));
  location.assign(link);
}

/**
 * Null unless the browser has just come back from a sign-in that this tab began. A link with someone else's code has
 * another `state`, and so signs nobody in.
 *
 * @returns {{ departure: Departure, tokens: () => Promise<Tokens> } | null}
 */
export function returnFromProvider() {
  const [query, begun] = [new URLSearchParams(location.search), JSON.parse(sessionStorage.getItem(BEGUN) ?? "null")];
  if (!begun || query.get("state") !== begun.state) return null;
  sessionStorage.removeItem(BEGUN);
  history.replaceState(null, "", begun.departure.from);
  dispatchEvent(new HashChangeEvent("hashchange"));
  const tokens = async () => {
    const code = query.get("code");
    if (!code)
      throw new Error(`The identity provider answered: ${query.get("error_description") ?? query.get("error")}`);
    const proof = { code, code_verifier: begun.verifier, redirect_uri: redirectUri() };
    return requestTokens({ grant_type: "authorization_code", ...proof });
  };
  return { departure: begun.departure, tokens };
}

/**
 * Says whether there is now another token than the one that was refused.
 *
 * @param {string | null} refused
 */
export async function renew(refused) {
  if (!credential.refreshToken()) return false;
  // One tab and one request at a time, since a provider may end the sign-in if a refresh token is used twice.
  return navigator.locks.request("harnessd.renewal", async () => {
    const refresh_token = credential.refreshToken();
    if (!refresh_token) return false;
    if (credential.token() !== refused) return true;
    try {
      const tokens = await requestTokens({ grant_type: "refresh_token", refresh_token });
      // Another tab may have signed out meanwhile, or signed someone else in.
      if (credential.refreshToken() === refresh_token) credential.update(tokens);
      return true;
    } catch (error) {
      // 404 is from a server whose config no longer has single sign-on.
      if (hasStatus(error, 401) || hasStatus(error, 404)) return false;
      throw error;
    }
  });
}
