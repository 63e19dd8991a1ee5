// Takes the README's picture: the tour, as it waits for its approval. Run it with `node picture.js`.

import { attach, fileNamed, press, sees } from "./console-support.js";
import { startBrowser, startServer } from "./support.js";

const [server, browser] = await Promise.all([startServer({}, null), startBrowser()]);
try {
  const page = await browser.newPage({ viewport: { width: 1360, height: 1040 }, reducedMotion: "reduce" });
  await page.goto(server.url);
  await attach(page, fileNamed("requirements.md", "One server to start with.\n"));
  await press(page, "Take the tour");
  await press(page, "SQLite");
  await page.getByRole("button", { name: "Approve", exact: true }).waitFor();
  await sees(page.locator(".workspace"), "requirements.md");
  await page.getByLabel("Threads", { exact: true }).getByLabel("Waiting").waitFor();
  await page.mouse.move(0, 0);
  await page.screenshot({ path: new URL("../../docs/images/console.png", import.meta.url).pathname });
} finally {
  await Promise.all([browser.close(), server.stop()]);
}
