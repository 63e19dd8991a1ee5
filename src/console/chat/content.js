/** @import { ContentBlock, Message } from "../api/types.js" */

import { Badge } from "../ui/controls.js";
import { html } from "../ui/html.js";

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
    if (typeof block === "string" || !block || block.type === "text") return null;
    const source = sourceOf(block);
    return INLINE_IMAGE.test(source)
      ? html`<img class="picture" src=${source} alt="Attachment" />`
      : html`<${Badge} icon="attach">${String(block.mime_type ?? block.type)}<//>`;
  });
}
