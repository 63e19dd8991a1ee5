/** @import { Message, ToolCall } from "../api/types.js" */
/** @import { Standing } from "../approvals/rulings.js" */
/** @import { IconName } from "../ui/icons.js" */
/** @import { Activity } from "./transcript.js" */

import { Code, Json } from "../ui/code.js";
import { Badge, Fold } from "../ui/controls.js";
import { excerpt } from "../ui/format.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Media } from "./content.js";
import { gistOf, textOf } from "./messages.js";

const STATUSES = {
  success: { label: "Done", icon: "check", tone: "success" },
  error: { label: "Error", icon: "alert", tone: "danger" },
  running: { label: "Running", icon: "spinner", tone: "accent" },
  waiting: { label: "Waiting", icon: "clock", tone: "warning" },
  stopped: { label: "No result", icon: "circle", tone: "muted" },
  rejected: { label: "Rejected", icon: "close", tone: "danger" },
  answered: { label: "Answered, not run", icon: "reply", tone: "accent" },
  dropped: { label: "Not run", icon: "circle", tone: "muted" },
  unknown: { label: "May have run", icon: "alert", tone: "warning" },
  kept: { label: "Result in a later notice", icon: "clock", tone: "muted" },
  deferred: { label: "Approved later", icon: "clock", tone: "muted" },
};

/**
 * @param {string} tool
 * @returns {IconName}
 */
export function iconOf(tool) {
  if (tool === "task") return "branch";
  if (tool === "ask_user") return "chat";
  if (tool === "write_todos") return "list";
  if (["ls", "glob", "grep"].includes(tool)) return "search";
  return tool.endsWith("_file") ? "file" : "tool";
}

/** How the server's interim result for a kept callback begins. */
const STILL_TO_COME = "This call was made, and its result is still to come.";

/** What the server tells a model of a call that was sent and gave no result. */
const IN_DOUBT = /\bmay (still |or may not )?have had its effect\b|\bits outcome is unknown\b/;

/** @param {Message} result */
function statusOf({ status = "success", content }) {
  if (status === "error") return IN_DOUBT.test(textOf(content)) ? "unknown" : status;
  return textOf(content).startsWith(STILL_TO_COME) ? "kept" : status;
}

/** @param {{ result?: Message, activity: Activity, standing?: Standing }} props */
export function CallStatus({ result, activity, standing }) {
  const status = standing ?? (result ? statusOf(result) : activity);
  if (status === "past") return null;
  const { label, icon, tone } = STATUSES[status];
  return html`<span class="call-status ${tone}"><${Icon} name=${icon} /><span>${label}</span></span>`;
}

/**
 * @typedef {object} ShownCall
 * @property {string} name
 * @property {ToolCall["args"]} [args]
 * @property {Omit<ToolCall, "id">} [proposed] What the model wrote, if a person edited that.
 * @property {Message} [result]
 * @property {Activity} activity
 * @property {Standing} [standing]
 */

/** @param {ShownCall} props */
export function ToolCallView({ name, args, proposed, result, activity, standing }) {
  const answer = name === "ask_user" && result?.status === "success" && excerpt(textOf(result.content), 120);
  const summary = html`<${Icon} name=${iconOf(name)} tone="muted" />
    <span class="call-name">${name}</span>
    <span class="call-gist">${args && gistOf(args)}${answer && html`<strong>${` ${answer}`}</strong>`}</span>
    ${proposed && html`<${Badge} icon="edit">Edited<//>`}
    <${CallStatus} result=${result} activity=${activity} standing=${standing} />`;
  return html`<${Fold} class="boxed call" summary=${summary}>
    ${
      typeof args === "string"
        ? html`<${Code} text=${args} label="Arguments" />`
        : args && html`<${Json} value=${args} label="Arguments" />`
    }
    ${proposed?.args && html`<${Json} value=${proposed.args} label="What the agent had asked of ${proposed.name}" />`}
    ${result && html`<${Code} text=${textOf(result.content)} label="Result" /><${Media} content=${result.content} />`}
  <//>`;
}
