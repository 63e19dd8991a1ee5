// Choosing an agent and starting a thread.

/** @import { Agent } from "../api/types.js" */
/** @import { Draft, Outgoing } from "./drafts.js" */

import { useEffect } from "preact/hooks";
import { createThread, deleteThread } from "../api/client.js";
import { ApiError, isRefusal } from "../api/http.js";
import { go, link, redirect, route } from "../app/router.js";
import { agentNamed, mayRun, rememberAgent, session, useFreshAgents, usualAgent } from "../app/session.js";
import { threadsChanged, TITLE_LENGTH } from "../app/threads.js";
import { Badge, Button } from "../ui/controls.js";
import { capitalize, excerpt } from "../ui/format.js";
import { html, sentence } from "../ui/html.js";
import { Icon, Logo } from "../ui/icons.js";
import { PageHead } from "../ui/page.js";
import { Empty, Notice } from "../ui/states.js";
import { Composer } from "./composer.js";
import { contextWith, modelFor } from "./context.js";
import { draftAt, NEW_THREAD } from "./drafts.js";
import { deliver } from "./sending.js";

/**
 * A scripted agent understands only its own cues, so those are offered.
 *
 * @param {Agent} agent
 */
function cuesOf({ model }) {
  const cues = new Set(model.settings.steps?.map((step) => step.when ?? "Hello"));
  return [...cues].reverse();
}

/**
 * The thread gets its first message's id, so that a resend finds it again.
 *
 * @param {Agent} agent
 * @param {Draft} draft
 * @param {Outgoing} outgoing
 */
async function startThread(agent, draft, outgoing) {
  const [thread, { segments }] = [outgoing.id, route.value];
  const request = {
    assistant_id: agent.name,
    context: contextWith(agent.name, modelFor(agent, draft.value.model, [])),
  };
  const isResend = outgoing.steers !== undefined;
  await createThread(thread, excerpt(outgoing.text.trim() || outgoing.attachments[0].name, TITLE_LENGTH));
  await deliver({ thread, agent, request }, outgoing).catch(async (error) => {
    // A refusal would leave an empty thread behind. After a try that got no answer, a run may be going.
    if ((isRefusal(error) || !(error instanceof ApiError)) && !isResend) {
      await deleteThread(thread);
      outgoing.steers = undefined;
    }
    throw error;
  });
  rememberAgent(agent);
  threadsChanged();
  // Someone who has gone to another page meanwhile is left there.
  if (route.value.segments[0] !== segments[0]) return;
  await draft.moveTo(draftAt(thread));
  go("threads", thread);
}

/** @param {{ name?: string }} props */
export function Welcome({ name }) {
  useFreshAgents();
  const agent = agentNamed(name) ?? usualAgent();
  const draft = draftAt(NEW_THREAD);
  useEffect(() => void draft.askAboutUnconfirmed(), []);
  if (!agent || !mayRun()) {
    return html`<${PageHead} title="New chat" />
      <${Empty}
        icon="agent"
        title="No agents to chat with"
        action=${html`<${Button} href=${link("approvals")}>Go to approvals<//>`}
      >
        This server has none that you may use.
      <//>`;
  }

  /** @param {string} [cue] */
  const send = (cue) => draft.send((outgoing) => startThread(agent, draft, outgoing), cue);

  return html`<${PageHead} title="New chat" />
    <div class="scroll">
      <div class="welcome">
        <div class="welcome-head">
          <${Logo} />
          <h2>What shall we work on?</h2>
        </div>
        <fieldset class="agent-picker">
          <legend class="hidden">Agent</legend>
          ${session.value.agents.map((choice) => html`<${AgentChoice} agent=${choice} chosen=${choice === agent} />`)}
        </fieldset>
        ${
          agent.unavailable
            ? html`<${Notice} tone="warning" title="${agent.name} cannot run yet">${sentence(agent.unavailable)}<//>`
            : html`<${Composer}
                  draft=${draft}
                  agent=${agent}
                  modelFor=${(/** @type {string} */ picked) => modelFor(agent, picked, [])}
                  onSend=${() => send()}
                />
                <div class="buttons cues">
                  ${cuesOf(agent).map(
                    (text) =>
                      html`<${Button} onClick=${() => send(text)}>
                        <${Icon} name="chat" tone="accent" />${capitalize(text)}
                      <//>`,
                  )}
                </div>`
        }
      </div>
    </div>`;
}

/** @param {{ agent: Agent, chosen: boolean }} props */
function AgentChoice({ agent, chosen }) {
  return html`<label class="agent-choice">
    <span class="agent-choice-head">
      <strong>${agent.name}</strong>
      ${agent.unavailable && html`<${Badge} tone="warning">Unavailable<//>`}
      <input type="radio" name="agent" checked=${chosen} onChange=${() => redirect("new", agent.name)} />
    </span>
    <span class="muted">${agent.description}</span>
    <span class="hint mono">${agent.model.name}</span>
  </label>`;
}
