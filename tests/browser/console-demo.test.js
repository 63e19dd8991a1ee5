// A newcomer's first minute, with no config and no key.

import { test } from "node:test";
import { press, reads, sees, useConsole } from "./console-support.js";

const site = useConsole(null);

test("the demo is chosen, and its tour shows a plan, a subagent, a question, an approval and a program", async (t) => {
  const page = await site.visit(t, "");
  await press(page, "Take the tour");
  await sees(page.locator(".lane"), "A connection URL");
  await press(page, "Postgres");
  await page.getByText("You chose Postgres.").waitFor();
  await press(page, "Approve");
  await sees(page, "ANTHROPIC_API_KEY=... harnessd serve");
  await reads(page, ".lane .call:not(.lane) :is(.call-name, .call-status)", ["ls", "Done", "read_file", "Done"]);
  await reads(page, ".todos .completed, .file-name", [
    "Done: Compare the two databases",
    "Done: Draft a config",
    "harnessd.yaml",
  ]);
});
