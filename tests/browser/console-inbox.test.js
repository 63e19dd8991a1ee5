// What an approver is shown before a decision and after it, and how they find their way through many.

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { converses, keysFor, press, reads, sees, useConsole } from "./console-support.js";
import { gate, serve } from "./support.js";

const KEEP = { on_new_input: "keep" };
const PHONE = { width: 375, height: 740 };

const disk = mkdtempSync(join(tmpdir(), "harnessd-disk-"));
const wired = gate();
const bank = await serve((request, response) =>
  request.url === "/silent" ? wired.open() : response.writeHead(402).end("The account is empty."),
);
after(() => [bank.stop(), rmSync(disk, { recursive: true })]);

const toolAt = (path) => ({ description: "Pay.", parameters: { type: "object" }, http: { url: bank.url + path } });
const gated = (record) => ({ model: "mock:plain", tools: ["record"], interrupt_on: { record } });

const site = useConsole({
  auth: keysFor({ author: "user", reviewer: "approver", chief: "approver", root: "admin", crowd: "user", both: ["user", "approver"] }),
  tools: { pay: toolAt("/pay"), wire: { ...toolAt("/silent"), on_unknown: "ask" } },
  agents: {
    guarded: { model: "mock:plain", tools: ["record", "pay", "wire"], interrupt_on: { record: true, pay: true, write_file: true } },
    strict: gated({ approvers: ["chief"], self_approval: false }),
    patient: gated({ timeout: 1800, on_timeout: "approve" }),
    yielding: gated({ timeout: 0.1, on_timeout: "approve" }),
    lapsing: gated({ timeout: 0.1 }),
    keeping: { model: "mock:plain", tools: ["record", "pay"], interrupt_on: { record: KEEP, pay: KEEP } },
    queue: gated(true),
    busy: gated({ approvers: ["crowd"] }),
    editor: { model: "mock:plain", backend: { type: "filesystem", root_dir: disk }, interrupt_on: { write_file: true } },
  },
});

const script = (...parts) => site.model.script(...parts);
const record = (key) => ({ name: "record", args: { key } });
const write = (file_path, content) => ({ name: "write_file", args: { file_path, content } });
const timesRecorded = (key) => site.model.recorded.filter((args) => args.key === key).length;

let prompts = 0;

/** A thread that waits for a decision on the last of these replies. */
async function paused(agent, replies, { as = "author", prompt = `request ${++prompts}`, ...options } = {}) {
  const thread = await site.ask(agent, script(prompt, ...replies, ["done"]), { as, ...options });
  const [{ approval_id: id }] = await site.api(`/approvals?status=all&thread_id=${thread}`, undefined, as);
  return { thread, id, prompt };
}

async function decide({ thread, id }, ...decisions) {
  const { resumed_run_id: run } = await site.api(`/approvals/${id}/resume`, { decisions }, "reviewer");
  await site.api(`/threads/${thread}/runs/${run}/join`, undefined, "author");
}

const moveOn = ({ thread }, agent) =>
  site.api(`/threads/${thread}/runs/wait`, { assistant_id: agent, input: { messages: "never mind" } }, "author");

const open = (page, hash) => page.goto(`${site.server.url}/#/${hash}`);

for (const as of ["reviewer", "both"]) {
  test(`${as} opens someone else's thread from its approval, and may decide but not write there`, async (t) => {
    const { id, prompt } = await paused("guarded", [["May I?", record(`open ${as}`)]]);
    const page = await site.visit(t, `approvals/${id}`, { as });
    await page.locator(".facts").getByRole("link", { name: prompt }).click();
    await converses(page, prompt, "May I?");
    await press(page, "Approve");
    await converses(page, prompt, "May I?", "done");
    await reads(page, ".composer, [aria-label='Edit and fork'], [aria-label='Rename the thread']", []);
  });
}

test("the user's request and the run's context are shown, however many steps came between", async (t) => {
  const steps = Array.from({ length: 10 }, () => [{ name: "ls", args: {} }]);
  const context = { stage: "production", api_token: "hush" };
  const asked = await paused("guarded", [...steps, [record("late")]], { context });
  const page = await site.visit(t, `approvals/${asked.id}`, { as: "reviewer" });
  for (const isDecided of [false, true]) {
    await reads(page, ".context dd", ["production", "***"]);
    await reads(page, ".lead-up .bubble", [asked.prompt]);
    await press(page, "Show the 8 messages between");
    await reads(page, ".lead-up .call-name", [...steps.map(() => "ls"), "record"]);
    if (isDecided) break;
    await decide(asked, { type: "approve" });
    await page.reload();
  }
});

test("a deadline that approves is warned of, and is told apart afterwards from one that drops the call", async (t) => {
  const page = await site.visit(t, `approvals/${(await paused("patient", [[record("patient")]])).id}`, { as: "reviewer" });
  await sees(page, "If nobody decides in time, record will run.");
  await page.locator(".master").getByText(/^Approves in 2\d min/).waitFor();

  await open(page, `decisions/${(await paused("yielding", [[record("yielded")]])).id}`);
  await reads(page, ".approval .notice strong", ["Approved by timeout", "The call ran."]);
  const lapsed = await paused("lapsing", [[record("lapsed")]]);
  await open(page, `decisions/${lapsed.id}`);
  await reads(page, ".approval .notice strong", ["Expired, not approved"]);
  await open(page, `threads/${lapsed.thread}`);
  await reads(page, ".call-status", ["Not run"]);
  assert.deepEqual([timesRecorded("yielded"), timesRecorded("lapsed")], [1, 0]);
});

test("a withdrawn question about a call that was sent says that it may have run", async (t) => {
  const post = (path, body) => site.api(path, body, "author");
  const { thread_id: thread } = await post("/threads", {});
  const input = { messages: script("wire it", [{ name: "wire", args: { amount: 5 } }]) };
  const { run_id: run } = await post(`/threads/${thread}/runs`, { assistant_id: "guarded", input });
  await wired;
  await post(`/threads/${thread}/runs/${run}/cancel?wait=1`, {});
  const { __interrupt__: asked } = await post(`/threads/${thread}/runs/wait`, { assistant_id: "guarded" });
  const page = await site.visit(t, `approvals/${asked[0].id}`, { as: "reviewer" });
  await sees(page, "This call may already have run. Send it again?");
  await moveOn({ thread }, "guarded");
  await sees(page, "It was sent once, and may have had its effect. It was not sent again.");
  await reads(page, ".lead-up .call-status", ["May have run"]);
});

test("an approved call that fails says so, with its error", async (t) => {
  const { id } = await paused("guarded", [[{ name: "pay", args: { amount: 5 } }, record("beside")]]);
  const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
  await press(page, "Approve all");
  await reads(page, ".approval .notice strong", ["Approved by you", "The call failed.", "The call ran."]);
  await page.locator(".approval").getByText("The account is empty.").waitFor();
});

for (const retries of [true, false]) {
  test(`a decision whose answer was lost is not called unused, ${retries ? "on a retry" : "when the news comes"}`, async (t) => {
    const { id } = await paused("guarded", [[record("cut")]]);
    const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
    await press(page, "Reject");
    await page.getByLabel("Reason").fill("Too much.");
    // While the network is cut, the page does not learn how the approval stands.
    const restored = gate();
    await page.route(`**/approvals/${id}`, (route) => restored.then(() => route.continue()));
    await page.route("**/resume", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await press(page, "Confirm rejection");
    await page.getByText("may or may not have arrived").waitFor();
    if (retries) await Promise.all([page.waitForResponse("**/resume"), press(page, "Confirm rejection")]);
    restored.open();
    await sees(page, "Rejected by you");
    await reads(page, ".lead-up .call-status", ["Rejected"]);
    await reads(page, ".toasts p, .unsent", []);
  });
}

test("the conversation shows what ran in an edited call's place, and which calls never ran", async (t) => {
  const asked = await paused("guarded", [["edit", "answer", "reject", "approve"].map(record)]);
  const edit = { type: "edit", edited_action: record("edited") };
  await decide(asked, edit, { type: "respond", message: "No need." }, { type: "reject" }, { type: "approve" });
  await moveOn(asked, "guarded");
  const page = await site.visit(t, `threads/${asked.thread}`, { as: "author" });
  await reads(page, ".call-gist", ["edited", "answer", "reject", "approve"]);
  await reads(page, ".call :is(.badge, .call-status)", ["Edited", "Done", "Answered, not run", "Rejected", "Done"]);

  const dropped = await paused("guarded", [[record("dropped")]]);
  await moveOn(dropped, "guarded");
  await open(page, `threads/${dropped.thread}`);
  await reads(page, ".call-status", ["Not run"]);

  const kept = await paused("keeping", [[record("kept")]]);
  await moveOn(kept, "keeping");
  await open(page, `threads/${kept.thread}`);
  await reads(page, ".call-status", ["Waiting"]);
  await press(page, "Approve");
  await reads(page, ".call-status", ["Done"]);
  await open(page, `decisions/${kept.id}`);
  await sees(page, "The call ran.");
});

test("an edit on another branch is not shown as what ran, and a subagent's call has its own ruling", async (t) => {
  const first = await paused("guarded", [[record("as asked")]]);
  const { checkpoint } = await site.api(`/threads/${first.thread}/state`, undefined, "author");
  await decide(first, { type: "edit", edited_action: record("elsewhere") });
  await site.api(`/threads/${first.thread}/runs/wait`, { assistant_id: "guarded", checkpoint }, "author");
  const page = await site.visit(t, `threads/${first.thread}`, { as: "author" });
  await press(page, "Approve");
  await reads(page, ".call :is(.call-gist, .badge, .call-status)", ["as asked", "Done"]);

  const description = script("delegated", [record("inner")], ["I could not."]);
  const { thread } = await paused("guarded", [[{ name: "task", args: { subagent_type: "general-purpose", description } }]]);
  await open(page, `threads/${thread}`);
  await press(page, "Reject");
  await press(page, "Confirm rejection");
  await reads(page, ".call-status", ["Done", "Rejected"]);
});

test("a kept approval shows what was said since, and its call shows that it failed", async (t) => {
  const kept = await paused("keeping", [[{ name: "pay", args: { amount: 7 } }]]);
  await moveOn(kept, "keeping");
  const page = await site.visit(t, `approvals/${kept.id}`, { as: "reviewer" });
  await page.getByText("The conversation has gone on since").waitFor();
  await reads(page, ".since :is(.bubble, .markdown, .call)", ["never mind", "ok"]);
  await press(page, "Approve");
  await sees(page, "The call failed.");
  await open(page, `threads/${kept.thread}`);
  await reads(page, ".call-status", ["Error"]);
});

test("an argument reads as it is sent, and a form whose thread is deleted goes and leaves its text", async (t) => {
  const args = `{"to": "\\u202e4321-8765", "amount": 9007199254740993}`;
  const { id, thread } = await paused("guarded", [[{ name: "record", args }]]);
  const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
  await reads(page, ".arguments dd", ["⟨U+202E⟩4321-8765", "9007199254740993"]);
  await reads(page, ".row[aria-current] .row-text", ["⟨U+202E⟩4321-8765 · 9007199254740993"]);
  await page.getByText("The arguments have invisible characters.").waitFor();

  await press(page, "Reject");
  await page.getByLabel("Reason").fill("Odd account.");
  await fetch(`${site.server.url}/threads/${thread}`, { method: "DELETE", headers: { "x-api-key": "key-of-author" } });
  // News of any approval makes the page read its own again.
  await paused("guarded", [[record("news")]]);
  await sees(page, "There is no such approval");
  assert.equal(await page.getByLabel("What you typed").inputValue(), "Odd account.");
});

test("a diff marks the word that changed, and counts the lines that it leaves out", async (t) => {
  const paragraph = (word) => `${"The tenant pays on time. ".repeat(20)}They ${word} sublet. ${"And so on. ".repeat(20)}\n`;
  const lines = (word) => Array.from({ length: 1500 }, (_, at) => `${word} ${at} ${"x".repeat(50)}\n`).join("");
  const files = { "/lease.md": paragraph("cannot"), "/long.txt": lines("old") };
  const { id } = await paused("guarded", [[write("/lease.md", paragraph("can")), write("/long.txt", lines("new"))]], { files });
  const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
  await reads(page, ".diff mark", ["cannot", "can"]);
  await reads(page, ".diff-counts", ["+1 −1", "+1,500 −1,500"]);
});

test("a file that changes while its diff is read stops the approval, and is warned of from then on", async (t) => {
  const file = join(disk, "plan.md");
  writeFileSync(file, "one\n");
  const { id } = await paused("editor", [[write("/plan.md", "one\nthe agent's\n")]]);
  const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
  await reads(page, ".diff ins, .approval .notice", ["+the agent's"]);
  writeFileSync(file, "one\nanother's\n");
  await press(page, "Approve");
  await page.getByText("so nothing was sent").waitFor();
  await sees(page, "The file has changed since the agent asked.");
  await page.reload();
  await sees(page, "The file has changed since the agent asked.");
  assert.equal(readFileSync(file, "utf8"), "one\nanother's\n");
  await press(page, "Approve");
  await sees(page, "The call ran.");
});

test("only someone who may decide gets the form, and everyone is told whom it waits for", async (t) => {
  const { id, thread } = await paused("strict", [[record("strict")]]);
  for (const [as, hash, whom] of [
    ["author", `threads/${thread}`, "chief, but not you"],
    ["root", `approvals/${id}?agent=strict`, "chief, but not author"],
  ]) {
    const page = await site.visit(t, hash, { as });
    await sees(page, `It waits for ${whom}.`);
    await reads(page, ".approval button[class~=button]", []);
    if (as !== "root") continue;
    await sees(page, `Waits for ${whom}`);
    await page.getByLabel("Mine to decide").check();
    await sees(page, "None fits these filters");
  }
  const page = await site.visit(t, "approvals?agent=strict&mine=1", { as: "chief" });
  await press(page, "Approve");
  await sees(page, "Approved by you");
});

test("the inbox goes past 200, can put the newest first, and keeps that in its address", async (t) => {
  for (let from = 0; from < 204; from += 12) {
    await Promise.all(Array.from({ length: 12 }, () => paused("busy", [[record("older")]], { as: "crowd" })));
  }
  await paused("busy", [[record("newest")]], { as: "crowd" });
  const page = await site.visit(t, "approvals", { as: "crowd" });
  await reads(page, ".pages .count", ["200+ pending"]);
  for (const shown of [100, 200]) {
    await page.locator(".master .row").nth(shown - 1).waitFor();
    await press(page.locator(".master"), "Show more");
  }
  await reads(page, ".master .row:last-of-type .row-text", ["newest"]);
  await page.getByLabel("Order").selectOption("Newest first");
  await page.reload();
  await reads(page, ".master .row:first-of-type .row-text", ["newest"]);
});

test("filters find an approval by its tool and its deadline, and a failed one leaves no old rows", async (t) => {
  await paused("guarded", [[record("one"), record("two"), { name: "pay", args: { amount: 333 } }]]);
  const page = await site.visit(t, "approvals", { as: "reviewer", viewport: PHONE });
  await page.getByText("Filters").click();
  await page.getByLabel("Tool").fill("pay");
  await reads(page, ".row-text", ["record: one", "record: two", "pay: 333"]);

  await page.route("**/approvals?*agent=patient*", (route) => route.fulfill({ status: 500 }));
  await page.getByLabel("Agent").selectOption("patient");
  await sees(page, "Approvals could not be loaded");
  await reads(page, ".master .row", []);

  await page.unrouteAll();
  await paused("patient", [[record("due")]]);
  await page.getByLabel("Tool").fill("");
  await page.getByLabel("Due within").selectOption("An hour");
  await sees(page, "due");
  await page.getByLabel("Due within").selectOption("15 minutes");
  await sees(page, "None fits these filters");
});

test("on a phone, Next goes on from the one that was decided, and the past is in the order of deciding", async (t) => {
  for (const key of ["skipped", "second", "third"]) await paused("queue", [[record(key)]]);
  const page = await site.visit(t, "approvals?agent=queue", { as: "reviewer", viewport: PHONE, hasTouch: true });
  await page.getByRole("link", { name: "second" }).click();
  await press(page, "Approve");
  await page.getByRole("link", { name: "Next approval" }).click();
  await reads(page, ".pending .arguments dd", ["third"]);
  await press(page, "Approve");
  await sees(page, "Approved by you");
  await page.getByRole("link", { name: "Back to the list" }).click();
  await reads(page, ".row-text", ["skipped"]);
  await page.getByRole("link", { name: "skipped" }).click();
  await press(page, "Approve");
  await sees(page, "Approved by you");

  await open(page, "decisions?agent=queue");
  await reads(page, ".row-text", ["skipped", "third", "second"]);
});

test("a note on a decision reaches the audit record, which only an admin is offered", async (t) => {
  const { id } = await paused("guarded", [[record("noted")]]);
  const page = await site.visit(t, `approvals/${id}`, { as: "reviewer" });
  await press(page, "Add a note");
  await page.getByLabel("Note for the audit record").fill("Checked against <b>ticket 7</b>.");
  await press(page, "Approve");
  await sees(page, "Approved by you");
  await reads(page, ".pages a[href='#/audit'], .unsent", []);

  const admin = await site.visit(t, "", { as: "root" });
  await admin.getByRole("link", { name: "Audit" }).click();
  await reads(admin, ".audit-entry:first-child :is(.badge, .audit-note)", ["Approved", "Checked against <b>ticket 7</b>."]);
  await admin.getByLabel("Done by").fill("author");
  await admin.getByLabel("About").fill("reviewer");
  await sees(admin, "No entries");
  await open(admin, "audit?user=author&by=reviewer");
  await sees(admin, "Checked against <b>ticket 7</b>.");
  await admin.getByLabel("Done by").fill("root");
  await sees(admin, "No entries");
});
