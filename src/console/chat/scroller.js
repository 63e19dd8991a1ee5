/** @import { ComponentChildren } from "preact" */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { IconButton } from "../ui/controls.js";
import { html } from "../ui/html.js";

const NEAR_PX = 48;

/**
 * Keeps the end of growing content in view, until the reader scrolls up.
 *
 * @param {object} props
 * @param {string} [props.first] Names the first item. When it changes, the distance to the end is kept.
 * @param {string} [props.latest] When it changes, the end is shown again.
 * @param {ComponentChildren} props.children
 */
export function Scroller({ first, latest, children }) {
  const frame = useRef(/** @type {HTMLElement | null} */ (null));
  const position = useRef({ following: true, top: 0 });
  const [away, setAway] = useState(false);
  const toEnd = () => frame.current?.scrollTo({ top: frame.current.scrollHeight });
  const follow = () => {
    position.current.following = true;
    setAway(false);
    toEnd();
  };

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => position.current.following && toEnd());
    for (const element of [frame.current, frame.current?.firstElementChild]) if (element) observer.observe(element);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(follow, [latest]);
  const fromEnd = frame.current ? frame.current.scrollHeight - frame.current.scrollTop : 0;
  useLayoutEffect(
    () => void (fromEnd && frame.current?.scrollTo({ top: frame.current.scrollHeight - fromEnd })),
    [first],
  );

  /** @param {{ currentTarget: HTMLElement }} event */
  const scrolled = ({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_PX;
    position.current = {
      following: atEnd || (position.current.following && scrollTop >= position.current.top),
      top: scrollTop,
    };
    setAway(!position.current.following);
  };
  /** What a reader unfolds should stay where it is. @param {MouseEvent} event */
  const clicked = ({ target }) => {
    if (target instanceof Element && target.closest("details:not([open]) > summary"))
      position.current.following = false;
  };

  return html`<div class="scroller">
    <section ref=${frame} class="scroll" tabindex="0" aria-label="Conversation" onScroll=${scrolled} onClick=${clicked}>
      <div class="transcript">${children}</div>
    </section>
    ${away && html`<${IconButton} icon="down" label="Go to the newest message" onClick=${follow} />`}
  </div>`;
}
