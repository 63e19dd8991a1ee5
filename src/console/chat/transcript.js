// Messages and their tool calls.

/** @import { Agent, Approval, Message } from "../api/types.js" */
/** @import { Turn } from "./messages.js" */
/** @import { ShownCall } from "./tool-call.js" */

import { useContext, useRef } from "preact/hooks";
import { isWorkflow } from "../app/session.js";
import { useDetails } from "../approvals/outcome.js";
import { rulingOn, ThreadApprovals } from "../approvals/rulings.js";
import { Code } from "../ui/code.js";
import { CopyButton, Fold } from "../ui/controls.js";
import { html, memo } from "../ui/html.js";
import { Markdown } from "../ui/markdown.js";
import { Media, Sources } from "./content.js";
import { useConversation } from "./conversation.js";
import { Program, ShownSubagent, Subagent, Workflow } from "./lanes.js";
import { asideOf, callsOf, textOf, toTurns } from "./messages.js";
import { CommandOutput } from "./progress.js";
import { ToolCallView } from "./tool-call.js";
import { UserMessage } from "./user-message.js";
import { VersionSwitch } from "./versions.js";

/**
 * What the agent is doing about calls that have no result. In a `past` excerpt, their results may lie beyond its end.
 *
 * @typedef {"running" | "waiting" | "stopped" | "past"} Activity
 */

/** @type {Record<string, string | undefined>} */
const ENDINGS = {
  cancelled: "Stopped before it was finished.",
  length: "Cut short at the model's limit on output.",
  content_filter: "Cut short by the provider's content filter.",
};

/** @param {Message} message A workflow goes on after the answer to its question. */
const isInput = (message) => message.type === "human" && !message.additional_kwargs?.answers_workflow;

/** @param {{ messages: Message[], activity: Activity, agent?: Agent }} props `agent` is given for the main agent's messages. */
export function Transcript({ messages, activity, agent }) {
  const turns = useRef(/** @type {Turn[]} */ ([]));
  turns.current = toTurns(messages, turns.current);
  const asked = turns.current.findLastIndex((turn) => isInput(turn.message));
  return turns.current.map(
    (turn, at) =>
      html`<${TurnView}
        key=${turn.message.id}
        turn=${turn}
        activity=${at > asked || (isWorkflow(agent) && at === asked) || activity === "past" ? activity : "stopped"}
        workflow=${isWorkflow(agent) && isInput(turn.message) && (at === asked ? "latest" : "earlier")}
        namesModel=${Boolean(agent?.models)}
      />`,
  );
}

/**
 * @typedef {object} TurnProps
 * @property {Turn} turn
 * @property {Activity} activity
 * @property {false | "latest" | "earlier"} workflow Which run of the agent's workflow follows a user's message.
 * @property {boolean} namesModel
 */

const TurnView = memo((/** @type {TurnProps} */ props) => {
  const { turn, activity, workflow } = props;
  const { message } = turn;
  const [aside, conversation] = [asideOf(message), useConversation()];
  if (aside) {
    return html`<${Fold} class="message aside" summary=${aside}><${Code} text=${textOf(message.content)} /><//>`;
  }
  if (message.type === "ai") return html`<${Reply} ...${props} />`;
  if (message.type === "human") {
    return html`<${UserMessage} message=${message} />
      ${workflow && html`<${Workflow} conversation=${conversation} after=${message} activity=${activity} isLatest=${workflow === "latest"} />`}`;
  }
  return html`<${Call}
    id=${message.tool_call_id}
    name=${message.name ?? "tool"}
    result=${message}
    activity=${activity}
  />`;
});

/** @param {TurnProps} props */
function Reply({ turn: { message, results }, activity, namesModel }) {
  const [text, calls] = [textOf(message.content), callsOf(message)];
  const reasoning = message.additional_kwargs?.reasoning_content;
  const isAnswer = Boolean(text && !calls.length && message.response_metadata);
  const ending = ENDINGS[message.response_metadata?.finish_reason ?? ""];
  return html`<div class="message reply">
    <span class="hidden">The agent said:</span>
    ${
      typeof reasoning === "string" &&
      html`<${Fold} class="aside" summary="Reasoning"><${Markdown} text=${reasoning} /><//>`
    }
    ${text && html`<${Markdown} text=${text} />`}
    <${Media} content=${message.content} />
    <${Sources} content=${message.content} />
    ${calls.map((call) => {
      const result = results.find((it) => it.tool_call_id === call.id);
      return html`<${Call} key=${call.id} ...${call} result=${result} activity=${activity} />`;
    })}
    ${ending && html`<p class="hint">${ending}</p>`}
    <div class="reply-foot">
      <${VersionSwitch} message=${message.id} />
      ${
        isAnswer &&
        html`<div class="message-tools">
          <${CopyButton} text=${text} label="Copy the reply" />
          ${namesModel && html`<span class="hint">${message.response_metadata?.model_name}</span>`}
        </div>`
      }
    </div>
  </div>`;
}

/** @param {ShownCall & { id: string }} props As the conversation has it. */
function Call({ id, name, args, result, activity }) {
  const conversation = useConversation();
  const { standing, edited, kept } = rulingOn(
    useContext(ThreadApprovals),
    { id, subagent: useContext(ShownSubagent) },
    result,
  );
  const call = { name, args, ...edited, proposed: edited && { name, args }, result, activity, standing };
  if (kept) return html`<${KeptCall} ...${kept} call=${call} />`;
  if (!conversation || typeof call.args !== "object") return html`<${ToolCallView} ...${call} />`;
  if (call.name === "task") return html`<${Subagent} id=${id} conversation=${conversation} ...${call} />`;
  if (call.name === "eval" && typeof call.args.code === "string")
    return html`<${Program} id=${id} conversation=${conversation} ...${call} />`;
  return html`<${ToolCallView}
      ...${call}
    />${!result && html`<${CommandOutput} conversation=${conversation} call=${id} />`}`;
}

/** @param {{ approval: Approval, at: number, call: ShownCall }} props One that was allowed after the conversation had gone on. */
function KeptCall({ approval, at, call }) {
  const status = useDetails(approval).value?.actions[at].status;
  const standing = status === "success" || status === "error" ? status : status === "in_doubt" ? "unknown" : "deferred";
  return html`<${ToolCallView} ...${call} standing=${standing} />`;
}
