/** @import { Thread } from "../api/types.js" */

import { useState } from "preact/hooks";
import { deleteThread, renameThread } from "../api/client.js";
import { link, redirect } from "../app/router.js";
import { threadsChanged, titleOf } from "../app/threads.js";
import { refreshInbox } from "../approvals/inbox.js";
import { IconButton, onInput } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { html } from "../ui/html.js";
import { Tabs } from "../ui/page.js";
import { forgetDraft } from "./drafts.js";

/** @param {{ id: string, current: "threads" | "runs" }} props */
export function ThreadTabs({ id, current }) {
  const tabs = [
    { label: "Chat", href: link("threads", id), current: current === "threads" },
    { label: "Runs", href: link("runs", id), current: current === "runs" },
  ];
  return html`<${Tabs} label="This thread" tabs=${tabs} />`;
}

/** @param {{ thread: Thread, onRenamed: () => void }} props */
export function ThreadTools({ thread, onRenamed }) {
  const [title, setTitle] = useState(/** @type {string | null} */ (null));
  const [deleting, setDeleting] = useState(false);
  const rename = async () => {
    await renameThread(thread.thread_id, title?.trim() ?? "");
    threadsChanged();
    onRenamed();
  };
  const remove = async () => {
    await deleteThread(thread.thread_id);
    forgetDraft(thread.thread_id);
    threadsChanged();
    refreshInbox();
    redirect("new");
  };
  return html`<${IconButton} icon="edit" label="Rename the thread" onClick=${() => setTitle(titleOf(thread))} />
    <${IconButton} icon="trash" label="Delete the thread" onClick=${() => setDeleting(true)} />
    ${
      title !== null &&
      html`<${FormDialog} title="Rename the thread" confirm="Rename" action=${rename} onClose=${() => setTitle(null)}>
        <label class="field">Title<input required autofocus value=${title} onInput=${onInput(setTitle)} /></label>
      <//>`
    }
    ${
      deleting &&
      html`<${FormDialog}
        title="Delete this thread?"
        confirm="Delete"
        destructive
        action=${remove}
        onClose=${() => setDeleting(false)}
      >
        <p>Its messages, files, runs and approvals are deleted for good.</p>
      <//>`
    }`;
}
