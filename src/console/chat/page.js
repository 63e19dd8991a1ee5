/** @import { Snapshot } from "./conversation.js" */
/** @import { Activity } from "./transcript.js" */

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { hasStatus } from "../api/http.js";
import { link, route } from "../app/router.js";
import { agentNamed, session } from "../app/session.js";
import { titleOf } from "../app/threads.js";
import { ApprovalCard } from "../approvals/card.js";
import { OutcomeLine } from "../approvals/outcome.js";
import { ThreadApprovals } from "../approvals/rulings.js";
import { RunFailure } from "../runs/status.js";
import { Badge, Button, IconButton, Select } from "../ui/controls.js";
import { Dialog } from "../ui/dialog.js";
import { excerpt, plural } from "../ui/format.js";
import { useAction, useMedia } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { PageHead } from "../ui/page.js";
import { Empty, Loading, Notice, OutOfDate, Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { Composer } from "./composer.js";
import { modelFor } from "./context.js";
import { Conversation, ShownConversation } from "./conversation.js";
import { withLane } from "./live.js";
import { callsOf, textOf } from "./messages.js";
import { OtherVersion } from "./other-version.js";
import { Retrying } from "./progress.js";
import { unplacedIn, WaitingMessage } from "./queue.js";
import { mayRegenerate, Regenerate } from "./regenerate.js";
import { Scroller } from "./scroller.js";
import { ThreadTabs, ThreadTools } from "./thread-tools.js";
import { Transcript } from "./transcript.js";
import { ShownVersions, showVersion } from "./versions.js";
import { WaitView } from "./waits.js";
import { Workspace } from "./workspace.js";

/**
 * @param {Snapshot} snapshot
 * @returns {Activity}
 */
function activityOf(snapshot) {
  if (snapshot.thread?.status === "busy") return "running";
  return holdingUp(snapshot).length ? "waiting" : "stopped";
}

/**
 * The kinds of the waits that hold the thread up, one for each.
 *
 * @param {Snapshot} snapshot
 */
function holdingUp({ approvals, waits }) {
  const asking = approvals.filter((approval) => approval.status === "pending" && !approval.kept);
  return [...asking.map(() => "approval"), ...waits.filter((wait) => !wait.kept).map((wait) => wait.kind)];
}

/**
 * What a message would do to those waits.
 *
 * @param {Snapshot} snapshot
 */
function composerHint(snapshot) {
  const kinds = holdingUp(snapshot);
  if (kinds.filter((kind) => kind === "question").length === 1) return "A new message is the answer.";
  if (kinds.includes("approval")) return "A new message withdraws the request, unless the agent keeps such calls.";
  return kinds.includes("timer") && "A new message wakes the agent.";
}

/**
 * Why the server would refuse a change to the files, if it would.
 *
 * @param {Snapshot} snapshot
 */
function whyFilesAreClosed(snapshot) {
  if (activityOf(snapshot) === "running") return "Files can be changed when the run has stopped";
  return holdingUp(snapshot).includes("approval") ? "Files can be changed when the approval is decided" : undefined;
}

/** @param {{ id: string }} props */
export function ChatPage({ id }) {
  const conversation = useMemo(() => new Conversation(id), [id]);
  useLayoutEffect(() => conversation.open(), [conversation]);
  const snapshot = useStore(conversation.snapshot);
  const roomy = useMedia("(min-width: 1180px)");
  const [toggled, setToggled] = useState(false);
  useStore(conversation.firstAgent);
  const { version } = useStore(route).query;
  const { thread, state } = snapshot;
  if (!thread) return html`<${Unloaded} error=${snapshot.error} retry=${() => conversation.refresh()} />`;

  const workspace = html`<${Workspace}
    conversation=${conversation}
    values=${state.values}
    closed=${whyFilesAreClosed(snapshot)}
  />`;
  return html`<${PageHead}
      title=${titleOf(thread)}
      detail=${thread.metadata.graph_id && html`<${Badge} icon="agent">${thread.metadata.graph_id}<//>`}
    >
      <${ThreadTabs} id=${id} current="threads" />
      ${conversation.editable && html`<${ThreadTools} thread=${thread} onRenamed=${() => conversation.refresh()} />`}
      <${IconButton}
        icon="panel"
        label="Plan and files"
        aria-expanded=${roomy !== toggled}
        onClick=${() => setToggled(!toggled)}
      />
    <//>
    <div class="split">
      <div class="chat">
        <${ThreadApprovals.Provider} value=${snapshot.approvals}>
          ${
            version
              ? html`<${OtherVersion} key=${version} conversation=${conversation} checkpoint=${version} />`
              : html`<${CurrentVersion} conversation=${conversation} snapshot=${snapshot} />`
          }
        <//>
        <p class="hidden" role="status">${announcement(snapshot)}</p>
      </div>
      ${
        roomy &&
        !toggled &&
        html`<aside class="workspace" aria-label="Plan and files" tabindex="0">${workspace}</aside>`
      }
      ${
        !roomy && toggled && html`<${Dialog} title="Plan and files" onClose=${() => setToggled(false)}>${workspace}<//>`
      }
    </div>`;
}

/** @param {{ conversation: Conversation, snapshot: Snapshot }} props */
function CurrentVersion({ conversation, snapshot }) {
  const [sent, setSent] = useState(0);
  const [{ thread, messages, total }, versions] = [snapshot, useStore(conversation.versions).all];
  const [agent, activity] = [agentNamed(conversation.agentName), activityOf(snapshot)];
  const shownVersions = useMemo(() => ({ shown: versions, current: versions }), [versions]);
  const send = () => {
    setSent(sent + 1);
    conversation.draft.send((outgoing) => conversation.send(outgoing));
  };
  return html`<${ShownConversation.Provider} value=${conversation}>
      <${Scroller} first=${messages[0]?.id} latest=${sent}>
        <${Earlier} conversation=${conversation} count=${total - messages.length} />
        <${ShownVersions.Provider} value=${shownVersions}
          ><${Messages} conversation=${conversation} snapshot=${snapshot}
        /><//>
        <${Standing} conversation=${conversation} snapshot=${snapshot} />
      <//>
    <//>
    ${
      conversation.editable &&
      html`<${Composer}
        draft=${conversation.draft}
        agent=${agent}
        modelFor=${(/** @type {string} */ picked) => modelFor(agent, picked, messages)}
        hint=${activity === "waiting" && composerHint(snapshot)}
        steers=${Boolean(conversation.destination.running)}
        onSend=${send}
        onStop=${activity === "running" ? () => conversation.stop() : undefined}
      >
        ${
          !thread?.metadata.graph_id &&
          html`<${Select}
            aria-label="Agent"
            options=${session.value.agents.map(({ name }) => [name, name])}
            value=${conversation.agentName}
            onValue=${(/** @type {string} */ name) => conversation.firstAgent.set({ name })}
          />`
        }
      <//>`
    }`;
}

/** @param {{ error?: Error, retry: () => void }} props */
export function Unloaded({ error, retry }) {
  if (hasStatus(error, 404) || hasStatus(error, 422)) {
    return html`<${PageHead} title="Not found" />
      <${Empty} icon="chat" title="There is no such thread" action=${html`<${Button} href=${link()}>Start a chat<//>`}>
        It has been deleted, or it belongs to someone else.
      <//>`;
  }
  return html`<${PageHead} title="Thread" />
    <div class="sheet">
      ${
        error
          ? html`<${Problem} title="The thread could not be loaded" error=${error} retry=${retry} />`
          : html`<${Loading} />`
      }
    </div>`;
}

/**
 * What a screen reader says. It hears each reply once it is whole, not token by token.
 *
 * @param {Snapshot} snapshot
 */
function announcement(snapshot) {
  const [activity, last] = [activityOf(snapshot), snapshot.messages.at(-1)];
  if (activity === "running") return "The agent is working.";
  if (holdingUp(snapshot).includes("approval")) return "The agent needs your approval.";
  if (holdingUp(snapshot).includes("question")) return "The agent has a question.";
  return last?.type === "ai" ? `The agent replied: ${excerpt(textOf(last.content), 600)}` : "";
}

/** @param {{ conversation: Conversation, count: number }} props */
function Earlier({ conversation, count }) {
  const { busy, error, run } = useAction();
  if (count <= 0) return null;
  return html`<${Button} look="earlier" busy=${busy} onClick=${() => run(() => conversation.showEarlier())}>
      Show earlier<span class="muted">${plural(count, "more message")}</span>
    <//>
    <${Problem} error=${error} />`;
}

/** @param {{ conversation: Conversation, snapshot: Snapshot }} props */
function Messages({ conversation, snapshot }) {
  useStore(conversation.live.frames);
  const [activity, { main }] = [activityOf(snapshot), conversation.live];
  const { opening, waiting } = unplacedIn(snapshot);
  const messages = withLane([...snapshot.messages, ...opening], main);
  const last = messages.at(-1);
  const isAtWork = snapshot.runs.some((run) => run.status === "running") || !waiting.length;
  const thinking = activity === "running" && isAtWork && !(last && callsOf(last).length);
  return html`<${Transcript}
      messages=${messages}
      activity=${main.draft ? "running" : activity}
      agent=${agentNamed(conversation.agentName)}
    />
    ${
      !messages.length &&
      !thinking &&
      !waiting.length &&
      html`<${Empty} icon="chat" title="Nothing has been said yet">Send a message to begin.<//>`
    }
    ${activity === "running" && main.retry ? html`<${Retrying} ...${main.retry} />` : thinking && html`<div class="thinking"><span /><span /><span /></div>`}
    ${activity === "stopped" && last && mayRegenerate(conversation, last) && html`<${Regenerate} key=${last.id} conversation=${conversation} reply=${last} />`}
    ${waiting.map((it) => html`<${WaitingMessage} key=${it.message.id} conversation=${conversation} ...${it} />`)}`;
}

/**
 * What the thread waits for, or why it stopped.
 *
 * @param {{ conversation: Conversation, snapshot: Snapshot }} props
 */
function Standing({ conversation, snapshot }) {
  const { thread, runs, waits, state, error } = snapshot;
  const approvals = snapshot.approvals
    .filter((it) => it.status === "pending" || it.resumed_run_id === runs[0]?.run_id)
    .reverse();
  const resuming = useAction();
  /** @param {string} label */
  const resume = (label) =>
    html`<${Button} busy=${resuming.busy} onClick=${() => resuming.run(() => conversation.resume())}> ${label} <//>`;
  const unfinished = conversation.editable && activityOf(snapshot) === "stopped" && state.next.length > 0;
  const callsAreDueAgain = state.next.includes("tools") && state.metadata?.source === "update";
  const later =
    activityOf(snapshot) !== "running" &&
    conversation.versions.value.all.find((it) => !it.message_id)?.checkpoint_ids.at(-1);
  return html`${approvals.map((approval) =>
      approval.status === "pending"
        ? html`<${ApprovalCard} key=${approval.approval_id} approval=${approval} />`
        : html`<${OutcomeLine} key=${approval.approval_id} approval=${approval} />`,
    )}
    ${waits.map((wait) => html`<${WaitView} key=${wait.wait_id} conversation=${conversation} wait=${wait} />`)}
    ${
      thread?.status === "error" && thread.error
        ? html`<${RunFailure} failure=${thread.error} action=${unfinished && resume("Try again")} />`
        : unfinished &&
          html`<${Notice} icon="clock" action=${resume("Continue")}
            >${callsAreDueAgain ? "This version stops ahead of these calls. Continue makes them, even if they have been made before." : "The agent stopped before it had finished."}<//
          >`
    }
    ${
      later &&
      html`<${Notice} icon="branch" action=${html`<${Button} onClick=${() => showVersion(later)}>Show it<//>`}>
        Another version of the conversation goes on from here.
      <//>`
    }
    <${Problem} error=${resuming.error} />
    <${OutOfDate} error=${hasStatus(error, 0) ? undefined : error} />`;
}
