// An agent's tools, wherever they come from, each with its gate.

/** @import { Agent, JsonObject } from "../api/types.js" */

import { useState } from "preact/hooks";
import { listMcpTools } from "../api/client.js";
import { iconOf } from "../chat/tool-call.js";
import { Json } from "../ui/code.js";
import { Badge, Button, Fold } from "../ui/controls.js";
import { excerpt, plural } from "../ui/format.js";
import { useResource } from "../ui/hooks.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Section } from "../ui/page.js";
import { Notice, whenLoaded } from "../ui/states.js";

/** The file tools that each operation of a permission rule is about. @type {Record<string, string[] | undefined>} */
const FILE_TOOLS = { read: ["ls", "read_file", "glob", "grep"], write: ["write_file", "edit_file", "delete"] };

/** @type {(agent: Agent, tool: string) => boolean} */
const asksByPath = ({ permissions }, tool) =>
  permissions.some(
    ({ mode, operations }) => mode === "interrupt" && operations.some((it) => FILE_TOOLS[it]?.includes(tool)),
  );

/** @param {{ agent: Agent, mayAskServers: boolean }} props */
export function Tools({ agent, mayAskServers }) {
  const { tools, hidden_tools: searchable = [], interrupt_on: gates } = agent;
  const known = new Set([...tools, ...searchable].map((tool) => tool.name));
  const otherGates = Object.keys(gates).filter((name) => gates[name] && !known.has(name));
  const servers = Object.entries(agent.mcp_servers);
  return html`<${Section} title="Tools">
      <div class="card folds">
        ${tools.map((tool) => html`<${Tool} agent=${agent} ...${tool} />`)}
        ${searchable.map((tool) => html`<${Tool} agent=${agent} ...${tool} isSearchable />`)}
      </div>
      ${agent.client_tools && html`<p class="hint">A run may bring tools of its own too.</p>`}
    <//>
    ${
      servers.length > 0 &&
      html`<${Section} title="MCP servers" detail=${html`<span class="hint">Each run asks them for their tools</span>`}>
        <div class="card folds">
          ${servers.map(([name, options]) => {
            const summary = html`<${Icon} name="tool" tone="muted" /><span class="call-name">${name}</span>
              <span class="call-gist" /><${Condition} when=${agent.tool_conditions?.[name]} />`;
            return html`<${Fold} summary=${summary}><${Json} value=${options} label="Options" /><//>`;
          })}
        </div>
        ${mayAskServers && html`<${McpTools} agent=${agent} otherGates=${otherGates} />`}
      <//>`
    }
    ${
      otherGates.length > 0 &&
      html`<${Section} title="Other gates" detail=${html`<span class="hint">Such as on an MCP server's tools</span>`}>
        <div class="card folds">${otherGates.map((name) => html`<${Tool} agent=${agent} name=${name} />`)}</div>
      <//>`
    }`;
}

/** @param {{ agent: Agent, otherGates: string[] }} props Asking may start a server, so it waits for a click. */
function McpTools({ agent, otherGates }) {
  const [isAsked, setAsked] = useState(false);
  const found = useResource(async () => (isAsked ? listMcpTools(agent.name) : undefined), [isAsked, agent.fingerprint]);
  if (!isAsked) return html`<div class="buttons"><${Button} onClick=${() => setAsked(true)}>List their tools<//></div>`;
  return whenLoaded(found, "Their tools", (listed) => {
    const { tools = [], hidden_tools: searchable = [], needs_sign_in: locked = [] } = listed ?? {};
    const names = [...tools, ...searchable].map((tool) => tool.name);
    const unmatched = otherGates.filter((gate) => listed && !names.includes(gate));
    return html`${
        tools.length + searchable.length > 0 &&
        html`<div class="card folds mcp-tools">
          ${tools.map((tool) => html`<${Tool} agent=${agent} ...${tool} />`)}
          ${searchable.map((tool) => html`<${Tool} agent=${agent} ...${tool} isSearchable />`)}
        </div>`
      }
      <p class="hint">
        ${`A run of yours without a context would get ${plural(tools.length + searchable.length, "tool")} from them. A server that is down gives none.`}
        ${locked.length > 0 && ` You have not signed in to ${locked.join(", ")}.`}
      </p>
      ${unmatched.length > 0 && html`<${Notice} tone="warning">${`These gates match no tool that is listed: ${unmatched.join(", ")}.`}<//>`}`;
  });
}

/** @param {{ gate?: JsonObject | null, byPath?: boolean }} props */
function Gate({ gate, byPath }) {
  if (!gate && !byPath) return null;
  return html`<${Badge} tone="warning" icon="shield">${gate && !gate.when ? "Asks first" : "May ask"}<//>`;
}

/** @param {{ when?: string }} props */
const Condition = ({ when }) => when && html`<${Badge}>Some runs<//>`;

/** @param {{ agent: Agent, name: string, description?: string, parameters?: JsonObject, isSearchable?: boolean }} props */
function Tool({ agent, name, description = "", parameters, isSearchable }) {
  const [gate, when] = [agent.interrupt_on[name], agent.tool_conditions?.[name]];
  const summary = html`<${Icon} name=${iconOf(name)} tone="muted" /><span class="call-name">${name}</span>
    <span class="call-gist">${sentence(excerpt(description, 160))}</span>
    ${isSearchable && html`<${Badge} icon="search">By search<//>`}<${Condition} when=${when} /><${Gate}
      gate=${gate}
      byPath=${asksByPath(agent, name)}
    />`;
  return html`<${Fold} summary=${summary}>
    ${description && html`<p class="action-description">${description}</p>`}
    ${when && html`<p class="hint">Offered when <code class="mono">${when}</code></p>`}
    ${parameters && html`<${Json} value=${parameters} label="Parameters" />`}
    ${gate && html`<${Json} value=${gate} label="Approval policy" />`}
  <//>`;
}
