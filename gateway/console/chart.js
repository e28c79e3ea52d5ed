// Lines over time, drawn to the width that there is.

import { h, show, svg } from "./dom.js";
import { amount, clock, duration, number } from "./words.js";

/**
 * @typedef {object} Drawing
 * @property {string} title
 * @property {string | null} unit
 * @property {number} from
 * @property {number} until
 * @property {number} step
 * @property {Line[]} lines
 * @property {(source: string) => string} [nameOf]
 * @property {Series["spread"]} [spread] The least and the most of all sources.
 * @property {[string, string]} [truths] What 0 and 1 stand for.
 * @property {boolean} [fromZero]
 */

const MARGIN = { top: 12, right: 10, bottom: 24 };
const TIME_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400, 172_800,
];

/** @param {number} height */
export function chart(height) {
  const [plot, tip] = [h("div"), h("div", { class: "tip", hidden: true })];
  const element = h("div", { class: "chart", onpointerleave: () => (tip.hidden = true) }, plot, tip);
  /** @type {Drawing | null} */
  let drawing = null;

  function draw() {
    const width = element.clientWidth;
    if (!drawing || !width) return show(plot);
    const { title, unit, from, until, step, lines, spread = [], truths, nameOf = String } = drawing;
    const all = [
      ...lines.flatMap((line) => samples(line, false).flatMap(({ least, most }) => [least, most])),
      ...spread.flatMap(([, least, most]) => [least, most]),
    ];
    const ticks = truths
      ? [0, 1]
      : valueTicks(
          Math.min(...all, drawing.fromZero ? 0 : Infinity),
          Math.max(...all, drawing.fromZero ? 1 : -Infinity),
        );
    const label = (/** @type {number} */ value) => truths?.[Math.round(value)] ?? number(value);
    const left = 12 + 7 * Math.max(...ticks.map((tick) => label(tick).length));
    const [low, high] = truths ? [-0.2, 1.2] : [ticks[0] ?? 0, ticks.at(-1) ?? 1];
    const x = (/** @type {number} */ time) =>
      round(left + ((time - from) / (until - from)) * (width - left - MARGIN.right));
    const y = (/** @type {number} */ value) =>
      round(MARGIN.top + ((high - value) / (high - low)) * (height - MARGIN.top - MARGIN.bottom));

    /** @param {Event} event */
    function point(event) {
      const { clientX, clientY } = /** @type {PointerEvent} */ (event);
      const box = element.getBoundingClientRect();
      const all = lines.flatMap((line) =>
        samples(line, !!truths).map((sample) => {
          const [across, down] = [clientX - box.left - x(sample.time), clientY - box.top];
          const far = Math.hypot(across, Math.max(0, y(sample.most) - down, down - y(sample.least)));
          return { ...sample, source: line.source, far };
        }),
      );
      const [nearest] = all.filter(({ far }) => far < 40).sort((a, b) => a.far - b.far);
      tip.hidden = !nearest;
      if (!nearest) return;
      const { time, value, least, most, source } = nearest;
      const said = (/** @type {number} */ one) => (truths ? label(one) : amount(Number(one.toPrecision(5)), unit));
      show(
        tip,
        least === most
          ? [h("b", {}, said(value)), ` at ${clock(time)}`]
          : [
              h("b", {}, truths ? `both ${said(least)} and ${said(most)}` : `${said(least)} to ${said(most)}`),
              h(
                "small",
                {},
                !truths && `mean ${said(value)}, `,
                `in the ${duration(step / 1000)} up to ${clock(time)}`,
              ),
            ],
        h("small", {}, nameOf(source)),
      );
      tip.style.left = `${Math.max(0, Math.min(width - tip.offsetWidth, x(nearest.time) - tip.offsetWidth / 2))}px`;
      tip.style.top = `${y(most) - tip.offsetHeight - 8}px`;
    }

    const grid = ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: width - MARGIN.right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, label(tick)),
    ]);
    const times = timeTicks(from, until, width / 110).filter(([time]) => x(time) > left + 10 && x(time) < width - 36);
    show(
      plot,
      svg(
        "svg",
        { width, height, role: "img", "aria-label": title, onpointermove: point, onpointerdown: point },
        grid,
        times.map(([time, text]) => svg("text", { x: x(time), y: height - 6, "text-anchor": "middle" }, text)),
        svg("path", {
          class: "spread",
          "stroke-width": Math.max(3, x(from + step) - x(from) + 1),
          d: spread.map(([time, least, most]) => `M${x(time)} ${y(least)}V${y(most)}`).join(""),
        }),
        lines.map((line, index) => {
          const own = samples(line, !!truths);
          const ranges = own.filter(({ least, most }) => least < most);
          const dots = own.length <= 40 ? own : own.slice(-1);
          return svg(
            "g",
            { class: `line line-${index}` },
            svg("path", {
              class: "range",
              d: ranges.map(({ time, least, most }) => `M${x(time)} ${y(least)}V${y(most)}`).join(""),
            }),
            svg("path", { class: "course", d: course(own, line.misses ?? [], truths ? null : step, [x, y]) }),
            svg("path", { class: "dots", d: dots.map(({ time, value }) => `M${x(time)} ${y(value)}h0`).join("") }),
          );
        }),
      ),
    );
  }

  // Later, since drawing changes the size.
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(element);
  return {
    element,
    /** @param {Drawing | null} next */
    update(next) {
      drawing = next;
      draw();
    },
  };
}

/** @param {number} value */
const round = (value) => Math.round(value * 10) / 10;

/** @typedef {{time: number, value: number, least: number, most: number}} Sample */

/**
 * @param {Line} line
 * @param {boolean} isFlag A truth has no mean, so it is drawn as it last was.
 * @returns {Sample[]}
 */
function samples({ points, spread, last }, isFlag) {
  return points.map(([time, mean], at) => {
    const [, least = mean, most = mean] = spread?.[at] ?? [];
    return { time, value: isFlag ? (last?.[at] ?? mean) : mean, least, most };
  });
}

/**
 * A line is broken where its device stopped matching. That of a number is also broken where several reports are
 * missing, whereas a truth holds until the next one.
 * @param {Sample[]} own
 * @param {number[]} misses
 * @param {number | null} step `null` for a truth.
 * @param {[(time: number) => number, (value: number) => number]} scales
 */
function course(own, misses, step, [x, y]) {
  const gaps = own.slice(1).map(({ time }, at) => time - (own[at]?.time ?? 0));
  const longest = step === null ? Infinity : 4 * Math.max(step, gaps.sort((a, b) => a - b)[gaps.length >> 1] ?? 0);
  const endOf = (/** @type {number} */ at) =>
    misses.find((miss) => miss > (own[at]?.time ?? Infinity) && miss <= (own[at + 1]?.time ?? Infinity));
  const pieces = own.map(({ time, value }, at) => {
    const [earlier, end] = [own[at - 1], endOf(at)];
    const isJoined = earlier && time - earlier.time <= longest && endOf(at - 1) === undefined;
    const start = isJoined
      ? `${step === null ? `H${x(time)}V` : `L${x(time)} `}${y(value)}`
      : `M${x(time)} ${y(value)}h0`;
    return step === null && end ? `${start}H${x(end)}` : start;
  });
  return pieces.join("");
}

/**
 * Round values that enclose a range.
 * @param {number} least
 * @param {number} most
 */
function valueTicks(least, most) {
  const rough = Math.max(most - least, Math.abs(most) / 100) / 4 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.floor(least / step);
  const count = Math.min(10, Math.max(1, Math.ceil(most / step) - first)) + 1;
  return Array.from({ length: count }, (_, index) => (first + index) * step);
}

/**
 * @param {number} from
 * @param {number} until
 * @param {number} most
 * @returns {[number, string][]}
 */
function timeTicks(from, until, most) {
  const step = 1000 * (TIME_STEPS.find((seconds) => (until - from) / (1000 * seconds) <= most) ?? 604_800);
  const offset = new Date(until).getTimezoneOffset() * 60_000;
  const first = Math.ceil((from - offset) / step) * step + offset;
  /** @type {Intl.DateTimeFormatOptions} */
  const format =
    step >= 86_400_000
      ? { day: "numeric", month: "short" }
      : { hour: "2-digit", minute: "2-digit", second: step < 60_000 ? "2-digit" : undefined };
  return Array.from({ length: Math.floor((until - first) / step) + 1 }, (_, index) => [
    first + index * step,
    new Date(first + index * step).toLocaleString([], format),
  ]);
}

/**
 * @param {number} index
 * @param {import("./dom.js").Child} label
 */
export const legendEntry = (index, label) => h("li", { class: `line-${index}` }, label);
