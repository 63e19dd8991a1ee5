// What a program finds beside the language, for type checkers and editors.

declare const tools: Record<string, (args?: object) => Promise<any>>;

declare function task(options: { description: string; subagentType?: string; responseSchema?: object }): Promise<any>;

declare const console: Record<"log" | "info" | "warn" | "error" | "debug" | "table", (...values: unknown[]) => void>;

interface JSON {
  rawJSON(text: string): object;
}
