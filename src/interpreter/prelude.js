// What a program has beside the language: `tools`, `task` and `console`, and a clock and random numbers that repeat.

/** @typedef {{ resolve: (value: unknown) => void, reject: (error: Error) => void, error: Error }} Waiter */
/** @typedef {{ text: string, isJson: boolean } | undefined} Returned */

/** @type {Map<number, Waiter>} */
const waiters = new Map();
/** @type {[tool: string, args: string][]} */
let newCalls = [];
/** @type {number[]} */
let newCancels = [];
let callCount = 0;
let now = 0;
/** @type {Record<string, unknown>} */
let callable = {};
let callLimit = { most: 0, refusal: "" };

/**
 * @param {string[]} names The tools that may be called.
 * @param {number} seed
 * @param {(line: string) => void} print
 * @param {number} mostCalls
 * @param {string} tooManyCalls
 */
export function install(names, seed, print, mostCalls, tooManyCalls) {
  callLimit = { most: mostCalls, refusal: tooManyCalls };
  /** @param {unknown[]} values */
  const log = (...values) => print(values.map(show).join(" "));
  callable = toolsNamed(names);
  Object.assign(globalThis, {
    tools: callable,
    task: names.includes("task") ? task : noTask,
    console: { log, info: log, warn: log, error: log, debug: log, table: log },
    Date: stoppedClock(),
  });
  Math.random = randomNumbers(seed);
  // A result may hold a BigInt that the program knows nothing of, and must still be fit for `JSON.stringify`.
  Object.assign(BigInt.prototype, {
    toJSON() {
      return JSON.rawJSON(String(this));
    },
  });
}

/** @param {number} milliseconds */
export function setClock(milliseconds) {
  now = milliseconds;
}

/** The calls that were made since this was last asked. */
export function takeCalls() {
  const taken = newCalls;
  newCalls = [];
  return taken;
}

/** The calls that were cancelled since this was last asked. */
export function takeCancels() {
  const taken = newCancels;
  newCancels = [];
  return taken;
}

/** The calls whose results it has not been given. */
export function unsettledCalls() {
  return Array.from(waiters.keys());
}

/** It throws if the heap is full. QuickJS may then have had no room to report that, and have dropped a job instead. */
export function checkMemory() {
  new ArrayBuffer(1 << 16);
}

/**
 * What QuickJS's message leaves out about a common mistake.
 * @param {string} error
 * @param {string} code The line that threw it.
 */
export function hintAbout(error, code) {
  const named = Array.from(code.matchAll(/\btools(?:\.|\[["'`])([\w-]+)/g), (match) => match[1]);
  if (error.endsWith("not a function") && named.some((name) => !(name in callable))) {
    return `\n\`tools\` has only: ${Object.keys(callable).join(", ")}.`;
  }
  const parsesTwice = error.startsWith("SyntaxError") && error.includes("'object'") && code.includes("JSON.parse");
  return parsesTwice ? "\nA result that is JSON has been parsed already." : "";
}

export function isWaiting() {
  return waiters.size > 0;
}

/**
 * @param {number} call
 * @param {string} text
 * @param {boolean} mayBeJson
 * @param {boolean} hasLongNumber
 */
export function succeed(call, text, mayBeJson, hasLongNumber) {
  waiters.get(call)?.resolve(mayBeJson ? valueOrText(text, hasLongNumber) : text);
  waiters.delete(call);
}

/**
 * @param {number} call
 * @param {string} message
 * @param {boolean} outcomeUnknown
 */
export function fail(call, message, outcomeUnknown) {
  const waiter = waiters.get(call);
  waiter?.reject(Object.assign(waiter.error, { message, outcomeUnknown }));
  waiters.delete(call);
}

/**
 * @param {Promise<{ value: unknown }>} evaluation It gives the value of the last statement, which may be a promise too.
 * @returns {Promise<Returned>}
 */
export function finishEval(evaluation) {
  return settle(async () => (await evaluation).value, show);
}

/**
 * @param {Promise<void>} evaluation Of the module's top level.
 * @param {{ default: (input: unknown) => unknown }} module
 * @param {string} input
 * @returns {Promise<Returned>}
 */
export function finishWorkflow(evaluation, module, input) {
  return settle(async () => {
    await evaluation;
    if (typeof module.default !== "function") throw new TypeError("its default export is not a function");
    return module.default(valueOrText(input, true));
  }, toJson);
}

/**
 * @param {() => Promise<unknown>} work
 * @param {(value: unknown) => string} write
 * @returns {Promise<Returned>}
 */
async function settle(work, write) {
  try {
    const value = await work();
    if (value === undefined) return undefined;
    return typeof value === "string"
      ? { text: value.toWellFormed(), isJson: false }
      : { text: write(value), isJson: true };
  } catch (thrown) {
    // Null is what is thrown when there is no memory left to make an error.
    throw thrown === null || thrown instanceof Error ? thrown : new Error(`uncaught ${show(thrown)}`);
  }
}

/** @param {string[]} names */
function toolsNamed(names) {
  const tools = Object.create(null);
  for (const name of names) {
    tools[name] = (/** @type {unknown} */ args) => call(name, args);
  }
  for (const name of names) {
    const camelCase = name.replace(/[-_.]+([a-z0-9])/gi, (_, letter) => letter.toUpperCase());
    if (!(camelCase in tools)) Object.defineProperty(tools, camelCase, { value: tools[name] });
  }
  return tools;
}

/**
 * @param {string} tool
 * @param {unknown} args
 */
function call(tool, args) {
  // The server stops a program at its first call too many. This is for a loop that never waits, and so never tells it.
  if (callCount > callLimit.most) throw new RangeError(callLimit.refusal);
  const json = toJson(args ?? {}, refuseInexact);
  if (!json.startsWith("{")) throw new TypeError(`\`${tool}\` takes one object, which has its arguments`);
  // Made here, so that its stack has the line of the call.
  const error = Object.assign(new Error(), { name: "ToolError", tool });
  const { promise, resolve, reject } = Promise.withResolvers();
  // In this order, a call that runs out of memory halfway is neither made nor counted.
  waiters.set(callCount, { resolve, reject, error });
  newCalls.push([tool, json]);
  const number = callCount++;
  const cancel = () => {
    // The program expects the rejection, so it is not reported as one that nothing awaited.
    promise.catch(() => {});
    if (waiters.has(number) && !newCancels.includes(number)) newCancels.push(number);
  };
  return Object.assign(promise, { cancel });
}

/**
 * The server holds integers of up to 64 bits, and would round a longer one.
 * @param {unknown} value
 */
function refuseInexact(value) {
  if (typeof value === "bigint" && (value < -(2n ** 63n) || value >= 2n ** 64n)) {
    throw new RangeError(`${value} has more than 64 bits, so it cannot be sent as a number; send it as a string`);
  }
}

/** @param {Record<string, unknown>} options */
function task(options) {
  const known = ["description", "subagentType", "subagent_type", "responseSchema", "response_schema", "label"];
  if (Object.keys(options ?? {}).some((option) => !known.includes(option))) {
    throw new TypeError("`task` takes { description, subagentType, responseSchema }, and nothing else");
  }
  return call("task", {
    description: options?.description,
    subagent_type: options?.subagentType ?? options?.subagent_type ?? "general-purpose",
    response_schema: options?.responseSchema ?? options?.response_schema ?? undefined,
  });
}

async function noTask() {
  throw new TypeError("this program has no subagents, so it cannot use `task`");
}

/**
 * An integer that is too large for a number becomes a BigInt, since an id must not be rounded.
 * @param {string} text
 * @param {boolean} hasLongNumber Looking at each value is slow, so it is done only if there may be one.
 */
function valueOrText(text, hasLongNumber) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const exact = (_, value, { source = "" } = {}) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  try {
    return JSON.parse(text, hasLongNumber ? exact : undefined);
  } catch (error) {
    if (error instanceof Error && error.name === "SyntaxError") return text;
    throw error;
  }
}

/**
 * It also writes what plain JSON would refuse, or silently turn into `{}`.
 * @param {unknown} value
 * @param {(part: unknown) => void} [check] It is shown each part of the value, as that was before any `toJSON`.
 */
function toJson(value, check) {
  /** @type {(this: Record<string, unknown>, key: string, item: unknown) => unknown} */
  const plain = function (key, item) {
    check?.(this[key]);
    if (typeof item === "string") return item.toWellFormed();
    if (item instanceof Map) return Object.fromEntries(item);
    if (item instanceof Set) return Array.from(item);
    if (item instanceof Error) return String(item);
    if (item instanceof Promise) throw new TypeError("this value holds a promise, so an `await` is missing");
    return item;
  };
  return JSON.stringify(value, plain) ?? "null";
}

/** @param {unknown} value */
function show(value) {
  if (typeof value !== "object" || value instanceof Error) return String(value).toWellFormed();
  try {
    return toJson(value);
  } catch (error) {
    return `[cannot be shown: ${error instanceof Error ? error.message : "it is too large"}]`;
  }
}

/** A `Date` for which it is always the time at which the latest result came. */
function stoppedClock() {
  const RealDate = globalThis.Date;
  RealDate.now = () => now;
  RealDate.prototype.constructor = new Proxy(RealDate, {
    apply: () => String(new RealDate(now)),
    construct: (_, args, subclass) => Reflect.construct(RealDate, args.length > 0 ? args : [now], subclass),
  });
  return RealDate.prototype.constructor;
}

/**
 * A counter that goes through MurmurHash3's finalizer. Waiting programs replay it, so it must never change.
 * @param {number} seed
 */
function randomNumbers(seed) {
  let counter = seed | 0;
  const next32 = () => {
    counter = (counter + 0x9e3779b9) | 0;
    let bits = Math.imul(counter ^ (counter >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return (bits ^ (bits >>> 16)) >>> 0;
  };
  return () => (next32() * 2 ** 21 + (next32() >>> 11)) / 2 ** 53;
}
