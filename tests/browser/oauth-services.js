// An authorization server, `oidc-provider`, with an API and an MCP server that take its tokens.
// Run as a program, it takes the redirect URL, and prints its two addresses.

import { json } from "node:stream/consumers";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";
import { gate, serve } from "./support.js";

export const CLIENT = { client_id: "harnessd", client_secret: "a secret: with+marks" };

/** It rotates refresh tokens, and ends the whole grant if one is used twice. */
function provider(issuer, redirectUrl) {
  return new Provider(issuer, {
    clients: [{ ...CLIENT, redirect_uris: [redirectUrl], grant_types: ["authorization_code", "refresh_token"] }],
    scopes: ["openid", "offline_access", "read"],
    pkce: { required: () => true },
    issueRefreshToken: () => true,
    rotateRefreshToken: true,
    expiresWithSession: () => false,
    cookies: { keys: ["for tests"] },
    features: {
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: { getResourceServerInfo: (_, audience) => ({ scope: "read", audience }) },
    },
  });
}

/** Does what a person would do at the link, and gives the query that their browser comes back with. */
export async function consent(link, login, redirectUrl) {
  const cookies = new Map();
  let [url, body] = [link, undefined];
  while (!url.startsWith(redirectUrl)) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const page = await response.text();
    if (response.status >= 400) throw new Error(page);
    const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
    body = prompt && new URLSearchParams({ prompt, login, password: "any" });
    url = prompt ? url : new URL(response.headers.get("location"), url).href;
  }
  return Object.fromEntries(new URL(url).searchParams);
}

export async function startServices(redirectUrl) {
  const log = { secrets: [], refreshes: 0, revoked: [], calls: [], turnedAway: 0 };
  const issued = { access: [], grants: new Set() };
  /** Refreshes are held until so many more requests have been turned away. */
  let hold = null;
  /** What the token endpoint answers in place of its own reply, and what holds its own reply back. */
  let [fault, delay] = [null, null];
  let shortLived = false;

  const auth = await serve((request, response) => oidc.callback()(request, response));
  const oidc = provider(auth.url, redirectUrl);
  oidc.use(async (context, next) => {
    if (context.path === "/token" && fault) return Object.assign(context, fault);
    if (context.path === "/token") await hold?.gate;
    await next();
    // Its pages would load a font from another host.
    if (typeof context.body === "string") context.body = context.body.replace(/@import.*/, "");
    if (context.path === "/token/revocation") log.revoked.push(context.oidc.params.token);
    if (context.path !== "/token" || context.status !== 200) return;
    const { params, entities } = context.oidc;
    log.refreshes += params.grant_type === "refresh_token";
    log.secrets.push(...[context.body.access_token, context.body.refresh_token, params.code, params.code_verifier].filter(Boolean));
    log.newest = context.body.refresh_token;
    issued.access.push(entities.AccessToken);
    issued.grants.add(entities.AccessToken.grantId);
    if (shortLived) context.body.expires_in = 1;
    delay?.reached.open();
    await delay?.released;
  });

  const controls = {
    log: () => log,
    consent: ({ url, login }) => consent(url, login, redirectUrl),
    fault: ({ status, body }) => (fault = status && { status, body }),
    delay: () => void (delay = { reached: gate(), released: gate() }),
    delayed: () => delay.reached,
    release: () => delay.released.open(),
    "short-lived": () => (shortLived = true),
    async expire({ holdFor }) {
      hold = holdFor && { gate: gate(), until: log.turnedAway + holdFor };
      await Promise.all(issued.access.map((token) => token.destroy()));
    },
    async revoke() {
      for (const id of issued.grants) await Promise.all([oidc.AccessToken, oidc.RefreshToken].map((kind) => kind.revokeByGrantId(id)));
    },
    async live() {
      return (await Promise.all(issued.access.map((token) => oidc.AccessToken.find(token.jti)))).filter(Boolean).length;
    },
  };

  /** It repeats the token, as a careless service would. */
  function whoami(token) {
    log.calls.push(token.accountId);
    return `${token.accountId} with ${token.jti}`;
  }

  async function answer(request, response) {
    const [, place, control] = request.url.split("/");
    const metadata = `${api.url}/.well-known/oauth-protected-resource/mcp`;
    const reply = (value) => response.setHeader("content-type", "application/json").end(JSON.stringify(value ?? null));
    if (place === "control") return reply(await controls[control](await json(request)));
    if (api.url + request.url === metadata) {
      return reply({ resource: `${api.url}/mcp`, authorization_servers: [auth.url], scopes_supported: ["read"] });
    }
    const token = await oidc.AccessToken.find(request.headers.authorization?.replace("Bearer ", ""));
    if (!token || place === "forbidden" || token.aud !== (place === "mcp" ? `${api.url}/mcp` : undefined)) {
      if (++log.turnedAway === hold?.until) hold.gate.open();
      return response.writeHead(401, { "www-authenticate": `Bearer resource_metadata="${metadata}"` }).end();
    }
    if (place === "orders") {
      // A `GET` that followed would be turned away.
      await token.destroy();
      return response.writeHead(303, { location: request.url }).end(whoami(token));
    }
    if (place !== "mcp") return response.end(whoami(token));
    if (request.method !== "POST") return response.writeHead(405).end();
    const [server, transport] = [new McpServer({ name: "docs", version: "1" }), new StreamableHTTPServerTransport({})];
    server.registerTool("whoami", { description: "Who asks." }, () => ({ content: [{ type: "text", text: whoami(token) }] }));
    await server.connect(transport);
    await transport.handleRequest(request, response);
  }

  const api = await serve((request, response) => answer(request, response).catch((error) => response.writeHead(500).end(error.stack)));
  return { authUrl: auth.url, apiUrl: api.url, stop: () => [auth, api].forEach((server) => server.stop()) };
}

if (process.argv[1] === import.meta.filename) {
  const { authUrl, apiUrl } = await startServices(process.argv[2]);
  console.log("listening", authUrl, apiUrl);
}
