// Getting a message to the agent once, with its files, whatever happens to the page or the network meanwhile.

import assert from "node:assert/strict";
import { test } from "node:test";
import { attach, converses, fileNamed, keysFor, PNG, press, reads, rests, say, sees, signIn, threadOf, useConsole } from "./console-support.js";
import { gate } from "./support.js";

const site = useConsole({
  auth: keysFor({ ann: "user", bob: "user" }),
  agents: {
    basic: { model: "mock:plain", tools: ["record"] },
    choosy: { model: "mock:plain", models: ["mock:plain-mini"] },
    stored: { model: "mock:plain", backend: { type: "store", namespace: ["files"] } },
    boxed: { model: "mock:plain", backend: { type: "sandbox", durable: true } },
    cued: { model: { name: "scripted:demo", steps: [{ when: "Look", text: "Got: {input}" }] } },
  },
}, { PATH: process.env.PATH });

const script = (...parts) => site.model.script(...parts);
const api = (path, body) => site.api(path, body, "ann");
const record = (key) => ({ name: "record", args: { key } });
const recorded = (key) => site.model.recorded.filter((call) => call.key === key).length;
const visit = (t, hash) => site.visit(t, hash, { as: "ann" });
const draftOf = (page) => page.getByLabel("Message", { exact: true }).inputValue();
const CHIPS = ".composer .chip-name";

async function afterHello(t, agent = "basic") {
  const page = await visit(t, `threads/${await site.ask(agent, "hi", { as: "ann" })}`);
  await converses(page, "hi", "ok");
  return page;
}

/** The paths that the model was last told of. */
const toldOf = () => JSON.stringify(site.model.requests.at(-1).messages.findLast(({ role }) => role === "user")).match(/\/attachments\/[^ ]+/g);

async function bytesOf(thread, path) {
  const response = await fetch(`${site.server.url}/threads/${thread}/files${path}`, { headers: { authorization: "Bearer key-of-ann" } });
  return Buffer.from(await response.arrayBuffer());
}

/** Lets the next request that matches reach the server, and then cuts the page off until `restore` is called. */
async function loseAnswerTo(page, pattern) {
  let phase = "before";
  await page.route(/\/threads/, async (route) => {
    if (phase === "before" && route.request().method() === "POST" && pattern.test(route.request().url())) {
      phase = "cut";
      await route.fetch();
    }
    await (phase === "cut" ? route.abort() : route.continue());
  });
  return () => (phase = "after");
}

for (const agent of ["basic", "stored", "boxed"]) {
  test(`the model of ${agent} is told of attachments and gets images as images, and the message shows them`, async (t) => {
    const page = await visit(t, `new/${agent}`);
    await attach(page, fileNamed("notes.txt", "one"), fileNamed("notes.txt", "two"), fileNamed("dot.png", PNG, "image/png"));
    await say(page, "look");
    await converses(page, "look", "ok");
    await reads(page, ".from-user .chip-name", ["notes.txt", "notes-2.txt", "dot.png"]);
    assert.equal(await page.locator(".bubble img").evaluate((image) => image.decode().then(() => image.naturalWidth)), 1);

    const image = site.model.requests.at(-1).messages.at(-1).content.find((block) => block.type === "image_url");
    assert.equal(image.image_url.url, `data:image/png;base64,${PNG.toString("base64")}`);
    const stored = await Promise.all(toldOf().map((path) => bytesOf(threadOf(page), path)));
    assert.deepEqual(stored, [Buffer.from("one"), Buffer.from("two"), PNG]);
    await page.locator(".from-user .chip", { hasText: "notes-2.txt" }).click();
    await reads(page, "dialog pre", ["two"]);
  });
}

test("files are pasted and dropped, and one of a known name leaves the agent's edits alone", async (t) => {
  const page = await afterHello(t);
  const give = (how, name, text) =>
    page.getByLabel("Message", { exact: true }).evaluate((field, [how, name, text]) => {
      const data = new DataTransfer();
      data.items.add(new File([text], name));
      const options = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
      field.dispatchEvent(how === "paste" ? new ClipboardEvent(how, options) : new DragEvent(how, options));
    }, [how, name, text]);
  await give("paste", "plan.txt", "first");
  await reads(page, CHIPS, ["plan.txt"]);
  await press(page, "Send");
  await converses(page, "hi", "ok", "ok");
  const [first] = toldOf();
  await say(page, script("improve it", [{ name: "write_file", args: { file_path: first, content: "improved" } }], ["done"]));
  await sees(page, "done");
  await rests(page);

  await give("drop", "plan.txt", "second");
  await say(page, "and this");
  await converses(page, "hi", "ok", "ok", "improve it", "done", "and this", "ok");
  const contents = await Promise.all([first, ...toldOf()].map((path) => bytesOf(threadOf(page), path)));
  assert.deepEqual(contents.map(String), ["improved", "second"]);
});

test("a draft outlasts another page and a reload, and is its writer's alone", async (t) => {
  const page = await afterHello(t);
  await page.getByLabel("Message", { exact: true }).fill("half a thought");
  await attach(page, fileNamed("small.txt", "kept"), fileNamed("large.txt", "x".repeat(3e6)));
  await page.getByRole("link", { name: "Agents" }).click();
  await page.goBack();
  await reads(page, CHIPS, ["small.txt", "large.txt"]);

  const [warning] = await Promise.all([page.waitForEvent("dialog"), page.reload()]);
  assert.equal(warning.type(), "beforeunload");
  await reads(page, CHIPS, ["small.txt", "large.txt: attach it again"]);
  await press(page, "Send");
  await page.getByRole("alert").getByText("no longer has").waitFor();
  await press(page, "Remove large.txt");
  await press(page, "Send");
  await converses(page, "hi", "ok", "half a thought", "ok");
  assert.equal(String(await bytesOf(threadOf(page), toldOf()[0])), "kept");

  await page.getByRole("link", { name: "New chat" }).click();
  await sees(page, "What shall we work on?");
  await page.getByLabel("Message", { exact: true }).fill("private");
  await page.reload();
  assert.equal(await draftOf(page), "private");
  await press(page, "Sign out");
  await page.getByLabel("Key or token").waitFor();
  assert.ok(!(await page.evaluate(() => JSON.stringify(sessionStorage))).includes("private"));
  await signIn(page, "key-of-bob");
  assert.equal(await draftOf(page), "");
});

test("a cue takes the attachments along, and what is added during a send stays for the next message", async (t) => {
  const [page, held] = [await visit(t, "new/cued"), gate()];
  await page.route("**/runs", (route) => held.then(() => route.continue()));
  await attach(page, fileNamed("first.txt", "1"));
  await Promise.all([page.waitForRequest("**/runs"), press(page, "Look")]);
  await attach(page, fileNamed("second.txt", "2"));
  await page.getByLabel("Message", { exact: true }).fill("next");
  held.open();
  await page.locator(".reply", { hasText: "first.txt (1 bytes)" }).waitFor();
  await reads(page, CHIPS, ["second.txt"]);
  assert.equal(await draftOf(page), "next");
});

test("a send whose answer is lost counts as sent", async (t) => {
  const page = await afterHello(t);
  await page.route("**/runs", (route) => route.fetch().then(() => route.abort()));
  await say(page, script("pay", [record("lost")], ["paid"]));
  await converses(page, "hi", "ok", "pay", "paid");
  await rests(page);
  assert.deepEqual([await draftOf(page), await page.getByRole("alert").count(), recorded("lost")], ["", 0, 1]);
});

test("one that cannot be confirmed leaves the composer once the server is back", async (t) => {
  const page = await afterHello(t);
  const restore = await loseAnswerTo(page, /\/runs$/);
  await say(page, script("pay later", [record("unconfirmed")], ["paid"]));
  await page.locator(".composer .notice").waitFor();
  assert.equal(await draftOf(page), "pay later");
  restore();
  await page.reload();
  await converses(page, "hi", "ok", "pay later", "paid");
  assert.deepEqual([await draftOf(page), recorded("unconfirmed")], ["", 1]);
});

test("a first message that is sent again runs once", async (t) => {
  const page = await visit(t, "new/basic");
  const restore = await loseAnswerTo(page, /\/runs$/);
  await say(page, script("pay first", [record("resent")], ["paid"]));
  await page.locator(".composer .notice").waitFor();
  // The page then cannot find out by itself that the first try had arrived.
  await page.route(/\/messages\?after=/, (route) => route.fulfill({ status: 404 }));
  restore();
  await press(page, "Send");
  await converses(page, "pay first", "paid");
  assert.deepEqual([await api("/threads/count", { title: "pay first" }), recorded("resent")], [1, 1]);
});

test("a first message that had arrived leaves the composer, and one that was changed since stays whole", async (t) => {
  const page = await visit(t, "new/basic");
  let restore = await loseAnswerTo(page, /\/runs$/);
  await say(page, "pay 5");
  await page.locator(".composer .notice").waitFor();
  restore();
  await sees(page, "Your message had arrived after all.");
  assert.equal(await draftOf(page), "");

  restore = await loseAnswerTo(page, /\/runs$/);
  await say(page, "pay 10");
  await page.locator(".composer .notice").waitFor();
  await page.getByLabel("Message", { exact: true }).fill("pay 100 to Bob");
  restore();
  await page.getByRole("alert").getByText("“pay 10” had arrived after all.").waitFor();
  assert.deepEqual([await draftOf(page), await api("/threads/count", { title: "pay 10" })], ["pay 100 to Bob", 1]);
});

test("a first try that reaches the server after its resend runs nothing more", async (t) => {
  const page = await afterHello(t);
  let delayed;
  await page.route("**/runs", (route) => ((delayed = route.request()), route.abort()), { times: 1 });
  await say(page, script("pay twice", [record("delayed")], ["paid"]));
  await page.locator(".composer .notice").waitFor();
  await press(page, "Send");
  await converses(page, "hi", "ok", "pay twice", "paid");
  const late = await page.request.post(delayed.url(), { headers: delayed.headers(), data: delayed.postData() });
  const runs = await api(`/threads/${threadOf(page)}/runs`);
  assert.deepEqual([(await late.json()).run_id, runs.length, recorded("delayed")], [runs[0].run_id, 2, 1]);
});

test("steering and queued messages show through a reload, outlast Stop, and can be taken back", async (t) => {
  const page = await afterHello(t);
  await say(page, script("work", ["working", gate()]));
  await sees(page, "working");
  await say(page, "turn left");
  await sees(page, "The agent reads this at its next step.");
  for (const messages of ["second", "third"]) await api(`/threads/${threadOf(page)}/runs`, { assistant_id: "basic", input: { messages } });
  await page.reload();
  await converses(page, "hi", "ok", "work", "working", "turn left", "second", "third");
  await reads(page, ".from-user > .hint > span", ["The agent reads this at its next step.", ...Array(2).fill("Queued. It waits for its turn.")]);

  await page.getByRole("button", { name: "Take back" }).last().click();
  await page.waitForFunction(() => document.querySelector(".composer textarea").value === "third");
  await press(page, "Stop");
  await converses(page, "hi", "ok", "work", "working", "turn left", "second", "ok");
});

test("a message with a file for a busy sandbox waits its turn, and the file reaches the workspace", async (t) => {
  const [page, held] = [await afterHello(t, "boxed"), gate()];
  await say(page, script("build", ["building", held]));
  await sees(page, "building");
  await attach(page, fileNamed("dot.png", PNG, "image/png"));
  await say(page, "see this");
  await press(page, "Take back");
  await reads(page, CHIPS, ["dot.png"]);
  await press(page, "Remove dot.png");
  await attach(page, fileNamed("data.csv", "a,b"));
  await say(page, "use this");
  await sees(page, "Queued. It waits for its turn.");
  held.open();
  await converses(page, "hi", "ok", "build", "building", "use this", "ok");
  assert.equal(String(await bytesOf(threadOf(page), toldOf()[0])), "a,b");
});

test("a model is picked, and the thread stays with it in another tab", async (t) => {
  const page = await visit(t, "new/choosy");
  await page.getByLabel("Model").selectOption("mock:plain-mini");
  await say(page, "small");
  await converses(page, "small", "ok");
  await reads(page, ".reply .hint", ["plain-mini"]);
  const other = await visit(t, `threads/${threadOf(page)}`);
  await converses(other, "small", "ok");
  await say(other, "still");
  await converses(other, "small", "ok", "still", "ok");
  await rests(other);
  await other.getByLabel("Model").selectOption("mock:plain");
  await say(other, "large");
  await reads(other, ".reply .hint", ["plain-mini", "plain-mini", "plain"]);
  assert.deepEqual(site.model.requests.slice(-3).map(({ model }) => model), ["plain-mini", "plain-mini", "plain"]);
});

test("a refused message leaves no file in a store, and one over the sender's rate goes by itself", async (t) => {
  const page = await afterHello(t, "stored");
  const stored = async () => JSON.stringify(await api(`/threads/${threadOf(page)}/files?recursive=true`)).includes("unsent.txt");
  const refuse = (status, code) => page.route("**/runs", (route) => route.fulfill({ status, json: { detail: "not now", code } }), { times: 1 });
  await attach(page, fileNamed("unsent.txt", "x"));
  await refuse(422, "invalid");
  await say(page, "file it");
  await sees(page, "Not now");
  assert.equal(await stored(), false);
  await refuse(429, "over_limit");
  await press(page, "Send");
  await converses(page, "hi", "ok", "file it", "ok");
  assert.equal(await stored(), true);
});
