/** @import { Approval } from "../api/types.js" */

import { Badge } from "../ui/controls.js";
import { formatSpan } from "../ui/format.js";
import { useTicks } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { warningOf } from "./wording.js";

const URGENT_MS = 5 * 60_000;

/** @param {{ approval: Approval }} props One that has a deadline. */
export function TimeLeft({ approval }) {
  useTicks(1000);
  const left = Date.parse(approval.expires_at ?? "") - Date.now();
  const approves = Boolean(warningOf(approval));
  const text = approves ? `Approves in ${formatSpan(left)}` : `${formatSpan(left)} left`;
  const tone = left < URGENT_MS ? "danger" : approves ? "warning" : "neutral";
  return html`<${Badge} icon="clock" tone=${tone}>${left > 0 ? text : "Expiring"}<//>`;
}
