import { render } from "preact";
import { html } from "../ui/html.js";
import { Loading, Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { Connecting, isConnecting } from "./connecting.js";
import { resumeSession, session } from "./session.js";
import { Shell } from "./shell.js";
import { SignIn } from "./sign-in.js";
import { applyTheme } from "./theme.js";

function App() {
  const { phase, error } = useStore(session);
  if (phase === "ready") return html`<${isConnecting ? Connecting : Shell} />`;
  if (phase !== "starting") return html`<${SignIn} expired=${phase === "expired"} />`;
  return html`<main class="gate">
    ${
      error
        ? html`<${Problem} title="The console could not start" error=${error} retry=${resumeSession} />`
        : html`<${Loading} />`
    }
  </main>`;
}

applyTheme();
resumeSession();
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
