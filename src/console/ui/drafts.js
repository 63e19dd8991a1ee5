// Text that a person has written and the server does not have yet.

/** What is in no field just now, by where it belongs. @type {Map<string, string>} */
export const drafts = new Map();

/** All of it, for when the page is about to be left. */
export function allDrafts() {
  const inFields = [...document.querySelectorAll("textarea")].map((field) => field.value);
  return [...new Set([...inFields, ...drafts.values()])].filter(Boolean).join("\n\n");
}
