// Choosing an agent and starting a thread.

/** @import { Agent, StoredFile } from "../api/types.js" */

import { useState } from "preact/hooks";
import { createThread, deleteThread, startRun } from "../api/client.js";
import { ApiError } from "../api/http.js";
import { go, link, redirect } from "../app/router.js";
import { agentNamed, mayRun, rememberAgent, session, useFreshAgents, usualAgent } from "../app/session.js";
import { threadsChanged, TITLE_LENGTH } from "../app/threads.js";
import { Badge, Button } from "../ui/controls.js";
import { capitalize, excerpt } from "../ui/format.js";
import { useAction } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Icon, Logo } from "../ui/icons.js";
import { PageHead } from "../ui/page.js";
import { Empty, Notice, Problem } from "../ui/states.js";
import { Composer } from "./composer.js";
import { contextOf } from "./context.js";
import { newId, userMessage } from "./messages.js";

/**
 * A scripted agent understands only its own cues, so those are offered.
 *
 * @param {Agent} agent
 */
function cuesOf({ model }) {
  const cues = new Set(model.settings.steps?.map((step) => step.when ?? "Hello"));
  return [...cues].reverse();
}

/** @param {{ name?: string }} props */
export function Welcome({ name }) {
  useFreshAgents();
  const agent = agentNamed(name) ?? usualAgent();
  const [id] = useState(newId);
  const cue = useAction();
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

  /**
   * @param {string} text
   * @param {Record<string, StoredFile>} files
   */
  const start = async (text, files) => {
    await createThread(id, excerpt(text, TITLE_LENGTH));
    const input = { messages: [userMessage(text)], files };
    await startRun(id, { assistant_id: agent.name, input, context: contextOf(agent.name) }).catch(async (error) => {
      // A run that was refused would leave an empty thread behind. One that got no answer may be going.
      if (error instanceof ApiError && error.status >= 400 && error.status < 500) await deleteThread(id);
      throw error;
    });
    rememberAgent(agent);
    threadsChanged();
    go("threads", id);
  };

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
            : html`<${Composer} place="new" agent=${agent} onSend=${start} />
                <div class="buttons cues">
                  ${cuesOf(agent).map(
                    (text) =>
                      html`<${Button} onClick=${() => cue.run(() => start(text, {}))}>
                        <${Icon} name="chat" tone="accent" />${capitalize(text)}
                      <//>`,
                  )}
                </div>`
        }
        <${Problem} error=${cue.error} />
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
