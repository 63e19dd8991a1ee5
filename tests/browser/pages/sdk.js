import { useStream } from "@langchain/langgraph-sdk/react";
import { mount } from "./chat.js";

mount(function useChat(options) {
  const stream = useStream({ ...options, reconnectOnMount: true, fetchStateHistory: true });
  return {
    stream,
    send: (input) => stream.submit(input),
    answer: (resume) => stream.submit(null, { command: { resume } }),
  };
});
