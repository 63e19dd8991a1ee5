// The console on the example workflow, with its subagents scripted.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { converses, reads, rests, say, useConsole } from "./console-support.js";

const file = fileURLToPath(new URL("../../config/examples/report/report.js", import.meta.url));
const answer = (when, args) => ({ when, tool_calls: [{ name: "structured_response", args }] });
const subagent = (name, ...steps) => ({ name, description: name, model: { name: "scripted:demo", steps } });

const site = useConsole({
  agents: {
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
