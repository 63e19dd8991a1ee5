// AG-UI's client, its adapter for LangGraph, OpenAI's SDK and MCP's, unchanged, against a real server.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { after, before, describe, test } from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { LangGraphAgent } from "@ag-ui/langgraph";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client as McpClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import Provider from "oidc-provider";
import OpenAI from "openai";
import { consent } from "./oauth-services.js";
import { gate, serve, startModel, startServer } from "./support.js";

const AGENTS = {
  agents: {
    basic: { model: "mock:plain", tools: ["record"], client_tools: true, middleware: ["todo_list"] },
    guarded: { model: "mock:plain", tools: ["record"], interrupt_on: { record: true } },
  },
};
const LOCATE = { name: "locate", description: "Where the user is.", parameters: { type: "object" } };
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

let model, server, proxy;

/** Passes connections on to the server whose URL `target` gives, until they are cut. */
async function startProxy(target) {
  const sockets = new Set();
  const listener = createServer((client) => {
    const upstream = connect(new URL(target()).port, "127.0.0.1");
    for (const [from, to] of [[client, upstream], [upstream, client]]) {
      sockets.add(from);
      from.on("error", () => {}).on("close", () => to.destroy()).pipe(to);
    }
  }).listen(0, "127.0.0.1");
  await once(listener, "listening");
  const cut = () => sockets.forEach((socket) => socket.destroy());
  return { url: `http://127.0.0.1:${listener.address().port}`, cut, stop: () => (cut(), listener.close()) };
}

before(async () => {
  model = await startModel();
  server = await startServer(model, AGENTS);
  proxy = await startProxy(() => server.url);
});

after(() => Promise.all([proxy?.stop(), server?.stop(), model?.stop()]));

const record = (key) => ({ name: "record", args: { key } });
const timesRecorded = (key) => model.recorded.filter((args) => args.key === key).length;
const script = (...replies) => model.script(randomUUID(), ...replies);

async function api(path, body) {
  const response = await fetch(server.url + path, { method: body ? "POST" : "GET", body: JSON.stringify(body) });
  assert.ok(response.ok, path);
  return response.json();
}

async function approve(id) {
  const decided = await api(`/approvals/${id}/resume`, { decisions: [{ type: "approve" }] });
  await api(`/threads/${decided.thread_id}/runs/${decided.resumed_run_id}/join`);
}

const say = (agent, content) => (agent.addMessage({ id: randomUUID(), role: "user", content }), agent);
/** The conversation after its first message. */
const shown = (agent) => agent.messages.slice(1).map((it) => `${it.role}: ${it.content || it.toolCalls?.map((call) => call.function.name)}`);

async function eventsOf(agent, parameters) {
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  return events;
}

describe("@ag-ui/client", () => {
  const agentFor = (name, threadId = `a thread / ${randomUUID()}`) => new HttpAgent({ url: `${proxy.url}/agui/${name}`, threadId });

  test("gets reasoning, text, calls with their results and state, and doubles nothing", async () => {
    const todos = [{ content: "Pay", status: "pending" }];
    const steps = [[{ reasoning: "Hm." }, "One ", "moment.", record("a1"), { name: "write_todos", args: { todos } }], ["Done."]];
    const agent = say(agentFor("basic"), script(...steps));
    const events = await eventsOf(agent);
    assert.deepEqual(events.filter((it) => it.type === "TEXT_MESSAGE_CONTENT").map((it) => it.delta).join(""), "One moment.Done.");
    assert.equal(events.filter((it) => it.type === "TOOL_CALL_RESULT").length, 2);
    assert.deepEqual(events.at(-1).usage, [{ inputTokens: 2000, outputTokens: 200, totalTokens: 2200 }]);
    assert.deepEqual(agent.state, { todos });

    await say(agent, "Thanks").runAgent();
    const roles = ["user", "reasoning", "assistant", "tool", "tool", "assistant", "user", "assistant"];
    assert.deepEqual(agent.messages.map((it) => it.role), roles);
    const reloaded = agentFor("basic", agent.threadId);
    await reloaded.runAgent();
    const ids = (it) => it.messages.filter(({ role }) => role !== "reasoning").map(({ id }) => id).sort();
    assert.deepEqual([ids(reloaded), reloaded.state, timesRecorded("a1")], [ids(agent), { todos }, 1]);
  });

  test("sends an image, and gets it back with the conversation", async () => {
    const content = [{ type: "text", text: "Look" }, { type: "image", source: { type: "data", value: PIXEL, mimeType: "image/png" } }];
    const agent = say(agentFor("basic"), content);
    await agent.runAgent();
    assert.equal(model.requests.at(-1).messages.at(-1).content[1].image_url.url, `data:image/png;base64,${PIXEL}`);
    const reloaded = agentFor("basic", agent.threadId);
    await reloaded.runAgent();
    assert.deepEqual(reloaded.messages[0].content, content);
  });

  test("runs a tool of its own", async () => {
    const agent = say(agentFor("basic"), script([record("a2")], [{ name: "locate", args: {} }], ["Found."]));
    const { outcome } = (await eventsOf(agent, { tools: [LOCATE] })).at(-1);
    assert.deepEqual(outcome, { type: "success", pendingToolCallIds: [agent.messages.at(-1).toolCalls[0].id] });

    agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: outcome.pendingToolCallIds[0], content: "Oslo" });
    await agent.runAgent({ tools: [LOCATE] });
    assert.equal(model.requests.at(-1).messages.at(-1).content, "Oslo");
    assert.deepEqual(shown(agent), ["assistant: record", "tool: recorded", "assistant: locate", "tool: Oslo", "assistant: Found."]);
    assert.equal(timesRecorded("a2"), 1);
  });

  for (const who of ["itself", "someone else"]) {
    test(`resumes an approval that ${who} decides`, async () => {
      const agent = say(agentFor("guarded"), script([record(who)], ["Done."]));
      await agent.runAgent();
      const [{ id, reason, toolCallId }] = agent.pendingInterrupts;
      assert.deepEqual([reason, toolCallId, timesRecorded(who)], ["tool_call", agent.messages.at(-1).toolCalls[0].id, 0]);

      if (who !== "itself") await approve(id);
      await agent.runAgent({ resume: [{ interruptId: id, status: "resolved", payload: { approved: true } }] });
      assert.deepEqual(shown(agent), ["assistant: record", "tool: recorded", "assistant: Done."]);
      assert.deepEqual([agent.pendingInterrupts, timesRecorded(who)], [[], 1]);
    });
  }

  test("is told of a failure, and goes on from it", async () => {
    const prompt = script([record("a3")], new Error("no such luck"));
    const agent = say(agentFor("basic"), prompt);
    const last = (await eventsOf(agent)).at(-1);
    assert.equal(last.type, "RUN_ERROR");
    assert.match(last.message, /no such luck/);

    model.script(prompt, [record("a3")], ["Done."]);
    await agent.runAgent();
    assert.deepEqual([shown(agent).at(-1), timesRecorded("a3")], ["assistant: Done.", 1]);
  });

  for (const next of ["asks again", "says more"]) {
    test(`loses its connection in a reply, and ${next}`, async (t) => {
      t.mock.method(console, "error", () => {});
      const rest = gate();
      const agent = say(agentFor("basic"), script([record(next)], [{ reasoning: "Hm." }, "Half ", rest, "and half."]));
      await assert.rejects(agent.runAgent({}, { onTextMessageContentEvent: () => void proxy.cut() }));

      if (next === "says more") say(agent, "More");
      await agent.runAgent({}, { onRunStartedEvent: () => void rest.open() });
      const expected = ["assistant: record", "tool: recorded", "assistant: Half and half.", ...(next === "says more" ? ["user: More", "assistant: ok"] : [])];
      assert.deepEqual(shown(agent).filter((it) => !it.startsWith("reasoning")), expected);
      assert.deepEqual([shown(agent).filter((it) => it.startsWith("reasoning")), timesRecorded(next)], [["reasoning: Hm."], 1]);
    });
  }
});

describe("@ag-ui/langgraph", () => {
  const agentFor = (graphId) => new LangGraphAgent({ deploymentUrl: server.url, graphId, threadId: randomUUID(), langsmithApiKey: "none", emitInterruptOutcome: true });
  const fieldOf = (events, type, field) => events.filter((it) => it.type === type).map((it) => it[field]);

  test("gets each token once, and each call with its result", async () => {
    const agent = say(agentFor("basic"), script([{ reasoning: "Hm." }, "One ", "moment.", record("l1"), record("l2")], ["Done."]));
    const events = await eventsOf(agent);
    assert.equal(fieldOf(events, "TEXT_MESSAGE_CONTENT", "delta").join(""), "One moment.Done.");
    assert.equal(fieldOf(events, "REASONING_MESSAGE_CONTENT", "delta").join(""), "Hm.");
    assert.deepEqual(fieldOf(events, "TOOL_CALL_RESULT", "toolCallId").sort(), fieldOf(events, "TOOL_CALL_START", "toolCallId").sort());
    assert.deepEqual(fieldOf(events, "TOOL_CALL_RESULT", "content"), ["recorded", "recorded"]);
    assert.equal(events.at(-1).usage[0].outputTokens, 200);
  });

  test("gets the result of a call that it has approved", async () => {
    const agent = say(agentFor("guarded"), script([record("l3")], ["Done."]));
    await agent.runAgent();
    const resume = [{ interruptId: agent.pendingInterrupts[0].id, status: "resolved", payload: { decisions: [{ type: "approve" }] } }];
    assert.deepEqual(fieldOf(await eventsOf(agent, { resume }), "TOOL_CALL_RESULT", "content"), ["recorded"]);
    assert.deepEqual(shown(agent), ["assistant: record", "tool: recorded", "assistant: Done."]);
  });
});

describe("openai", () => {
  const client = () => new OpenAI({ baseURL: `${proxy.url}/v1`, apiKey: "unused" });
  const asking = (agent, content) => ({ model: agent, messages: [{ role: "user", content }] });

  for (const stream of [false, true]) {
    const complete = (request) => (stream ? client().chat.completions.stream(request).finalChatCompletion() : client().chat.completions.create(request));
    const how = stream ? "streamed" : "whole";

    test(`runs its own tool between the agent's, ${how}`, async () => {
      const prompt = script([record(`o1 ${how}`)], [{ name: "locate", args: { precise: true } }], ["Found."]);
      const tools = [{ type: "function", function: { ...LOCATE, parse: JSON.parse, function: ({ precise }) => `Oslo ${precise}` } }];
      const runner = client().chat.completions.runTools({ ...asking("basic", prompt), tools, stream });
      assert.equal(await runner.finalContent(), "Found.");
      assert.deepEqual([model.requests.at(-1).messages.at(-1).content, timesRecorded(`o1 ${how}`)], ["Oslo true", 1]);
    });

    test(`is told of an approval, and goes on after it, ${how}`, async () => {
      const request = asking("guarded", script([record(`o2 ${how}`)], ["Done."]));
      const { message } = (await complete(request)).choices[0];
      await approve(message.content.match(/waits for approval.*\(wait (\w+)\)$/s)[1]);
      request.messages.push(message, { role: "user", content: "Well?" });
      await complete(request);
      assert.deepEqual(model.requests.at(-1).messages.slice(-3).map((it) => it.content), ["recorded", "Done.", "Well?"]);
    });

    test(`is told of a failure, and does not ask again, ${how}`, async () => {
      const failing = complete(asking("basic", script([record(`o3 ${how}`)], new Error("no such luck"))));
      await assert.rejects(failing, (error) => error instanceof OpenAI.APIError && /no such luck/.test(error.message));
      assert.equal(timesRecorded(`o3 ${how}`), 1);
    });
  }

  test("repeats nothing when it asks again after a dropped connection", async () => {
    const rest = gate();
    const cut = () => (proxy.cut(), rest.open());
    const completion = await client().chat.completions.create(asking("basic", script([record("o4")], [cut, rest, "Done."])));
    assert.deepEqual([completion.choices[0].message.content, timesRecorded("o4")], ["Done.", 1]);
  });
});

test("MCP's client finds the issuer, signs its user in and calls an agent", async (t) => {
  const issuer = await serve((request, response) => oidc.callback()(request, response));
  const getResourceServerInfo = (_, audience) => ({ scope: "agents", audience, accessTokenFormat: "jwt" });
  const features = { registration: { enabled: true }, resourceIndicators: { getResourceServerInfo } };
  const oidc = new Provider(issuer.url, { scopes: ["openid", "agents"], cookies: { keys: ["for tests"] }, features });
  const front = await startProxy(() => guarded.url);
  const jwt = { issuer: issuer.url, audience: ["harnessd", `${front.url}/mcp`], scopes: ["agents"] };
  const guarded = await startServer(model, { ...AGENTS, public_url: front.url, auth: { jwt } });
  t.after(() => Promise.all([front.stop(), issuer.stop(), guarded.stop()]));

  const [redirectUrl, kept] = [`${issuer.url}/back`, {}];
  const authProvider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    redirectToAuthorization: async (link) => (kept.code = (await consent(link.href, "ann", redirectUrl)).code),
  };
  for (const name of ["ClientInformation", "Tokens", "CodeVerifier"]) {
    authProvider[`save${name}`] = (value) => (kept[name] = value);
    authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
  }
  const transport = () => new StreamableHTTPClientTransport(new URL(`${front.url}/mcp`), { authProvider });
  const [client, first] = [new McpClient({ name: "test", version: "1" }), transport()];
  await assert.rejects(client.connect(first), UnauthorizedError);
  await first.finishAuth(kept.code);
  await client.connect(transport());
  assert.equal((await client.callTool({ name: "basic", arguments: { message: "Hi" } })).content[0].text, "ok");
  await client.close();
});
