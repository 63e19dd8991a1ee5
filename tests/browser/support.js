// A real server, a mock model whose replies can be held, and Chromium.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { chromium } from "playwright-core";

/** Serves a handler on a free loopback port. */
export async function serve(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  const stop = () => server.close().closeAllConnections();
  return { url: `http://127.0.0.1:${server.address().port}`, stop };
}

/** Something that a reply waits for, as one of its parts, until the test opens it. */
export function gate() {
  let open;
  return Object.assign(new Promise((resolved) => (open = resolved)), { open: () => open() });
}

/**
 * A provider that speaks Chat Completions, and a tool at `/record`.
 *
 * `script(prompt, ...replies)` sets the replies that follow a user message. A reply is a list of parts: a piece of
 * text, `{ reasoning }`, a call `{ name, args }`, a gate, or a function to call. An `Error` in place of a reply is a refusal,
 * with its `status` and `headers` if it has them.
 * Anything else is answered "ok".
 */
export async function startModel() {
  const [scripts, recorded, requests] = [new Map(), [], []];
  let calls = 0;
  const server = await serve(async (request, response) => {
    const body = await json(request);
    if (request.url === "/record") {
      recorded.push(body);
      return response.end("recorded");
    }
    requests.push(body);
    const asked = body.messages.findLastIndex((message) => message.role === "user");
    const step = body.messages.slice(asked).filter((message) => message.role === "assistant").length;
    const { content } = body.messages[asked];
    const [prompt] = (content[0]?.text ?? content).split(/\s+Attached files:/);
    const reply = scripts.get(prompt)?.[step] ?? ["ok"];
    if (reply instanceof Error) return response.writeHead(reply.status ?? 400, reply.headers).end(JSON.stringify({ error: { message: reply.message } }));
    const send = (choice, usage) => response.write(`data: ${JSON.stringify({ choices: [choice], usage })}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const part of reply) {
      if (part instanceof Promise) {
        await part;
      } else if (typeof part === "function") {
        part();
      } else if (part.reasoning) {
        send({ delta: { reasoning_content: part.reasoning } });
      } else if (typeof part === "string") {
        send({ delta: { content: part } });
      } else {
        const call = { name: part.name, arguments: typeof part.args === "string" ? part.args : JSON.stringify(part.args) };
        send({ delta: { tool_calls: [{ id: `call_${++calls}`, index: calls, function: call }] } });
      }
    }
    send({ delta: {}, finish_reason: "stop" }, { prompt_tokens: 1000, completion_tokens: 100 });
    response.end("data: [DONE]\n\n");
  });
  return { ...server, recorded, requests, script: (prompt, ...replies) => (scripts.set(prompt, replies), prompt) };
}

/**
 * Starts `HARNESSD_BIN` on a database of its own, with the provider `mock` and the tool `record` beside this config.
 * Without one, it serves its built-in agents.
 */
export async function startServer(model, config, env = {}) {
  const folder = mkdtempSync(join(tmpdir(), "harnessd-"));
  const shared = {
    providers: { mock: { api: "openai-chat", base_url: model.url, api_key: "test" } },
    tools: { record: { description: "Record.", parameters: { type: "object" }, http: { url: `${model.url}/record` } } },
  };
  if (config) writeFileSync(join(folder, "harnessd.yaml"), JSON.stringify({ ...shared, ...config, tools: { ...shared.tools, ...config.tools } }));
  const binary = resolve(process.env.HARNESSD_BIN ?? "../../target/debug/harnessd");
  const options = { cwd: folder, env: { HARNESSD_LOG: "warn", ...env }, stdio: ["ignore", "pipe", "inherit"] };
  const server = spawn(binary, ["serve", ...(config ? ["--config", "harnessd.yaml"] : []), "--listen", "127.0.0.1:0"], options);
  const exited = once(server, "exit");
  const failed = exited.then(() => Promise.reject(new Error("the server did not start")));
  const [greeting] = await Promise.race([once(createInterface(server.stdout), "line"), failed]);
  const stop = async () => {
    server.kill("SIGKILL");
    await exited;
    rmSync(folder, { recursive: true });
  };
  return { url: greeting.split(" ").at(-1), folder, stop };
}

/** Starts `CHROMIUM`, or the `chromium` on `PATH`. */
export function startBrowser() {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? onPath.find(existsSync), args: ["--disable-quic"] });
}
