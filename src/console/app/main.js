import { render } from "preact";
import { credential } from "../api/credential.js";
import { Button } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { Loading, Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { Connecting, isConnecting } from "./connecting.js";
import { resumeSession, session, signOut } from "./session.js";
import { Shell } from "./shell.js";
import { SignIn, SignInAgain } from "./sign-in.js";
import { applyTheme } from "./theme.js";

function App() {
  const { phase, error } = useStore(session);
  if (phase === "signed-out") return html`<${SignIn} refusal=${error} />`;
  if (phase !== "starting") {
    return html`<div hidden=${phase === "expired"}><${isConnecting() ? Connecting : Shell} /></div>
      ${phase === "expired" && html`<${SignInAgain} />`}`;
  }
  return html`<main class="gate">
    ${
      error
        ? html`<${Problem}
              title="The console could not start"
              error=${error}
              retry=${resumeSession}
            />${credential.token() && html`<${Button} onClick=${signOut}>Sign out<//>`}`
        : html`<${Loading} />`
    }
  </main>`;
}

applyTheme();
resumeSession();
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
