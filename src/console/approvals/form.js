// The form that decides a pending approval.

/** @import { Approval, ApprovalDetails, Decision, DecisionType } from "../api/types.js" */
/** @import { IconName } from "../ui/icons.js" */
/** @import { Choice } from "./choices.js" */

import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { getApprovalDetails } from "../api/client.js";
import { Button, onSubmit, Segments, TextArea } from "../ui/controls.js";
import { useAction } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { countAsTyping, useShortcuts } from "../ui/shortcuts.js";
import { Problem } from "../ui/states.js";
import { Action, ChoiceFields, Context, FileWarning } from "./action.js";
import { choiceOf, toDecision, typedIn } from "./choices.js";
import { useDeciding } from "./deciding.js";
import { ApprovalHead } from "./head.js";
import { useStrayKeyGuard } from "./stray-keys.js";
import { allows } from "./wording.js";

/** @typedef {"shortcut" | "button" | "field"} ChosenBy What the approver last used to choose. */

/** @type {{ type: DecisionType, label: string, confirm: string, icon: IconName, key: string }[]} */
const OPTIONS = [
  { type: "approve", label: "Approve", confirm: "Approve", icon: "check", key: "a" },
  { type: "edit", label: "Edit", confirm: "Approve with edits", icon: "edit", key: "e" },
  { type: "respond", label: "Respond", confirm: "Send the answer", icon: "reply", key: "m" },
  { type: "reject", label: "Reject", confirm: "Confirm rejection", icon: "close", key: "r" },
];

/**
 * Whether a file that the decisions would write has changed without the approver's having been told.
 *
 * @param {Approval} approval
 * @param {ApprovalDetails} shown
 * @param {Decision[]} decisions
 */
async function hasFileJustChanged(approval, shown, decisions) {
  const trusted = decisions.map((decision, at) => allows(decision) && shown.actions[at].file_changed === false);
  if (!trusted.includes(true)) return false;
  const { actions } = await getApprovalDetails(approval.approval_id);
  return actions.some((action, at) => trusted[at] && action.file_changed);
}

/**
 * @param {object} props
 * @param {Approval} props.approval
 * @param {ApprovalDetails} props.details
 * @param {() => void} props.onStale Is called when `details` no longer hold.
 * @param {boolean} [props.shortcuts]
 */
export function DecisionForm({ approval, details, onStale, shortcuts }) {
  const { action_requests: requests, review_configs: configs } = approval;
  const offered = configs.map((config) => OPTIONS.filter(({ type }) => config.allowed_decisions.includes(type)));
  const initial = offered.map(([first]) => choiceOf(first.type));
  const [choices, setChoices] = useState(initial);
  // The form starts on each call's first option, which nobody has chosen. Only its button sends that.
  const [chosenBy, setChosenBy] = useState(/** @type {ChosenBy | null} */ (null));
  const chosen = chosenBy !== null;
  const { busy, error, run } = useAction();
  const [id, form] = [useId(), useRef(/** @type {HTMLFormElement | null} */ (null))];
  // Null until the approver asks for the field.
  const [note, setNote] = useState(/** @type {string | null} */ (null));
  const decide = useDeciding(approval.approval_id, form, [typedIn(choices), note].filter(Boolean).join("\n\n"));
  const strayKeyGuard = useStrayKeyGuard();

  const common = OPTIONS.filter((option) => offered.every((options) => options.includes(option)));
  const unanimous = common.find(({ type }) => choices.every((choice) => choice.type === type));
  const several = requests.length > 1;
  const submit = () =>
    run(async () => {
      const decisions = requests.map((request, at) => toDecision(request, choices[at]));
      await decide(decisions, note ?? "", async () => {
        if (!(await hasFileJustChanged(approval, details, decisions))) return;
        onStale();
        throw new Error("The file has just changed, so nothing was sent. Read the warning above, and decide again.");
      });
    });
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
    const field = mayBeWords ? null : form.current?.querySelector(".action textarea");
    (field instanceof HTMLElement ? field : form.current)?.focus();
  }, [chosenBy]);
  /** What was typed stays, for when the same option is chosen again. */
  const dropChoice = () => {
    setChoices(choices.map(({ message, edits }, at) => ({ ...initial[at], message, edits })));
    setChosenBy(null);
  };
  const cancel = () => {
    // It could not stop what is being sent.
    if (busy) return;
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
    <${ApprovalHead} approval=${approval} id=${id} />
    ${requests.map((request, at) => {
      const picker = html`<${Segments}
        label="Decision on call ${at + 1}"
        options=${offered[at].map(({ type, label }) => [type, label])}
        value=${choices[at].type}
        onValue=${(/** @type {DecisionType} */ type) => change(at, { type })}
      />`;
      return html`<${Action} request=${request} control=${several && picker}>
        <${FileWarning} request=${request} changed=${details.actions[at].file_changed} />
        <${ChoiceFields}
          request=${request}
          config=${configs[at]}
          choice=${choices[at]}
          onChange=${change.bind(null, at)}
        />
      <//>`;
    })}
    <${Context} context=${details.context} />
    <div class="approval-foot stack">
      ${
        note !== null &&
        html`<label class="field">
          Note for the audit record, which neither the agent nor the requester sees
          <${TextArea} focused value=${note} onValue=${setNote} />
        </label>`
      }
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
        ${note === null && html`<${Button} look="quiet" onClick=${() => setNote("")}>Add a note<//>`}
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
