// Builds and updates elements. A string is always text, never markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** @type {WeakMap<Node, Record<string, (event: Event) => unknown>>} */
const handlers = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  handlers.get(/** @type {Node} */ (event.currentTarget))?.[event.type]?.(event);
}

/**
 * @param {Node} node
 * @param {Record<string, (event: Event) => unknown>} own
 */
function listen(node, own) {
  handlers.set(node, own);
  Object.keys(own).forEach((type) => node.addEventListener(type, dispatch));
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Children} children
 */
function furnish(element, attributes, children) {
  /** @type {Record<string, (event: Event) => unknown>} */
  const own = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") own[name.slice("on".length)] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  listen(element, own);
  element.append(...nodes(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes an element's children like these, and keeps those that stay, with their focus and whether they are open.
 * Children with the same `data-key` are taken for the same.
 * @param {Element} parent
 * @param {Children} children
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  /** @type {Map<string, Node[]>} */
  const present = new Map();
  for (const node of parent.childNodes) {
    const same = present.get(identity(node));
    if (same) same.push(node);
    else present.set(identity(node), [node]);
  }
  const kept = wanted.map((node) => {
    const old = present.get(identity(node))?.shift();
    if (old && old !== node) update(old, node);
    return old ?? node;
  });
  [...present.values()].flat().forEach((node) => parent.removeChild(node));
  const focused = document.activeElement;
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  listen(old, handlers.get(fresh) ?? {});
  show(old, [...fresh.childNodes]);
}

/**
 * @param {string} path
 * @param {Record<string, string>} parameters
 */
export function address(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${path}${query && "?"}${query}`;
}

/**
 * Puts a page's settings in its address, so that a reload and Back return to them.
 * @param {Visit} visit
 * @param {Record<string, string>} changes An empty value takes one out.
 */
export function remember({ path, parameters, signal }, changes) {
  // A click changes the address a moment before the visit ends, and that must not be changed back.
  if (signal.aborted || location.hash.replace(/^#\/|\?.*/g, "") !== path) return;
  Object.entries(changes).forEach(([name, value]) => parameters.set(name, value));
  history.replaceState(null, "", address(path, Object.fromEntries(parameters)));
}

/**
 * A topic, which may wrap after each slash.
 * @param {string} topic
 */
export const breakable = (topic) => topic.split(/(?<=\/)/).map((level) => [level, h("wbr")]);

/**
 * @param {string} label
 * @param {(event: Event) => unknown} onclick
 * @param {Attributes} attributes
 */
export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {string[]} options
 * @param {string} chosen
 * @param {(option: string) => unknown} choose
 */
export function choice(label, options, chosen, choose) {
  const group = h("div", { class: "choice", role: "group", "aria-label": label });
  /** @type {(pressed: string) => void} */
  const draw = (pressed) =>
    show(
      group,
      options.map((option) =>
        button(option, () => (draw(option), choose(option)), { "aria-pressed": String(option === pressed) }),
      ),
    );
  draw(chosen);
  return group;
}

/**
 * @param {Child} title
 * @param {Child} beside
 * @param {Children} children
 */
export function card(title, beside, ...children) {
  return h("section", { class: "card" }, h("header", {}, h("h2", {}, title), beside), children);
}

/**
 * @param {string} label
 * @param {Child} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", {}, label), control, hint && h("small", {}, hint));
}

/**
 * @param {[value: string, label: string][]} options
 * @param {string} chosen
 * @param {Attributes} attributes
 */
export function select(options, chosen, attributes = {}) {
  return h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** @param {Children} children */
export const empty = (...children) => h("p", { class: "empty" }, children);

/** @param {unknown} error */
export function failure(error) {
  return h(
    "p",
    { class: "notice bad", role: "alert" },
    sentence(error instanceof Error ? error.message : String(error)),
  );
}

/**
 * The gateway's messages start in lower case, and have backticks round what was typed.
 * @param {string} text
 */
export function sentence(text) {
  const parts = (text.charAt(0).toUpperCase() + text.slice(1)).split("`");
  return parts.map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * Buttons for a list that is shown a page at a time.
 * @param {{offset: number, size: number, count: number}} page
 * @param {(offset: number) => unknown} go
 */
export function pager({ offset, size, count }, go) {
  const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
    button(label, () => go(to), { disabled: to < 0 || to >= count });
  const range = [offset + 1, Math.min(offset + size, count), count].map((one) => one.toLocaleString("en"));
  return (
    count > size &&
    h(
      "div",
      { class: "buttons pager" },
      turn("Previous", offset - size),
      turn("Next", offset + size),
      h("small", {}, `${range[0]} to ${range[1]} of ${range[2]}`),
    )
  );
}

/**
 * The first cell of each row is its heading.
 * @param {string} label
 * @param {Child[]} headings
 * @param {Child[][]} rows
 */
export function table(label, headings, rows) {
  const line = (/** @type {Child[]} */ [first, ...rest]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, first),
      rest.map((cell) => h("td", {}, cell)),
    );
  const head = h(
    "tr",
    {},
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  return h(
    "div",
    { class: "table", role: "region", "aria-label": label, tabindex: 0 },
    h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line))),
  );
}
