// Keeps what is under the pointer or the keyboard's focus from being swapped for something else.

const SECOND_CLICK_MS = 1500;
const SECOND_CLICK_PIXELS = 24;
const TOUCH_MS = 3000;
const MOST_HELD = 500;

let [lastClick, guardedUntil] = [{ clientX: NaN, clientY: NaN }, 0];

/** @param {MouseEvent} event */
const isInPlace = ({ clientX, clientY }) =>
  Math.hypot(clientX - lastClick.clientX, clientY - lastClick.clientY) < SECOND_CLICK_PIXELS;

/** @param {MouseEvent} event */
function onclick(event) {
  // The keyboard's clicks have no count.
  if (event.detail === 0) return;
  if (performance.now() < guardedUntil && isInPlace(event)) return (event.preventDefault(), event.stopPropagation());
  [lastClick, guardedUntil] = [{ clientX: event.clientX, clientY: event.clientY }, 0];
}

addEventListener("click", onclick, { capture: true });
addEventListener("pointermove", (event) => isInPlace(event) || (guardedUntil = 0));

/** Call it when a click is about to put something else under the pointer, which a slow double click would hit. */
export function ignoreSecondClick() {
  guardedUntil = performance.now() + SECOND_CLICK_MS;
}

/**
 * While a list is in use, its rows keep their places: new ones go last, and those that have gone are only marked.
 * @template T
 * @param {HTMLElement} element
 * @param {(item: T) => string} keyOf
 */
export function steadyList(element, keyOf) {
  /** @type {Map<string, T>} */
  let shown = new Map();
  let touched = -Infinity;
  element.addEventListener("pointerdown", () => (touched = performance.now()));
  return {
    reset: () => (shown = new Map()),
    /** @param {T[]} items */
    arrange(items) {
      const present = new Map(items.map((item) => [keyOf(item), item]));
      // On a touch screen, hovering lasts until the next touch.
      const isPointedAt = matchMedia("(hover: hover)").matches && element.matches(":hover");
      const isInUse = isPointedAt || element.matches(":has(:focus-visible)") || performance.now() - touched < TOUCH_MS;
      shown = isInUse && shown.size < MOST_HELD ? new Map([...shown, ...present]) : present;
      return [...shown].map(([key, item]) => ({ key, item, isGone: !present.has(key) }));
    },
  };
}
