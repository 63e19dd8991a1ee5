// The console on the example workflow, with its subagents scripted.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { converses, press, reads, rests, say, sees, useConsole } from "./console-support.js";
import { gate } from "./support.js";

const file = fileURLToPath(new URL("../../config/templates/research/report.js", import.meta.url));
const answer = (when, args) => ({ when, tool_calls: [{ name: "structured_response", args }] });
const subagent = (name, ...steps) => ({ name, description: name, model: { name: "scripted:demo", steps } });

const folder = mkdtempSync(join(tmpdir(), "workflow-"));
after(() => rmSync(folder, { recursive: true }));
const asking = join(folder, "asking.js");
writeFileSync(
  asking,
  `export default async ({ text }) => {
    await task({ subagentType: "worker", description: text });
    return text === "ask" ? "Got " + (await tools.ask_user({ question: "Which?", options: ["blue"] })) : "Did " + text;
  }`,
);

const site = useConsole({
  agents: {
    asking: { program: { file: asking }, tools: ["ask_user"], subagents: [{ name: "worker", description: "Works.", model: "mock:plain" }] },
    report: {
      program: { file },
      subagents: [
        subagent("planner", answer("be asked", { question: null }), answer("Split this", { topics: ["tides"] })),
        subagent("researcher", { text: "Twice a day." }),
        subagent("writer", { text: "The report." }),
      ],
    },
  },
});

test("a workflow answers in the chat, and its run and its page show the program", async (t) => {
  const page = await site.visit(t, "new/report");
  await say(page, "Tides");
  await converses(page, "Tides", "The report.");
  await rests(page);
  await page.reload();
  await page.locator(".transcript > .lane").evaluate((lane) => (lane.open = true));
  await reads(page, ".lane .lane > summary .call-name", ["planner", "planner", "researcher", "writer"]);
  await page.locator(".lane .call", { hasText: "write_file" }).getByText("Done").waitFor();
  assert.equal(await page.getByRole("button", { name: "Regenerate" }).count(), 0);

  await page.goto(page.url().replace("/threads/", "/runs/"));
  const work = (name) => [`Subagent ${name}`, "Model scripted:demo"];
  const planning = [...work("planner"), "Tool structured_response"];
  const spans = ["Program report", ...planning, ...planning, ...work("researcher"), ...work("writer"), "Tool write_file"];
  await reads(page, ".span-name", spans);

  await page.goto(`${site.server.url}/#/agents/report`);
  const agent = await site.api("/agents/report");
  await reads(page, ".code pre", [agent.program.trim()]);
  const drawn = [await page.locator(".node").count(), await page.locator(".edge").count()];
  assert.deepEqual(drawn, [agent.graph.nodes.length, agent.graph.edges.length]);
});

test("a message for a busy workflow is queued, and an answer to one starts no lane", async (t) => {
  const [page, held] = [await site.visit(t, "new/asking"), gate()];
  await say(page, site.model.script("slow", ["working", held]));
  await sees(page, "working");
  await say(page, "ask");
  await page.getByText("Queued. It waits for its turn. It starts the workflow afresh").waitFor();
  held.open();
  await press(page, "blue");
  await converses(page, "slow", "Did slow", "ask", "Which?", "blue", "Got blue");
  await reads(page, ".transcript > .lane > summary .call-name", ["workflow", "workflow"]);
});
