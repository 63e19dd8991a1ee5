// The page that a browser comes back to from a connection's authorization server.

import { useEffect } from "preact/hooks";
import { resolveWait } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { Button } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Loading, Problem } from "../ui/states.js";
import { link } from "./router.js";

export const isConnecting = () => location.pathname.endsWith("/signed-in");

/** It goes under the credential of whoever uses the console, so a link that was passed on connects nothing. */
async function finish() {
  const query = new URLSearchParams(location.search);
  const [code, state] = [query.get("code"), query.get("state")];
  if (!state) throw new Error("This address is not that of a sign-in.");
  const outcome = code
    ? { result: { code, state, iss: query.get("iss") } }
    : { error: query.get("error") ?? "no code came back" };
  const wait = await resolveWait(state, outcome).catch((error) => {
    throw hasStatus(error, 404) ? new Error("The link was made for someone else, or its thread is gone.") : error;
  });
  location.replace(`./${link("threads", wait.thread_id)}`);
}

export function Connecting() {
  const { error, run } = useAction();
  useEffect(() => void run(finish), []);
  return html`<main class="gate">
    ${
      error
        ? html`<${Problem} title="Nothing was connected" error=${error} /><${Button} href="./">Open the console<//>`
        : html`<${Loading} />`
    }
  </main>`;
}
