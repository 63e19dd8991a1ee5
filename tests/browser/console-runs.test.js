// An operator's pages: the table of runs, one run's calls, usage, and what agents were compiled to.

import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { after, test } from "node:test";
import { keysFor, press, reads, sees, useConsole } from "./console-support.js";
import { gate, serve } from "./support.js";

const idle = await serve((_, response) => response.writeHead(404).end());
after(() => idle.stop());

const docs = await serve(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(405).end();
  const { id, method, params } = await json(request);
  const tools = ["delete", "find"].map((name) => ({ name, description: `It can ${name}.`, inputSchema: { type: "object" } }));
  const serverInfo = { name: "docs", version: "1" };
  const result = { initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo }, "tools/list": { tools } }[method];
  if (id === undefined) return response.writeHead(202).end();
  const answer = result ? { result } : { error: { code: -32601, message: "unknown" } };
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
after(() => docs.stop());

const site = useConsole({
  auth: keysFor({ author: "user", spender: "user", reviewer: "approver", root: "admin" }),
  prices: { "mock:plain": { input: 10, output: 100 }, "mock:cheap": { input: 0.001, output: 0 } },
  quotas: [{ per: "user", period: "month", model_calls: 1000 }],
  tools: { rare: { description: "Seldom needed.", http: { url: idle.url } } },
  mcp_servers: { docs: { url: docs.url } },
  agents: {
    basic: { model: "mock:plain", system_prompt: "Be brief.", tools: ["record", "ask_user"] },
    choosy: { model: "mock:plain", models: ["mock:cheap"], permissions: [{ operations: ["write"], paths: ["/prod/**"], mode: "interrupt" }] },
    cheap: { model: "mock:cheap" },
    reader: {
      model: "mock:plain",
      tools: ["rare", "docs"],
      middleware: [{ tool_search: { searchable_tools: ["rare", "docs_find"] } }],
      interrupt_on: { rare: true, docs_delete: true },
      backend: { type: "state", read_only: true },
      budget: { model_calls: 5 },
      skills: ["/skills/"],
      memory: ["/AGENTS.md"],
    },
  },
});

const script = (...parts) => site.model.script(...parts);
const record = (key) => ({ name: "record", args: { key } });
const api = (path, body) => site.api(path, body, "author");
const start = (thread, messages) => api(`/threads/${thread}/runs`, { assistant_id: "basic", input: { messages } });
const join = ({ thread_id, run_id }) => api(`/threads/${thread_id}/runs/${run_id}/join`);
const newThread = async (title) => (await api("/threads", { metadata: { title } })).thread_id;
const open = (page, hash) => page.goto(`${site.server.url}/#/${hash}`);

test("Failed finds a failed run whose thread recovered, and the address keeps the filter", async (t) => {
  const thread = await newThread("Recovered");
  for (const prompt of [script("doomed", new Error("no credit")), "again", script("ask", [{ name: "ask_user", args: { question: "?" } }])]) {
    await join(await start(thread, prompt));
  }
  const page = await site.visit(t, "runs", { as: "author" });
  await reads(page, ".overview .badge", ["Ended to wait", "Finished", "Failed"]);
  await page.getByLabel("Status").selectOption("Failed");
  await page.reload();
  await reads(page, ".overview :is(a, .badge)", ["Recovered", "Failed"]);
  await page.locator(".overview a").click();
  await reads(page, ".master .badge", ["Ended to wait", "Finished", "Failed"]);
  await reads(page, ".heading :is(.badge, .button)", ["Failed"]);
});

test("a failed request shows no rows of another filter, and an answer slower than the poll still shows", async (t) => {
  await join(await start(await newThread("Listed"), "hello"));
  const page = await site.visit(t, "");
  await page.clock.install();
  await page.evaluate(() => sessionStorage.setItem("harnessd.credential", "key-of-author"));
  await open(page, "runs");
  await page.reload();
  await page.locator(".overview").waitFor();
  await page.route("**/runs?status=error*", (route) => route.fulfill({ status: 500 }));
  await page.getByLabel("Status").selectOption("Failed");
  await sees(page, "Runs could not be loaded");
  await reads(page, ".overview", []);

  const [asked, answered] = [gate(), gate()];
  let requests = 0;
  // Only the first request is ever answered.
  await page.route("**/runs?status=success*", (route) => {
    asked.open();
    if (++requests === 1) answered.then(() => route.continue());
  });
  await page.getByLabel("Status").selectOption("success");
  await asked;
  await page.clock.runFor(12_000);
  answered.open();
  await page.locator(".overview").getByText("Listed").waitFor();
});

test("one run is cancelled while the thread's other goes on", async (t) => {
  const [thread, held] = [await newThread("Queue"), gate()];
  const [first, queued] = [await start(thread, script("slow", [held, "done"])), await start(thread, "queued")];
  const page = await site.visit(t, `runs/${thread}/${queued.run_id}`, { as: "author" });
  await press(page, "Cancel run");
  await press(page, "Cancel it");
  await reads(page, ".master .badge", ["Stopped", "Running"]);
  held.open();
  assert.deepEqual((await join(first)).messages.map((message) => message.content), ["slow", "done"]);
  await reads(page, ".master .badge", ["Stopped", "Finished"]);
  await page.locator(".heading").getByText("basic · author").waitFor();
  await reads(page, ".heading .button", []);
});

test("a retry goes on from the failure and repeats no call, and each row opens to what it was sent", async (t) => {
  const thread = await newThread("Retried");
  await join(await start(thread, script("flaky", [record("once")], new Error("no credit"))));
  const page = await site.visit(t, `runs/${thread}`, { as: "author" });
  await press(page, "Tool record");
  await reads(page, "dialog pre", ['{\n  "key": "once"\n}', "recorded"]);
  await press(page, "Close");
  await page.getByRole("button", { name: "Model mock:plain" }).last().click();
  await page.locator("dialog .notice").getByText("no credit").waitFor();
  await reads(page, "dialog .step-kind", ["human", "ai", "tool"]);
  await page.getByText("System prompt").click();
  await reads(page, "dialog pre", [site.model.requests.at(-1).messages[0].content.trim()]);
  await press(page, "Close");

  script("flaky", [record("once")], ["fine now"]);
  await press(page, "Retry");
  await press(page, "Retry it");
  await reads(page, ".master .badge", ["Finished", "Failed"]);
  await press(page, "Model mock:plain");
  await page.locator("dialog pre").getByText("fine now").waitFor();
  assert.equal(site.model.recorded.filter(({ key }) => key === "once").length, 1);
});

test("an admin's retry keeps the run's budget and its model", async (t) => {
  const thread = await newThread("Capped");
  const [config, input] = [{ budget: { model_calls: 7 }, recursion_limit: 40 }, { messages: script("capped", new Error("no credit")) }];
  await join(await api(`/threads/${thread}/runs`, { assistant_id: "choosy", input, config, context: { model: "mock:cheap" } }));
  script("capped", ["fine"]);
  const page = await site.visit(t, `runs/${thread}`, { as: "root" });
  await press(page, "Retry");
  await press(page, "Retry it");
  await reads(page, ".master .badge", ["Finished", "Failed"]);
  const [retried] = await api(`/threads/${thread}/runs`);
  assert.deepEqual([retried.kwargs.config, site.model.requests.at(-1).model], [{ ...config, tags: [] }, "cheap"]);

  await open(page, "agents/choosy");
  await reads(page, "summary:has(.badge) .call-name", ["write_file", "edit_file", "delete"]);
});

test("a pruned run says so, and keeps its cost", async (t) => {
  const thread = await newThread("Pruned");
  await join(await start(thread, "hello"));
  await api("/threads/prune", { thread_ids: [thread], strategy: "keep_latest" });
  const page = await site.visit(t, `runs/${thread}`, { as: "author" });
  await sees(page, "Some of its calls have been pruned. The totals still count them.");
  await reads(page, ".totals div:last-child dd", ["0.0200"]);
});

test("usage is charted and exact, by each grouping, beside the quotas", async (t) => {
  for (const agent of ["basic", "basic", "cheap"]) await site.ask(agent, "hello", { as: "spender" });
  const page = await site.visit(t, "usage", { as: "spender" });
  await reads(page, ".usage tfoot td", ["Total", "3", "3,000", "300", "0.040001"]);
  await reads(page, ".quota label", ["Model calls: 3 of 1,000"]);
  const namesAndCosts = ".usage tbody td:is(:first-child, :last-child)";
  await page.getByLabel("Group by").getByLabel("Model").check();
  await reads(page, namesAndCosts, ["mock:plain", "0.04", "mock:cheap", "0.000001"]);
  const widths = await page.locator(".usage .bar").evaluateAll((bars) => bars.map((bar) => parseFloat(bar.style.width).toFixed(4)));
  assert.deepEqual(widths, ["100.0000", "0.0025"]);

  const admin = await site.visit(t, "usage?by=owner&agent=cheap", { as: "root" });
  await reads(admin, namesAndCosts, ["spender", "0.000001"]);
  await admin.getByLabel("Group by").getByLabel("Tenant").check();
  await reads(admin, namesAndCosts, ["No tenant", "0.000001"]);
  await admin.getByRole("searchbox", { name: "Person" }).fill("spender");
  await reads(admin, ".quota label", ["Model calls: 3 of 1,000"]);

  const approver = await site.visit(t, "", { as: "reviewer" });
  await reads(approver, ".pages a", ["Approvals", "Agents"]);
});

test("a gate that matches none of the MCP servers' tools is pointed out", async (t) => {
  const page = await site.visit(t, "agents/reader", { as: "author" });
  await press(page, "List their tools");
  await sees(page, "docs_find");
  assert.equal(await page.getByText("match no tool").count(), 0);

  await page.route("**/mcp_tools", (route) => route.fulfill({ json: { tools: [{ name: "docs_remove" }], hidden_tools: [], needs_sign_in: [] } }));
  await page.reload();
  await press(page, "List their tools");
  await sees(page, "These gates match no tool that is listed: docs_delete.");
});

test("an agent's page has its searchable tools, gates and limits, and follows the server", async (t) => {
  const page = await site.visit(t, "agents/reader", { as: "author" });
  await sees(page, "No rules. Its files are read-only.");
  await reads(page, "summary:has(.badge) :is(.call-name, .badge)", ["rare", "By search", "Asks first", "docs_delete", "Asks first"]);
  for (const fact of ["docs", "/skills/", "/AGENTS.md"]) await sees(page, fact);
  await page.getByText("Model calls: 5").waitFor();
  await press(page, "List their tools");
  await reads(page, ".mcp-tools summary :is(.call-name, .badge)", ["docs_delete", "Asks first", "docs_find", "By search"]);

  await page.route("**/agents", async (route) => route.fulfill({ json: (await api("/agents")).filter(({ name }) => name === "basic") }));
  await open(page, "runs");
  await open(page, "agents");
  await reads(page, ".master .row-title", ["basic"]);
});
