// Calls to the gateway.

const TOKEN = "tildemq token";
const RETRY_MS = 2000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {{error: string, column?: number}} answer
   */
  constructor(status, { error, column }) {
    super(error);
    this.status = status;
    this.column = column;
  }
}

/**
 * A browser may be set to store nothing.
 * @param {"localStorage" | "sessionStorage"} kind
 * @returns {Pick<Storage, "getItem" | "setItem" | "removeItem">}
 */
export function storage(kind) {
  try {
    return window[kind];
  } catch {
    /** @type {Map<string, string>} */
    const map = new Map();
    return {
      getItem: (key) => map.get(key) ?? null,
      setItem: (key, value) => map.set(key, value),
      removeItem: (key) => map.delete(key),
    };
  }
}

export const stored = storage("localStorage");

/** @param {string | null} token */
export function setToken(token) {
  if (token) stored.setItem(TOKEN, token);
  else stored.removeItem(TOKEN);
}

export const hasToken = () => stored.getItem(TOKEN) !== null;

/** @param {() => unknown} listener It is called when another tab logs in or out. */
export function onTokenChange(listener) {
  addEventListener("storage", ({ key }) => (key === TOKEN || key === null) && listener());
}

/** How far the gateway's clock is ahead of this one. A Pi's can be days off. */
let skew = 0;

export const now = () => Date.now() + skew;

/** @type {Date | null} */
let lastAnswer = null;

/** @param {boolean} hasAnswered */
function noteAnswer(hasAnswered) {
  const banner = /** @type {HTMLElement} */ (document.getElementById("offline"));
  if (hasAnswered) lastAnswer = new Date();
  const age = lastAnswer ? ` What is shown is from ${lastAnswer.toLocaleTimeString()}, and may no longer be true.` : "";
  const text = hasAnswered ? "" : `The gateway does not answer.${age} Trying again…`;
  if (banner.textContent !== text) [banner.textContent, banner.hidden] = [text, hasAnswered];
  document.body.classList.toggle("offline", !hasAnswered);
}

/**
 * @param {string} method
 * @param {string} route
 * @param {Record<string, string | number>} parameters
 * @param {unknown} body
 * @param {AbortSignal} [signal]
 */
async function request(method, route, parameters, body, signal) {
  const query = new URLSearchParams(Object.entries(parameters).map(([name, value]) => [name, String(value)]));
  const token = stored.getItem(TOKEN);
  const response = await fetch(`api/${route}${query.size ? "?" : ""}${query}`, {
    method,
    signal,
    // Or the browser would put up a login box of its own.
    credentials: "omit",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: body === undefined || body instanceof Blob ? body : JSON.stringify(body),
  }).catch((error) => {
    if (signal?.aborted && signal.reason.name !== "TimeoutError") throw error;
    noteAnswer(false);
    throw new Refusal(0, { error: "the gateway does not answer" });
  });
  noteAnswer(true);
  const ahead = Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now();
  skew = Math.abs(ahead) > 2000 ? ahead : 0;
  if (response.ok) return response;
  if (response.status === 401 && route !== "session") dispatchEvent(new Event("loggedout"));
  throw new Refusal(response.status, await response.json().catch(() => ({ error: response.statusText })));
}

/**
 * @template T
 * @param {string} route
 * @param {Record<string, string | number>} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(route, parameters = {}, signal) {
  return (await request("GET", route, parameters, undefined, signal)).json();
}

/**
 * Saves an answer as a file. A plain link would not carry the login.
 * @param {string} route
 * @param {Record<string, string>} parameters
 * @param {string} name
 */
export async function download(route, parameters, name) {
  saveFile(await (await request("GET", route, parameters, undefined)).text(), name);
}

/**
 * @param {string} text
 * @param {string} name
 */
export function saveFile(text, name) {
  // As plain text, some browsers would add `.txt` to its name.
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @template T
 * @param {string} method
 * @param {string} route
 * @param {unknown} [body]
 * @param {Record<string, string>} parameters
 * @returns {Promise<T>}
 */
export async function send(method, route, body, parameters = {}) {
  const text = await (await request(method, route, parameters, body)).text();
  return JSON.parse(text || "null");
}

/**
 * @param {number} ms
 * @returns {Promise<void>}
 */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A tab in the background asks for nothing. */
async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Runs `work` now and then again and again, less often if it is slow. The result runs it at once, in place of any that is
 * under way.
 * @param {AbortSignal} signal
 * @param {number} ms
 * @param {(signal: AbortSignal) => Promise<unknown>} work
 * @param {(error: unknown) => unknown} onerror
 */
export function poll(signal, ms, work, onerror) {
  let round = new AbortController();
  signal.addEventListener("abort", () => round.abort());
  const restart = async () => {
    round.abort();
    const own = (round = new AbortController()).signal;
    while (!own.aborted && !signal.aborted) {
      const start = performance.now();
      const isOffline = await work(own).then(
        () => false,
        (error) => (error instanceof Refusal && error.status === 0) || (!own.aborted && onerror(error), false),
      );
      await pause(isOffline ? RETRY_MS : ms + 4 * (performance.now() - start));
      await visible();
    }
  };
  void restart();
  return () => void restart();
}

/**
 * A query's live deliveries, until `signal`. After a break it starts again.
 * @param {string} query
 * @param {AbortSignal} signal
 * @param {{open: () => void, delivery: (delivery: Delivery) => void, dropped: (count: number) => void, closed: (error: unknown) => void}} on
 */
export async function watch(query, signal, on) {
  while (!signal.aborted) {
    // A browser has only six connections to one host, for all its tabs.
    const round = new AbortController();
    const stop = () => round.abort();
    document.addEventListener("visibilitychange", stop, { signal: round.signal });
    signal.addEventListener("abort", stop, { signal: round.signal });
    try {
      const { body } = await request("GET", "matches", { query }, undefined, round.signal);
      const reader = /** @type {NonNullable<typeof body>} */ (body).pipeThrough(new TextDecoderStream()).getReader();
      on.open();
      for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
        const events = (rest + read.value).split("\n\n");
        rest = events.pop() ?? "";
        for (const event of events) {
          if (event.startsWith("data: ")) on.delivery(JSON.parse(event.slice("data: ".length)));
          else if (event.startsWith("event: dropped")) on.dropped(Number(event.split(" ").pop()));
        }
      }
    } catch (error) {
      if (!signal.aborted) on.closed(round.signal.aborted ? null : error);
    }
    stop();
    await (document.hidden ? visible() : pause(RETRY_MS));
  }
}

/** @type {Promise<Quantity[]> | undefined} */
let catalogue;

export function quantities() {
  catalogue ??= get("quantities").then(
    (answer) => /** @type {{quantities: Quantity[]}} */ (answer).quantities,
    (error) => ((catalogue = undefined), Promise.reject(error)),
  );
  return catalogue;
}
