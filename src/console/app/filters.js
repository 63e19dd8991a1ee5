// Fields that filter a list. Each keeps its value in the page's address, under its name.

import { onInput, Select } from "../ui/controls.js";
import { html } from "../ui/html.js";
import { useStore } from "../ui/store.js";
import { route, setQuery } from "./router.js";
import { session } from "./session.js";

/** @param {string} name */
function useFilter(name) {
  const value = useStore(route).query[name] ?? "";
  return { value, onValue: (/** @type {string} */ chosen) => setQuery({ [name]: chosen }) };
}

/** @param {{ label: string, name: string, type?: string, placeholder?: string }} props */
export function TextFilter({ label, name, type = "search", placeholder }) {
  const { value, onValue } = useFilter(name);
  return html`<label class="field">
    ${label}<input type=${type} placeholder=${placeholder} value=${value} onInput=${onInput(onValue)} />
  </label>`;
}

/** @param {{ label: string, name: string, options: string[][] }} props Each option is a value and its text. */
export function ChoiceFilter({ label, name, options }) {
  const filter = useFilter(name);
  // An address may have a value that is not offered, such as an agent that has been removed.
  const isOffered = !filter.value || options.some(([value]) => value === filter.value);
  const all = [["", "Any"], ...options, ...(isOffered ? [] : [[filter.value, filter.value]])];
  return html`<label class="field">${label}<${Select} options=${all} ...${filter} /></label>`;
}

export function AgentFilter() {
  const options = useStore(session).agents.map(({ name }) => [name, name]);
  return html`<${ChoiceFilter} label="Agent" name="agent" options=${options} />`;
}

export const DayFilters = () =>
  html`<${TextFilter} label="From (UTC)" name="from" type="date" /><${TextFilter}
      label="To (UTC)"
      name="to"
      type="date"
    />`;
