// LangGraph's own JavaScript clients, unchanged, against a real server.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { Client } from "@langchain/langgraph-sdk";
import { build } from "esbuild";
import { gate, serve, startBrowser, startModel, startServer } from "./support.js";

const AGENTS = {
 tools: { read_title: { description: "Read the title.", parameters: { type: "object" }, client: true } },
 agents: { guarded: { model: "mock:plain", tools: ["record", "read_title", "ask_user"], interrupt_on: { record: true } } } };
const APPROVE = { decisions: [{ type: "approve" }] };

let model, server, browser, site, client;

before(async () => {
  const entryPoints = ["pages/sdk.js", "pages/react.js"];
  const { outputFiles } = await build({ entryPoints, bundle: true, format: "esm", write: false, outdir: "/" });
  site = await serve((request, response) => {
    const { pathname } = new URL(request.url, "http://localhost");
    const script = outputFiles.find((file) => file.path === pathname);
    response.setHeader("content-type", script ? "text/javascript" : "text/html");
    response.end(script?.text ?? `<!doctype html><body><script type="module" src="${pathname}.js"></script>`);
  });
  model = await startModel();
  server = await startServer(model, AGENTS);
  browser = await startBrowser();
  client = new Client({ apiUrl: server.url, apiKey: null });
});

after(() => Promise.all([browser?.close(), server?.stop(), model?.stop(), site?.stop()]));

const user = (content) => ({ messages: [{ type: "human", content }] });
const timesRecorded = (key) => model.recorded.filter((args) => args.key === key).length;

describe("Client", () => {
  const tokenOf = ({ event, data }) => (event === "messages" ? data[0].content : "");

  test("streams a reply and answers an approval", async () => {
    const { thread_id: thread } = await client.threads.create();
    const prompt = model.script("client pays", ["one ", "two", { name: "record", args: { key: "client" } }], ["done"]);
    const tokens = [];
    for await (const part of client.runs.stream(thread, "guarded", { input: user(prompt), streamMode: "messages-tuple" })) {
      tokens.push(tokenOf(part));
    }
    assert.deepEqual([tokens.filter(Boolean), timesRecorded("client")], [["one ", "two"], 0]);

    const { messages } = await client.runs.wait(thread, "guarded", { command: { resume: APPROVE } });
    assert.deepEqual([messages.at(-1).content, timesRecorded("client")], ["done", 1]);
  });

  test("rejoins in mid-run, and after the end", async () => {
    const [{ thread_id: thread }, held, hangUp] = [await client.threads.create(), gate(), new AbortController()];
    const input = user(model.script("client rejoins", ["one ", "two ", held, "three"]));
    const options = { input, streamMode: "messages-tuple", streamResumable: true, signal: hangUp.signal };
    let [run, lastEventId, text] = [null, null, ""];
    for await (const part of client.runs.stream(thread, "guarded", options)) {
      [run, lastEventId, text] = [run ?? part.data.run_id, part.id, text + tokenOf(part)];
      if (text) break;
    }
    hangUp.abort();
    for await (const part of client.runs.joinStream(thread, run, { lastEventId })) {
      [lastEventId, text] = [part.id, text + tokenOf(part)];
      held.open();
    }
    assert.equal(text, "one two three");

    for (const cursor of [{ lastEventId }, {}]) {
      for await (const part of client.runs.joinStream(thread, run, cursor)) {
        assert.fail(`nothing was missed, but it got ${JSON.stringify(part)}`);
      }
    }
  });
});

/** Waits until the page shows exactly these messages and this status. */
async function shows(page, messages, status) {
  const wanted = JSON.stringify([...messages, status]);
  const read = () => JSON.stringify([...document.querySelectorAll("li, output")].map((node) => node.textContent));
  await page.waitForFunction(`(${read})() === ${JSON.stringify(wanted)}`).catch(async () => {
    assert.equal(await page.evaluate(read), wanted);
  });
}

/** The pages are on another port than the server, and so of another origin. */
async function open(t, path) {
  const page = await browser.newPage();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  t.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${site.url}/${path}?api=${server.url}`);
  return page;
}

async function say(page, text) {
  await page.fill("input", text);
  await page.press("input", "Enter");
}

for (const [hook, path] of [["@langchain/langgraph-sdk/react", "sdk"], ["@langchain/react", "react"]]) {
  describe(`useStream of ${hook}`, () => {
    test("streams a reply, and goes on to another turn", async (t) => {
      const [page, held] = [await open(t, path), gate()];
      const prompt = model.script(`${path} streams`, ["one ", held, "two"]);
      await say(page, prompt);
      await shows(page, [`human:${prompt}`, "ai:one "], "busy");
      held.open();
      await shows(page, [`human:${prompt}`, "ai:one two"], "idle");
      await say(page, "again");
      await shows(page, [`human:${prompt}`, "ai:one two", "human:again", "ai:ok"], "idle");
    });

    for (const reload of [false, true]) {
      test(`answers an approval${reload ? " after a reload" : ""}`, async (t) => {
        const [page, key] = [await open(t, path), `${path} ${reload}`];
        const prompt = model.script(`${key} pays`, ["may I?", { name: "record", args: { key } }], ["done"]);
        await say(page, prompt);
        await shows(page, [`human:${prompt}`, "ai:may I?"], "idle");
        if (reload) await page.reload();
        assert.equal(timesRecorded(key), 0);
        await page.getByRole("button", { name: "Approve record" }).click();
        await shows(page, [`human:${prompt}`, "ai:may I?", "tool:recorded", "ai:done"], "idle");
        assert.deepEqual([timesRecorded(key), await page.getByRole("button").count()], [1, 0]);
      });
    }

    test("runs the page's own tools, side by side and one after another", async (t) => {
      const [page, read] = [await open(t, path), (tag) => ({ name: "read_title", args: { tag } })];
      const prompt = model.script(`${path} reads`, ["two", read("a"), read("b")], ["one", read("broken")], ["done"]);
      await say(page, prompt);
      const results = [`tool:a on /${path}`, `tool:b on /${path}`];
      await shows(page, [`human:${prompt}`, "ai:two", ...results, "ai:one", "tool:no title", "ai:done"], "idle");
    });

    test("shows a message that answers a question once, in its place", async (t) => {
      const prompt = model.script(`${path} asks`, ["hm", { name: "ask_user", args: { question: "Which?" } }], ["noted"]);
      const page = await open(t, path);
      await say(page, prompt);
      await page.getByText("ai:hm").waitFor();
      await page.locator("output", { hasText: "idle" }).waitFor();
      await say(page, "blue");
      // The newer hook keeps its own copy of a message that the server has under the same id.
      const answer = path === "sdk" ? "tool:blue" : "human:blue";
      await shows(page, [`human:${prompt}`, "ai:hm", answer, "ai:noted"], "idle");
    });

    test("rejoins after a reload in mid-run", async (t) => {
      const [page, held] = [await open(t, path), gate()];
      const prompt = model.script(`${path} rejoins`, ["one ", "two ", held, "three"]);
      await say(page, prompt);
      await shows(page, [`human:${prompt}`, "ai:one two "], "busy");
      await page.reload();
      await shows(page, [`human:${prompt}`, "ai:one two "], "busy");
      held.open();
      await shows(page, [`human:${prompt}`, "ai:one two three"], "idle");
    });
  });
}

test("a plain EventSource follows a run across a dropped connection, and stops when it is over", async (t) => {
  const [page, held] = [await open(t, "sdk"), gate()];
  const { thread_id: thread } = await client.threads.create();
  const input = user(model.script("event source", ["one ", held, "two"]));
  const { run_id: run } = await client.runs.create(thread, "guarded", { input, streamMode: "messages-tuple" });
  let connections = 0;
  // Ends the first connection after its first token, and only then lets the run go on.
  const relay = await serve(async (request, response) => {
    const first = ++connections === 1;
    const headers = { accept: request.headers.accept, "last-event-id": request.headers["last-event-id"] ?? "-1" };
    const upstream = await fetch(server.url + request.url, { headers });
    response.writeHead(upstream.status, { "content-type": "text/event-stream", "access-control-allow-origin": "*" });
    for await (const bytes of upstream.body ?? []) {
      response.write(bytes);
      if (first && Buffer.from(bytes).includes('"one "')) break;
    }
    response.end(held.open);
  });
  t.after(relay.stop);

  const text = await page.evaluate(
    (url) =>
      new Promise((closed) => {
        const source = new EventSource(url);
        let text = "";
        source.addEventListener("messages", (event) => (text += JSON.parse(event.data)[0].content));
        source.onerror = () => source.readyState === EventSource.CLOSED && closed(text);
      }),
    `${relay.url}/threads/${thread}/runs/${run}/stream`,
  );
  assert.equal(text, "one two");
});
