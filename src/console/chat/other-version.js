// A branch of the thread other than its current one, and the way back onto it.

import { useMemo, useState } from "preact/hooks";
import { listMessages, listVersions } from "../api/client.js";
import { Button } from "../ui/controls.js";
import { FormDialog } from "../ui/dialog.js";
import { useLimit, useResource } from "../ui/hooks.js";
import { html } from "../ui/html.js";
import { Notice, whenLoaded } from "../ui/states.js";
import { useStore } from "../ui/store.js";
import { goBack } from "./branching.js";
import { Conversation, ShownConversation } from "./conversation.js";
import { Scroller } from "./scroller.js";
import { Transcript } from "./transcript.js";
import { ShownVersions, showVersion } from "./versions.js";

const PAGE = 50;

/** @param {{ conversation: Conversation, checkpoint: string }} props */
export function OtherVersion({ conversation, checkpoint }) {
  const { limit, more } = useLimit(PAGE);
  const [isGoing, setGoing] = useState(false);
  const { id, destination } = conversation;
  const current = useStore(conversation.versions).all;
  const branch = useMemo(() => new Conversation(id, checkpoint), []);
  const query = { checkpoint_id: checkpoint };
  const loaded = useResource(
    () => Promise.all([listMessages(id, { ...query, limit }), listVersions(id, query)]),
    [limit],
  );
  const earlier = loaded.value?.[0].next && more(limit);
  const buttons = html`<div class="buttons">
    <${Button} onClick=${() => showVersion(undefined)}>Back to the current one<//>
    ${conversation.editable && html`<${Button} look="primary" onClick=${() => setGoing(true)}>Go on from this one<//>`}
  </div>`;
  const wentBack = async () => {
    await conversation.refreshAfterFork();
    showVersion(undefined);
  };
  return html`<${Scroller} first=${loaded.value?.[0].messages[0]?.id}>
      ${earlier && html`<${Button} look="earlier" onClick=${earlier}>Show earlier<//>`}
      ${whenLoaded(
        loaded,
        "This version",
        ([{ messages }, shown]) =>
          html`<${ShownConversation.Provider} value=${branch}>
            <${ShownVersions.Provider} value=${{ shown, current }}>
              <${Transcript} messages=${messages} activity="past" agent=${destination.agent} />
            <//>
          <//>`,
      )}
    <//>
    <div class="composer other-version">
      <${Notice} icon="branch" title="This is another version" action=${buttons}>
        The agent, the plan and the files are still those of the current one.
      <//>
    </div>
    ${
      isGoing &&
      html`<${GoBackDialog}
        title="Go on from this version?"
        confirm="Go on"
        thread=${id}
        to=${query}
        onDone=${wentBack}
        onClose=${() => setGoing(false)}
      />`
    }`;
}

/**
 * @param {object} props
 * @param {string} props.title
 * @param {string} props.confirm
 * @param {string} props.thread
 * @param {{ checkpoint_id: string, as_node?: string }} props.to
 * @param {() => void} props.onDone
 * @param {() => void} props.onClose
 */
export function GoBackDialog({ thread, to, onDone, ...dialog }) {
  return html`<${FormDialog} ...${dialog} action=${() => goBack(thread, to).then(onDone)}>
    <p>
      The conversation and the thread's own files return to that point. Files that were uploaded since the last run come
      along, and what is left behind can still be shown.
    </p>
    <p>Whatever waits now is withdrawn. Nothing that was done outside the thread is undone, so it may be done again.</p>
  <//>`;
}
