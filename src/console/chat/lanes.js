// Subagents and programs at work, each in a lane that holds messages in turn.

/** @import { ComponentChildren } from "preact" */
/** @import { Message } from "../api/types.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Lane } from "./live.js" */
/** @import { ShownCall } from "./tool-call.js" */
/** @import { Activity } from "./transcript.js" */

import { createContext } from "preact";
import { listMessages } from "../api/client.js";
import { hasStatus } from "../api/http.js";
import { Code } from "../ui/code.js";
import { Badge, Fold } from "../ui/controls.js";
import { useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Loading, Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { withLane } from "./live.js";
import { asideOf, gistOf, textOf } from "./messages.js";
import { Output, Retrying } from "./progress.js";
import { CallStatus } from "./tool-call.js";
import { Transcript } from "./transcript.js";
import { ShownVersions } from "./versions.js";

/** @typedef {ShownCall & { id: string, args: Record<string, unknown>, conversation: Conversation }} LaneCall */

const LANE_PAGE = 200;

/** The name of the subagent in whose lane a message stands. */
export const ShownSubagent = createContext(/** @type {string | null} */ (null));

/** @param {Activity} activity */
const isUnderWay = (activity) => activity === "running" || activity === "waiting";

/** @param {LaneCall & { name: string, gist: string, children: ComponentChildren }} props */
function CallFold({ id, conversation, name, gist, proposed, result, activity, standing, children }) {
  const summary = html`<${Icon} name="branch" tone="delegate" />
    <span class="call-name">${name}</span>
    <span class="call-gist">${gist}</span>
    ${proposed && html`<${Badge} icon="edit">Edited<//>`}
    <${CallStatus} result=${result} activity=${activity} standing=${standing} />`;
  const startOpen = isUnderWay(activity) || Boolean(conversation.live.laneOf(id));
  return html`<${Fold} class="boxed call lane" summary=${summary} startOpen=${startOpen}>${children}<//>`;
}

/** @param {LaneCall} call */
export function Subagent(call) {
  const name = String(call.args.subagent_type);
  return html`<${CallFold} ...${call} name=${name} gist=${gistOf(call.args)}>
    <${ShownSubagent.Provider} value=${name}><${SubagentWork} ...${call} /><//>
  <//>`;
}

/** @param {LaneCall} call */
function SubagentWork(call) {
  const { args, result } = call;
  const steps = useStepsOfCall(call);
  const [task, report] = [String(args.description), result && textOf(result.content)];
  // The report is the subagent's last words, unless it failed or a reviewer changed them.
  const repeats = report?.trim() === textOf(steps.messages.at(-1)?.content ?? "").trim();
  return html`${task !== gistOf(task) && html`<p class="lane-task">${task}</p>`}
    <${Steps} ...${steps} />
    ${report && steps.stored.value && !repeats && html`<${Code} text=${report} label="Report" />`}`;
}

/** @param {LaneCall} call Of `eval`. */
export function Program(call) {
  return html`<${CallFold} ...${call} gist=${gistOf(call.args)}><${ProgramWork} ...${call} /><//>`;
}

/** @param {LaneCall} call */
function ProgramWork(call) {
  const { args, result } = call;
  const steps = useStepsOfCall(call);
  return html`<${Code} text=${String(args.code)} language="js" label="Program" />
    <${Steps} ...${steps} />
    ${result && html`<${Code} text=${textOf(result.content)} label="Result" />`}`;
}

/** @param {{ conversation: Conversation, after: Message, activity: Activity, isLatest: boolean }} props */
export function Workflow(props) {
  const summary = html`<${Icon} name="branch" tone="delegate" /><span class="call-name">workflow</span>
    <span class="call-gist">Its calls</span>`;
  const startOpen = props.isLatest && (isUnderWay(props.activity) || Boolean(props.conversation.live.workflow));
  // It is mounted before the thread is known to be busy, and should open once it is.
  return html`<${Fold} key=${startOpen} class="boxed call lane" summary=${summary} startOpen=${startOpen}>
    <${WorkflowWork} ...${props} />
  <//>`;
}

/** @param {Parameters<typeof Workflow>[0]} props */
function WorkflowWork({ conversation, after, activity, isLatest }) {
  const { live } = conversation;
  const steps = useSteps(conversation, { workflow_after: after.id }, () => (isLatest ? live.workflow : undefined), [
    activity,
  ]);
  return html`<${Steps} ...${steps} activity=${activity} />
    ${isLatest && html`<${Output} text=${live.main.printed} label="What it printed" />`}`;
}

/**
 * @param {Conversation} conversation
 * @param {{ tool_call_id: string } | { workflow_after: string }} whose
 * @param {() => Lane | undefined} findLane
 * @param {unknown[]} signals
 */
function useSteps(conversation, whose, findLane, signals) {
  useStore(conversation.live.frames);
  const stored = useResource(() => loadSteps(conversation, whose), [], signals);
  const lane = findLane();
  return { stored, lane, messages: withLane(stored.value ?? [], lane) };
}

/** @param {LaneCall} call */
function useStepsOfCall({ id, conversation, result, activity }) {
  const findLane = () => conversation.live.laneOf(id);
  const steps = useSteps(conversation, { tool_call_id: id }, findLane, [result?.id, activity]);
  return { ...steps, activity: result ? "stopped" : activity };
}

/** @param {ReturnType<typeof useSteps> & { activity: Activity }} props */
function Steps({ stored, lane, messages, activity }) {
  // A subagent that is continued writes a reply that was cut short again.
  const isVoid = (/** @type {Message} */ it) =>
    it.response_metadata?.finish_reason === "cancelled" && it !== messages.at(-1);
  return html`<${ShownVersions.Provider} value=${null}>
      <${Transcript} messages=${messages.filter((it) => !isVoid(it))} activity=${activity} />
    <//>
    ${activity === "running" && lane?.retry && html`<${Retrying} ...${lane.retry} />`}
    <${Problem} error=${stored.error} retry=${stored.reload} />
    ${!messages.length && !stored.error && !stored.value && html`<${Loading} />`}
    ${!messages.length && stored.value && !lane?.retry && html`<p class="hint">${isUnderWay(activity) ? "Nothing yet." : "No steps."}</p>`}`;
}

/**
 * What has been done since the task was given.
 *
 * @param {Conversation} conversation
 * @param {{ tool_call_id: string } | { workflow_after: string }} whose
 */
async function loadSteps({ id, checkpoint }, whose) {
  try {
    const { messages } = await listMessages(id, { ...whose, checkpoint_id: checkpoint, limit: LANE_PAGE });
    return messages.slice(messages.findLastIndex((message) => message.type === "human" && !asideOf(message)) + 1);
  } catch (error) {
    if (hasStatus(error, 404)) return [];
    throw error;
  }
}
