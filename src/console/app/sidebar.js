/** @import { IconName } from "../ui/icons.js" */

import { useState } from "preact/hooks";
import { inbox, pendingCount } from "../approvals/inbox.js";
import { Ago, IconButton, onInput, ShowMore, StatusIcon } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { Icon, Logo } from "../ui/icons.js";
import { whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { link } from "./router.js";
import { isAdmin, mayRun, session, signOut } from "./session.js";
import { ThemeButton } from "./theme.js";
import { THREAD_STATUS, titleOf, useThreads } from "./threads.js";

/** @type {{ label: string, icon: IconName, sections: string[], isShown?: () => boolean }[]} */
const PAGES = [
  { label: "New chat", icon: "plus", sections: ["new"], isShown: mayRun },
  { label: "Approvals", icon: "inbox", sections: ["approvals", "decisions"] },
  { label: "Runs", icon: "runs", sections: ["runs"], isShown: mayRun },
  { label: "Usage", icon: "chart", sections: ["usage"], isShown: mayRun },
  { label: "Agents", icon: "agent", sections: ["agents"] },
  { label: "Audit", icon: "book", sections: ["audit"], isShown: isAdmin },
];

export const Brand = () => html`<a class="brand" href=${link()}><${Logo} />harnessd</a>`;

export function PendingCount() {
  const { pending } = useStore(inbox);
  if (!pending?.length) return null;
  return html`<span class="count">${pendingCount(pending)}<span class="hidden"> pending</span></span>`;
}

/** @param {{ segments: string[] }} props */
export function Sidebar({ segments: [section, id] }) {
  return html`<aside class="sidebar" aria-label="Console">
    <${Brand} />
    <nav class="pages" aria-label="Pages">
      ${PAGES.filter(({ isShown }) => isShown?.() ?? true).map(
        ({ label, icon, sections }) =>
          html`<a href=${link(sections[0])} aria-current=${sections.includes(section) ? "page" : undefined}>
            <${Icon} name=${icon} />${label}${icon === "inbox" && html`<${PendingCount} />`}
          </a>`,
      )}
    </nav>
    <${ThreadList} current=${section === "threads" ? id : undefined} />
    <${Account} />
  </aside>`;
}

/** @param {{ current?: string }} props */
function ThreadList({ current }) {
  const [search, setSearch] = useState("");
  const { threads, more } = useThreads({ search });
  return html`<nav class="threads" aria-label="Threads">
    <label class="search">
      <${Icon} name="search" />
      <input
        type="search"
        aria-label="Search threads"
        placeholder="Search threads"
        value=${search}
        onInput=${onInput(setSearch)}
      />
    </label>
    <div class="thread-list">
      ${whenLoaded(threads, "Threads", (found) => {
        if (!found.length)
          return html`<p class="hint">
            ${search ? "No title or first message has that." : "Your chats will be listed here."}
          </p>`;
        return found.map((thread) => {
          const id = thread.thread_id;
          return html`<a
            key=${id}
            class="row"
            href=${link("threads", id)}
            aria-current=${id === current ? "page" : undefined}
          >
            <span class="row-title">${titleOf(thread)}</span>
            ${thread.status !== "idle" && html`<${StatusIcon} ...${THREAD_STATUS[thread.status]} />`}
            <span class="row-detail">
              ${thread.metadata.graph_id && `${thread.metadata.graph_id} · `}<${Ago} time=${thread.updated_at} />
            </span>
          </a>`;
        });
      })}
      <${ShowMore} onClick=${more} />
    </div>
  </nav>`;
}

function Account() {
  const { me } = useStore(session);
  return html`<div class="account">
    <span class="avatar"><${Icon} name="user" /></span>
    <div class="account-name">
      <strong>${me?.auth ? me.identity : "Local"}</strong>
      <span>${me?.auth ? me.roles.join(", ") : "No sign-in"}</span>
    </div>
    <${IconButton} icon="book" label="API reference" href="docs" target="_blank" />
    <${ThemeButton} />
    ${me?.auth && html`<${IconButton} icon="signOut" label="Sign out" onClick=${signOut} />`}
  </div>`;
}
