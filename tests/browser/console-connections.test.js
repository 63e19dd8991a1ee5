// Signing in to a connection from the console, at an authorization server's own pages.

import { after, before, test } from "node:test";
import { keysFor, press, say, sees, signIn } from "./console-support.js";
import { CLIENT, startServices } from "./oauth-services.js";
import { serve, startBrowser, startModel, startServer } from "./support.js";

let front, services, model, server, browser;

before(async () => {
  // The server's port is not known until it has read its config, which has to name where browsers come back to.
  front = await serve((request, response) => response.writeHead(302, { location: server.url + request.url }).end());
  [services, model, browser] = await Promise.all([startServices(`${front.url}/signed-in`), startModel(), startBrowser()]);
  const oauth = { ...CLIENT, authorize_url: `${services.authUrl}/auth`, token_url: `${services.authUrl}/token`, scopes: ["read"] };
  const config = {
    public_url: front.url,
    auth: keysFor({ ann: "user", bob: "user" }),
    connections: { crm: { oauth } },
    tools: { whoami: { description: "Who asks.", http: { url: `${services.apiUrl}/whoami` }, connection: "crm" } },
    agents: { basic: { model: "mock:plain", tools: ["whoami"] } },
  };
  server = await startServer(model, config, { HARNESSD_SECRET_KEY: "0123456789abcdef0123456789abcdef" });
});

after(() => Promise.all([browser?.close(), ...[server, model, services, front].map((it) => it?.stop())]));

async function visit(t, person) {
  const context = await browser.newContext();
  context.setDefaultTimeout(60_000);
  t.after(() => context.close());
  const page = await context.newPage();
  await page.goto(`${server.url}/#/new/basic`);
  await signIn(page, `key-of-${person}`);
  await page.getByLabel("Message", { exact: true }).waitFor();
  return page;
}

async function consent(page, login) {
  await page.locator("[name=login]").fill(login);
  await page.locator("[name=password]").fill("any");
  await press(page, "Sign-in");
  await press(page, "Continue");
}

const ask = (page) => say(page, model.script("who am I", [{ name: "whoami", args: {} }], ["done"]));

test("a link connects its owner, and nobody to whom it is passed", async (t) => {
  const [ann, bob] = [await visit(t, "ann"), await visit(t, "bob")];
  await ask(ann);
  const link = ann.getByRole("link", { name: "Sign in to crm" });

  await bob.goto(await link.getAttribute("href"));
  await consent(bob, "bobs-account");
  await sees(bob, "Nothing was connected");

  await link.click();
  await consent(ann, "anns-account");
  await sees(ann, "done");
  await ann.locator("summary", { hasText: "whoami" }).click();
  await sees(ann, "anns-account with ***");
});

test("a sign-in can be declined", async (t) => {
  const bob = await visit(t, "bob");
  await ask(bob);
  await press(bob, "Not now");
  await sees(bob, "done");
});
