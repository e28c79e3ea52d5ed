// The review's questions, whom an answer reaches, and changes that come quickly one after the other.

import assert from "node:assert/strict";

import { click, confirm, go, inspect, lacks, onEachScreen, shows, slowDoubleClick } from "./rig.js";

const question = (page, text) => page.locator("#review .rows > li", { hasText: text });
const valueOf = async (gateway, device) =>
  (await gateway.get("device", { device })).points.find(({ quantity }) => quantity === "temperature")?.value;

onEachScreen(
  "an answer shows all whom it reaches, leaves some out, and can be undone later",
  {},
  async (page, gateway) => {
    for (let at = 10; at < 30; at += 1) await gateway.publish(`north/room${at}`, { temp: 50 + (at % 3) });
    await gateway.publish("north/tank", { temp: 64 });
    await go(page, "review");
    await shows(question(page, "temp"), /21 devices.*and 17 more/);
    await slowDoubleClick(question(page, "temp").getByRole("button", { name: "It is °F" }));
    await shows(page.getByRole("dialog"), "It changes 21 devices");
    assert.equal(await page.locator("#members li").count(), 21);
    await shows(page.locator("#members li").first(), /north\/tank64\s°C → 17.78\s°C/);
    await page.getByRole("checkbox", { name: "north/tank" }).uncheck();
    await shows(page.getByRole("dialog"), "It changes 20 devices");
    await inspect(page, "answer", { fullPage: false });
    await confirm(page, "Apply");
    await shows(question(page, "temp"), /1 device.*north\/tank/);
    assert.deepEqual([await valueOf(gateway, "north/room12"), await valueOf(gateway, "north/tank")], [10, 64]);

    await page.reload();
    await shows(page.locator("#answers"), /sent in °Fnorth\/room10; .* and 17 more/);
    await click(page.locator("#answers"), "Remove");
    await shows(question(page, "temp"), "21 devices");
    await click(page, "Undo");
    await shows(question(page, "temp"), /1 device/);
  },
);

onEachScreen(
  "the first question settles the most, and its answer reaches the model's future devices",
  {},
  async (page, gateway) => {
    const report = (name, more = { zq_mode: "a" }) => gateway.publish(`acme/${name}`, { temperature: 215, ...more });
    await gateway.publish("cellar/meter", { total_energy: 3412870 });
    for (const name of ["one", "two", "odd"]) await report(name);
    await go(page, "review");
    await shows(page.locator("#review .summary"), "2 answers would settle 4 withheld readings");
    await shows(page.locator("#review .rows > li").first(), /temperature.*3 devices.*It comes with zq_mode.*sent 215/);
    await click(page, "It is in tenths of a degree");
    await page.getByRole("checkbox", { name: "Also for future devices" }).check();
    await page.getByRole("checkbox", { name: "acme/odd" }).uncheck();
    await shows(page.getByRole("dialog"), /Any device on acme\/\+ that also sends zq_mode.*It changes 2 devices/);
    await confirm(page, "Apply");
    await gateway.restart();
    await report("future");
    await report("stranger", { other: "b" });
    const values = ["one", "future", "odd", "stranger"].map((name) => valueOf(gateway, `acme/${name}`));
    assert.deepEqual(await Promise.all(values), [21.5, 21.5, undefined, undefined]);
    await shows(page.locator("#answers"), /acme\/\+.*except for acme\/odd/);
    await click(question(page, "acme/odd"), "It is in °C");
    await shows(page.getByRole("dialog"), "Their model has an answer already");
  },
);

onEachScreen(
  "two tags are removed at once, and a device whose only field is ignored stays alive",
  {},
  async (page, gateway) => {
    await gateway.publish("shed/probe", { qx7: 1 });
    await gateway.call("PUT", "tags", { topics: ["shed/probe"], tags: ["alpha", "beta", "delta", "gamma"] });
    await go(page, "device", { device: "shed/probe" });
    await shows(page.locator("#tags"), "gamma");
    const ownTags = async () => (await gateway.get("device", { device: "shed/probe" })).own_tags;
    await slowDoubleClick(page.getByRole("button", { name: "Remove the tag alpha" }));
    assert.deepEqual(await ownTags(), ["beta", "delta", "gamma"]);
    await page
      .locator("#tags button:enabled")
      .evaluateAll((buttons) => buttons.slice(0, 2).forEach((one) => one.click()));
    await lacks(page.locator(".tag:not(.gone)"), /beta|delta/);
    assert.deepEqual(await ownTags(), ["gamma"]);

    await click(page, "Ignore");
    await shows(page.locator("#corrections"), "ignored");
    await gateway.publish("shed/probe", { qx7: 2 });
    await shows(page.locator(".message"), '"qx7": 2');
    await shows(page.locator(".summary"), /Heard (just now|\d s ago)/);
  },
);
