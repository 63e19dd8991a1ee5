/** @import { ContentBlock, Message } from "../api/types.js" */

import { Badge } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { Link } from "../ui/markdown.js";

/** Only an image that is in the message is shown. A remote one would be a request to another host. */
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

/** @param {ContentBlock} block */
function sourceOf({ base64, mime_type, image_url }) {
  if (base64) return `data:${mime_type};base64,${base64}`;
  return typeof image_url === "string" ? image_url : (image_url?.url ?? "");
}

/**
 * Whatever a message holds besides text.
 *
 * @param {{ content: Message["content"] }} props
 */
export function Media({ content }) {
  if (typeof content === "string") return null;
  return content.map((block) => {
    if (typeof block === "string" || !block || ["text", "server_tool_result"].includes(block.type)) return null;
    if (block.type === "server_tool_call") return html`<${Badge} icon="search">${String(block.name)}<//>`;
    const source = sourceOf(block);
    return INLINE_IMAGE.test(source)
      ? html`<img class="picture" src=${source} alt="Attachment" />`
      : html`<${Badge} icon="attach">${String(block.mime_type ?? block.type)}<//>`;
  });
}

/**
 * The pages that a reply cites, each once.
 *
 * @param {{ content: Message["content"] }} props
 */
export function Sources({ content }) {
  if (typeof content === "string") return null;
  const cited = content.flatMap((block) => (typeof block === "string" ? [] : (block?.annotations ?? [])));
  const titles = new Map(cited.flatMap((it) => (it?.url ? [[String(it.url), String(it.title || it.url)]] : [])));
  if (!titles.size) return null;
  return html`<ol class="sources hint" aria-label="Sources">
    ${[...titles].map(([url, title]) => html`<li key=${url}><${Link} href=${url}>${title}<//></li>`)}
  </ol>`;
}
