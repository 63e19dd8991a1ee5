// The form that decides a pending approval, in the inbox and in a conversation alike.

/** @import { Approval, DecisionType } from "../api/types.js" */
/** @import { IconName } from "../ui/icons.js" */
/** @import { Choice } from "./choices.js" */

import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { decideApproval, getApproval } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { Button, onSubmit, Segments } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { countAsTyping, suspendShortcuts, useShortcuts } from "../ui/shortcuts.js";
import { Notice, Problem } from "../ui/states.js";
import { notify } from "../ui/toasts.js";
import { Action, ChoiceFields } from "./action.js";
import { choiceOf, toDecision, typedIn } from "./choices.js";
import { approvalChanged } from "./inbox.js";
import { nameOf, questionOf, TimeLeft } from "./outcome.js";
import { useStrayKeyGuard } from "./stray-keys.js";
import { keepUnsent } from "./unsent.js";

/** @typedef {"shortcut" | "button" | "field"} ChosenBy What the approver last used to choose. */

/** @type {{ type: DecisionType, label: string, confirm: string, icon: IconName, key: string }[]} */
const OPTIONS = [
  { type: "approve", label: "Approve", confirm: "Approve", icon: "check", key: "a" },
  { type: "edit", label: "Edit", confirm: "Approve with edits", icon: "edit", key: "e" },
  { type: "respond", label: "Respond", confirm: "Send the answer", icon: "reply", key: "m" },
  { type: "reject", label: "Reject", confirm: "Confirm rejection", icon: "close", key: "r" },
];

/**
 * Says whether the decision was used.
 *
 * @param {Approval} approval
 * @param {Choice[]} choices
 */
async function decide(approval, choices) {
  const decisions = approval.action_requests.map((request, at) => toDecision(request, choices[at]));
  try {
    approvalChanged(await decideApproval(approval.approval_id, decisions));
    return true;
  } catch (error) {
    if (!hasStatus(error, 409)) throw error;
    const current = await getApproval(approval.approval_id);
    const cause = current.decided_by
      ? `It was already decided by ${nameOf(current.decided_by)}`
      : "It is no longer waiting";
    notify(`${cause}, so your decision was not used.`);
    approvalChanged(current);
    return false;
  }
}

/**
 * Keeps what was typed if the form goes away without having sent it. Gives a wrapper for sending.
 *
 * @param {{ current: HTMLFormElement | null }} form
 * @param {Choice[]} choices
 */
function useUnsentText(form, choices) {
  const draft = useRef({ text: "", sent: false }).current;
  draft.text = typedIn(choices);
  useLayoutEffect(() => {
    const element = form.current;
    return () => {
      const wasTyping = Boolean(element?.querySelector("textarea:focus"));
      if (draft.sent) return;
      if (wasTyping) suspendShortcuts();
      if (draft.text) keepUnsent(draft.text, wasTyping);
    };
  }, []);
  /** @param {() => Promise<boolean>} send */
  return async (send) => {
    // Before the request, since word of the decision can take the form away ahead of the reply.
    draft.sent = true;
    let used = false;
    try {
      used = await send();
    } finally {
      draft.sent = used;
      if (!used && !form.current && draft.text) keepUnsent(draft.text, false);
    }
  };
}

/** @param {{ approval: Approval, shortcuts?: boolean }} props */
export function ApprovalCard({ approval, shortcuts }) {
  const { action_requests: requests, review_configs: configs } = approval;
  const offered = configs.map((config) => OPTIONS.filter(({ type }) => config.allowed_decisions.includes(type)));
  const initial = offered.map(([first]) => choiceOf(first.type));
  const [choices, setChoices] = useState(initial);
  // The form starts on each call's first option, which nobody has chosen. Only its button sends that.
  const [chosenBy, setChosenBy] = useState(/** @type {ChosenBy | null} */ (null));
  const chosen = chosenBy !== null;
  const { busy, error, run } = useAction();
  const [id, form] = [useId(), useRef(/** @type {HTMLFormElement | null} */ (null))];
  const sending = useUnsentText(form, choices);
  const strayKeyGuard = useStrayKeyGuard();

  const common = OPTIONS.filter((option) => offered.every((options) => options.includes(option)));
  const unanimous = common.find(({ type }) => choices.every((choice) => choice.type === type));
  const several = requests.length > 1;
  const submit = () => run(() => sending(() => decide(approval, choices)));
  /** @type {(at: number, changes: Partial<Choice>) => void} */
  const change = (at, changes) => {
    setChoices(choices.with(at, { ...choices[at], ...changes }));
    setChosenBy("field");
  };
  /** @type {(type: DecisionType, by: ChosenBy) => void} */
  const chooseForAll = (type, by) => {
    setChoices(choices.map((choice) => ({ ...choice, type })));
    setChosenBy(by);
  };
  useLayoutEffect(() => {
    if (chosenBy !== "shortcut" && chosenBy !== "button") return;
    // Slow words after an `E` would change what runs. And a space or an Enter among them would press a button.
    const mayBeWords = chosenBy === "shortcut" && unanimous?.type === "edit";
    const field = mayBeWords ? null : form.current?.querySelector("textarea");
    (field ?? form.current)?.focus();
  }, [chosenBy]);
  /** What was typed stays, for when the same option is chosen again. */
  const dropChoice = () => {
    setChoices(choices.map(({ message, edits }, at) => ({ ...initial[at], message, edits })));
    setChosenBy(null);
  };
  const cancel = () => {
    dropChoice();
    form.current?.focus();
  };
  /** @param {KeyboardEvent} event */
  const pressed = (event) => {
    const { key, target } = event;
    if (key === "Escape") {
      // Dropping different choices for single calls would turn a rejection back into an approval.
      if (unanimous) cancel();
      else form.current?.focus();
    } else if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      if (chosen && !event.repeat && !event.isComposing) submit();
    } else if (key.length === 1 && target === form.current && chosenBy === "shortcut") {
      // That shortcut was the first letter of a word, whose Ctrl+Enter must send nothing.
      dropChoice();
      countAsTyping(event);
    }
  };
  const keys = common.map(({ key, type }) => [key, { run: () => chooseForAll(type, "shortcut") }]);
  useShortcuts(shortcuts && !chosen ? Object.fromEntries(keys) : {});

  const all = several ? " all" : "";
  return html`<form
    ref=${form}
    class="card approval pending"
    aria-labelledby=${id}
    tabindex="-1"
    onSubmit=${onSubmit(submit)}
    onKeyDown=${pressed}
    ...${strayKeyGuard}
  >
    <div class="approval-head">
      <${Icon} name="shield" />
      <h2 id=${id}>${questionOf(approval)}</h2>
      ${approval.subagent && html`<span class="hint">from ${approval.subagent}</span>`}
      ${approval.expires_at && html`<${TimeLeft} until=${approval.expires_at} />`}
    </div>
    ${
      approval.renews &&
      html`<${Notice} tone="warning"
        >This was asked before the conversation was forked, copied or rolled back. Check that it has not run already.<//
      >`
    }
    ${requests.map((request, at) => {
      const picker = html`<${Segments}
        label="Decision on call ${at + 1}"
        options=${offered[at].map(({ type, label }) => [type, label])}
        value=${choices[at].type}
        onValue=${(/** @type {DecisionType} */ type) => change(at, { type })}
      />`;
      return html`<${Action} request=${request} control=${several && picker}>
        <${ChoiceFields}
          request=${request}
          config=${configs[at]}
          choice=${choices[at]}
          onChange=${change.bind(null, at)}
        />
      <//>`;
    })}
    <div class="approval-foot stack">
      <${Problem} error=${error} />
      <div class="buttons">
        <button class="button ${unanimous?.type === "reject" ? "destructive" : "primary"}" aria-busy=${busy}>
          <${Icon} name=${unanimous?.icon ?? "check"} />
          ${unanimous?.type === "approve" ? `Approve${all}` : (unanimous?.confirm ?? "Send these decisions")}
        </button>
        ${
          !chosen
            ? common
                .filter((option) => option !== unanimous && (!several || option.type === "reject"))
                .map(
                  ({ type, label, icon }) =>
                    html`<${Button} key=${type} onClick=${() => chooseForAll(type, "button")} icon=${icon}
                      >${label}${all}
                    <//>`,
                )
            : html`<${Button} onClick=${cancel}>Cancel<//>`
        }
      </div>
      ${
        shortcuts &&
        html`<p class="hint keys">
          ${!chosen && common.map(({ key, label }) => html`<span><kbd>${key.toUpperCase()}</kbd>${label}</span>`)}
          ${chosen && html`<span><kbd>Ctrl</kbd><kbd>Enter</kbd>Confirm</span><span><kbd>Esc</kbd>Cancel</span>`}
          <span><kbd>J</kbd><kbd>K</kbd>Next, previous</span>
        </p>`
      }
    </div>
  </form>`;
}
