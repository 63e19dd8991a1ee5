// Numbers, times and names, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} number */
export const formatCount = (number) => (number < 10_000 ? number.toLocaleString("en") : compact.format(number));

/** @param {number} number */
export const formatExactly = (number) => number.toLocaleString("en", { maximumFractionDigits: 9 });

/**
 * @param {number} count
 * @param {string} noun
 */
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} cost In the currency of the config's prices, which has no name there. */
export const formatCost = (cost) => cost.toFixed(cost > 0 && cost < 1 ? 4 : 2);

/** @param {number} bytes */
export function formatSize(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** @param {number} ms */
export function formatDuration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 10_000 ? `${(ms / 1000).toFixed(1)} s` : formatSpan(ms);
}

/**
 * In its two largest units, down to seconds.
 *
 * @param {number} ms
 */
export function formatSpan(ms) {
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

/** @param {string} time */
export function formatAgo(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** @type {(name: string, tenant?: string | null) => string} */
export const formatPerson = (name, tenant) => (tenant ? `${name} (${tenant})` : name);

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * `file_path` as "File path".
 *
 * @param {string} name
 */
export const humanize = (name) => capitalize(name.replaceAll("_", " "));

/**
 * The start of a text, on one line.
 *
 * @param {string} text
 * @param {number} length
 */
export function excerpt(text, length) {
  const characters = [
    ...text
      .slice(0, 8 * length)
      .replace(/\s+/g, " ")
      .trim(),
  ];
  return characters.length > length ? `${characters.slice(0, length).join("")}…` : characters.join("");
}

/** Those that show as nothing or turn other text round, apart from white space and the joiners that scripts need. */
const INVISIBLE = /(?![\t\n\r\u200c\u200d])[\p{Cc}\p{Cf}]/gu;

/**
 * Text that reads as it is stored. An approver must not be shown one account number while another is sent.
 *
 * @param {string} text
 */
export const spellOutInvisible = (text) =>
  text.replace(INVISIBLE, (found) => `⟨U+${found.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`);
