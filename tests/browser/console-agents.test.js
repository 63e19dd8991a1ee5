// The console on a server that keeps its agents' prompts and rules for admins.

import { test } from "node:test";
import { converses, keysFor, reads, say, sees, useConsole } from "./console-support.js";

const HIDDEN = "This server shows prompts and rules to admins only.";

const site = useConsole({
  auth: { ...keysFor({ author: "user", root: "admin" }), agent_details: "admins" },
  agents: { quiet: { model: "mock:plain", system_prompt: "Internal wording.", tools: ["record"] } },
});

test("a user chats and is told what is hidden, and an admin reads the prompt", async (t) => {
  const page = await site.visit(t, "new/quiet", { as: "author" });
  await say(page, "hello");
  await converses(page, "hello", "ok");
  await page.goto(`${site.server.url}/#/agents`);
  await sees(page, HIDDEN);
  await sees(page, "record");
  await reads(page, "pre", []);

  const admins = await site.visit(t, "agents", { as: "root" });
  await admins.getByText("Internal wording.").waitFor();
});
