// Small changes to a query's text. The gateway alone says what it means.

const RESERVED = /\b(and|or|not|as|for|by|over|then|within|while)\b/i;
/** An apostrophe within a word starts no quotation. */
const QUOTED = /"(?:[^"\\]|\\.)*"?|(?<![\p{L}\p{N}])'(?:[^'\\]|\\.)*'?|“(?:[^”\\]|\\.)*”?/gu;

/**
 * The same length, with what is in quotes blanked out.
 * @param {string} query
 */
export const masked = (query) => query.replace(QUOTED, (quoted) => "_".repeat(quoted.length));

/** @param {string} text */
export function quoted(text) {
  const isPlain = /^[\p{L}\p{N}_]+([ .-][\p{L}\p{N}_]+)*$/u.test(text) && !RESERVED.test(text);
  return isPlain ? text : `"${text.replace(/%(?=2[f3b5])/gi, "%25").replace(/["\\]/g, "\\$&")}"`;
}

/** @param {string} unit */
export const typedUnit = (unit) => unit.replace("/", " per ");

/**
 * @param {string} query
 * @param {string} name
 * @param {string | null} value `null` takes the option out.
 */
export function withOption(query, name, value) {
  let start = 0;
  const [head = "", ...options] = masked(query)
    .split(";")
    .map((part) => query.slice(start, (start += part.length + 1) - 1).trim());
  const others = options.filter((option) => option && option.split("=")[0]?.trim().toLowerCase() !== name);
  return [head, ...others, ...(value === null ? [] : [`${name}=${value}`])].join("; ");
}

/**
 * MQTT forbids these three in a level.
 * @param {string} query
 */
export const filter = (query) => `$match/${query.trim().replace(/[/+#]/g, encodeURIComponent)}/#`;

/**
 * What a query adds to keep to one room or floor.
 * @param {Place} place
 * @param {Places["terms"]} terms
 */
export function placeCondition({ room, floor }, terms) {
  return (room ? `, ${terms.room} = ${quoted(room)}` : "") + (floor ? `, ${terms.floor} = ${quoted(floor)}` : "");
}
