// Credentials that have no role, expire or change hands, and single sign-on at a real identity provider.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import Provider from "oidc-provider";
import { keysFor, press, reads, sees, signIn, useConsole } from "./console-support.js";
import { serve } from "./support.js";

const CLIENT = { client_id: "console", client_secret: "a secret: with+marks" };
const RESOURCE = "urn:harnessd";

/** The server takes a token for this long after its `exp`. */
const LEEWAY_SECONDS = 30;

const issued = { refreshes: 0, seconds: 3600, grants: new Set() };
let oidc;
const issuer = await serve((request, response) => (oidc ??= startProvider()).callback()(request, response));
after(() => issuer.stop());

/** It rotates refresh tokens, and ends the whole grant if one is used twice. Anyone but `guest` has a role. */
function startProvider() {
  const setClaims = (_, token, { payload }) => {
    payload.roles = token.accountId === "guest" ? [] : ["reviewers"];
    payload.exp = payload.iat + issued.seconds - LEEWAY_SECONDS;
    issued.seconds = 3600;
    issued.grants.add(token.grantId);
  };
  const getResourceServerInfo = () => ({ scope: "agents", audience: "harnessd", accessTokenFormat: "jwt" });
  const provider = new Provider(issuer.url, {
    clients: [{ ...CLIENT, redirect_uris: [`${site.server.url}/`], grant_types: ["authorization_code", "refresh_token"] }],
    pkce: { required: () => true },
    issueRefreshToken: () => true,
    rotateRefreshToken: true,
    cookies: { keys: ["for tests"] },
    formats: { customizers: { jwt: setClaims } },
    features: { resourceIndicators: { getResourceServerInfo } },
  });
  provider.use(async (context, next) => {
    await next();
    // Its pages would load a font from another host.
    if (typeof context.body === "string") context.body = context.body.replace(/@import.*/, "");
    issued.refreshes += context.oidc?.params?.grant_type === "refresh_token";
  });
  return provider;
}

const site = useConsole({
  auth: {
    ...keysFor({ author: "user", reviewer: "approver", chief: "approver", backend: "service" }),
    jwt: {
      issuer: issuer.url,
      audience: "harnessd",
      roles: { reviewers: "approver" },
      default_roles: [],
      console: { ...CLIENT, scopes: ["openid", "agents"], params: { resource: RESOURCE } },
    },
  },
  agents: { guarded: { model: "mock:plain", tools: ["record"], interrupt_on: { record: true } } },
});

async function paused(key) {
  const thread = await site.ask("guarded", site.model.script(key, [{ name: "record", args: { key } }]), { as: "author" });
  return (await site.api(`/approvals?thread_id=${thread}`, undefined, "author"))[0].approval_id;
}

const decisionOn = async (id) => {
  const { decided_by, decisions } = await site.api(`/approvals/${id}`, undefined, "author");
  return [decided_by, decisions];
};

const isSignedInAs = (page, name) => reads(page, ".account-name strong", [name]);

async function signInAtProvider(page, login) {
  await press(page, "Use single sign-on");
  await page.locator("[name=login]").fill(login);
  await page.locator("[name=password]").fill("any");
  await press(page, "Sign-in");
  await press(page, "Continue");
}

test("a stored credential that has no role leads to the form, which says why", async (t) => {
  const page = await site.visit(t, "");
  await page.evaluate(() => localStorage.setItem("harnessd.credential", "key-of-backend"));
  await page.reload();
  await page.getByText("lacks the role").waitFor();
  await signIn(page, "key-of-reviewer");
  await isSignedInAs(page, "reviewer");
});

test("when someone else signs in, an older tab turns to them before it does anything", async (t) => {
  const id = await paused("two tabs");
  const older = await site.visit(t, `approvals/${id}`);
  await older.getByLabel("Stay signed in").check();
  await signIn(older, "key-of-reviewer");
  await isSignedInAs(older, "reviewer");

  const newer = await older.context().newPage();
  await newer.goto(site.server.url);
  await press(newer, "Sign out");
  await older.getByLabel("Key or token").waitFor();
  await newer.getByLabel("Stay signed in").check();
  await signIn(newer, "key-of-chief");
  await isSignedInAs(newer, "chief");
  await older.reload();
  await isSignedInAs(older, "chief");

  // A tab gets no event for what it stores itself, as a frozen one gets none in time.
  await older.getByRole("button", { name: "Approve" }).waitFor();
  await older.evaluate(() => {
    const handOver = () => {
      localStorage.setItem("harnessd.holder", JSON.stringify([null, "reviewer"]));
      localStorage.setItem("harnessd.credential", "key-of-reviewer");
    };
    document.addEventListener("submit", handOver, { capture: true });
  });
  await press(older, "Approve");
  await isSignedInAs(older, "reviewer");
  assert.deepEqual(await decisionOn(id), [null, null]);
});

for (const [next, decided] of [
  ["reviewer", ["reviewer", [{ type: "respond", message: "A long answer." }]]],
  ["chief", [null, null]],
]) {
  test(`a typed answer outlasts its expired credential only for its writer, when ${next} signs in`, async (t) => {
    const id = await paused(`expiry ${next}`);
    const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
    await press(page, "Respond");
    await page.getByLabel("Your answer").fill("A long answer.");
    await page.evaluate(() => {
      const revoke = () => sessionStorage.setItem("harnessd.credential", "revoked");
      document.addEventListener("submit", revoke, { capture: true, once: true });
    });
    await press(page, "Send the answer");
    await sees(page, "Your key or token is no longer accepted.");
    assert.equal(await page.locator(".shell").isVisible(), false);
    await page.keyboard.type(" more words");
    assert.equal(await page.getByLabel("Key or token").inputValue(), "");

    await signIn(page, `key-of-${next}`);
    await isSignedInAs(page, next);
    await sees(page, next === "reviewer" ? "Answered by you" : "Approval needed");
    assert.deepEqual([await decisionOn(id), await page.locator("textarea").count()], [decided, 0]);
  });
}

test("single sign-on leads back to the page, and renews an expired token once and unseen", async (t) => {
  const id = await paused("renewal");
  const page = await site.visit(t, `approvals/${id}`, { elsewhere: issuer.url });
  Object.assign(issued, { seconds: 3, refreshes: 0 });
  const granted = page.waitForResponse("**/sso/token").then((response) => response.json());
  await signInAtProvider(page, "ann");
  await isSignedInAs(page, "ann");
  assert.equal(page.url(), `${site.server.url}/#/approvals/${id}`);

  const headers = { authorization: `Bearer ${(await granted).token}` };
  while ((await fetch(`${site.server.url}/me`, { headers })).ok) await page.waitForTimeout(200);
  // A load makes several requests at once.
  await page.getByRole("link", { name: "Past" }).click();
  await page.goto(`${site.server.url}/#/approvals/${id}`);
  await press(page, "Approve");
  await sees(page, "Approved by you");
  assert.deepEqual([(await decisionOn(id))[0], issued.refreshes], ["ann", 1]);
});

test("when the provider has ended the sign-in, typed text comes back with its writer, even at the second try", async (t) => {
  const page = await site.visit(t, `approvals/${await paused("ended")}`, { elsewhere: issuer.url });
  await signInAtProvider(page, "ann");
  await press(page, "Respond");
  await page.getByLabel("Your answer").fill("A long answer.");
  for (const grant of issued.grants) await oidc.RefreshToken.revokeByGrantId(grant);
  await page.evaluate(() => sessionStorage.setItem("harnessd.credential", "revoked"));
  // News of an approval makes the page ask for the list.
  await paused("news");
  await page.route("**/sso/token", (route) => route.request().postDataJSON().code ? route.fulfill({ status: 503 }) : route.continue());
  await press(page, "Use single sign-on");
  await sees(page, "You could not be signed in");
  await page.unrouteAll();
  await press(page, "Use single sign-on");
  assert.equal(await page.getByLabel("What you typed").inputValue(), "A long answer.");
});

test("a token that cannot be renewed just now leaves a way to the form", async (t) => {
  const page = await site.visit(t, "");
  const keepOldTokens = () => ["credential", "refresh-token"].forEach((key) => localStorage.setItem(`harnessd.${key}`, "old"));
  for (const status of [404, 503]) {
    await page.route("**/sso/token", (route) => route.fulfill({ status }));
    await page.evaluate(keepOldTokens);
    await page.reload();
    if (status === 503) await press(page, "Sign out");
    await page.getByLabel("Key or token").waitFor();
  }
});

test("single sign-on says why it failed, and takes no code that this tab did not ask for", async (t) => {
  const page = await site.visit(t, "", { elsewhere: issuer.url });
  const exchanges = [];
  page.on("request", (request) => request.url().endsWith("/sso/token") && exchanges.push(request));
  await press(page, "Use single sign-on");
  await page.locator("[name=login]").waitFor();
  await page.goto(`${site.server.url}/?code=stolen&state=other`);
  await page.getByLabel("Key or token").waitFor();
  assert.deepEqual(exchanges, []);

  await press(page, "Use single sign-on");
  await page.getByRole("link", { name: "Cancel" }).click();
  await page.getByText("The identity provider answered").waitFor();
  await signInAtProvider(page, "guest");
  await page.getByText("lacks the role").waitFor();
});

test("the sign-in routes keep the client's secret, and refuse a grant that is wrong, malformed or large", async () => {
  const { url } = await site.api("/sso");
  assert.deepEqual([...new URL(url).searchParams.keys()], ["response_type", "client_id", "scope", "resource"]);
  const statusFor = async (grant) => (await fetch(`${site.server.url}/sso/token`, { method: "POST", body: JSON.stringify(grant) })).status;
  const refresh = (refresh_token) => statusFor({ grant_type: "refresh_token", refresh_token });
  const statuses = [await refresh("wrong"), await statusFor({ grant_type: "client_credentials" }), await refresh("x".repeat(20_000))];
  assert.deepEqual(statuses, [401, 422, 400]);
});
