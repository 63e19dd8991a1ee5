// People at the console: each has a browser context, and a page that must raise no error and reach no other host.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { after, before } from "node:test";
import { startBrowser, startModel, startServer } from "./support.js";

const PATIENCE_MS = Number(process.env.PATIENCE_MS ?? 60_000);

/** A config's `auth`, in which each person's key is `key-of-NAME`. */
export const keysFor = (roles) => ({
  keys: Object.entries(roles).map(([identity, role]) => ({
    identity,
    roles: [role].flat(),
    digest: `sha256:${createHash("sha256").update(`key-of-${identity}`).digest("hex")}`,
  })),
});

/** Starts a model, a server and a browser for the tests of one file. */
export function useConsole(config, env) {
  const site = {
    /** Calls the API, as a client other than the console. */
    async api(path, body, as) {
      const headers = as && { authorization: `Bearer key-of-${as}` };
      const response = await fetch(site.server.url + path, {
        method: body ? "POST" : "GET",
        body: JSON.stringify(body),
        headers,
      });
      assert.ok(response.ok, await response.clone().text());
      return JSON.parse((await response.text()) || "null");
    },

    /** A new thread on which a run has ended. */
    async ask(agent, messages, { as, title, files, context } = {}) {
      const { thread_id: thread } = await site.api("/threads", { metadata: { title } }, as);
      await site.api(`/threads/${thread}/runs/wait`, { assistant_id: agent, input: { messages, files }, context }, as);
      return thread;
    },

    /** `elsewhere` is another server of the test's, to which the page may lead. */
    async visit(t, hash, { as, elsewhere = site.server.url, ...options } = {}) {
      const context = await site.browser.newContext({
        viewport: { width: 1400, height: 900 },
        reducedMotion: "reduce",
        ...options,
      });
      context.setDefaultTimeout(PATIENCE_MS);
      const [page, faults] = [await context.newPage(), []];
      const isAllowed = (url) => url.startsWith(site.server.url) || url.startsWith(elsewhere);
      page.on("pageerror", (error) => faults.push(error));
      page.on("dialog", (dialog) => (dialog.type() === "beforeunload" ? dialog.accept() : faults.push(`a script ran: ${dialog.message()}`)));
      page.on("request", (request) => isAllowed(request.url()) || faults.push(request.url()));
      page.on(
        "console",
        (line) => line.type() === "error" && !line.text().startsWith("Failed to load") && faults.push(line.text()),
      );
      t.after(async () => {
        await context.close();
        assert.deepEqual(faults, []);
      });
      await page.goto(`${site.server.url}/#/${hash}`);
      if (as) await signIn(page, `key-of-${as}`);
      return page;
    },
  };
  before(async () => {
    site.model = await startModel();
    site.server = await startServer(site.model, config, env);
    site.browser = await startBrowser();
  });
  after(() => Promise.all([site.browser?.close(), site.server?.stop(), site.model?.stop()]));
  return site;
}

export async function signIn(page, key) {
  await page.getByLabel("Key or token").fill(key);
  await press(page, "Sign in");
}

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();

export const sees = (scope, text) => scope.getByText(text, { exact: true }).first().waitFor();

export async function say(page, text) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** Waits until the elements that match have exactly these texts. */
export async function reads(page, selector, texts) {
  const read = ([selector, wanted]) => {
    const found = [...document.querySelectorAll(selector)].map((node) => node.textContent.trim());
    return wanted ? JSON.stringify(found) === wanted : found;
  };
  await page.waitForFunction(read, [selector, JSON.stringify(texts)]).catch(async () => {
    assert.deepEqual(await page.evaluate(read, [selector]), texts);
  });
}

/** Waits until the user and the main agent have said exactly this. */
export const converses = (page, ...texts) => reads(page, ".transcript > .message > :is(.bubble, .markdown)", texts);

export const rests = (page) => page.getByRole("button", { name: "Send", exact: true }).waitFor();

export const threadOf = (page) => /threads\/([\w-]+)/.exec(page.url())[1];

export const fileNamed = (name, content, mimeType = "text/plain") => ({ name, mimeType, buffer: Buffer.from(content) });

export async function attach(page, ...files) {
  await page.locator(".composer input[type=file]").setInputFiles(files);
  await page.locator(".composer .chip:not(.lost)", { hasText: files.at(-1).name }).last().waitFor();
}

export const upload = (page, ...files) => page.locator(".workspace input[type=file]").first().setInputFiles(files);

/** One red pixel. */
export const PNG = Buffer.from("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC", "base64");
