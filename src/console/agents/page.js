// What each agent was compiled to.

/** @import { Agent, Backend } from "../api/types.js" */

import { link } from "../app/router.js";
import { mayRun, session, useFreshAgents } from "../app/session.js";
import { Code, Json } from "../ui/code.js";
import { Badge, Button, Fold, StatusIcon } from "../ui/controls.js";
import { excerpt, formatCount, humanize, plural } from "../ui/format.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Facts, PageHead, Section } from "../ui/page.js";
import { Empty, Notice, OutOfDate } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { GraphPicture, ringName } from "./graph.js";
import { Tools } from "./tools.js";

const MODES = {
  allow: { label: "Allowed", tone: "success" },
  deny: { label: "Denied", tone: "danger" },
  interrupt: { label: "Asks first", tone: "warning" },
};

/** @param {{ names: string[] }} props An agent, then a subagent of each. */
export function AgentsPage({ names }) {
  const { agents } = useStore(session);
  const { error, reload } = useFreshAgents();
  const [first = agents[0]?.name, ...below] = names;
  const agent = below.reduce(
    (parent, name) => parent?.subagents.find((it) => it.name === name),
    agents.find((it) => it.name === first),
  );
  if (!agents.length)
    return html`<${PageHead} title="Agents" /><${Empty} icon="agent" title="No agents"
        >This server has none that you may see.<//
      >`;
  const path = [first, ...below];
  return html`<${PageHead} title="Agents" /><${OutOfDate} error=${error} retry=${reload} />
    <div class="split stacking">
      <nav class="master slim" aria-label="List of agents">
        ${agents.map(
          ({ name, model, unavailable }) =>
            html`<a class="row" href=${link("agents", name)} aria-current=${name === first ? "page" : undefined}>
              <span class="row-title">${name}</span>
              ${unavailable && html`<${StatusIcon} label="Unavailable" icon="alert" tone="warning" />`}
              <span class="row-detail">${model.name}</span>
            </a>`,
        )}
      </nav>
      ${
        agent
          ? html`<${AgentDetail} key=${path.join("/")} agent=${agent} path=${path} />`
          : html`<${Empty} icon="agent" title="There is no such agent">It may have been removed from the config.<//>`
      }
    </div>`;
}

/** @param {{ agent: Agent }} props */
function Instructions({ agent: { program, prompt } }) {
  return program === undefined
    ? html`<${Section} title="Prompt"><${Code} text=${prompt} label="Skills and memory are added to this" /><//>`
    : html`<${Section} title="Program"><${Code} text=${program} label="It runs in place of a model" /><//>`;
}

/** @param {Backend} backend */
const backendName = ({ type, read_only }) => `${type ?? "state"}${read_only ? " (read-only)" : ""}`;

/** @param {Agent} agent */
const budgetOf = ({ budget }) =>
  Object.entries(budget ?? {})
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${humanize(name)}: ${value}`)
    .join(", ");

/** @param {{ agent: Agent, path: string[] }} props */
function AgentDetail({ agent, path }) {
  const { model, backend } = agent;
  const routes = Object.entries(backend.routes ?? {}).map(([prefix, route]) => `${prefix} in ${backendName(route)}`);
  const facts = [
    ["Model", model.name],
    [
      "Other models",
      agent.models
        ?.slice(1)
        .map(({ name }) => name)
        .join(", "),
    ],
    ["Context window", model.context_window && `${formatCount(model.context_window)} tokens`],
    ["Step limit", formatCount(agent.recursion_limit)],
    ["Files", [backendName(backend), ...routes].join(", ")],
    ["Budget", budgetOf(agent)],
    ["Skills", agent.skills.join(", ")],
    ["Memory", agent.memory.join(", ")],
    ["Fingerprint", html`<span class="mono">${agent.fingerprint}</span>`],
  ];
  const parents = path
    .slice(0, -1)
    .map((name, at) => html`<a href=${link("agents", ...path.slice(0, at + 1))}>${name}</a>${" › "}`);
  return html`<div class="scroll">
    <div class="sheet">
      <div class="heading">
        <h2>${parents}${agent.name}</h2>
        ${
          !parents.length &&
          !agent.unavailable &&
          mayRun() &&
          html`<${Button} look="primary" icon="chat" href=${link("new", agent.name)}>Chat<//>`
        }
        ${agent.description && html`<p class="muted">${agent.description}</p>`}
      </div>
      ${
        agent.unavailable &&
        html`<${Notice} tone="warning" title="This agent cannot run yet">${sentence(agent.unavailable)}<//>`
      }
      <${Facts} facts=${facts} />
      <div class="columns">
        <${Section} title="Graph" detail=${html`<span class="hint">Dashed lines depend on the reply</span>`}>
          <div class="card canvas">
            <${GraphPicture}
              graph=${agent.graph}
              details=${{ model: model.name, tools: plural(agent.tools.length, "tool") }}
            />
          </div>
        <//>
        <${Stack} rings=${agent.stack} />
      </div>
      <${Tools} agent=${agent} mayAskServers=${!parents.length && !agent.details_hidden && mayRun()} />
      <${Subagents} agent=${agent} path=${path} />
      ${
        agent.details_hidden
          ? html`<${Notice} icon="shield">This server shows prompts and rules to admins only.<//>`
          : html`<${Permissions} agent=${agent} /> <${Instructions} agent=${agent} />`
      }
    </div>
  </div>`;
}

/** @param {{ rings: Agent["stack"] }} props */
function Stack({ rings }) {
  return html`<${Section} title="Stack" detail=${html`<span class="hint">Outermost first</span>`}>
    <div class="card folds">
      ${rings.map(({ name, hooks, options }, at) => {
        const summary = html`<span class="step">${at + 1}</span><strong>${ringName(name)}</strong
          ><span class="call-gist right">${hooks.join(", ")}</span>`;
        return html`<${Fold} summary=${summary}><${Json} value=${options} label="Options of ${name}" /><//>`;
      })}
    </div>
  <//>`;
}

/** @param {{ agent: Agent, path: string[] }} props */
function Subagents({ agent, path }) {
  if (!agent.subagents.length && !agent.async_subagents.length) return null;
  return html`<${Section} title="Subagents">
    <div class="tiles">
      ${agent.subagents.map(
        ({ name, description }) =>
          html`<a class="card tile" href=${link("agents", ...path, name)}>
            <strong><${Icon} name="branch" tone="delegate" />${name}</strong
            ><span class="muted">${excerpt(description ?? "", 140)}</span>
          </a>`,
      )}
      ${agent.async_subagents.map(
        ({ name, description }) =>
          html`<div class="card tile">
            <strong><${Icon} name="clock" tone="delegate" />${name}<${Badge}>In the background<//></strong
            ><span class="muted">${description}</span>
          </div>`,
      )}
    </div>
  <//>`;
}

/**
 * Where the backend refuses changes, as a sentence. Empty if nowhere.
 *
 * @param {Agent["backend"]} backend
 */
function readOnlyPlaces({ read_only, routes }) {
  const differing = Object.entries(routes ?? {}).filter(([, route]) => Boolean(route.read_only) !== Boolean(read_only));
  const prefixes = differing.map(([prefix]) => prefix).join(", ");
  if (read_only) return prefixes ? `Its files are read-only, except in ${prefixes}.` : "Its files are read-only.";
  return prefixes && `Its files in ${prefixes} are read-only.`;
}

/** @param {{ agent: Agent }} props */
function Permissions({ agent: { permissions: rules, backend } }) {
  const readOnly = readOnlyPlaces(backend);
  if (!rules.length) {
    const text = readOnly ? `No rules. ${readOnly}` : "No rules: it may read and write all of its files.";
    return html`<${Section} title="Permissions"><p class="muted">${text}</p><//>`;
  }
  return html`<${Section}
    title="Permissions"
    detail=${html`<span class="hint">The first rule that matches decides</span>`}
  >
    ${readOnly && html`<p class="muted">${readOnly} No rule changes that.</p>`}
    <div class="table" tabindex="0">
      <table>
        <thead>
          <tr>
            <th>Paths</th>
            <th>Operations</th>
            <th>Rule</th>
          </tr>
        </thead>
        <tbody>
          ${rules.map(
            ({ paths, operations, mode = "allow" }) =>
              html`<tr>
                <td class="mono">${paths.join(", ")}</td>
                <td>${operations.join(", ")}</td>
                <td><${Badge} tone=${MODES[mode].tone}>${MODES[mode].label}<//></td>
              </tr>`,
          )}
        </tbody>
      </table>
    </div>
  <//>`;
}
