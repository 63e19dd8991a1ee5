// A unified diff, with the words that changed marked.

/** @import { ComponentChildren } from "preact" */

// It has no module build in one file, so it sets a global.
import "diff";
import { useMemo } from "preact/hooks";
import { formatCount, spellOutInvisible } from "./format.js";
import { html } from "./html.js";

const { diffWordsWithSpace } = /** @type {typeof import("diff")} */ (Reflect.get(globalThis, "Diff"));

/** @type {Record<string, string | undefined>} */
const LINE_TAGS = { "+": "ins", "-": "del" };

/** Lines that differ in more words and spaces than this are a rewrite, in which marks would not help. */
const MOST_EDITS = 120;

/** The server's last line of a diff that it has cut. Older approvals have no counts in it. */
const CUT = /^\\ (\d+) more lines of this diff are left out(?: \(\+(\d+) -(\d+)\))?$/;

/**
 * Gives each of some lines with its changed words marked.
 *
 * @param {string} sign
 * @param {import("diff").ChangeObject<string>[]} changes Those of this side.
 */
function markedLines(sign, changes) {
  /** @type {ComponentChildren[][]} */
  const lines = [[sign]];
  for (const { value, added, removed } of changes) {
    value.split("\n").forEach((text, at) => {
      if (at > 0) lines.push([sign]);
      lines.at(-1)?.push(text && (added || removed) ? html`<mark>${text}</mark>` : text);
    });
  }
  return lines;
}

/**
 * What to show for each line. Removed lines are compared with the added ones that follow them.
 *
 * @param {string[]} lines
 */
function withMarks(lines) {
  /** @type {ComponentChildren[]} */
  const shown = [...lines];
  const signs = lines.map((line) => line[0] ?? " ").join("");
  // A backslash starts the remark that a file has no last line break.
  for (const { 1: removed, 2: remark, 3: added, index: start } of signs.matchAll(/(?<!-)(-+)(\\?)(\++)/g)) {
    const addedAt = start + removed.length + remark.length;
    /** @type {(from: number, count: number) => string} */
    const textOf = (from, count) =>
      lines
        .slice(from, from + count)
        .map((line) => line.slice(1))
        .join("\n");
    const [before, after] = [textOf(start, removed.length), textOf(addedAt, added.length)];
    const changes = diffWordsWithSpace(before, after, { maxEditLength: MOST_EDITS });
    if (!changes) continue;
    const [old, current] = [changes.filter((it) => !it.added), changes.filter((it) => !it.removed)];
    shown.splice(start, removed.length, ...markedLines("-", old));
    shown.splice(addedAt, added.length, ...markedLines("+", current));
  }
  return shown;
}

/** @param {{ diff: string }} props */
export function Diff({ diff }) {
  const lines = spellOutInvisible(diff)
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .replace(/\n$/, "")
    .split("\n");
  const shown = useMemo(() => withMarks(lines), [diff]);
  const [, leftOut, moreAdded, moreRemoved] = CUT.exec(lines.at(-1) ?? "") ?? [];
  /** @type {(sign: string, more?: string) => string} */
  const count = (sign, more = "0") => formatCount(lines.filter((line) => line.startsWith(sign)).length + Number(more));
  return html`<div class="code diff">
    <div class="code-head">
      <span>${leftOut ? `Changes, without the last ${formatCount(Number(leftOut))} lines` : "Changes"}</span>
      <span class="diff-counts">
        ${leftOut && !moreAdded && "at least "}<span class="success">+${count("+", moreAdded)}</span>${" "}
        <span class="danger">−${count("-", moreRemoved)}</span>
      </span>
    </div>
    <pre tabindex="0">
${lines.map((line, at) => {
        const tag = LINE_TAGS[line[0]] ?? "span";
        return html`<${tag} class=${/^[@\\]/.test(line) ? "muted" : undefined}>${shown[at]}<//>`;
      })}</pre>
  </div>`;
}
