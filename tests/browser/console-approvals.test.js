// Signing in, deciding, and whether every page can be used by everyone.

import assert from "node:assert/strict";
import { test } from "node:test";
import axe from "axe-core";
import { converses, keysFor, press, reads, say, sees, signIn, useConsole } from "./console-support.js";

const PHONE = { width: 375, height: 740 };

const site = useConsole({
  auth: keysFor({ author: "user", reviewer: "approver", stranger: "user", root: "admin" }),
  agents: {
    guarded: {
      model: "mock:plain",
      tools: ["record"],
      permissions: [{ operations: ["write"], paths: ["/private/**"], mode: "deny" }],
      interrupt_on: { record: { timeout: 3600, allow_for_thread: true }, write_file: true },
    },
  },
});

const script = (...parts) => site.model.script(...parts);
const record = (args) => ({ name: "record", args });
const recorded = (key) => site.model.recorded.filter((args) => args.key === key);

/** A thread of the author's that waits for a decision on these calls. */
async function paused(prompt, calls, files) {
  const thread = await site.ask("guarded", script(prompt, ["May I?", ...calls], ["done"]), { as: "author", files });
  const [{ approval_id: approval }] = await site.api(`/approvals?thread_id=${thread}`, undefined, "author");
  return { thread, approval };
}

test("signing in refuses a wrong key, lasts through a reload, and shows only one's own threads", async (t) => {
  const thread = await site.ask("guarded", "a secret", { as: "author" });
  const page = await site.visit(t, `threads/${thread}`);
  await signIn(page, "wrong");
  await sees(page, "You could not be signed in");
  await signIn(page, "key-of-author");
  await converses(page, "a secret", "ok");
  await page.reload();
  await converses(page, "a secret", "ok");

  await press(page, "Sign out");
  await signIn(page, "key-of-stranger");
  await sees(page, "There is no such thread");
  await sees(page, "Your chats will be listed here.");

  // The key goes bad only as the search is typed. Any earlier, and a poll could take the field away first.
  await page.evaluate(() => {
    const revoke = () => sessionStorage.setItem("harnessd.credential", "revoked");
    document.addEventListener("input", revoke, { capture: true, once: true });
  });
  await page.getByLabel("Search threads").fill("x");
  await sees(page, "Your key or token is no longer accepted.");
});

test("an approver in another browser sees a request arrive, and approves it with an edit", async (t) => {
  const [author, reviewer] = [
    await site.visit(t, "new/guarded", { as: "author" }),
    await site.visit(t, "", { as: "reviewer" }),
  ];
  await sees(reviewer, "Nothing is waiting");
  await say(author, script("pay the invoice", ["May I?", record({ key: "invoice", amount: 900 })], ["paid"]));
  await sees(author, "Approval needed");

  await reads(reviewer, ".pages .count", ["1 pending"]);
  await reads(reviewer, ".facts div:nth-child(-n + 2) dd", ["author", "guarded"]);
  await reads(reviewer, ".lead-up :is(.bubble, .markdown)", ["pay the invoice", "May I?"]);
  await reads(reviewer, ".arguments dd", ["invoice", "900"]);
  await reviewer
    .locator(".approval-head")
    .getByText(/^5\d min \d+ s left$/)
    .waitFor();
  await press(reviewer, "Edit");
  await reviewer.getByLabel("Amount").fill("ninety");
  await press(reviewer, "Approve with edits");
  await sees(reviewer, "Amount must be a number.");
  await reviewer.getByLabel("Amount").fill("90");
  await press(reviewer, "Approve with edits");

  await converses(author, "pay the invoice", "May I?", "paid");
  await sees(author, "Approved with edits by reviewer: record");
  assert.deepEqual(recorded("invoice"), [{ key: "invoice", amount: 90 }]);
  await reads(reviewer, ".count", []);
  await reviewer.getByRole("link", { name: "Past" }).click();
  await reads(reviewer, ".master .badge", ["Approved with edits"]);
});

test("whoever comes second is told who decided", async (t) => {
  const { approval } = await paused("race", [record({ key: "race" })]);
  const page = await site.visit(t, `approvals/${approval}`, { as: "author" });
  await page.route("**/resume", async (route) => {
    await site.api(`/approvals/${approval}/resume`, { decisions: [{ type: "reject" }] }, "reviewer");
    await route.continue();
  });
  await press(page, "Approve");
  await sees(page, "It was already decided by reviewer, so your decision was not used.");
  await sees(page, "Rejected by reviewer");
  assert.deepEqual(recorded("race"), []);
});

test("the keyboard alone rejects one request and answers the next", async (t) => {
  const [first, second] = [
    await paused("keys 1", [record({ key: "first" })]),
    await paused("keys 2", [record({ key: "second" })]),
  ];
  const page = await site.visit(t, `approvals/${first.approval}`, { as: "reviewer" });
  for (const [key, shown, outcome] of [
    ["r", "first", "Rejected by you"],
    ["m", "second", "Answered by you"],
  ]) {
    await reads(page, ".pending .arguments dd", [shown]);
    await page.keyboard.press(key);
    await page.locator("textarea:focus").waitFor();
    await page.keyboard.type("just a remark");
    await page.keyboard.press("Control+Enter");
    await sees(page, outcome);
    await page.keyboard.press("j");
  }
  const decisions = async ({ approval }) => (await site.api(`/approvals/${approval}`, undefined, "author")).decisions;
  assert.deepEqual(await decisions(first), [{ type: "reject", message: "just a remark" }]);
  assert.deepEqual(await decisions(second), [{ type: "respond", message: "just a remark" }]);
});

const statusOf = async ({ approval }) => (await site.api(`/approvals/${approval}`, undefined, "author")).status;

/** Counts the decisions that a page sends. */
function decisionsFrom(page) {
  const sent = [];
  page.on("request", (request) => request.url().endsWith("/resume") && sent.push(request.url()));
  return sent;
}

const decideElsewhere = ({ approval }) =>
  site.api(`/approvals/${approval}/resume`, { decisions: [{ type: "reject" }] }, "reviewer");
const moveOn = ({ thread }) =>
  site.api(`/threads/${thread}/runs/wait`, { assistant_id: "guarded", input: { messages: "never mind" } }, "author");

for (const [place, hash, cause, takeAway] of [
  ["the inbox", ({ approval }) => `approvals/${approval}`, "decided", decideElsewhere],
  ["the inbox", ({ approval }) => `approvals/${approval}`, "withdrawn", moveOn],
  ["a chat", ({ thread }) => `threads/${thread}`, "withdrawn", moveOn],
]) {
  test(`in ${place}, typing goes on and decides nothing when its approval is ${cause}`, async (t) => {
    const name = `${place} ${cause}`;
    const [mine, other] = [await paused(name, [record({ key: name })]), await paused("other", [record({ key: "x" })])];
    const page = await site.visit(t, hash(mine), { as: "author" });
    const sent = decisionsFrom(page);
    await press(page, "Reject");
    await page.locator(".pending textarea:focus").waitFor();
    await page.keyboard.type("Not now,");
    await takeAway(mine);
    await reads(page, ".pending", []);

    await page.keyboard.type(" just a moment\nja \n", { delay: 50 });
    await page.keyboard.press("Control+Enter");
    assert.deepEqual([sent, await statusOf(other)], [[], "pending"]);
    assert.equal(await page.getByLabel("What you typed").inputValue(), "Not now, just a moment\nja \n");
    await page.keyboard.press("Tab");
    await page.keyboard.type(" more\n");
    await press(page, "Dismiss");
    await reads(page, ".unsent", []);
    await decideElsewhere(other);
  });
}

test("words typed outside any field decide nothing, and neither does a held key", async (t) => {
  const waiting = await paused("stray", [record({ key: "stray" })]);
  const page = await site.visit(t, `approvals/${waiting.approval}`, { as: "reviewer" });
  const sent = decisionsFrom(page);
  await reads(page, ".pending .arguments dd", ["stray"]);
  for (const words of ["a\n", "a ", "ask Bob\n"]) {
    await page.keyboard.press("Escape");
    await page.keyboard.type(words);
  }
  await page.keyboard.press("Control+Enter");

  await page.keyboard.press("Escape");
  await page.keyboard.press("a");
  await page.keyboard.down("Enter");
  await page.keyboard.down("Control");
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  assert.deepEqual([sent, await statusOf(waiting)], [[], "pending"]);

  await page.keyboard.press("Enter");
  await sees(page, "Approved by you");
});

test("Ctrl+Enter sends nothing unless a choice stands, and a dropped choice keeps its text", async (t) => {
  const waiting = await paused("unchosen", [record({ key: "unchosen" }), record({ key: "unchosen" })]);
  const page = await site.visit(t, `approvals/${waiting.approval}`, { as: "reviewer" });
  const sent = decisionsFrom(page);
  const choose = async (key) => {
    await page.keyboard.press(key);
    await page.getByRole("button", { name: "Cancel" }).waitFor({ timeout: 5000 });
  };
  const clickHeading = () => page.locator(".pending h2").click();
  for (const endWithNoChoice of [
    clickHeading,
    async () => {
      await choose("r");
      await page.keyboard.type("too much");
      await page.keyboard.press("Escape");
    },
    () => choose("r").then(() => press(page, "Cancel")),
    () => choose("a").then(() => page.keyboard.press("Escape")),
    () => page.keyboard.type("ask Bob").then(clickHeading),
  ]) {
    await endWithNoChoice();
    await page.keyboard.press("Control+Enter");
    await page.keyboard.press("Escape");
    assert.deepEqual([await statusOf(waiting), sent], ["pending", []]);
  }

  await choose("r");
  await page.keyboard.press("Control+Enter");
  await sees(page, "Rejected by you");
  const { decisions } = await site.api(`/approvals/${waiting.approval}`, undefined, "author");
  assert.deepEqual(decisions, [{ type: "reject", message: "too much" }, { type: "reject" }]);
});

test("words that begin with a shortcut's letter choose nothing, however fast they are typed", async (t) => {
  const waiting = await paused("words", [record({ key: "words" })]);
  const page = await site.visit(t, `approvals/${waiting.approval}`, { as: "reviewer" });
  const sent = decisionsFrom(page);
  await reads(page, ".pending .arguments dd", ["words"]);
  const [fast, slow] = [0, 600];
  for (const [words, delay] of [
    ["are you sure", fast],
    ["really\n", fast],
    ["every time\n", fast],
    ["maybe", fast],
    ["ka", fast],
    ["are", slow],
    ["end", slow],
  ]) {
    await page.keyboard.type(words, { delay });
    await page.keyboard.press("Control+Enter");
    await page.keyboard.press("Escape");
    assert.deepEqual([words, await statusOf(waiting), sent], [words, "pending", []]);
  }
  await page.keyboard.press("e");
  await page.getByLabel("Key", { exact: true }).waitFor();
  await page.keyboard.press("Tab");
  await page.locator("textarea:focus").fill("other words");
  await page.keyboard.press("Control+Enter");
  await sees(page, "Approved with edits by you");
  await reads(page, ".arguments dd", ["words", "other words"]);
});

test("a space or an Enter among words presses no button and ticks no box", async (t) => {
  const waiting = await paused("tabbed", [record({ key: "tabbed" })]);
  const page = await site.visit(t, `approvals/${waiting.approval}`, { as: "reviewer" });
  const sent = decisionsFrom(page);
  const box = page.getByLabel("Allow record for the rest of this thread");
  await box.focus();
  await page.keyboard.type("hi there");
  assert.equal(await box.isChecked(), false);

  await press(page, "Reject");
  await page.locator(".pending textarea:focus").waitFor();
  await page.keyboard.type("too much");
  await page.keyboard.press("Tab");
  await page.keyboard.type(" please ask first\n");
  assert.deepEqual([await statusOf(waiting), sent], ["pending", []]);

  for (const key of ["Shift+Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await sees(page, "Rejected by you");
});

test("J pressed twice in a row goes two approvals on", async (t) => {
  const waiting = [];
  for (const key of ["hop 1", "hop 2", "hop 3"]) waiting.push(await paused(key, [record({ key })]));
  const page = await site.visit(t, `approvals/${waiting[0].approval}`, { as: "reviewer" });
  await reads(page, ".pending .arguments dd", ["hop 1"]);
  await page.locator(`.master a[href$="${waiting[2].approval}"]`).waitFor();
  await page.keyboard.type("jj");
  await reads(page, ".pending .arguments dd", ["hop 3"]);
});

test("stray keys leave the choices that were made for single calls", async (t) => {
  const waiting = await paused("single", [record({ key: "single 1" }), record({ key: "single 2" })]);
  const page = await site.visit(t, `approvals/${waiting.approval}`, { as: "reviewer" });
  await page.getByLabel("Decision on call 2").getByLabel("Reject").check();
  await page.keyboard.press("Escape");
  await page.locator(".pending h2").click();
  await page.keyboard.press("a");
  await page.keyboard.press("Control");
  await page.keyboard.type("hello");
  await press(page, "Send these decisions");
  await reads(page, ".pending", []);
  const { decisions } = await site.api(`/approvals/${waiting.approval}`, undefined, "author");
  assert.deepEqual(decisions, [{ type: "approve" }, { type: "reject" }]);
});

test("a form that goes with nothing typed leaves no box behind, and no shortcuts until Esc", async (t) => {
  const waiting = await paused("empty", [record({ key: "empty" })]);
  const other = await paused("after the empty one", [record({ key: "next" })]);
  const page = await site.visit(t, `approvals/${waiting.approval}`, { as: "reviewer" });
  await press(page, "Reject");
  await page.locator(".pending textarea:focus").waitFor();
  await decideElsewhere(waiting);
  await sees(page, "Rejected by you");
  await reads(page, ".unsent", []);

  // Ctrl settles that the key before it stood alone.
  const pressAlone = (key) => page.keyboard.press(key).then(() => page.keyboard.press("Control"));
  await pressAlone("j");
  assert.ok(page.url().endsWith(waiting.approval), page.url());
  await page.keyboard.press("Escape");
  await pressAlone("j");
  await page.locator(".pending").waitFor();
  await decideElsewhere(other);
});

test("on a phone, a file change shows its diff, and each call gets its own decision", async (t) => {
  const calls = [
    { name: "write_file", args: { file_path: "/plan.md", content: "keep\nnew\n" } },
    record({ key: "phone" }),
  ];
  const { thread } = await paused("two calls", calls, { "/plan.md": "keep\nold\n" });
  const page = await site.visit(t, `threads/${thread}`, { as: "author", viewport: PHONE, hasTouch: true });
  await reads(page, ".diff :is(del, ins)", ["-old", "+new"]);
  await page.getByLabel("Decision on call 1").getByLabel("Reject").check();
  await page.getByLabel("Allow record for the rest of this thread").check();
  await press(page, "Send these decisions");
  await converses(page, "two calls", "May I?", "done");

  await say(page, script("once more", [record({ key: "phone" })], ["unasked"]));
  await sees(page, "unasked");
  const { values } = await site.api(`/threads/${thread}/state`, undefined, "author");
  assert.deepEqual([values.files["/plan.md"].content, recorded("phone").length], ["keep\nold\n", 2]);
});

test("a subagent's request shows what the subagent said, and its lane goes on afterwards", async (t) => {
  const description = script("delegated", ["I must record.", record({ key: "inner" })], ["I did."]);
  const task = { name: "task", args: { subagent_type: "general-purpose", description } };
  const { thread, approval } = await paused("delegate", [task]);
  const page = await site.visit(t, `approvals/${approval}`, { as: "author" });
  await sees(page, "guarded › general-purpose");
  await reads(page, ".lane .markdown", ["I must record."]);

  await page.goto(`${site.server.url}/#/threads/${thread}`);
  await converses(page, "delegate", "May I?");
  await press(page, "Approve");
  await converses(page, "delegate", "May I?", "done");
  await reads(page, ".lane .markdown", ["I must record.", "I did."]);
});

test("an edit keeps the digits of a number that JavaScript would round", async (t) => {
  const account = "12345678901234567891";
  const { approval } = await paused("big", [record(`{"key": "big", "account": ${account}}`)]);
  const page = await site.visit(t, `approvals/${approval}`, { as: "reviewer" });
  await reads(page, ".arguments dd", ["big", account]);
  await press(page, "Edit");
  await page.getByLabel("Key", { exact: true }).fill("bigger");
  await press(page, "Approve with edits");
  await sees(page, "Approved with edits by you");
  await reads(page, ".arguments dd", ["big", account, "bigger", account]);
});

for (const [colorScheme, viewport] of [
  ["light", undefined],
  ["dark", PHONE],
]) {
  test(`axe finds no serious violation, and nothing overflows: ${colorScheme}, ${viewport ? "narrow" : "wide"}`, async (t) => {
    const todos = [
      { content: "Look", status: "completed" },
      { content: "Save", status: "in_progress" },
    ];
    const text =
      "# Title\n\nA [link](mailto:a@example.com), `code`.\n\n| a |\n| - |\n| 1 |\n\n```py\nif x: y = 'z' # 1\n```";
    const task = { name: "task", args: { subagent_type: "general-purpose", description: "Look." } };
    const save = { name: "write_file", args: { file_path: "/a.md", content: "new\n" } };
    const prompt = script(
      "everything",
      [text, { name: "write_todos", args: { todos } }, task],
      [save, record({ key: "axe" })],
    );
    const thread = await site.ask("guarded", prompt, { as: "author", files: { "/a.md": "old\n" } });
    const [{ approval_id: approval }] = await site.api(`/approvals?thread_id=${thread}`, undefined, "author");
    const decided = await paused("decided", [record({ key: "axe" })]);
    await site.api(`/approvals/${decided.approval}/resume`, { decisions: [{ type: "reject" }] }, "reviewer");

    const page = await site.visit(t, "", { colorScheme, ...(viewport && { viewport }) });
    const check = async (name, landmark) => {
      await page.locator(landmark).first().waitFor();
      await reads(page, ".skeleton:not([hidden] *)", []);
      const { violations, overflow } = await page.evaluate(async () => ({
        violations: (await window.axe.run({ resultTypes: ["violations"] })).violations,
        overflow: [...document.querySelectorAll("html, .scroll")].some((box) => box.scrollWidth > box.clientWidth),
      }));
      const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
      const found = serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
      assert.deepEqual({ name, found, overflow }, { name, found: [], overflow: false });
    };
    await page.evaluate(axe.source);
    await check("sign-in", "[type=password]");
    await signIn(page, "key-of-author");
    await check("new", ".agent-choice");
    for (const [hash, landmark] of [
      [`approvals/${approval}`, ".lead-up"],
      [`decisions/${decided.approval}`, ".approval .notice"],
      ["runs", ".overview"],
      [`runs/${thread}`, ".timeline"],
      ["usage", ".usage"],
      ["agents", ".graph"],
      [`threads/${thread}`, ".lane .markdown"],
    ]) {
      await page.goto(`${site.server.url}/#/${hash}`);
      await check(hash, landmark);
    }
    await press(page, viewport ? "Menu" : "Rename the thread");
    await check("dialog", "dialog");

    await page.evaluate(() => sessionStorage.setItem("harnessd.credential", "revoked"));
    await page.goto(`${site.server.url}/#/approvals?agent=guarded`);
    await check("expired", ".cover [type=password]");
    await Promise.all([page.waitForEvent("load"), signIn(page, "key-of-root")]);
    await page.evaluate(axe.source);
    await check("filters", ".master .row");
    await page.goto(`${site.server.url}/#/audit`);
    await check("audit", ".audit-entry");
  });
}
