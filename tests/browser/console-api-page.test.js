// The API's page, on a server whose agent has a name of its own.

import assert from "node:assert/strict";
import { test } from "node:test";
import { press, useConsole } from "./console-support.js";

const site = useConsole({ agents: { basic: { model: "mock:plain", tools: ["record", "ask_user"], interrupt_on: { record: true } } } });

test("the page sends a run's example as it stands", async (t) => {
  const page = await site.visit(t, "");
  await page.goto(`${site.server.url}/docs`);
  const operation = page.locator("#operations-runs-wait_for_stateless_run");
  await operation.getByRole("button").first().click();
  await press(operation, "Try it out");
  const [response] = await Promise.all([page.waitForResponse("**/runs/wait"), press(operation, "Execute")]);
  assert.deepEqual((await response.json()).messages.map(({ content }) => content), ["Hello", "ok"]);
});

test("no example is refused for what it says", async () => {
  const { paths } = await site.api("/openapi.json");
  const waitFor = async (call) => {
    const thread = await site.ask("basic", site.model.script(call.name, [call]));
    return (await site.api(`/waits?thread_id=${thread}`))[0].wait_id;
  };
  const outcomes = {};
  for (const [template, operations] of Object.entries(paths)) {
    for (const [method, { requestBody }] of Object.entries(operations)) {
      const example = requestBody?.content["application/json"]?.example;
      if (!example) continue;
      const thread = await site.ask("basic", "hi");
      const ids = {
        thread_id: async () => thread,
        run_id: async () => (await site.api(`/threads/${thread}/runs`, { assistant_id: "basic", after_seconds: 3600 })).run_id,
        assistant_id: async () => (await site.api("/assistants", { graph_id: "basic" })).assistant_id,
        cron_id: async () => (await site.api("/runs/crons", { assistant_id: "basic", schedule: "0 0 1 1 *", input: {} })).cron_id,
        approval_id: () => waitFor({ name: "record", args: {} }),
        wait_id: () => waitFor({ name: "ask_user", args: { question: "?" } }),
      };
      let path = template;
      for (const [part, name] of template.matchAll(/\{(\w+)\}/g)) path = path.replace(part, await ids[name]());
      const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
      const response = await fetch(site.server.url + path, { method: method.toUpperCase(), headers, body: JSON.stringify(example) });
      const body = template.endsWith("/stream/events") ? await response.body.cancel() : await response.text();
      if (!response.ok || /"error":\{|"type":"error"|RUN_ERROR/.test(body)) outcomes[template] = response.status;
    }
  }
  // The first names a thread that there is not, and this server has no single sign-on.
  assert.deepEqual(outcomes, { "/runs/cancel": 404, "/sso/token": 404 });
});
