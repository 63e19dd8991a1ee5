// An agent's graph is one column of steps with `tools` beside it, so it needs no general layout.

/** @import { Graph } from "../api/types.js" */

import { html } from "../ui/html.js";

const WIDTH = 384;
const [COLUMN_X, TOOLS_X] = [120, 330];
const GAP = 26;
const CORNER = 12;

/**
 * A node, with `x` and `y` at its middle.
 *
 * @typedef {{ name: string, kind: string, x: number, y: number, width: number, height: number }} Box
 */

/** @param {string} name */
function shapeOf(name) {
  if (name === "model" || name === "program") return { kind: "model", width: 232, height: 46 };
  if (name === "tools") return { kind: "tools", width: 100, height: 46 };
  return name.startsWith("__") ? { kind: "end", width: 84, height: 30 } : { kind: "hook", width: 232, height: 46 };
}

/** @param {Graph} graph */
function layOut({ nodes, edges }) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  const [enters, leaves] = [
    edges.find((edge) => edge.source === "tools")?.target,
    edges.find((edge) => edge.target === "tools")?.source,
  ];
  let top = 2;
  for (const name of nodes.filter((node) => node !== "tools")) {
    const shape = shapeOf(name);
    boxes.set(name, { name, ...shape, x: COLUMN_X, y: top + shape.height / 2 });
    top += shape.height + GAP;
  }
  const [first, last] = [boxes.get(enters ?? ""), boxes.get(leaves ?? "")];
  if (first && last) boxes.set("tools", { name: "tools", ...shapeOf("tools"), x: TOOLS_X, y: (first.y + last.y) / 2 });
  return { boxes, height: top - GAP + 2 };
}

/**
 * @param {Box} from
 * @param {Box} to
 */
function pathBetween(from, to) {
  if (from.x === to.x) return `M${from.x} ${from.y + from.height / 2}V${to.y - to.height / 2 - 2}`;
  const leaving = to.kind === "tools";
  const [step, tools] = leaving ? [from, to] : [to, from];
  const side = step.x + step.width / 2;
  if (Math.abs(step.y - tools.y) < tools.height / 2 + CORNER) {
    const edge = tools.x - tools.width / 2;
    return leaving ? `M${side} ${tools.y + 9}H${edge - 2}` : `M${edge} ${tools.y - 9}H${side + 2}`;
  }
  return leaving
    ? `M${side} ${step.y}H${tools.x - CORNER}q${CORNER} 0 ${CORNER} ${-CORNER}V${tools.y + tools.height / 2 + 2}`
    : `M${tools.x} ${tools.y - tools.height / 2}V${step.y + CORNER}q0 ${-CORNER} ${-CORNER} ${-CORNER}H${side + 2}`;
}

/**
 * `SkillsMiddleware` as "Skills".
 *
 * @param {string} name
 */
export const ringName = (name) =>
  name.replace(/(?<=.)Middleware$/, "").replace(/(?<=[a-z])[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);

/** @param {{ box: Box, detail: string }} props */
function Node({ box: { name, kind, x, y, width, height }, detail }) {
  const dot = name.lastIndexOf(".");
  const lines =
    kind === "hook" ? [ringName(name.slice(0, dot)), name.slice(dot + 1)] : [name.replaceAll("_", ""), detail];
  const [title, subtitle] = lines.map((line) => (line.length > 31 ? `${line.slice(0, 30)}…` : line));
  return html`<g class="node ${kind}">
    <rect
      x=${x - width / 2}
      y=${y - height / 2}
      width=${width}
      height=${height}
      rx=${kind === "end" ? height / 2 : 9}
    />
    <text x=${x} y=${subtitle ? y - 3 : y + 4}>${title}</text>
    ${subtitle && html`<text class="detail" x=${x} y=${y + 13}>${subtitle}</text>`}
  </g>`;
}

/** @param {{ graph: Graph, details: Record<string, string | undefined> }} props */
export function GraphPicture({ graph, details }) {
  const { boxes, height } = layOut(graph);
  const edges = graph.edges.map(({ source, target }) => `${source} to ${target}`.replaceAll("__", ""));
  const label = `The graph: ${edges.join(", ")}`;
  return html`<svg class="graph" viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label=${label}>
    <marker id="arrow" viewBox="0 0 8 8" refX="6" refY="4" markerWidth="6" markerHeight="6" orient="auto">
      <path d="M0 .5 7.5 4 0 7.5z" />
    </marker>
    ${graph.edges.map(({ source, target, conditional }) => {
      const [from, to] = [boxes.get(source), boxes.get(target)];
      return (
        from &&
        to &&
        html`<path
          class="edge ${conditional ? "conditional" : ""}"
          d=${pathBetween(from, to)}
          marker-end="url(#arrow)"
        />`
      );
    })}
    ${[...boxes.values()].map((box) => html`<${Node} box=${box} detail=${details[box.name] ?? ""} />`)}
  </svg>`;
}
