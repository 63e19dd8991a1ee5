/** Browsers that have `rawJSON` also give a reviver each value's source text. */
const { rawJSON } = /** @type {{ rawJSON?: (text: string) => unknown }} */ (JSON);

/**
 * Parses JSON, and keeps the digits of integers that a JavaScript number would round. An approver must see, and send
 * back, the very account number that the agent wrote.
 *
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  if (!rawJSON || !/[:,[]\s*-?\d{16}|^\s*-?\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const exact = (_, value, context) =>
    context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context.source) : value;
  return JSON.parse(text, exact);
}

/** @param {unknown} value */
export const prettyJson = (value) => JSON.stringify(value, null, 2);
