import { useState } from "preact/hooks";
import { Button, onCheck, onInput, onSubmit } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Logo } from "../ui/icons.js";
import { Notice, Problem } from "../ui/states.js";
import { signIn } from "./session.js";

/** @param {{ expired: boolean }} props */
export function SignIn({ expired }) {
  const [secret, setSecret] = useState("");
  const [remember, setRemember] = useState(false);
  const { busy, error, run } = useAction();
  const submit = () => run(() => signIn(secret.trim(), remember ? localStorage : sessionStorage));
  return html`<main class="gate">
    <form class="card stack" onSubmit=${onSubmit(submit)}>
      <${Logo} />
      <div>
        <h1>Sign in to harnessd</h1>
        <p class="muted">Use the API key or access token that your administrator gave you.</p>
      </div>
      ${expired && !error && html`<${Notice} tone="warning">Your key or token is no longer accepted.<//>`}
      <label class="field">
        Key or token
        <input
          type="password"
          autocomplete="current-password"
          required
          autofocus
          value=${secret}
          onInput=${onInput(setSecret)}
        />
      </label>
      <label class="check">
        <input type="checkbox" checked=${remember} onChange=${onCheck(setRemember)} />
        Stay signed in on this device
      </label>
      <${Problem} error=${error} title="You could not be signed in" />
      <${Button} type="submit" look="primary large" busy=${busy}>Sign in<//>
    </form>
  </main>`;
}
