// Code and JSON values.

/** @import { JsonObject } from "../api/types.js" */

import { useState } from "preact/hooks";
import { prettyJson } from "../api/json.js";
import { CopyButton } from "./controls.js";
import { formatCount, humanize, spellOutInvisible } from "./format.js";
import { html } from "./html.js";

/** More than this is shown only on request, and without colours. */
const SHOWN_CHARACTERS = 20_000;

const KEYWORDS =
  "async|await|break|case|class|const|continue|def|else|enum|export|false|False|fn|for|from|func|function|if|impl|" +
  "import|in|let|match|None|null|pub|return|struct|true|True|try|use|var|while|SELECT|FROM|WHERE|JOIN";

/** What most languages share. Each group is named after its class. */
const TOKEN = new RegExp(
  [
    /(?<comment>(?<=^|\s)(?:\/\/|# ).*)/.source,
    /(?<key>"(?:[^"\\\n]|\\.)*"(?=:)|\b[\w-]{1,40}(?=:(?: |$)))/.source,
    /(?<string>"(?:[^"\\\n]|\\.)*"|(?<!\w)'(?:[^'\\\n]|\\.)*')/.source,
    /(?<number>(?<![\w-])\d+(?:\.\d+)?\b)/.source,
    `(?<keyword>\\b(?:${KEYWORDS})\\b)`,
  ].join("|"),
  "gm",
);

const PROSE = ["", "text", "txt", "md", "markdown", "csv", "log"];

/** @param {string} code */
function highlight(code) {
  const parts = [];
  let end = 0;
  for (const { 0: text, index, groups = {} } of code.matchAll(TOKEN)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    parts.push(code.slice(end, index), html`<span class="token-${kind}">${text}</span>`);
    end = index + text.length;
  }
  return [...parts, code.slice(end)];
}

/** @param {{ text: string, language?: string, label?: string }} props */
export function Code({ text, language = "", label = language }) {
  const [whole, setWhole] = useState(false);
  const long = text.length > SHOWN_CHARACTERS;
  const prose = PROSE.includes(language.toLowerCase());
  const shown = long && !whole ? text.slice(0, SHOWN_CHARACTERS) : text;
  return html`<div class="code">
    <div class="code-head"><span>${label}</span><${CopyButton} text=${text} label="Copy" /></div>
    <pre
      tabindex="0"
      class=${prose ? "wrapped" : undefined}
    ><code>${long || prose ? shown : highlight(shown)}</code></pre>
    ${
      long &&
      !whole &&
      html`<button type="button" class="code-more" onClick=${() => setWhole(true)}>
        Show all ${formatCount(text.length)} characters
      </button>`
    }
  </div>`;
}

/** @param {{ value: unknown, label?: string }} props */
export function Json({ value, label = "" }) {
  return html`<${Code} text=${prettyJson(value)} language="json" label=${label} />`;
}

/**
 * A call's arguments, for people who do not read JSON.
 *
 * @param {{ args: JsonObject }} props
 */
export function Arguments({ args }) {
  const entries = Object.entries(args);
  if (!entries.length) return html`<p class="muted">No arguments.</p>`;
  return html`<dl class="arguments">
    ${entries.map(([name, value]) => {
      const text = spellOutInvisible(typeof value === "string" ? value : prettyJson(value));
      return html`<div>
        <dt title=${name}>${spellOutInvisible(humanize(name))}</dt>
        <dd>${text || html`<span class="muted">empty</span>`}</dd>
      </div>`;
    })}
  </dl>`;
}
