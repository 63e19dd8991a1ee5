// What the chat shows while it has no reply yet.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { converses, press, reads, rests, say, sees, useConsole } from "./console-support.js";
import { serve } from "./support.js";

let callbackUrl;
const jobs = await serve((request, response) => ((callbackUrl = request.headers["x-callback"]), response.end()));
after(() => jobs.stop());

const site = useConsole({
  public_url: "https://agents.example.com",
  tools: { export: { description: "Export.", http: { url: jobs.url, headers: { "x-callback": "{callback_url}" } }, callback: { timeout: 7200 } } },
  agents: {
    basic: { model: "mock:plain", tools: ["export"] },
    boxed: { model: "mock:plain", backend: { type: "sandbox" } },
    coder: { model: "mock:plain", tools: ["record"], interrupt_on: { record: true }, middleware: [{ interpreter: { tools: ["record", "ls"] } }] },
  },
}, { PATH: process.env.PATH });

const script = (...parts) => site.model.script(...parts);

async function begin(t, agent, prompt) {
  const page = await site.visit(t, `new/${agent}`);
  await say(page, prompt);
  return page;
}

test("a rate limit is named, with the time to the next try, in a subagent too", async (t) => {
  const limited = Object.assign(new Error("slow down"), { status: 429, headers: { "retry-after": "50" } });
  const page = await begin(t, "basic", script("limited", limited));
  const notice = /^Asking the model again in \d+ sThe provider mock answered 429: slow down/;
  await page.locator(".transcript > .notice", { hasText: notice }).waitFor();
  await page.reload();
  await page.locator(".transcript > .notice", { hasText: notice }).waitFor();
  await press(page, "Stop");
  await rests(page);
  assert.equal(await page.getByText("Asking the model again").count(), 0);

  await say(page, script("delegate", [{ name: "task", args: { subagent_type: "general-purpose", description: "limited" } }]));
  await page.locator(".lane .notice", { hasText: notice }).waitFor();
  await press(page, "Stop");
});

test("a command's output shows as it comes, and through a reload, and one that was cut off may have run", async (t) => {
  const command = String.raw`printf '\033[32mcompiling\033[0m\n<b>'; sleep 100`;
  const page = await begin(t, "boxed", script("build", [{ name: "execute", args: { command } }]));
  await reads(page, ".output", ["compiling\n<b>"]);
  await page.reload();
  await reads(page, ".output", ["compiling\n<b>"]);
  await press(page, "Stop");
  await press(page, "Continue");
  await reads(page, ".call-status", ["May have run"]);
});

test("a program shows its code and each of its calls, and one of those waits for approval", async (t) => {
  const code = 'await tools.ls({ path: "/" }); await tools.record({ key: "inner" })';
  const page = await begin(t, "coder", script("loop", [{ name: "eval", args: { code } }], ["looped"]));
  const calls = ".lane .call :is(.call-name, .call-status)";
  await reads(page, calls, ["ls", "Done", "record", "Waiting"]);
  await reads(page, ".lane > .fold-body > .code pre", [code]);
  await page.reload();
  await reads(page, calls, ["ls", "Done", "record", "Waiting"]);
  await press(page, "Approve");
  await converses(page, "loop", "looped");
  await reads(page, calls, ["ls", "Done", "record", "Done"]);
});

test("a callback says until when it is awaited, and is not called done when the chat goes on", async (t) => {
  const page = await begin(t, "basic", script("export it", [{ name: "export", args: {} }]));
  await page.getByText(/^The result of export is still to come\. It is given up on at .+, in 1 h 59 min\.$/).waitFor();
  await say(page, "meanwhile");
  await converses(page, "export it", "meanwhile", "ok");
  await reads(page, ".call-status", ["Result in a later notice"]);
  await press(page, "Regenerate");
  await page.getByRole("dialog").getByText("its result is lost").waitFor();
  await press(page, "Cancel");
  await fetch(site.server.url + new URL(callbackUrl).pathname, { method: "POST", body: "orders.csv" });
  await sees(page, "Automatic notice: the result of export");
  await page.getByText("is still to come").waitFor({ state: "detached" });
});
