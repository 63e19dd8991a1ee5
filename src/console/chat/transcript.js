// Messages, tool calls and the lanes of subagents, which hold messages in turn.

/** @import { Approval, Message } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Turn } from "./messages.js" */
/** @import { ShownCall } from "./tool-call.js" */

import { createContext } from "preact";
import { useContext, useRef } from "preact/hooks";
import { listMessages } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { useDetails } from "../approvals/outcome.js";
import { rulingOn, ThreadApprovals } from "../approvals/rulings.js";
import { Code } from "../ui/code.js";
import { Badge, CopyButton, Fold } from "../ui/controls.js";
import { useResource } from "../ui/hooks.js";
import { html, memo } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Markdown } from "../ui/markdown.js";
import { Loading, Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { Media, Sources } from "./content.js";
import { useConversation } from "./conversation.js";
import { withLane } from "./live.js";
import { asideOf, callsOf, gistOf, textOf, toTurns } from "./messages.js";
import { CallStatus, ToolCallView } from "./tool-call.js";
import { UserMessage } from "./user-message.js";

/**
 * What the agent is doing about calls that have no result. In a `past` excerpt, their results may lie beyond its end.
 *
 * @typedef {"running" | "waiting" | "stopped" | "past"} Activity
 */

const LANE_PAGE = 200;

/** The name of the subagent in whose lane a message stands. */
const ShownSubagent = createContext(/** @type {string | null} */ (null));

/** @type {Record<string, string | undefined>} */
const ENDINGS = {
  cancelled: "Stopped before it was finished.",
  length: "Cut short at the model's limit on output.",
  content_filter: "Cut short by the provider's content filter.",
};

/** @param {{ messages: Message[], activity: Activity }} props */
export function Transcript({ messages, activity }) {
  const turns = useRef(/** @type {Turn[]} */ ([]));
  turns.current = toTurns(messages, turns.current);
  const asked = turns.current.findLastIndex((turn) => turn.message.type === "human");
  return turns.current.map(
    (turn, at) =>
      html`<${TurnView}
        key=${turn.message.id}
        turn=${turn}
        activity=${at > asked || activity === "past" ? activity : "stopped"}
      />`,
  );
}

const TurnView = memo((/** @type {{ turn: Turn, activity: Activity }} */ { turn: { message, results }, activity }) => {
  const aside = asideOf(message);
  if (aside) {
    return html`<${Fold} class="message aside" summary=${aside}><${Code} text=${textOf(message.content)} /><//>`;
  }
  if (message.type === "human") return html`<${UserMessage} message=${message} />`;
  if (message.type === "ai") return html`<${Reply} message=${message} results=${results} activity=${activity} />`;
  return html`<${Call}
    id=${message.tool_call_id}
    name=${message.name ?? "tool"}
    result=${message}
    activity=${activity}
  />`;
});

/** @param {Turn & { activity: Activity }} props */
function Reply({ message, results, activity }) {
  const [text, calls] = [textOf(message.content), callsOf(message)];
  const reasoning = message.additional_kwargs?.reasoning_content;
  const isWhole = Boolean(message.response_metadata);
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
    ${
      text &&
      !calls.length &&
      isWhole &&
      html`<div class="message-tools"><${CopyButton} text=${text} label="Copy the reply" /></div>`
    }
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
  const hasLane = conversation && call.name === "task" && typeof call.args === "object";
  return hasLane
    ? html`<${Subagent} id=${id} conversation=${conversation} ...${call} />`
    : html`<${ToolCallView} ...${call} />`;
}

/** @param {{ approval: Approval, at: number, call: ShownCall }} props One that was allowed after the conversation had gone on. */
function KeptCall({ approval, at, call }) {
  const status = useDetails(approval).value?.actions[at].status;
  const standing = status === "success" || status === "error" ? status : status === "in_doubt" ? "unknown" : "deferred";
  return html`<${ToolCallView} ...${call} standing=${standing} />`;
}

/** @param {ShownCall & { id: string, args: Record<string, unknown>, conversation: Conversation }} props */
function Subagent({ id, conversation, args, proposed, result, activity, standing }) {
  const summary = html`<${Icon} name="branch" tone="delegate" />
    <span class="call-name">${String(args.subagent_type)}</span>
    <span class="call-gist">${gistOf(args)}</span>
    ${proposed && html`<${Badge} icon="edit">Edited<//>`}
    <${CallStatus} result=${result} activity=${activity} standing=${standing} />`;
  const startOpen = activity === "running" || activity === "waiting" || Boolean(conversation.live.laneOf(id));
  return html`<${Fold} class="boxed call lane" summary=${summary} startOpen=${startOpen}>
    <${ShownSubagent.Provider} value=${String(args.subagent_type)}
      ><${Lane}
        conversation=${conversation}
        call=${id}
        task=${String(args.description)}
        result=${result}
        activity=${activity}
    /><//>
  <//>`;
}

/** @param {{ conversation: Conversation, call: string, task: string, result?: Message, activity: Activity }} props */
function Lane({ conversation, call, task, result, activity }) {
  useStore(conversation.live.frames);
  const stored = useResource(() => loadLane(conversation.id, call), [], [result?.id, activity]);
  const messages = withLane(stored.value ?? [], conversation.live.laneOf(call));
  const report = result && textOf(result.content);
  // The report is the subagent's last words, unless it failed or a reviewer changed them.
  const repeats = report?.trim() === textOf(messages.at(-1)?.content ?? "").trim();
  return html`${task !== gistOf(task) && html`<p class="lane-task">${task}</p>`}
    <${Transcript} messages=${messages} activity=${result ? "stopped" : activity} />
    <${Problem} error=${stored.error} retry=${stored.reload} />
    ${!messages.length && !stored.error && !stored.value && html`<${Loading} />`}
    ${!messages.length && stored.value && !result && html`<p class="hint">Nothing yet.</p>`}
    ${report && stored.value && !repeats && html`<${Code} text=${report} label="Report" />`}`;
}

/**
 * What a subagent has done since it was given its task.
 *
 * @param {string} thread
 * @param {string} call
 */
async function loadLane(thread, call) {
  try {
    const { messages } = await listMessages(thread, { tool_call_id: call, limit: LANE_PAGE });
    return messages.slice(messages.findLastIndex((message) => message.type === "human" && !asideOf(message)) + 1);
  } catch (error) {
    if (hasStatus(error, 404)) return [];
    throw error;
  }
}
