import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { defineAgent } from "eve";

const mock = createOpenAICompatible({ name: "mock", baseURL: `${process.env.MODEL_URL}/v1`, includeUsage: true });

export default defineAgent({ model: mock("plain"), modelContextWindowTokens: 200_000 });
