// One call of an approval: what it would do, and the fields of the decision about it.

/** @import { ComponentChildren } from "preact" */
/** @import { ActionRequest, JsonObject, ReviewConfig } from "../api/types.js" */
/** @import { Choice } from "./choices.js" */

import { iconOf } from "../chat/tool-call.js";
import { Arguments } from "../ui/code.js";
import { Fold, onCheck, TextArea } from "../ui/controls.js";
import { Diff } from "../ui/diff.js";
import { humanize, spellOutInvisible } from "../ui/format.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Notice } from "../ui/states.js";
import { editable } from "./choices.js";

/** @param {{ request: ActionRequest, control?: ComponentChildren, children: ComponentChildren }} props */
export function Action({ request, control, children }) {
  const args = JSON.stringify(request.args);
  return html`<div class="action">
    <div class="action-head">
      <${Icon} name=${iconOf(request.name)} tone="muted" />
      <span class="call-name">${request.name}</span>
      ${request.diff && html`<span class="action-path">${spellOutInvisible(String(request.args.file_path))}</span>`}
      ${control}
    </div>
    ${request.description && html`<p class="action-description">${sentence(request.description)}</p>`}
    ${spellOutInvisible(args) !== args && html`<${Notice} tone="warning">The arguments have invisible characters. Outside a field, each is shown as ⟨U+…⟩.<//>`}
    ${children}
  </div>`;
}

/** @param {{ context: JsonObject }} props That of the run, which its tools get. */
export function Context({ context }) {
  if (!Object.keys(context).length) return null;
  return html`<div class="action context">
    <p class="label">The run's context</p>
    <${Arguments} args=${context} />
  </div>`;
}

/** @param {{ request: ActionRequest, changed: boolean | null }} props */
export function FileWarning({ request, changed }) {
  if (!request.diff || changed === false) return null;
  if (!changed)
    return html`<p class="hint">
      This is against the file as it was then. Whether it has changed since is not known.
    </p>`;
  const effect =
    request.name === "edit_file" ? "The edit may fail, or do something else." : "What was written since would be lost.";
  return html`<${Notice} tone="danger" title="The file has changed since the agent asked."
    >The changes below are against the file as it was. ${effect}<//
  >`;
}

/** @param {{ request: ActionRequest }} props */
export function Proposal({ request: { args, diff } }) {
  if (!diff) return html`<${Arguments} args=${args} />`;
  return html`<${Diff} diff=${diff} /><${Fold} class="aside" summary="Arguments"><${Arguments} args=${args} /><//>`;
}

/**
 * @param {object} props
 * @param {ActionRequest} props.request
 * @param {ReviewConfig} props.config
 * @param {Choice} props.choice
 * @param {(changes: Partial<Choice>) => void} props.onChange
 */
export function ChoiceFields({ request, config, choice, onChange }) {
  if (choice.type === "edit") {
    return Object.entries(request.args).map(([name, value], at) => {
      /** @param {string} text */
      const edit = (text) => onChange({ edits: { ...choice.edits, [name]: text } });
      const text = Object.hasOwn(choice.edits, name) ? choice.edits[name] : editable(value);
      return html`<label class="field" key=${name}>
        ${humanize(name)}<${TextArea}
          class="mono"
          spellcheck=${false}
          focused=${at === 0}
          value=${text}
          onValue=${edit}
        />
      </label>`;
    });
  }
  return html`<${Proposal} request=${request} /> ${
      choice.type === "approve"
        ? config.allow_for_thread &&
          html`<label class="check">
            <input
              type="checkbox"
              checked=${choice.forThread}
              onChange=${onCheck((forThread) => onChange({ forThread }))}
            />
            Allow ${request.name} for the rest of this thread
          </label>`
        : html`<label class="field" key=${choice.type}>
            ${
              choice.type === "reject"
                ? "Reason, for the agent (optional)"
                : "Your answer, which the agent gets in place of a result"
            }
            <${TextArea}
              focused
              value=${choice.message}
              onValue=${(/** @type {string} */ message) => onChange({ message })}
            />
          </label>`
    }`;
}
