/** @import { Message, ToolCall } from "../api/types.js" */
/** @import { IconName } from "../ui/icons.js" */
/** @import { Activity } from "./transcript.js" */

import { Code, Json } from "../ui/code.js";
import { Fold } from "../ui/controls.js";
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
};

/**
 * @param {string} tool
 * @returns {IconName}
 */
export function iconOf(tool) {
  if (tool === "task") return "branch";
  if (tool === "write_todos") return "list";
  if (["ls", "glob", "grep"].includes(tool)) return "search";
  return tool.endsWith("_file") ? "file" : "tool";
}

/** @param {{ result?: Message, activity: Activity }} props */
export function CallStatus({ result, activity }) {
  const status = result ? (result.status ?? "success") : activity;
  if (status === "past") return null;
  const { label, icon, tone } = STATUSES[status];
  return html`<span class="call-status ${tone}"><${Icon} name=${icon} /><span>${label}</span></span>`;
}

/** @param {{ name: string, args?: ToolCall["args"], result?: Message, activity: Activity }} props */
export function ToolCallView({ name, args, result, activity }) {
  const summary = html`<${Icon} name=${iconOf(name)} tone="muted" />
    <span class="call-name">${name}</span>
    <span class="call-gist">${args && gistOf(args)}</span>
    <${CallStatus} result=${result} activity=${activity} />`;
  return html`<${Fold} class="boxed call" summary=${summary}>
    ${
      typeof args === "string"
        ? html`<${Code} text=${args} label="Arguments" />`
        : args && html`<${Json} value=${args} label="Arguments" />`
    }
    ${result && html`<${Code} text=${textOf(result.content)} label="Result" /><${Media} content=${result.content} />`}
  <//>`;
}
