// The inbox and past decisions, with one approval beside them.

/** @import { Approval } from "../api/types.js" */

import { useLayoutEffect, useRef } from "preact/hooks";
import { listApprovals } from "../api/client.js";
import { link, linkWithQuery, route } from "../app/router.js";
import { PendingCount } from "../app/sidebar.js";
import { gistOf } from "../chat/messages.js";
import { Ago, Badge, ListEnd } from "../ui/controls.js";
import { plural } from "../ui/format.js";
import { useLimit, useMedia, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { PageHead, Tabs } from "../ui/page.js";
import { useShortcuts } from "../ui/shortcuts.js";
import { Empty, NoneFits, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { TimeLeft } from "./deadline.js";
import { Detail } from "./detail.js";
import { Filters, isFiltered, searchOf } from "./filters.js";
import { inbox } from "./inbox.js";
import { actionsOf, decidersOf, nameOf, verdictOf } from "./wording.js";

const PAGE = 100;
const CALLS_IN_A_ROW = 5;

/**
 * The approvals before and after the open one. Once that is decided it leaves the list, so its place is remembered.
 *
 * @param {string[]} ids
 * @param {string} [id]
 */
function useNeighbours(ids, id = "") {
  const place = useRef({ id, earlier: new Set() });
  if (ids.includes(id)) place.current = { id, earlier: new Set(ids.slice(0, ids.indexOf(id))) };
  const earlier = place.current.id === id ? place.current.earlier : new Set();
  const others = ids.filter((other) => other !== id);
  return {
    previous: others.findLast((other) => earlier.has(other)),
    next: others.find((other) => !earlier.has(other)),
  };
}

/** @param {{ section: "approvals" | "decisions", id?: string }} props */
export function ApprovalsPage({ section, id }) {
  const [{ query }, waiting] = [useStore(route), section === "approvals"];
  const { limit, more } = useLimit(PAGE);
  const load = () => listApprovals({ ...searchOf(waiting, query), limit });
  const list = useResource(load, [JSON.stringify(query), limit], [useStore(inbox).pending]);
  const ids = list.value?.map((approval) => approval.approval_id) ?? [];
  const wide = useMedia("(min-width: 1100px)");
  /** @param {string | undefined} other */
  const show = (other) => other && location.replace(linkWithQuery(section, other));
  // The address holds the choice, so that what is on screen never turns into another approval by itself.
  useLayoutEffect(() => void (wide && !id && show(ids[0])), [wide, id, ids[0]]);
  const { previous, next } = useNeighbours(ids, id);
  useShortcuts({ j: { run: () => show(next), repeats: true }, k: { run: () => show(previous), repeats: true } });

  const tabs = [
    { href: link("approvals"), label: html`Waiting<${PendingCount} />`, current: waiting },
    { href: link("decisions"), label: "Past", current: !waiting },
  ];
  const back = !wide && id ? { href: linkWithQuery(section), label: "Back to the list" } : undefined;
  return html`<${PageHead} title="Approvals" back=${back}><${Tabs} label="Approvals" tabs=${tabs} /><//>
    <div class="split">
      ${
        (wide || !id) &&
        html`<nav class="master" aria-label="List of approvals">
          <${Filters} waiting=${waiting} query=${query} />
          ${whenLoaded(list, "Approvals", (approvals) =>
            approvals.length
              ? approvals.map(
                  (it) => html`<${Row} key=${it.approval_id} approval=${it} section=${section} current=${id} />`,
                )
              : html`<${Nothing} waiting=${waiting} filtered=${isFiltered(query)} />`,
          )}
          <${ListEnd} count=${ids.length} more=${more} />
        </nav>`
      }
      ${id && html`<${Detail} key=${id} id=${id} next=${waiting && next && linkWithQuery(section, next)} />`}
    </div>`;
}

/** @param {{ waiting: boolean, filtered: boolean }} props */
function Nothing({ waiting, filtered }) {
  if (filtered) return html`<${NoneFits} />`;
  return waiting
    ? html`<${Empty} icon="inbox" title="Nothing is waiting"
        >When an agent needs a decision, it appears here at once.<//
      >`
    : html`<${Empty} icon="clock" title="No decisions yet"
        >Approvals are kept here once they are decided, expired or withdrawn.<//
      >`;
}

/** @param {{ approval: Approval, section: string, current?: string }} props */
function Row({ approval, section, current }) {
  const { approval_id: id, action_requests: requests, decided_by, decided_at } = approval;
  const verdict = approval.status === "pending" ? null : verdictOf(approval);
  const person = decided_by ? `decided by ${nameOf(decided_by)}` : `for ${nameOf(approval.requested_by)}`;
  const isMixed = requests.some((request) => request.name !== requests[0].name);
  return html`<a class="row" href=${linkWithQuery(section, id)} aria-current=${id === current ? "page" : undefined}>
    <span class="row-title mono">${actionsOf(approval)}</span>
    ${
      verdict
        ? html`<${Badge} tone=${verdict.tone}>${verdict.label}<//>`
        : approval.expires_at && html`<${TimeLeft} approval=${approval} />`
    }
    ${requests.slice(0, CALLS_IN_A_ROW).map((request, at) => {
      const { name, args } = approval.decisions?.[at].edited_action ?? request;
      return html`<span class="row-text">${isMixed && `${name}: `}${gistOf(args)}</span>`;
    })}
    ${
      requests.length > CALLS_IN_A_ROW &&
      html`<span class="row-text">and ${plural(requests.length - CALLS_IN_A_ROW, "more call")}</span>`
    }
    <span class="row-detail"
      >${`${approval.agent} · ${person} · ${decided_at ? "" : "asked "}`}<${Ago}
        time=${decided_at ?? approval.created_at}
    /></span>
    ${!verdict && html`<span class="row-detail">Waits for ${decidersOf(approval)}</span>`}
  </a>`;
}
