// Finds out who is here, shows the page that the address names, and watches that the gateway still answers.

import { alarms } from "./alarms.js";
import { Refusal, get, hasToken, onTokenChange, pause, send, setToken, stored } from "./api.js";
import { device } from "./device.js";
import { devices } from "./devices.js";
import { address, button, failure, h, show } from "./dom.js";
import { forgetDrafts } from "./drafts.js";
import { health } from "./health.js";
import { forgetLabels } from "./labels.js";
import { login } from "./login.js";
import { overview } from "./overview.js";
import { query } from "./query.js";
import { review } from "./review.js";
import { room } from "./room.js";
import { ruleEditor } from "./rule-editor.js";
import { rules } from "./rules.js";
import { site } from "./site.js";
import { usage } from "./usage.js";

/** @typedef {[title: string, tab: string, page: (visit: Visit) => unknown, right?: "admin" | "health"]} Page */

/** @type {Page} */
const OVERVIEW = ["Overview", "", overview];
/** @type {Map<string, Page>} */
const PAGES = new Map([
  ["", OVERVIEW],
  ["room", ["Room", "", room]],
  ["alarms", ["Alarms", "alarms", alarms]],
  ["situations", ["Rules", "situations", rules]],
  ["rule", ["Rule", "situations", ruleEditor, "admin"]],
  ["devices", ["Devices", "devices", devices]],
  ["review", ["To review", "devices", review]],
  ["site", ["Rooms and floors", "devices", site, "admin"]],
  ["device", ["Device", "devices", device]],
  ["usage", ["Energy and water", "usage", usage]],
  ["query", ["Try a query", "query", query]],
  ["health", ["Health", "health", health, "health"]],
  ["login", ["Log in", "none", ({ root }) => login(root, true, () => location.replace("#/"))]],
]);
const TABS = new Map([
  ["", "Overview"],
  ["alarms", "Alarms"],
  ["situations", "Rules"],
  ["devices", "Devices"],
  ["usage", "Energy"],
  ["query", "Query"],
  ["health", "Health"],
]);
const THEME = "tildemq theme";
const HEARTBEAT_MS = 2000;
const ANSWER_MS = 5000;

const element = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [root, navigation, account, broken] = [element("main"), element("nav"), element("#account"), element("#broken")];
let leaving = new AbortController();
/** @type {Session | null} */
let shown = null;
let currentTab = "";

/** @param {Session | null} session */
function showFrame(session) {
  shown = session;
  const theme = stored.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const other = theme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = stored.getItem(THEME) ?? "";
  const logOut = () =>
    send("DELETE", "session")
      .catch(() => null)
      .then(() => (setToken(null), changeUser(true)));
  const tabs = [...TABS].filter(([path]) => session && (path !== "health" || session.health));
  show(
    navigation,
    tabs.map(([path, label]) => h("a", { href: address(path), "aria-current": path === currentTab && "page" }, label)),
  );
  show(
    account,
    button(`${other === "dark" ? "Dark" : "Light"} mode`, () => (stored.setItem(THEME, other), showFrame(session)), {
      class: "quiet",
    }),
    session?.user && button(`Log out ${session.user}`, logOut, { class: "quiet" }),
    session?.has_users && !session.user && h("a", { href: "#/login" }, "Log in"),
  );
  broken.hidden = !session?.overrides_broken;
  show(
    broken,
    "The file with the console's rules and corrections has a mistake, so readings may be wrong and alarms may be missed. ",
    session?.admin ? h("a", { href: address("health") }, "See what is wrong") : "Tell an admin.",
  );
}

/**
 * Takes all that the last user saw off the page at once.
 * @param {boolean} isOnPurpose A login that has only lapsed keeps its drafts.
 */
function changeUser(isOnPurpose) {
  root.replaceChildren();
  element("#toast").replaceChildren();
  forgetLabels();
  if (isOnPurpose) forgetDrafts();
  showFrame(null);
  return visit();
}

async function visit() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, path = "", text = ""] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const parameters = new URLSearchParams(text);
  // Bookmarks of queries have no path.
  const [title, tab, page, right] = PAGES.get(path || (parameters.has("q") ? "query" : "")) ?? OVERVIEW;
  [document.title, currentTab] = [`${title} · tildemq`, tab];
  try {
    /** @type {Session} */
    const session = await get("session", {}, signal);
    showFrame(session);
    root.replaceChildren();
    root.focus({ preventScroll: true });
    scrollTo(0, 0);
    if (right && !session[right]) root.append(h("h1", {}, title), failure("this page is for the gateway's admins."));
    else await page({ root, path, parameters, session, signal });
  } catch (error) {
    const status = error instanceof Refusal ? error.status : undefined;
    if (signal.aborted) return;
    else if (status === 0) await pause(2000).then(() => (signal.aborted ? undefined : visit()));
    else if (status === 401 && hasToken()) await (setToken(null), visit());
    else if (status === 401) login(root, error instanceof Error && !error.message.includes("no users"), visit);
    else root.replaceChildren(failure(error));
    if (status === 401 && !signal.aborted) showFrame(null);
  }
}

/** A gateway that has frozen refuses nothing, so only a time limit shows it. */
async function heartbeat() {
  for (;;) {
    await pause(HEARTBEAT_MS);
    if (document.hidden || (!shown && root.querySelector("h1"))) continue;
    const before = shown;
    try {
      /** @type {Session} */
      const session = await get("session", {}, AbortSignal.timeout(ANSWER_MS));
      if (!before || before !== shown) continue;
      const rights = (/** @type {Session} */ one) => [one.user, one.admin, one.operator, one.health].join();
      // The page holds the same object, and so sees the news too.
      if (rights(session) === rights(before)) showFrame(Object.assign(before, session));
      else void changeUser(false);
    } catch (error) {
      if (error instanceof Refusal && error.status === 401 && before && before === shown) void changeUser(false);
    }
  }
}

showFrame(null);
addEventListener("hashchange", visit);
addEventListener("loggedout", () => changeUser(false));
onTokenChange(() => changeUser(false));
void heartbeat();
await visit();
