// The console's chat, runs and agents pages, on a server without sign-in.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { converses, fileNamed, press, reads, rests, say, sees, upload, useConsole } from "./console-support.js";
import { gate } from "./support.js";

const site = useConsole({
  prices: { "mock:plain": { input: 10, output: 100 } },
  agents: {
    basic: { model: "mock:plain", tools: ["record"] },
    curious: { model: "mock:plain", tools: ["ask_user", "sleep"] },
    tenanted: { model: "mock:plain", context_schema: { type: "object", required: ["tenant"] } },
  },
});

const script = (...parts) => site.model.script(...parts);
const write = (file_path, content) => ({ name: "write_file", args: { file_path, content } });
const delegate = (description) => ({ name: "task", args: { subagent_type: "general-purpose", description } });

async function begin(t, prompt) {
  const page = await site.visit(t, "new/basic");
  await say(page, prompt);
  return page;
}

test("tokens stream as Markdown, and calls fold open", async (t) => {
  const held = gate();
  const first = [
    "It is **bold",
    held,
    "**\n\n| a | b |\n| - | - |\n| 1 | 2 |\n\n```js\nlet x;\n```",
    { name: "record", args: { key: "k" } },
  ];
  const page = await begin(t, script("stream", first, ["done"]));
  await converses(page, "stream", "It is **bold");
  held.open();
  await sees(page, "done");
  await reads(page, ".markdown :is(strong, td, pre)", ["bold", "1", "2", "let x;"]);
  await page.locator("summary", { hasText: "record" }).click();
  await reads(page, ".call pre", ['{\n  "key": "k"\n}', "recorded"]);
});

test("a reload in mid-run picks up the reply and the subagents where they were", async (t) => {
  const [inner, outer] = [gate(), gate()];
  const tasks = [script("left", ["left ", inner, "report"]), script("right", ["right ", inner, "report"])];
  const page = await begin(t, script("reload", ["asking", ...tasks.map(delegate)], ["one ", outer, "two"]));
  await reads(page, ".lane .markdown", ["left", "right"]);
  await page.reload();
  await reads(page, ".lane .markdown", ["left", "right"]);
  inner.open();
  await converses(page, "reload", "asking", "one");
  await page.reload();
  await converses(page, "reload", "asking", "one");
  outer.open();
  await converses(page, "reload", "asking", "one two");
  await rests(page);

  await say(page, "again");
  await converses(page, "reload", "asking", "one two", "again", "ok");
  await page.reload();
  await page.locator(".lane > summary").last().click();
  await reads(page, ".lane .markdown", ["right report"]);
});

test("a run that another client starts streams too", async (t) => {
  const [thread, held] = [await site.ask("basic", "first"), gate()];
  const page = await site.visit(t, `threads/${thread}`);
  await converses(page, "first", "ok");
  await site.api(`/threads/${thread}/runs`, {
    assistant_id: "basic",
    input: { messages: script("elsewhere", ["one ", held, "two"]) },
  });
  await converses(page, "first", "ok", "elsewhere", "one");
  held.open();
  await converses(page, "first", "ok", "elsewhere", "one two");
});

test("a run is steered, and another is stopped", async (t) => {
  const held = gate();
  const page = await begin(t, script("steer", ["working", held, { name: "record", args: {} }], ["not steered"]));
  await converses(page, "steer", "working");
  await Promise.all([page.waitForResponse("**/steer"), say(page, script("turn left", ["turned"]))]);
  await sees(page, "The agent reads this at its next step.");
  held.open();
  await converses(page, "steer", "working", "turn left", "turned");
  await rests(page);

  await say(page, script("endless", ["partly", gate()]));
  await sees(page, "partly");
  await press(page, "Stop");
  await sees(page, "Stopped before it was finished.");
  await rests(page);
});

test("editing a message forks, and the earlier branch can be gone back to", async (t) => {
  const thread = await site.ask("basic", "first");
  const input = { messages: script("second", [write("/old.md", "x")], ["wrote"]), files: { "/sent.md": "y" } };
  await site.api(`/threads/${thread}/runs/wait`, { assistant_id: "basic", input });
  const page = await site.visit(t, `threads/${thread}`);
  await reads(page, ".file-name", ["old.md", "sent.md"]);

  await page.getByRole("button", { name: "Edit and fork" }).last().click();
  await page.getByLabel("Edited message").fill(script("other", ["forked"]));
  await press(page, "Fork");
  await converses(page, "first", "ok", "other", "forked");
  await reads(page, ".file-name", ["sent.md"]);
  await rests(page);

  await page.getByLabel("This thread").getByRole("link", { name: "Runs" }).click();
  await page.getByLabel("Runs of this thread").getByRole("link").nth(1).click();
  await page.locator("summary", { hasText: "wrote" }).click();
  await press(page, "Go back to here");
  await press(page, "Go back");
  await converses(page, "first", "ok", "second", "wrote");
});

test("todos and files sit beside the conversation, and files keep their bytes both ways", async (t) => {
  const todos = [
    { content: "Read", status: "completed" },
    { content: "Write", status: "pending" },
  ];
  const page = await begin(
    t,
    script("plan", [{ name: "write_todos", args: { todos } }, write("/a.txt", "héllo")], ["planned"]),
  );
  await reads(page, ".todos li", ["Done: Read", "To do: Write"]);
  await sees(page, "planned");
  await rests(page);

  const buffer = Buffer.from([0, 255, 128, 10]);
  await upload(page, fileNamed("b.bin", buffer));
  for (const [path, bytes] of [
    ["/a.txt", Buffer.from("héllo")],
    ["/b.bin", buffer],
  ]) {
    const [download] = await Promise.all([page.waitForEvent("download"), press(page, `Download ${path}`)]);
    assert.deepEqual([`/${download.suggestedFilename()}`, readFileSync(await download.path())], [path, bytes]);
  }
  await page.getByTitle("/a.txt", { exact: true }).click();
  await reads(page, "dialog pre", ["héllo"]);
});

test("markup, scripts and script links stay inert, even without the page's policy", async (t) => {
  const markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
  const links = `[a](javascript:alert(3)) [b](JaVaScRiPt&colon;alert(4)) <javascript:alert(5)> [c](data:text/html,x) [d](/threads)
    ![e](${site.model.url}/pixel.png) [f](${site.model.url}/page)`;
  const path = "/<img src=x onerror=alert(6)>.html";
  const read = { name: "read_file", args: { file_path: path } };
  const prompt = script(markup, [write(path, markup), read], [`${markup}\n\n${links}`]);
  const page = await site.visit(t, `threads/${await site.ask("basic", prompt, { title: markup })}`, {
    bypassCSP: true,
  });

  await page.locator("summary", { hasText: "read_file" }).click();
  await page.locator(".call pre", { hasText: markup }).waitFor();
  await reads(page, "h1, .bubble, .markdown > p:first-child", [markup, markup, markup]);
  await page.getByTitle(path, { exact: true }).click();
  await reads(page, "dialog :is(h2, pre)", [path, markup]);

  assert.equal(await page.locator("body :is(script, iframe, img:not(.logo), [onerror])").count(), 0);
  const targets = await page.locator(".transcript a").evaluateAll((found) => found.map((link) => link.href));
  assert.deepEqual(targets, [`${site.model.url}/pixel.png`, `${site.model.url}/page`]);
});

test("a thread of 2,000 messages loads and draws only its end, and a reply touches only itself", async (t) => {
  const messages = Array.from({ length: 1999 }, (_, at) => [at % 2 ? "assistant" : "user", `message ${at}`]);
  await site.ask("basic", messages, { title: "Long" });
  const page = await site.visit(t, "agents");
  // Records every byte that the page reads from the API, streams included.
  await page.evaluate(() => {
    const fetch = window.fetch;
    window.received = "";
    window.fetch = async (...request) => {
      const response = await fetch(...request);
      const record = new WritableStream({ write: (text) => void (window.received += text) });
      response
        .clone()
        .body?.pipeThrough(new TextDecoderStream())
        .pipeTo(record)
        .catch(() => {});
      return response;
    };
  });
  await page.getByRole("link", { name: "Long" }).click();
  await sees(page, "message 1998");
  assert.equal(await page.locator(".message").count(), 50);

  await page.getByRole("button", { name: "Show earlier" }).click();
  await sees(page, "message 1900");
  await page.evaluate(() => {
    window.touched = 0;
    const observer = new MutationObserver((changes) => (window.touched += changes.length));
    const everything = { subtree: true, childList: true, attributes: true, characterData: true };
    document.querySelectorAll(".message").forEach((message) => observer.observe(message, everything));
  });
  await say(page, script("more", [...Array(500).fill("word "), { name: "record", args: {} }], ["the end"]));
  await sees(page, "the end");
  await rests(page);

  assert.equal(await page.locator(".message").count(), 103);
  assert.ok((await page.locator(".transcript *").count()) < 2000);
  const { touched, received } = await page.evaluate(() => ({ touched: window.touched, received: window.received }));
  assert.deepEqual(
    [touched, received.includes('"message 1900"'), received.includes('"message 1899"')],
    [0, true, false],
  );
});

test("threads are searched, renamed and deleted", async (t) => {
  await site.ask("basic", "hi", { title: "Quarterly numbers" });
  const untitled = await site.ask("basic", "Draft the quarterly letter");
  const page = await site.visit(t, `threads/${untitled}`);
  await reads(page, "h1", ["Draft the quarterly letter"]);
  await page.getByLabel("Search threads").fill("QUARTER");
  await reads(page, ".threads .row-title", ["Draft the quarterly letter", "Quarterly numbers"]);

  await press(page, "Rename the thread");
  await page.getByLabel("Title").fill("Last quarter");
  await page.keyboard.press("Enter");
  await reads(page, ".threads .row-title", ["Last quarter", "Quarterly numbers"]);
  await press(page, "Delete the thread");
  await press(page, "Delete");
  await reads(page, ".threads .row-title", ["Quarterly numbers"]);
  await page.goto(`${site.server.url}/#/threads/${untitled}`);
  await sees(page, "There is no such thread");
});

test("search finds a thread by its first message, though no list has shown it", async (t) => {
  await site.ask("basic", "Where is the\nZürich invoice?");
  await Promise.all(Array.from({ length: 31 }, () => site.api("/threads", { metadata: { title: "Newer" } })));
  const page = await site.visit(t, "new/basic");
  await page.getByLabel("Search threads").fill("the ZÜRICH");
  await reads(page, ".threads .row-title", ["Where is the Zürich invoice?"]);
});

test("a failure is told in words, and the step can be tried again", async (t) => {
  const page = await begin(t, script("fail", new Error("no credit left")));
  await page
    .getByRole("alert")
    .filter({ hasText: /The model did not answer.*no credit left/ })
    .waitFor();
  script("fail", ["recovered"]);
  await press(page, "Try again");
  await converses(page, "fail", "recovered");
});

test("a message that cannot be sent stays in the composer, which says when the server is back", async (t) => {
  const page = await site.visit(t, `threads/${await site.ask("basic", "hi")}`);
  await converses(page, "hi", "ok");
  await page.context().setOffline(true);
  await say(page, "kept");
  await page.getByRole("main").getByRole("alert").filter({ hasText: "cannot be reached" }).waitFor();
  await page.context().setOffline(false);
  await sees(page, "That got no answer. The server is back now, so try again.");
  await page.getByText("cannot be reached").first().waitFor({ state: "detached" });
  await press(page, "Send");
  await converses(page, "hi", "ok", "kept", "ok");
});

test("a refused first message leaves no thread, and goes with its file once the context is given", async (t) => {
  const page = await site.visit(t, "new/tenanted");
  await page
    .locator("input[type=file]")
    .setInputFiles({ name: "a.txt", mimeType: "text/plain", buffer: Buffer.from("a") });
  await sees(page, "a.txt");
  await say(page, "needs context");
  await page.getByRole("alert").filter({ hasText: "tenant" }).waitFor();
  assert.equal(await site.api("/threads/count", { title: "needs context" }), 0);

  await press(page, "Context");
  await page.getByLabel("Context, as JSON").fill('{"tenant": "a"}');
  await press(page, "Save");
  await press(page, "Send");
  await converses(page, "needs context", "ok");
  await reads(page, ".file-name", ["a.txt"]);
});

test("a run's page has its timeline, its cost and what each checkpoint changed", async (t) => {
  const thread = await site.ask("basic", script("costly", [delegate("look")], [write("/r.md", "findings")], ["done"]));
  const page = await site.visit(t, `runs/${thread}`);
  await reads(page, ".totals div:nth-child(n + 2) dd", ["4", "2", "4,000", "400", "0.0800"]);
  const model = "Model mock:plain";
  await reads(page, ".span-name", [model, "Subagent general-purpose", model, model, "Tool write_file", model]);
  await page.locator("summary", { hasText: "1 file" }).click();
  await reads(page, ".fold-body > .code pre", ["findings"]);
});

test("a run that was stopped in a subagent keeps its text, and shows nothing as running", async (t) => {
  const page = await begin(t, script("halt", [delegate(script("inner", ["partly ", gate(), "done"]))]));
  await reads(page, ".lane .markdown", ["partly"]);
  await press(page, "Stop");
  await rests(page);
  await page.reload();
  await page.locator(".lane").waitFor();
  await page.locator(".lane").evaluate((lane) => (lane.open = true));
  await reads(page, ".lane :is(.markdown, .reply > .hint)", ["partly", "Stopped before it was finished."]);
  const run = await site.visit(t, `runs/${page.url().split("/").at(-1)}`);
  await sees(run, "partial");
  const times = await run.locator(".timeline tbody td:nth-child(3)").allInnerTexts();
  assert.deepEqual(
    times.map((time) => time.split(", ")[1]),
    [undefined, "stopped", "stopped", "stopped"],
  );
});

test("an agent's page draws its graph, and has its tools and prompt", async (t) => {
  const [page, agent] = [await site.visit(t, "agents/basic"), await site.api("/agents/basic")];
  await reads(
    page,
    ".folds .call-name",
    agent.tools.map((tool) => tool.name),
  );
  await reads(page, ".code pre", [agent.prompt.trim()]);
  const drawn = [await page.locator(".node").count(), await page.locator(".edge").count()];
  assert.deepEqual(drawn, [agent.graph.nodes.length, agent.graph.edges.length]);
});

test("the vendored files are those of the packages that their manifest names", () => {
  const vendor = "../../src/console/vendor";
  const digest = (path) => createHash("sha256").update(readFileSync(path)).digest("hex");
  for (const [file, source] of Object.entries(JSON.parse(readFileSync(`${vendor}/manifest.json`)))) {
    const folder = `node_modules/${source.package}`;
    const found = [
      digest(`${vendor}/${file}`),
      digest(`${folder}/${source.path}`),
      JSON.parse(readFileSync(`${folder}/package.json`)).version,
    ];
    assert.deepEqual(found, [source.sha256, source.sha256, source.version]);
  }
});

test("a question is answered by an option, in its form or by a message", async (t) => {
  const ask = (question, options) => ({ name: "ask_user", args: { question, options } });
  const prompt = script("interview", [ask("<b>Colour?</b>", ["red", "blue"])], [ask("Size?")], [ask("Town?")], [ask("More?")]);
  const page = await site.visit(t, "new/curious");
  await say(page, prompt);
  await sees(page, "<b>Colour?</b>");
  await press(page, "blue");
  await sees(page.locator(".question"), "Size?");
  await page.reload();
  await page.getByLabel("Your answer").fill("large");
  await press(page, "Answer");
  await sees(page.locator(".question"), "Town?");
  await say(page, "York");
  await sees(page.locator(".question"), "More?");
  await converses(page, prompt);

  const { values } = await site.api(`/threads/${page.url().split("/").at(-1)}/state`);
  const answers = values.messages.filter(({ type }) => type === "tool").map(({ content }) => content);
  assert.deepEqual(answers, ["blue", "large", "York"]);
});

test("a sleeping thread says so, and goes on by itself", async (t) => {
  const nap = (seconds) => [{ name: "sleep", args: { seconds } }];
  const page = await site.visit(t, "new/curious");
  await say(page, script("nap", nap(0.2), ["rested", ...nap(3600)]));
  await converses(page, "nap", "rested");
  await page.getByText(/^The agent sleeps until /).waitFor();
  assert.equal(await page.getByRole("button", { name: "Continue" }).count(), 0);
});

test("a reply shows its searches and its sources, and links only to the web", async (t) => {
  const cited = (url, title) => ({ type: "citation", url, title });
  const annotations = [cited("https://example.com/a", "Tides"), cited("https://example.com/a", "Tides")];
  const content = [
    { type: "server_tool_call", id: "s1", name: "web_search", args: {} },
    { type: "server_tool_result", tool_call_id: "s1", status: "success", output: [] },
    { type: "text", text: "At noon.", annotations: [...annotations, cited("javascript:void 0", "Odd")] },
  ];
  const thread = await site.ask("basic", "When?");
  await site.api(`/threads/${thread}/state`, { values: { messages: [{ type: "ai", content }] } });
  const page = await site.visit(t, `threads/${thread}`);
  await reads(page, ".reply .badge", ["web_search"]);
  await reads(page, ".sources li", ["Tides", "Odd"]);
  await reads(page, ".sources a", ["Tides"]);
});
