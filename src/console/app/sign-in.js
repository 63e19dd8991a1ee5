import { useState } from "preact/hooks";
import { Button, onCheck, onInput, onSubmit } from "../ui/controls.js";
import { Modal } from "../ui/dialog.js";
import { useAction, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Logo } from "../ui/icons.js";
import { Notice, Problem } from "../ui/states.js";
import { signInAtProvider, signInWithKey } from "./session.js";
import { hasSso } from "./sso.js";

/** @param {{ expired?: boolean, refusal?: Error }} props `refusal` is why the last credential did not do. */
export function SignIn({ expired, refusal }) {
  const [secret, setSecret] = useState("");
  const [remember, setRemember] = useState(false);
  const { busy, error = busy ? undefined : refusal, run } = useAction();
  const sso = useResource(hasSso, []).value;
  // After an expiry the form itself takes the focus, since the person may be in the middle of a sentence.
  return html`<main class="gate">
    <form
      class="card stack"
      tabindex="-1"
      autofocus=${expired}
      onSubmit=${onSubmit(() => run(() => signInWithKey(secret.trim(), remember)))}
    >
      <${Logo} />
      <h1>Sign in to harnessd</h1>
      ${
        expired &&
        !error &&
        html`<${Notice} tone="warning" title="Your key or token is no longer accepted."
          >What you have typed is kept for when you have signed in again.<//
        >`
      }
      ${
        sso &&
        html`<${Button} look="primary large" onClick=${() => run(() => signInAtProvider(remember))}
          >Use single sign-on<//
        >`
      }
      <p class="muted">${sso ? "Or use" : "Use"} the API key or access token that your administrator gave you.</p>
      <label class="field">
        Key or token
        <input
          type="password"
          autocomplete="current-password"
          required
          autofocus=${!expired}
          value=${secret}
          onInput=${onInput(setSecret)}
        />
      </label>
      <label class="check">
        <input type="checkbox" checked=${remember} onChange=${onCheck(setRemember)} />
        Stay signed in on this device
      </label>
      <${Problem} error=${error} title="You could not be signed in" />
      <${Button} type="submit" look=${sso ? "large" : "primary large"} busy=${busy}>Sign in<//>
    </form>
  </main>`;
}

/** It is a modal, since the hidden page may have one open, which would make anything else inert. */
export function SignInAgain() {
  const [closings, setClosings] = useState(0);
  return html`<${Modal} key=${closings} class="cover" aria-label="Sign in" onClose=${() => setClosings(closings + 1)}>
    <${SignIn} expired />
  <//>`;
}
