import { useState } from "preact/hooks";
import { IconButton } from "../ui/controls.js";
import { useMedia } from "../ui/hooks.js";
import { html } from "../ui/html.js";

const KEY = "harnessd.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(KEY) ?? "system";
}

/** Choosing the system's own theme goes back to following it. */
export function ThemeButton() {
  const system = useMedia("(prefers-color-scheme: dark)") ? "dark" : "light";
  const [chosen, setChosen] = useState(localStorage.getItem(KEY));
  const other = (chosen ?? system) === "dark" ? "light" : "dark";
  const toggle = () => {
    if (other === system) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, other);
    setChosen(localStorage.getItem(KEY));
    applyTheme();
  };
  return html`<${IconButton}
    icon=${other === "dark" ? "moon" : "sun"}
    label="Use the ${other} theme"
    onClick=${toggle}
  />`;
}
