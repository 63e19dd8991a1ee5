// Finding threads, and naming them.

/** @import { Thread } from "../api/types.js" */
/** @import { Tone } from "../ui/controls.js" */
/** @import { IconName } from "../ui/icons.js" */

import { useEffect, useState } from "preact/hooks";
import { searchThreads } from "../api/client.js";
import { textOf } from "../chat/messages.js";
import { excerpt } from "../ui/format.js";
import { useLimit, useResource, useTicks } from "../ui/hooks.js";
import { coalesce, Store, useStore } from "../ui/store.js";

export const TITLE_LENGTH = 80;

const PAGE = 30;
const POLL_MS = 15_000;
const TYPING_MS = 200;
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/** @type {Record<Thread["status"], { label: string, tone: Tone, icon: IconName }>} */
export const THREAD_STATUS = {
  busy: { label: "Running", tone: "accent", icon: "spinner" },
  interrupted: { label: "Waiting", tone: "warning", icon: "clock" },
  error: { label: "Failed", tone: "danger", icon: "alert" },
  idle: { label: "Idle", tone: "neutral", icon: "done" },
};

const changes = new Store({ count: 0 });

/** Makes every list of threads load again. */
export const threadsChanged = coalesce(async () => changes.set({ count: changes.value.count + 1 }), 1000);

/**
 * The first message of each thread that has no title, as those made through the API seldom do.
 *
 * @type {Map<string, string>}
 */
const openings = new Map();

/** @param {Thread} thread */
const ownTitle = ({ metadata: { title } }) => (typeof title === "string" ? title : "");

/** @param {Thread} thread */
export const titleOf = (thread) => ownTitle(thread) || openings.get(thread.thread_id) || "Untitled thread";

/**
 * Finds out what to call the threads that have no title.
 *
 * @param {Thread[]} threads
 */
export async function withTitles(threads) {
  const ids = threads
    .filter((thread) => !ownTitle(thread) && !openings.has(thread.thread_id))
    .map((it) => it.thread_id);
  if (ids.length) {
    for (const thread of await searchThreads({
      ids,
      limit: ids.length,
      extract: { opening: "values.messages[0].content" },
    })) {
      const opening = thread.extracted?.opening;
      if (opening) openings.set(thread.thread_id, excerpt(textOf(opening), TITLE_LENGTH));
    }
  }
  return threads;
}

/**
 * @param {string} text Part of a title or a first message, or a whole id, in lower case.
 * @param {{ limit: number }} filter
 */
async function find(text, filter) {
  if (UUID.test(text)) return searchThreads({ ...filter, ids: [text] });
  // The server learns a first message only when its run ends.
  const ids = text ? [...openings].filter(([, title]) => title.toLowerCase().includes(text)).map(([id]) => id) : [];
  const found = await Promise.all([
    searchThreads({ ...filter, text }),
    ids.length ? searchThreads({ ...filter, ids }) : [],
  ]);
  const distinct = new Map(found.flat().map((thread) => [thread.thread_id, thread]));
  return [...distinct.values()].sort((a, b) => Date.parse(b.updated_at) - Date.parse(a.updated_at));
}

/**
 * The newest threads that match, kept fresh. `more` is there if there may be others.
 *
 * @param {{ search: string }} filter
 */
export function useThreads({ search }) {
  const { limit, more } = useLimit(PAGE);
  const [text, setText] = useState("");
  useEffect(() => {
    const typing = setTimeout(() => setText(search.trim().toLowerCase()), TYPING_MS);
    return () => clearTimeout(typing);
  }, [search]);
  const signals = [useStore(changes), useTicks(POLL_MS)];
  const threads = useResource(() => find(text, { limit }).then(withTitles), [text, limit], signals);
  return { threads, more: more(threads.value?.length ?? 0) };
}
