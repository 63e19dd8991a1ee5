// A run's calls on one axis of time.

/** @import { Span, Usage } from "../api/types.js" */

import { iconOf } from "../chat/tool-call.js";
import { formatCost, formatCount, formatDuration } from "../ui/format.js";
import { html, sentence } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Facts } from "../ui/page.js";
import { costOf } from "./status.js";

const KINDS = { model: "Model", cached_reply: "Cached reply", tool: "Tool", subagent: "Subagent", program: "Program" };

/** What is said of a call beside its time, where that and its error do not say it all. */
const STATUSES = new Map([
  ["running", "running"],
  ["retried", "tried again"],
  ["in_doubt", "outcome unknown"],
  ["stopped", "stopped"],
  ["waiting", "waits"],
]);

/** @param {Span} span */
const startOf = (span) => Date.parse(span.started_at);

/** @param {Span} span */
const endOf = (span) => (span.status === "running" ? Date.now() : startOf(span) + (span.seconds ?? 0) * 1000);

/**
 * A `task` call that worked says nothing that its subagent's span does not.
 *
 * @param {Span} span
 */
const isDelegation = (span) => span.kind === "tool" && span.name === "task" && !span.error;

/** @param {Span} span */
const hasOwnCalls = (span) => span.kind === "subagent" || span.kind === "program";

/** @param {string} namespace */
const parentOf = (namespace) => namespace.split("|").slice(0, -1).join("|");

/**
 * The namespace under which a span is shown. A kept call has no span.
 *
 * @param {Span} span
 * @param {Set<string>} shown The namespaces that have one.
 */
function homeOf(span, shown) {
  let namespace = hasOwnCalls(span) ? parentOf(span.namespace) : span.namespace;
  while (namespace && !shown.has(namespace)) namespace = parentOf(namespace);
  return namespace;
}

/**
 * An agent's spans in order, each subagent or program followed by its own. Subagents that work side by side are then not mixed.
 *
 * @param {Span[]} spans
 * @returns {{ span: Span, depth: number }[]}
 */
function nested(spans, namespace = "", depth = 0) {
  const [entered, shown] = [new Set(), new Set(spans.filter(hasOwnCalls).map((span) => span.namespace))];
  return spans
    .filter((span) => !isDelegation(span))
    .filter((span) => homeOf(span, shown) === namespace)
    .flatMap((span) => {
      const enters = hasOwnCalls(span) && span.namespace && !entered.has(span.namespace) && entered.add(span.namespace);
      return [{ span, depth }, ...(enters ? nested(spans, span.namespace, depth + 1) : [])];
    });
}

/** @param {Span} span */
function timeOf({ seconds, status }) {
  return [seconds !== null && formatDuration(seconds * 1000), STATUSES.get(status)].filter(Boolean).join(", ");
}

/** @param {{ usage: Usage }} props */
export function Totals({ usage: { total, timeline } }) {
  // A call that a crash cut off has no end, and only ends are counted.
  const lost = timeline.filter(
    (span) => span.kind === "tool" && span.status === "in_doubt" && span.seconds === null,
  ).length;
  const cached = total.cache_read_tokens > 0 && html`<small>${formatCount(total.cache_read_tokens)} cached</small>`;
  const facts = [
    ["Working time", formatDuration(total.seconds * 1000)],
    ["Model calls", formatCount(total.model_calls)],
    ["Tool calls", [formatCount(total.tool_calls), lost > 0 && html`<small>${`and ${lost} in doubt`}</small>`]],
    ["Tokens in", [formatCount(total.input_tokens), cached]],
    ["Tokens out", formatCount(total.output_tokens)],
    ["Cost", costOf(total)],
  ];
  return html`<div class="card totals"><${Facts} facts=${facts} /></div>`;
}

/** @param {{ spans: Span[], onOpen?: (call: string) => void }} props */
export function Timeline({ spans, onOpen }) {
  if (!spans.length) return html`<p class="hint">It has no calls to show.</p>`;
  const start = spans.reduce((first, span) => Math.min(first, startOf(span)), Infinity);
  const length = spans.reduce((last, span) => Math.max(last, endOf(span)), start + 1) - start;
  const share = (/** @type {number} */ ms) => `${(100 * ms) / length}%`;
  return html`<div class="table timeline" tabindex="0">
    <table>
      <thead>
        <tr>
          <th>Call</th>
          <th class="track">
            <span><span>0</span><span>${formatDuration(length)}</span></span>
          </th>
          <th class="right">Time</th>
          <th class="right">Tokens</th>
          <th class="right">Cost</th>
        </tr>
      </thead>
      <tbody>
        ${nested(spans).map(({ span, depth }) => {
          const icon = span.kind === "tool" ? iconOf(span.name) : hasOwnCalls(span) ? "branch" : "model";
          const tone = span.error
            ? "danger"
            : { model: "accent", cached_reply: "accent", tool: "success", subagent: "delegate", program: "delegate" }[
                span.kind
              ];
          const opens = onOpen && !hasOwnCalls(span);
          const [tag, control] = opens
            ? ["button", { type: "button", onClick: () => onOpen(span.call_id) }]
            : ["span", {}];
          return html`<tr>
            <td style=${{ "--depth": depth }}>
              <${tag} class="span-name" ...${control}
                ><${Icon} name=${icon} tone=${tone} /><span class="hidden">${KINDS[span.kind]} </span
                >${span.name}${span.purpose && ` (${span.purpose})`}<//
              >
              ${span.error && html`<p class="span-error danger">${sentence(span.error)}</p>`}
            </td>
            <td class="track">
              <span
                class="bar ${tone}"
                style=${{ marginLeft: share(startOf(span) - start), width: share(endOf(span) - startOf(span)) }}
              />
            </td>
            <td class="right">${timeOf(span)}</td>
            <td class="right" title="${span.input_tokens} in, ${span.output_tokens} out">
              ${span.total_tokens ? formatCount(span.total_tokens) : ""}
            </td>
            <td class="right">${span.cost === null ? "" : formatCost(span.cost)}</td>
          </tr>`;
        })}
      </tbody>
    </table>
  </div>`;
}
