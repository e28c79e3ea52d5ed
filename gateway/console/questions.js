// The questions that a rule can start from: those of docs/cookbook.md, and a few more.

/**
 * @typedef {object} Blank What the user fills in for a `{name}` of the query.
 * @property {string} label
 * @property {string} value
 * @property {string} [unit]
 * @property {number} [min]
 * @property {[value: string, label: string][]} [options]
 */

/**
 * @typedef {object} RuleQuestion
 * @property {string} id
 * @property {string} title
 * @property {string} about
 * @property {string} query `{where}` is for a room or a floor. `{room}` groups by room, and `{floor}`
 *   by floor. `{by}` groups by room if the rule sets devices, so that it reaches the others there.
 * @property {Record<string, Blank>} blanks
 * @property {string} [when]
 * @property {string} [severity]
 * @property {Action} [action]
 */

/** @type {(value: number, label?: string) => Blank} */
const minutes = (value, label = "For at least") => ({ label, value: String(value), unit: "minutes", min: 0.01 });

/** @type {(value: number) => Blank} */
const hours = (value) => ({ label: "For at least", value: String(value), unit: "hours", min: 0.001 });

/** @type {(label: string, value: number, unit?: string, min?: number) => Blank} */
const limit = (label, value, unit, min) => ({ label, value: String(value), unit, min });

/** @type {(label: string, options: Record<string, string>) => Blank} */
const oneOf = (label, options) => ({ label, value: Object.keys(options)[0] ?? "", options: Object.entries(options) });

const DEGREES = oneOf("Unit", { "°C": "°C", "°F": "°F" });
const DAYS = oneOf("Each", { mon: "Monday", tue: "Tuesday", wed: "Wednesday", thu: "Thursday", fri: "Friday" });

/** @type {[heading: string, questions: RuleQuestion[]][]} */
export const QUESTIONS = [
  [
    "Rooms",
    [
      {
        id: "hot",
        title: "Too hot",
        about: "A room stays above a temperature.",
        query: "room temperature~ > {limit} {unit}{where}{by} for {time} min",
        blanks: { limit: limit("Above", 26), unit: DEGREES, time: minutes(10) },
      },
      {
        id: "frost",
        title: "Too cold",
        about: "A room stays below a temperature.",
        query: "room temperature~ < {limit} {unit}{where}{by} for {time} min",
        blanks: { limit: limit("Below", 8), unit: DEGREES, time: minutes(10) },
      },
      {
        id: "cold-room",
        title: "A cold room",
        about: "A room stays below what its thermostat is set to.",
        query: "room temperature~ < setpoint~ - {limit} K{where} by {room} for {time} min",
        blanks: { limit: limit("Below its setpoint by", 2, "°C", 0), time: minutes(90) },
      },
      {
        id: "stale-air",
        title: "Stale air",
        about: "CO₂ stays high in working hours. It ends once the room has been aired.",
        query: "co2~ > {limit} ppm{where}{by} for {time} min; clear={clear} ppm",
        blanks: {
          limit: limit("Above", 1400, "ppm", 0),
          clear: limit("Ends below", 1000, "ppm", 0),
          time: minutes(10),
        },
        when: "mon-fri 08:00-16:00",
      },
      {
        id: "window",
        title: "An open window",
        about: "A window stays open. The room's radiators can be turned down meanwhile.",
        query: "window~ = open{where} by {room} for {time} min",
        blanks: { time: minutes(2) },
        severity: "low",
        action: { set: "setpoint~", to: "8 °C", restore: true },
      },
    ],
  ],
  [
    "Water, heating and power",
    [
      {
        id: "leak",
        title: "A leak",
        about: "A leak sensor reports water.",
        query: "leak~ = true{where}{by}; on=change",
        blanks: {},
        severity: "high",
      },
      {
        id: "night-water",
        title: "Water running at night",
        about: "The water meters count more than they should in an hour.",
        query: "increase(water~{where}) over 1 h > {limit} L",
        blanks: { limit: limit("In one hour, more than", 100, "litres", 0) },
        when: "00:00-05:00",
      },
      {
        id: "spread",
        title: "A low spread",
        about: "Heating water comes back nearly as warm as it left.",
        query: "supply temperature~ - return temperature~ < {limit} K{where} for {time} min",
        blanks: { limit: limit("A difference under", 3, "°C", 0), time: minutes(30) },
      },
      {
        id: "power",
        title: "Too much power for the area",
        about: "It needs a column with each area in the spreadsheet.",
        query: "power~ divided by area~ > {limit} W per m²{where} for {time} min",
        blanks: { limit: limit("Above", 20, "W per m²", 0), time: minutes(15) },
      },
    ],
  ],
  [
    "Devices",
    [
      {
        id: "dead",
        title: "A dead sensor",
        about: "A thermometer has stopped reporting.",
        query: "silent(temperature~{where}) for {time} h",
        blanks: { time: hours(2) },
      },
      {
        id: "stuck",
        title: "A stuck sensor",
        about: "A thermometer still reports, but always the same value.",
        query: "unchanged(temperature~{where}) for {time} h",
        blanks: { time: hours(6) },
      },
      {
        id: "offline",
        title: "A device is offline",
        about: "A device or its hub says that it has lost its connection.",
        query: "offline(*{where}) for {time} min",
        blanks: { time: minutes(5) },
      },
      {
        id: "reset",
        title: "A meter that was reset",
        about: "An energy meter's reading has fallen.",
        query: "change(energy~{where}) over 30 min < -{limit} kWh for {time} min",
        blanks: { limit: limit("By more than", 10, "kWh", 0), time: minutes(10) },
      },
    ],
  ],
  [
    "Reports",
    [
      {
        id: "energy",
        title: "Energy by floor and day",
        about: "A table at each midnight.",
        query: "increase({medium}~{where}) by {floor}; every=1 d",
        blanks: {
          medium: oneOf("Of", {
            energy: "Energy",
            electricity: "Electricity",
            heat: "Heat",
            water: "Water",
            gas: "Gas",
          }),
        },
      },
      {
        id: "batteries",
        title: "Low batteries, each week",
        about: "A list of the batteries under a percentage, at 07:00.",
        query: "battery level~ < {limit} %{where}; every={day} 07:00",
        blanks: { limit: limit("Below", 20, "%", 0), day: DAYS },
      },
    ],
  ],
];

export const ALL_QUESTIONS = QUESTIONS.flatMap(([, own]) => own);
