// Editing, regenerating and going back, and the files that go along.

import assert from "node:assert/strict";
import { test } from "node:test";
import { attach, converses, fileNamed, press, reads, rests, say, sees, threadOf, upload, useConsole } from "./console-support.js";
import { gate } from "./support.js";

const site = useConsole({
  agents: {
    basic: { model: "mock:plain", tools: ["record"] },
    guarded: { model: "mock:plain", tools: ["record"], interrupt_on: { record: true } },
    discreet: { model: "mock:plain", middleware: [{ pii: { pii_type: "email", strategy: "redact" } }] },
    boxed: { model: "mock:plain", backend: { type: "sandbox", durable: true } },
  },
}, { PATH: process.env.PATH });

const script = (...parts) => site.model.script(...parts);
const record = (key) => ({ name: "record", args: { key } });
const counts = (page, ...texts) => reads(page, ".versions > span", texts);

async function edit(page, text) {
  await page.getByRole("button", { name: "Edit and fork" }).last().click();
  await page.getByLabel("Edited message").fill(text);
  await press(page, "Fork");
}

test("versions are looked through without changing the thread, and one is gone on from", async (t) => {
  const thread = await site.ask("guarded", script("first", [{ name: "task", args: { subagent_type: "general-purpose", description: script("inner", ["dug"]) } }], ["one"]));
  const page = await site.visit(t, `threads/${thread}`);
  await edit(page, script("second", ["two"]));
  await converses(page, "second", "two");
  await rests(page);
  await edit(page, script("third", ["asking", record("never")]));
  await page.getByRole("button", { name: "Approve", exact: true }).waitFor();
  await counts(page, "3/3");

  await press(page, "Previous version");
  await converses(page, "second", "two");
  await press(page, "Previous version");
  await page.reload();
  await converses(page, "first", "one");
  await counts(page, "1/3");
  await page.locator(".lane > summary").click();
  await reads(page, ".lane .markdown", ["dug"]);
  await press(page, "Next version");
  await counts(page, "2/3");
  await press(page, "Next version");
  await page.getByRole("button", { name: "Approve", exact: true }).waitFor();

  await press(page, "Previous version");
  await press(page, "Go on from this one");
  await press(page, "Go on");
  await say(page, "onward");
  await converses(page, "second", "two", "onward", "ok");
  await counts(page, "2/3");
  assert.deepEqual(await site.api(`/approvals?thread_id=${thread}`), []);
});

test("Regenerate writes the reply again and repeats no call, and a failed one leaves the old reply in reach", async (t) => {
  const page = await site.visit(t, `threads/${await site.ask("basic", script("pay", [record("once")], ["paid"]))}`);
  script("pay", [record("once")], ["settled"]);
  await press(page, "Regenerate");
  await converses(page, "pay", "settled");
  await counts(page, "2/2");
  assert.equal(site.model.recorded.filter(({ key }) => key === "once").length, 1);

  script("pay", [record("once")], new Error("no credit"));
  await press(page, "Regenerate");
  await press(page, "Show it");
  await converses(page, "pay", "settled");
  await press(page, "Previous version");
  await converses(page, "pay", "paid");
});

test("an edit takes the place of a message that a hook has rewritten", async (t) => {
  const page = await site.visit(t, `threads/${await site.ask("discreet", "write to ann@example.com")}`);
  await edit(page, "never mind");
  await converses(page, "never mind", "ok");
  await counts(page, "2/2");
});

for (const agent of ["basic", "boxed"]) {
  test(`uploads and attachments of ${agent} go along with a fork, a new reply and a step back`, async (t) => {
    const page = await site.visit(t, `new/${agent}`);
    const has = async (...names) => {
      const files = await site.api(`/threads/${threadOf(page)}/files?recursive=true`);
      assert.deepEqual(files.map(({ path }) => path.split("/").at(-1)).sort(), names);
    };
    const add = async (name) => {
      await rests(page);
      await upload(page, fileNamed(name, name));
      await sees(page, name);
    };
    await attach(page, fileNamed("attached.txt", "x"));
    await say(page, script("draft", [{ name: "write_file", args: { file_path: "/by-agent.txt", content: "x" } }], ["drafted"]));
    await converses(page, "draft", "drafted");
    await add("one.txt");
    await edit(page, script("redraft", ["redrafted"]));
    await converses(page, "redraft", "redrafted");
    await reads(page, ".from-user .chip-name", ["attached.txt"]);
    await counts(page, "2/2");
    await has("attached.txt", "one.txt");

    await add("two.txt");
    await press(page, "Regenerate");
    await counts(page, "2/2", "2/2");
    await has("attached.txt", "one.txt", "two.txt");

    await add("three.txt");
    await page.getByLabel("This thread").getByRole("link", { name: "Runs" }).click();
    await page.getByLabel("Runs of this thread").getByRole("link").last().click();
    await page.locator("summary").getByText("drafted", { exact: true }).click();
    await press(page, "Go back to here");
    await press(page, "Go back");
    await converses(page, "draft", "drafted");
    await has("attached.txt", "by-agent.txt", "three.txt");
  });
}

test("Regenerate keeps a steering message and its file", async (t) => {
  const [page, held] = [await site.visit(t, "new/basic"), gate()];
  await say(page, script("work", ["working", held, record("steered")], ["not steered"]));
  await sees(page, "working");
  await attach(page, fileNamed("rules.txt", "x"));
  await Promise.all([page.waitForResponse("**/steer"), say(page, script("careful", ["careful I was"]))]);
  held.open();
  await converses(page, "work", "working", "careful", "careful I was");
  script("careful", ["careful again"]);
  await press(page, "Regenerate");
  await converses(page, "work", "working", "careful", "careful again");
  await counts(page, "2/2");
  assert.equal((await site.api(`/threads/${threadOf(page)}/files?recursive=true`)).length, 1);
});

test("a message that came with a state update has versions too", async (t) => {
  const { thread_id: thread } = await site.api("/threads", { metadata: { graph_id: "basic" } });
  await site.api(`/threads/${thread}/state`, { values: { messages: [["user", "seeded"], ["assistant", "reply"]] } });
  const page = await site.visit(t, `threads/${thread}`);
  await edit(page, "changed");
  await converses(page, "changed", "ok");
  await press(page, "Previous version");
  await converses(page, "seeded", "reply");
});

test("a fork that fails half way says so and leaves the upload, which a cancelled run does not strand", async (t) => {
  const thread = await site.ask("basic", script("once more", ["first"]));
  const page = await site.visit(t, `threads/${thread}`);
  await converses(page, "once more", "first");
  await upload(page, fileNamed("late.txt", "x"));
  await sees(page, "late.txt");
  const { run_id: queued } = await site.api(`/threads/${thread}/runs`, { assistant_id: "basic", after_seconds: 3600 });
  await site.api(`/threads/${thread}/runs/${queued}/cancel`, {});
  const paths = async () => (await site.api(`/threads/${thread}/files`)).map(({ path }) => path);

  for (const [pattern, detail] of [["**/files/late.txt", "the disk is full"], ["**/runs", "over the quota"]]) {
    await page.route(pattern, (route) => (route.request().method() === "GET" ? route.continue() : route.fulfill({ status: 429, json: { detail } })));
    await press(page, "Regenerate");
    await page.getByRole("alert").getByText(detail).waitFor();
    await page.locator(".regenerate:not([aria-busy=true])").waitFor();
    await converses(page, "once more", "first");
    assert.deepEqual(await paths(), ["/late.txt"]);
    await page.unroute(pattern);
  }
  script("once more", ["second"]);
  await press(page, "Regenerate");
  await converses(page, "once more", "second");
  assert.deepEqual(await paths(), ["/late.txt"]);
});

test("an edit outlasts its form, and calls that are due again after a step back say so", async (t) => {
  const thread = await site.ask("basic", script("charge", [record("charged")], ["charged"]));
  const page = await site.visit(t, `threads/${thread}`);
  await press(page, "Edit and fork");
  await page.getByLabel("Edited message").fill("half an edit");
  await page.getByLabel("This thread").getByRole("link", { name: "Runs" }).click();
  assert.equal(await page.getByLabel("What you typed").inputValue(), "half an edit");
  await page.locator("summary", { hasText: "Calls record" }).click();
  await press(page, "Go back to here");
  await press(page, "Go back");
  await page.getByText("Continue makes them, even if they have been made before.").waitFor();
});
