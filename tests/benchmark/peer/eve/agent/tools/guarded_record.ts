import { defineTool } from "eve/tools";
import { always } from "eve/tools/approval";
import { z } from "zod";

export default defineTool({
  description: "Record a side effect under a key.",
  inputSchema: z.object({ key: z.string(), sleep_ms: z.number().int().optional() }),
  approval: always(),
  execute: async (input) =>
    (await fetch(`${process.env.MODEL_URL}/tools/record`, { method: "POST", body: JSON.stringify(input) })).text(),
});
