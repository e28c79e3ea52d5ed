// The first page: the alarms, the rooms with their present values, and what needs attention.

import { alarmList, noAlarms } from "./alarm-list.js";
import { get, poll } from "./api.js";
import { attention } from "./attention.js";
import { address, card, empty, failure, h, remember, show } from "./dom.js";
import { floors } from "./floors.js";
import { lastMeasure, measures, scale } from "./scales.js";
import { uploadCard } from "./site.js";
import { welcome } from "./welcome.js";
import { counted, number } from "./words.js";

const SHOWN_ALARMS = 5;

/** @param {Visit} visit */
function alarmsCard({ session, signal }) {
  const [list, notice, more] = [alarmList(session, () => refresh()), h("div"), h("div")];
  /** @param {AbortSignal} round */
  async function load(round) {
    /** @type {Alarms} */
    const { count, active, alarms } = await get("alarms", { active: "true", limit: SHOWN_ALARMS }, round);
    await list.update(alarms, round);
    show(notice, active === 0 && noAlarms(session));
    const rest = [
      active > alarms.length && `${number(active - alarms.length)} more active`,
      count > active && `${number(count - active)} ended or shelved`,
    ];
    show(more, h("a", { href: address("alarms") }, rest.filter(Boolean).join(", ") || "Alarm log"));
  }
  const refresh = poll(signal, 1500, load, (error) => show(notice, failure(error)));
  return card("Alarms", more, notice, list.element);
}

/** @param {Visit} visit */
export function overview(visit) {
  const { root, parameters, session, signal } = visit;
  let chosen = parameters.get("show") ?? lastMeasure.read();
  let offered = measures([chosen === "fahrenheit" ? "temperature" : chosen]);
  /** @type {HTMLSelectElement} */
  const picker = h("select", {
    onchange: () => ((chosen = picker.value), lastMeasure.write(chosen), remember(visit, { show: chosen }), refresh()),
  });
  const [rooms, legend, needs, fault] = [
    floors(),
    h("div", { class: "notes" }),
    h("div", { class: "stack", id: "attention" }),
    h("div", {}, empty("Loading…")),
  ];
  const start = h(
    "div",
    { class: "columns even", hidden: true },
    welcome(session),
    session.admin && uploadCard(session, () => refresh()),
  );
  const picking = h("label", { class: "inline picker" }, "Show", picker);
  const [alarms, building, trouble] = [
    alarmsCard(visit),
    card("Rooms", picking, rooms.element, legend),
    card("Needs attention", null, needs),
  ];
  building.hidden = trouble.hidden = true;
  root.append(h("h1", {}, "Overview"), alarms, fault, start, building, trouble);

  const current = () => offered.find(({ name }) => name === chosen) ?? offered[0];

  /** @param {AbortSignal} round */
  async function load(round) {
    const measure = current();
    /** @type {[Overview, Pick<Health, "problems">]} */
    const [state, { problems }] = await Promise.all([
      get("overview", measure ? { query: measure.query, quantity: measure.quantity } : {}, round),
      session.health ? get("health", {}, round) : { problems: [] },
    ]);
    offered = measures(Object.keys(state.quantities));
    if (current() && current()?.name !== measure?.name) return refresh();
    const [colours, hasRooms] = [
      measure && current() ? scale(measure, state) : null,
      state.rooms.some(({ room }) => room),
    ];
    const isEmpty = state.devices === 0;
    [start.hidden, building.hidden, trouble.hidden] = [
      !isEmpty && !start.querySelector("#preview *"),
      isEmpty,
      isEmpty && problems.length === 0,
    ];
    [alarms.hidden, picking.hidden] = [isEmpty && !alarms.querySelector("li"), !hasRooms || !colours];
    show(fault);
    show(
      picker,
      offered.map(({ name, label }) => h("option", { value: name, "data-key": name }, label)),
    );
    // Setting it would move the highlight in a list that is open.
    if (measure && picker.value !== measure.name) picker.value = measure.name;
    rooms.update(state.rooms, colours);
    show(
      legend,
      hasRooms &&
        colours && [
          h(
            "ul",
            { class: "legend bands" },
            colours.legend.map(({ tone, label }) => h("li", { class: tone }, label)),
          ),
          h(
            "small",
            {},
            colours.note,
            state.other_units > 0 && ` Left out: ${counted(state.other_units, "reading")} in another kind of unit.`,
          ),
        ],
      state.rooms.some(({ room }) => !room) &&
        h(
          "p",
          { class: hasRooms ? "" : "notice" },
          hasRooms ? "" : "The gateway does not know which room each device is in. ",
          session.admin && h("a", { href: address("site") }, "Place devices with a spreadsheet"),
        ),
    );
    show(needs, attention(state, problems, session, refresh));
  }
  const refresh = poll(signal, 2000, load, (error) => show(fault, failure(error)));
}
