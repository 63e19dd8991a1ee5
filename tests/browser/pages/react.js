import { useStream } from "@langchain/react";
import { mount } from "./chat.js";

mount(function useChat(options) {
  const stream = useStream(options);
  return { stream, send: (input) => stream.submit(input), answer: (response) => stream.respond(response) };
});
