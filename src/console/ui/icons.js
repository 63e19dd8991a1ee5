import { classes, html } from "./html.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";
const SHEET = "M14 3H7a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2V8zM14 3v5h5";
const FRAME = "M5 4h14a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2";
const TRAY = "M4 16v2a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-2";

/** Strokes on a grid of 24. */
const PATHS = {
  agent: "M7 8h10a3 3 0 0 1 3 3v6a3 3 0 0 1-3 3H7a3 3 0 0 1-3-3v-6a3 3 0 0 1 3-3M12 8V4h2M9 13v2M15 13v2",
  alert: `${RING}M12 8v5M12 16.2v.1`,
  attach: "M19 11.5 12 18.5a4.6 4.6 0 0 1-6.5-6.5l7.5-7.5a3 3 0 0 1 4.3 4.3L10 16a1.4 1.4 0 0 1-2-2l6.5-6.5",
  back: "m14 6-6 6 6 6",
  book: "M5 19V5a2 2 0 0 1 2-2h12v14H7a2 2 0 0 0 0 4h12M9 8h6",
  branch: "M6 3v12M6 15a3 3 0 1 0 0 6 3 3 0 0 0 0-6M18 4a3 3 0 1 0 0 6 3 3 0 0 0 0-6M18 10c0 5-4 8-9 8",
  chart: "M5 20v-7M12 20V5M19 20V10",
  chat: "M6 4h12a3 3 0 0 1 3 3v7a3 3 0 0 1-3 3h-7l-5 4v-4a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3",
  check: "m5 12.5 4.5 4.5L19 7.5",
  chevron: "m9 6 6 6-6 6",
  circle: RING,
  clock: `${RING}M12 7v5l3 2`,
  close: "m6 6 12 12M18 6 6 18",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2M5 15a2 2 0 0 1-1-2V6a2 2 0 0 1 2-2h7a2 2 0 0 1 2 1",
  done: `${RING}M8.5 12.3l2.4 2.4 4.6-5`,
  down: "M12 5v14M6 13l6 6 6-6",
  download: `${TRAY}M12 4v11M7.5 10.5 12 15l4.5-4.5`,
  edit: "M4 20l1-4.5L16 4.5a2.4 2.4 0 0 1 3.5 3.5L8.5 19zM14 6.5l3.5 3.5",
  file: SHEET,
  inbox: "M3 13l3-8h12l3 8v5a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2zM3 13h5l1.5 3h5l1.5-3h5",
  list: "m4 7 1.5 1.5L8.5 5.5M4 16l1.5 1.5 3-3M12 7h8M12 16h8",
  menu: "M4 7h16M4 12h16M4 17h16",
  model: "M12 3c.7 5.3 3.7 8.3 9 9-5.3.7-8.3 3.7-9 9-.7-5.3-3.7-8.3-9-9 5.3-.7 8.3-3.7 9-9",
  moon: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
  panel: `${FRAME}M15 4v16`,
  plus: "M12 5v14M5 12h14",
  progress: `${RING}M12 10a2 2 0 1 0 0 4 2 2 0 0 0 0-4M12 12v.1`,
  reply: "M9 6 4 11l5 5M4 11h10a6 6 0 0 1 6 6v1",
  retry: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4v4.5h4.5",
  runs: "M4 6h8M8 12h9M13 18h7",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14M16 16l4.5 4.5",
  send: "M12 19V5M6 11l6-6 6 6",
  shield: "M12 3l8 3v6c0 4.5-3.3 7.7-8 9-4.7-1.3-8-4.5-8-9V6zM9 12l2.2 2.2L15.2 10",
  signOut: "M10 4H6a2 2 0 0 0-2 2v12a2 2 0 0 0 2 2h4M15 8l4 4-4 4M19 12H9",
  spinner: "M12 3a9 9 0 1 1-9 9",
  stop: "M8 7h8a1 1 0 0 1 1 1v8a1 1 0 0 1-1 1H8a1 1 0 0 1-1-1V8a1 1 0 0 1 1-1",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 2.5V4M12 20v1.5M2.5 12H4M20 12h1.5M5.3 5.3l1 1M17.7 17.7l1 1M5.3 18.7l1-1M17.7 6.3l1-1",
  tool: `${FRAME}M7.5 9.5 10 12l-2.5 2.5M13 15h3.5`,
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  upload: `${TRAY}M12 15V4M7.5 8.5 12 4l4.5 4.5`,
  user: "M12 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M5 20c.7-3.3 3.3-5 7-5s6.3 1.7 7 5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {{ name: IconName, tone?: string }} props */
export function Icon({ name, tone }) {
  return html`<svg class=${classes("icon", `icon-${name}`, tone)} viewBox="0 0 24 24" aria-hidden="true">
    <path d=${PATHS[name]} />
  </svg>`;
}

export const Logo = () => html`<img class="logo" src="console/styles/logo.svg" alt="" />`;
