// What a program finds beside the language, for type checkers and editors.

interface Call extends Promise<any> {
  cancel(): void;
}

declare const tools: Record<string, (args?: object) => Call>;

declare function task(options: { description: string; subagentType?: string; responseSchema?: object }): Call;

declare const console: Record<"log" | "info" | "warn" | "error" | "debug" | "table", (...values: unknown[]) => void>;

interface JSON {
  rawJSON(text: string): object;
}
