// The least chat page that a `useStream` hook can drive. The thread's id is kept in the URL, as real ones keep it.

import { createElement as element, useState } from "react";
import { createRoot } from "react-dom/client";

const query = new URLSearchParams(location.search);

const textOf = ({ content }) => (typeof content === "string" ? content : content.map((block) => block.text ?? "").join(""));

/** Runs in the page. What it gives shows that it did. */
const readTitle = ({ tag }) => {
  if (tag === "broken") throw new Error("no title");
  return `${tag} on ${location.pathname}`;
};
const tools = [{ tool: { name: "read_title" }, execute: async (args) => readTitle(args) }];

/** `useChat(options)` gives `{ stream, send, answer }`. */
export function mount(useChat) {
  function Chat() {
    const [threadId, setThreadId] = useState(query.get("thread"));
    const onThreadId = (id) => {
      query.set("thread", id);
      history.replaceState(null, "", `?${query}`);
      setThreadId(id);
    };
    const { stream, send, answer } = useChat({ apiUrl: query.get("api"), assistantId: "guarded", threadId, onThreadId, tools });
    const submit = (form) => void send({ messages: [{ type: "human", content: form.get("text") }] });
    const approve = () => answer({ decisions: [{ type: "approve" }] });
    const asked = stream.interrupt?.value?.action_requests?.[0];
    return element(
      "main",
      null,
      element("ol", null, ...stream.messages.map((message) => element("li", null, `${message.type}:${textOf(message)}`))),
      element("output", null, stream.error ? `error: ${stream.error}` : stream.isLoading ? "busy" : "idle"),
      asked && element("button", { onClick: approve }, `Approve ${asked.name}`),
      element("form", { action: submit }, element("input", { name: "text" })),
    );
  }
  createRoot(document.body.appendChild(document.createElement("div"))).render(element(Chat));
}
