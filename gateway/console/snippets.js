// The query, ready to paste into other programs.

import { button, card, choice, h, show } from "./dom.js";
import { SNIPPETS } from "./snippet-text.js";
import { toast } from "./toast.js";

/**
 * A listener on every interface is reached by the name that the browser uses.
 * @param {Session["mqtt"]} mqtt
 */
export const mqttHost = (mqtt) => mqtt?.address ?? location.hostname.replace(/[[\]]/g, "");

/** @param {Session} session */
export function snippets({ mqtt, user }) {
  let [query, chosen] = ["", "Filter"];
  const [code, advice] = [h("pre", { id: "snippet", tabindex: 0 }), h("small")];
  const host = mqttHost(mqtt);

  function draw() {
    const [text, write] = SNIPPETS.get(chosen) ?? [];
    show(code, write?.({ query, host, port: mqtt?.port ?? 1883, tls: mqtt?.tls ?? false, user }));
    show(advice, text);
  }

  async function copy() {
    getSelection()?.selectAllChildren(code);
    // Over plain HTTP from another machine there is only the old way.
    const isCopied = isSecureContext
      ? await navigator.clipboard.writeText(code.textContent).then(
          () => true,
          () => false,
        )
      : document.execCommand("copy");
    toast(isCopied ? "Copied." : "It is selected: copy it from the browser's menu.");
  }

  const kinds = choice("Where to use it", [...SNIPPETS.keys()], chosen, (kind) => ((chosen = kind), draw()));
  return {
    element: card(
      "Use it",
      button("Copy", copy, { class: "primary" }),
      h("div", { class: "stack" }, kinds, code, advice),
    ),
    update: (/** @type {string} */ next) => ((query = next), draw()),
  };
}
