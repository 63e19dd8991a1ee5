// The frame around every page.

import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import { AgentsPage } from "../agents/page.js";
import { inbox, pendingCount, watchInbox } from "../approvals/inbox.js";
import { ApprovalsPage } from "../approvals/page.js";
import { Unsent } from "../approvals/unsent.js";
import { AuditPage } from "../audit/page.js";
import { ChatPage } from "../chat/page.js";
import { Welcome } from "../chat/welcome.js";
import { RunsOverview } from "../runs/overview.js";
import { RunsPage } from "../runs/page.js";
import { Button, IconButton } from "../ui/controls.js";
import { Modal } from "../ui/dialog.js";
import { useMedia } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Icon } from "../ui/icons.js";
import { page, PageHead } from "../ui/page.js";
import { Empty, Problem } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { Toasts } from "../ui/toasts.js";
import { UsagePage } from "../usage/page.js";
import { link, route } from "./router.js";
import { mayRun } from "./session.js";
import { Brand, PendingCount, Sidebar } from "./sidebar.js";

/** @param {{ segments: string[] }} props */
function Page({ segments: [section, ...rest] }) {
  const [error, retry] = useErrorBoundary((fault) => console.error(fault));
  useEffect(retry, [section, rest.join("/")]);
  if (error)
    return html`<div class="sheet">
      <${Problem} title="This page could not be shown" error=${error} retry=${retry} />
    </div>`;
  const [id] = rest;
  if (section === "new") return html`<${Welcome} name=${id} />`;
  if (section === "threads" && id) return html`<${ChatPage} key=${id} id=${id} />`;
  if (section === "approvals" || section === "decisions") {
    return html`<${ApprovalsPage} key=${section} section=${section} id=${id} />`;
  }
  if (section === "runs")
    return id ? html`<${RunsPage} key=${id} id=${id} runId=${rest[1]} />` : html`<${RunsOverview} />`;
  if (section === "usage") return html`<${UsagePage} />`;
  if (section === "audit") return html`<${AuditPage} />`;
  if (section === "agents") return html`<${AgentsPage} names=${rest} />`;
  return html`<${PageHead} title="Not found" />
    <${Empty} icon="search" title="There is no such page" action=${html`<${Button} href=${link()}>Start a chat<//>`}>
      Check the address.
    <//>`;
}

function TabTitle() {
  const [{ title }, { pending }] = [useStore(page), useStore(inbox)];
  useEffect(() => {
    document.title = `${pending?.length ? `(${pendingCount(pending)}) ` : ""}${title} · harnessd`;
  });
  return null;
}

function Offline() {
  const { offline } = useStore(inbox);
  return html`<div role="status">
    ${offline && html`<p class="offline"><${Icon} name="spinner" />The server cannot be reached. Reconnecting…</p>`}
  </div>`;
}

/** @param {{ segments: string[] }} props */
function TopBar({ segments }) {
  const [open, setOpen] = useState(false);
  /** @param {MouseEvent} event */
  const clicked = (event) => event.target instanceof Element && event.target.closest("a") && setOpen(false);
  return html`<header class="top-bar">
    <${IconButton} icon="menu" label="Menu" onClick=${() => setOpen(true)} />
    <${Brand} />
    <${Button} look="quiet" icon="inbox" href=${link("approvals")}>Approvals<${PendingCount} /><//>
    ${
      open &&
      html`<${Modal} class="drawer" aria-label="Menu" onClose=${() => setOpen(false)} onClick=${clicked}>
        <${Sidebar} segments=${segments} />
      <//>`
    }
  </header>`;
}

export function Shell() {
  const given = useStore(route).segments;
  const segments = given.length ? given : [mayRun() ? "new" : "approvals"];
  const narrow = useMedia("(max-width: 860px)");
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(watchInbox, []);
  return html`<div class="shell">
    <button type="button" class="skip button" onClick=${() => main.current?.focus()}>Skip to the page</button>
    <${narrow ? TopBar : Sidebar} segments=${segments} />
    <main ref=${main} tabindex="-1"><${Offline} /><${Unsent} /><${Page} segments=${segments} /><${Toasts} /></main>
    <${TabTitle} />
  </div>`;
}
