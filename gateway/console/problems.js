// What is failing in the gateway itself, in a manager's words. The cause is for whoever looks after it.

import { h, sentence } from "./dom.js";
import { counted } from "./words.js";

/** @param {Problem} problem */
function headline({ kind, name, connected, dropping = 0 }) {
  const subject = (/** @type {string} */ noun) => (name ? `The ${noun} “${name}”` : `One ${noun}`);
  const loss =
    dropping > 0 ? ` Its queue is full, so new messages are dropped: ${counted(dropping, "message")} so far.` : "";
  return {
    storage: "Messages are passed on, but cannot be stored.",
    overrides:
      "The file with the console's rules and corrections has a mistake. Its corrections are not in effect, and its rules run as they were last stored.",
    reload: "The gateway's files were changed, and have a mistake. It goes on with its earlier settings.",
    site: "A file of rooms and floors cannot be read, so places may be missing or out of date.",
    rule: `${subject("rule")} cannot carry out an action.`,
    channel: `${subject("channel")} cannot send notifications.`,
    orphan: `${subject("bridge or export")} is no longer in the config. Its waiting messages are kept, and will be sent if it is added again.`,
    sparql: `${subject("SPARQL query")} has met a limit.`,
    bridge: `${subject("bridge")} ${connected ? "cannot keep up" : "is down"}.${loss}`,
    export: `${subject("export")} ${connected ? "cannot keep up" : "cannot write"}.${loss}`,
  }[kind];
}

/** @param {Problem} problem */
export function problemNotice(problem) {
  const { kind, name, cause } = problem;
  // A mistake in a file is told in the words of its format.
  const isAboutFile = kind === "overrides" || kind === "reload";
  return h(
    "div",
    { class: "notice bad problem", "data-key": `${kind} ${name}` },
    h("b", {}, headline(problem)),
    cause &&
      (isAboutFile
        ? h("details", {}, h("summary", {}, "Details, for whoever edits the file"), h("pre", {}, cause))
        : h("p", {}, sentence(cause))),
  );
}
