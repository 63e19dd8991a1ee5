// The inbox and past decisions, with one approval beside them.

/** @import { Approval, Message } from "../api/types.js" */

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { getApproval, getThread, listApprovals, listChanges, listMessages } from "../api/client.js";
import { link, redirect } from "../app/router.js";
import { PendingCount } from "../app/sidebar.js";
import { titleOf, withTitles } from "../app/threads.js";
import { Conversation, ShownConversation } from "../chat/conversation.js";
import { gistOf } from "../chat/messages.js";
import { Transcript } from "../chat/transcript.js";
import { Ago, Badge, Button, ShowMore } from "../ui/controls.js";
import { useLimit, useMedia, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { Facts, PageHead, Section, Tabs } from "../ui/page.js";
import { useShortcuts } from "../ui/shortcuts.js";
import { Empty, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { ApprovalCard } from "./card.js";
import { approvalNews, inbox, refreshInbox } from "./inbox.js";
import { actionsOf, nameOf, Outcome, TimeLeft, verdictOf } from "./outcome.js";

const PAGE = 50;
const LEAD_UP_MESSAGES = 12;

/** @param {number} limit */
async function listPast(limit) {
  const statuses = ["decided", "expired", "abandoned"];
  const lists = await Promise.all(statuses.map((status) => listApprovals({ status, sort_order: "desc", limit })));
  return lists
    .flat()
    .sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at))
    .slice(0, limit);
}

/** @param {{ section: "approvals" | "decisions", id?: string }} props */
export function ApprovalsPage({ section, id }) {
  const [{ pending, error }, waiting] = [useStore(inbox), section === "approvals"];
  const { limit, more } = useLimit(PAGE);
  const past = useResource(async () => (waiting ? [] : listPast(limit)), [limit, pending]);
  const list = waiting ? { value: pending, error, reload: refreshInbox } : past;
  const ids = list.value?.map((approval) => approval.approval_id) ?? [];
  const wide = useMedia("(min-width: 1100px)");
  // The address holds the choice, so that what is on screen never turns into another approval by itself.
  useLayoutEffect(() => void (wide && !id && ids.length && redirect(section, ids[0])), [wide, id, ids[0]]);
  /** @param {number} by */
  const move = (by) => {
    const next = ids[Math.max(ids.indexOf(id ?? "") + by, 0)];
    if (next) redirect(section, next);
  };
  useShortcuts({ j: { run: () => move(1), repeats: true }, k: { run: () => move(-1), repeats: true } });

  const tabs = [
    { href: link("approvals"), label: html`Waiting<${PendingCount} />`, current: waiting },
    { href: link("decisions"), label: "Past", current: !waiting },
  ];
  const back = !wide && id ? { href: link(section), label: "Back to the list" } : undefined;
  const following = waiting ? ids.find((other) => other !== id) : undefined;
  const empty = waiting
    ? html`<${Empty} icon="inbox" title="Nothing is waiting"
        >When an agent needs a decision, it appears here at once.<//
      >`
    : html`<${Empty} icon="clock" title="No decisions yet"
        >Approvals are kept here once they are decided, expired or withdrawn.<//
      >`;
  return html`<${PageHead} title="Approvals" back=${back}><${Tabs} label="Approvals" tabs=${tabs} /><//>
    <div class="split">
      ${
        (wide || !id) &&
        html`<nav class="master" aria-label="List of approvals">
          ${whenLoaded(list, "Approvals", (approvals) =>
            approvals.length
              ? approvals.map(
                  (it) => html`<${Row} key=${it.approval_id} approval=${it} section=${section} current=${id} />`,
                )
              : empty,
          )}
          <${ShowMore} onClick=${waiting ? undefined : more(ids.length)} />
        </nav>`
      }
      ${id && html`<${Detail} key=${id} id=${id} following=${following} />`}
    </div>`;
}

/** @param {{ approval: Approval, section: string, current?: string }} props */
function Row({ approval, section, current }) {
  const { approval_id: id, expires_at } = approval;
  const verdict = approval.status === "pending" ? null : verdictOf(approval);
  const person = approval.decided_by
    ? `decided by ${nameOf(approval.decided_by)}`
    : `for ${nameOf(approval.requested_by)}`;
  return html`<a class="row" href=${link(section, id)} aria-current=${id === current ? "page" : undefined}>
    <span class="row-title mono">${actionsOf(approval)}</span>
    ${
      verdict
        ? html`<${Badge} tone=${verdict.tone}>${verdict.label}<//>`
        : expires_at && html`<${TimeLeft} until=${expires_at} />`
    }
    <span class="row-text">${gistOf(approval.action_requests[0]?.args ?? {})}</span>
    <span class="row-detail"
      >${`${approval.agent} · ${person} · `}<${Ago} time=${approval.decided_at ?? approval.created_at}
    /></span>
  </a>`;
}

/** @param {{ id: string, following?: string }} props */
function Detail({ id, following }) {
  const [changes, setChanges] = useState(0);
  useLayoutEffect(
    () => approvalNews.watch(() => approvalNews.value.approval?.approval_id === id && setChanges((count) => count + 1)),
    [],
  );
  const listed = useStore(inbox).pending?.some((approval) => approval.approval_id === id);
  const approval = useResource(() => getApproval(id), [changes, listed]);
  return html`<div class="scroll">
    <div class="sheet narrow">
      ${whenLoaded(
        approval,
        "The approval",
        (it) =>
          html`<${Origin} approval=${it} />
            ${it.status === "pending" && html`<${ApprovalCard} approval=${it} shortcuts />`}
            <div class="stack" role="status">${it.status !== "pending" && html`<${Outcome} approval=${it} />`}</div>
            ${
              it.status !== "pending" &&
              following &&
              html`<div class="buttons">
                <${Button} look="primary" href=${link("approvals", following)}
                  >Next approval<${Icon} name="chevron"
                /><//>
              </div>`
            }
            <${LeadUp} approval=${it} />`,
      )}
    </div>
  </div>`;
}

/** @param {{ approval: Approval }} props */
function Origin({ approval }) {
  const thread = useResource(async () => withTitles([await getThread(approval.thread_id)]), []).value?.[0];
  const facts = [
    ["Requested by", nameOf(approval.requested_by)],
    ["Agent", [approval.agent, approval.subagent].filter(Boolean).join(" › ")],
    ["Asked", html`<${Ago} time=${approval.created_at} />`],
    ["Thread", html`<a href=${link("threads", approval.thread_id)}>${thread ? titleOf(thread) : "Open"}</a>`],
  ];
  return html`<${Facts} facts=${facts} />`;
}

/**
 * The last messages up to the pause. A thread that has gone on since is cut where the paused run ended.
 *
 * @param {Approval} approval
 */
async function loadLeadUp({ thread_id: thread, run_id, status }) {
  if (status === "pending") return (await listMessages(thread, { limit: LEAD_UP_MESSAGES })).messages;
  const changes = await listChanges(thread, { run_id, limit: LEAD_UP_MESSAGES });
  const own = changes.reverse().flatMap((change) => change.values.messages ?? []);
  // They are not found if the thread has since been forked ahead of them.
  const earlier = own.length
    ? await listMessages(thread, { before: own[0].id, limit: LEAD_UP_MESSAGES }).catch(() => null)
    : null;
  return [...(earlier?.messages ?? []), ...own].slice(-LEAD_UP_MESSAGES);
}

/** @param {{ approval: Approval }} props */
function LeadUp({ approval }) {
  const messages = useResource(() => loadLeadUp(approval), []);
  const activity = approval.status === "pending" ? "waiting" : "past";
  // Subagents' lanes load through it. It is never opened, so nothing streams and nothing can be edited.
  const conversation = useMemo(() => new Conversation(approval.thread_id), []);
  /** @param {Message[]} found */
  const show = (found) => html`<div class="lead-up"><${Transcript} messages=${found} activity=${activity} /></div>`;
  return html`<${Section} title="What led up to this">
    <${ShownConversation.Provider} value=${conversation}>${whenLoaded(messages, "The conversation", show)}<//>
  <//>`;
}
