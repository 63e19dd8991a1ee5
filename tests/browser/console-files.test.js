// The tree of a thread's files.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileNamed, keysFor, PNG, press, reads, rests, say, sees, upload, useConsole } from "./console-support.js";
import { gate } from "./support.js";

const site = useConsole({
  auth: keysFor({ ann: "user", reviewer: "approver" }),
  agents: {
    basic: { model: "mock:plain", tools: ["record"], interrupt_on: { record: true } },
    boxed: { model: "mock:plain", backend: { type: "sandbox", routes: { "/memories/": { type: "store", namespace: ["memories"] } } } },
    hidden: { model: "mock:plain", backend: { type: "filesystem", root_dir: ".", read_only: true } },
  },
}, { PATH: process.env.PATH });

const script = (...parts) => site.model.script(...parts);
const NAMES = ".files :is(.folder-name, .file-name)";
const open = (page, path) => page.getByTitle(path, { exact: true }).click();
const visit = async (t, agent, files) => site.visit(t, `threads/${await site.ask(agent, "hi", { as: "ann", files })}`, { as: "ann" });

test("no file's bytes are fetched until it is opened, and no name is cut off", async (t) => {
  const name = "the-quarterly-report-for-the-northern-region-final-version-two.txt";
  const thread = await site.ask("basic", "hi", { as: "ann", files: { [`/out/${name}`]: "CONTENTS", "/z.txt": "" } });
  const page = await site.visit(t, "agents", { as: "ann" });
  const bodies = [];
  page.on("response", (response) => response.url().includes("stream") || bodies.push(response.text().catch(() => "")));
  await page.goto(`${site.server.url}/#/threads/${thread}`);
  await open(page, "/out");
  await reads(page, NAMES, ["out", name, "z.txt"]);
  await say(page, script("more", [{ name: "write_file", args: { file_path: "/out/new.txt", content: "x" } }], ["done"]));
  await reads(page, NAMES, ["out", "new.txt", name, "z.txt"]);
  await rests(page);
  assert.ok(!(await Promise.all(bodies)).join().includes("CONTENTS"));
  assert.ok(await page.getByText(name).evaluate((label) => label.scrollWidth <= label.clientWidth));
  await open(page, `/out/${name}`);
  await reads(page, "dialog pre", ["CONTENTS"]);
});

test("text, Markdown and images are previewed as people save them, and a large file only in part", async (t) => {
  const page = await visit(t, "basic");
  await upload(
    page,
    fileNamed("a b#?%2F.txt", Buffer.from("\ufeffhéllo", "utf16le")),
    fileNamed("empty.txt", ""),
    fileNamed("long.log", "é".repeat(200_000)),
    fileNamed("notes.md", "# Heading"),
    fileNamed("dot.png", PNG),
    fileNamed("raw.bin", [0, 1, 2]),
  );
  for (const [path, selector, text] of [
    ["/a b#?%2F.txt", "pre", "héllo"],
    ["/empty.txt", ".code-head", "0 B"],
    ["/long.log", ".hint", "These are the first 250.0 kB of 400.0 kB."],
    ["/notes.md", ".markdown > *", "Heading"],
    ["/raw.bin", ".empty h2", "No preview"],
  ]) {
    await open(page, path);
    await reads(page, `dialog ${selector}`, [text]);
    await press(page, "Close");
  }
  await open(page, "/dot.png");
  assert.equal(await page.locator("dialog img").evaluate((image) => image.decode().then(() => image.naturalWidth)), 1);
});

test("an upload replaces a file only when told to, and a file is deleted", async (t) => {
  const page = await visit(t, "basic", { "/plan.txt": "the agent's" });
  const shows = async (text) => {
    await open(page, "/plan.txt");
    await reads(page, "dialog pre", [text]);
  };
  await upload(page, fileNamed("plan.txt", "mine"), fileNamed("other.txt", "x"));
  await reads(page, "dialog li", ["/plan.txt"]);
  await press(page, "Cancel");
  await shows("the agent's");
  await press(page, "Close");
  await upload(page, fileNamed("plan.txt", "mine"));
  await press(page, "Replace");
  await shows("mine");
  await press(page, "Delete the file");
  await press(page, "Delete");
  await reads(page, NAMES, ["other.txt"]);
});

test("a sandbox's files and a store's are in one tree, which follows commands", async (t) => {
  const [page, held] = [await visit(t, "boxed"), gate()];
  await page.locator(".files input[type=file]").setInputFiles(fileNamed("me.md", "tea"));
  await reads(page, NAMES, ["memories", "me.md"]);
  await say(page, script("make", [{ name: "execute", args: { command: "echo built > out.txt" } }], [held, "made"]));
  await reads(page, NAMES, ["memories", "me.md", "out.txt"]);
  assert.ok(await page.getByRole("button", { name: "Files can be changed when the run has stopped" }).first().isDisabled());
  held.open();
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download /memories")]);
  assert.deepEqual([download.suggestedFilename(), readFileSync(await download.path()).includes("tea")], ["memories.tar", true]);
});

test("a backend that clients cannot reach says why, and an approver reads the state's files", async (t) => {
  const page = await visit(t, "hidden");
  await page.locator(".workspace").getByText("expose").waitFor();

  const thread = await site.ask("basic", script("go", [{ name: "record", args: {} }]), { as: "ann", files: { "/run.sh": "rm x" } });
  const approver = await site.visit(t, `threads/${thread}`, { as: "reviewer" });
  await press(approver, "Show them");
  await approver.locator("summary", { hasText: "/run.sh" }).click();
  await sees(approver, "rm x");
});
