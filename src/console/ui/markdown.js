// Markdown from a model is untrusted. Its tokens become nodes from a fixed list of tags, and no HTML is ever parsed.

/** @import { ComponentChildren } from "preact" */
/** @import { Token } from "markdown-it" */

import markdownIt from "markdown-it";
import { h } from "preact";
import { Code } from "./code.js";
import { html, memo } from "./html.js";

const parser = markdownIt({ html: false, linkify: true, breaks: true });
// Otherwise a file name such as notes.md would be taken for a host.
parser.linkify.set({ fuzzyLink: false });

const PLAIN_TAGS = new Set(["p", "blockquote", "ul", "li", "strong", "em", "s", "thead", "tbody", "tr"]);

/** @param {{ href: string, children: ComponentChildren }} props */
export function Link({ href, children }) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return children;
  return html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer">${children}</a>`;
}

/**
 * @param {Token} token
 * @param {string} name
 */
const attribute = (token, name) => String(token.attrGet(name) ?? "");

/**
 * @param {Token} token One that opens an element.
 * @param {ComponentChildren[]} children
 * @returns {ComponentChildren}
 */
function element(token, children) {
  const { tag } = token;
  if (token.hidden) return children;
  if (PLAIN_TAGS.has(tag)) return h(tag, null, children);
  // A reply's headings go below the page's own.
  if (/^h[1-6]$/.test(tag)) return html`<h3 class="level-${tag[1]}">${children}</h3>`;
  switch (tag) {
    case "a":
      return html`<${Link} href=${attribute(token, "href")}>${children}<//>`;
    case "ol":
      return html`<ol start=${Number(attribute(token, "start") || 1)}>
        ${children}
      </ol>`;
    case "table":
      return html`<div class="table" tabindex="0">
        <table>
          ${children}
        </table>
      </div>`;
    case "th":
    case "td":
      return h(tag, { class: attribute(token, "style").match(/right|center/)?.[0] }, children);
    default:
      return children;
  }
}

/**
 * @param {Token} token
 * @returns {ComponentChildren}
 */
function leaf(token) {
  switch (token.type) {
    case "inline":
      return nodes(token.children ?? []);
    case "fence":
    case "code_block":
      return html`<${Code} text=${token.content.replace(/\n$/, "")} language=${token.info.trim().split(/\s/)[0]} />`;
    case "code_inline":
      return html`<code>${token.content}</code>`;
    case "softbreak":
    case "hardbreak":
      return html`<br />`;
    case "hr":
      return html`<hr />`;
    // Loading an image would send whatever the model put in its URL to that host.
    case "image":
      return html`<${Link} href=${attribute(token, "src")}>Image: ${token.content || attribute(token, "src")}<//>`;
    default:
      return token.content;
  }
}

/** @param {Token[]} tokens */
function nodes(tokens) {
  /** @type {{ token: Token, siblings: ComponentChildren[] }[]} */
  const open = [];
  /** @type {ComponentChildren[]} */
  let children = [];
  for (const token of tokens) {
    const closed = token.nesting < 0 && open.pop();
    if (closed) {
      closed.siblings.push(element(closed.token, children));
      children = closed.siblings;
    } else if (token.nesting > 0) {
      open.push({ token, siblings: children });
      children = [];
    } else {
      children.push(leaf(token));
    }
  }
  return children;
}

export const Markdown = memo(
  (/** @type {{ text: string }} */ { text }) => html`<div class="markdown">${nodes(parser.parse(text, {}))}</div>`,
);
