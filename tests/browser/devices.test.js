// Devices that have several topics or share one, and what an admin can do to them.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { DESKTOP, click, confirm, go, inspect, shows, startGateway, withPage } from "./rig.js";

let gateway;
before(async () => (gateway = await startGateway()));
after(() => gateway.stop());

const using = (name, work) => test(name, () => withPage(gateway, DESKTOP, work));
const listed = async (search) => (await gateway.get("devices", { search })).devices.map(({ device }) => device);
const temperature = async (device) =>
  (await gateway.get("device", { device })).points.find(({ quantity }) => quantity === "temperature").value;

using("a device's topics are one entry, with its points and whether it is online", async (page) => {
  await gateway.publish("tele/pump/LWT", "Online");
  await gateway.publish("tele/pump/SENSOR", { ENERGY: { Power: 40 }, DS18B20: { Temperature: -127 }, TempUnit: "C" });
  await go(page, "devices", { search: "pump" });
  await shows(page.locator("#devices li"), /tele\/pump\s*Online.*power 40\sW/);
  assert.equal(await page.locator("#devices li").count(), 1);
  await page.getByRole("link", { name: "tele/pump" }).click();
  await shows(page.locator("#points li"), /power 40\sW\s*ENERGY\/Power/);
  assert.match(page.url(), /#\/device\?device=tele%2Fpump$/);
  assert.deepEqual(await page.locator("#topics li").allTextContents(), ["tele/pump/LWT", "tele/pump/SENSOR"]);
  assert.match(await page.locator("#points li", { hasText: "Suspect" }).textContent(), /^temperature no value/);

  await gateway.publish("tele/pump/LWT", "Offline");
  await go(page, "device", { source: "tele/pump/SENSOR" });
  await shows(page.locator(".summary"), /Offline since \d\d:\d\d:\d\d/);
  assert.equal(await page.locator("h1").textContent(), "tele/pump");
});

using("a device is renamed, a bad name is refused, and an empty one takes the name away", async (page) => {
  const name = "<img src=x onerror=alert(1)> loft";
  await gateway.publish("attic/probe", { temp: 9 });
  await go(page, "device", { device: "attic/probe" });
  await click(page, "Rename…");
  await page.getByRole("textbox", { name: "Name" }).fill("x".repeat(200));
  await click(page, "Save");
  await shows(page.getByRole("dialog").getByRole("alert"), "A name has 1 to 160 bytes");
  await page.getByRole("textbox", { name: "Name" }).fill(name);
  await confirm(page, "Save");
  await shows(page.locator("h1"), name);
  assert.ok(gateway.overrides().includes(`id = "attic/probe"\nname = "${name}"\n`));
  assert.match(gateway.overrides(), /^version = 2$/m);

  await go(page, "devices", { search: "loft" });
  await page.getByRole("link", { name }).click();
  await click(page, "Rename…");
  assert.equal(await page.locator("main img").count(), 0);
  await page.getByRole("textbox", { name: "Name" }).fill("");
  await confirm(page, "Save");
  await shows(page.locator("h1"), "attic/probe");
  assert.equal((await gateway.get("device", { device: "attic/probe" })).name, null);
});

using("two devices are joined, and the join is undone", async (page) => {
  await gateway.publish("barn/north", { temp: 7 });
  await gateway.publish("barn/south", { humidity: 60 });
  await go(page, "device", { device: "barn/south" });
  await click(page, "Join…");
  await page.getByLabel("It is part of").fill("barn/nor");
  await page.locator("datalist option[value='barn/north']").waitFor({ state: "attached" });
  await click(page, "Join");
  await shows(page.getByRole("dialog").getByRole("alert"), "No device barn/nor has been heard");
  await page.getByLabel("It is part of").fill("barn/north");
  await confirm(page, "Join");
  await shows(page.locator("h1"), "barn/north");
  await shows(page.locator("#topics"), /barn\/north.*barn\/south/);
  assert.equal(await page.locator("#points li").count(), 2);
  assert.deepEqual(await listed("barn"), ["barn/north"]);

  await click(page, "Split…");
  await click(page, "Split");
  await shows(page.getByRole("dialog").getByRole("alert"), "Choose the topics");
  await click(page, "Undo");
  await confirm(page, "Split");
  await page.locator("#topics li", { hasText: "barn/south" }).waitFor({ state: "detached" });
  assert.deepEqual(await listed("barn"), ["barn/north", "barn/south"]);
});

using("a topic is moved off to a device of its own", async (page) => {
  await gateway.publish("shed/temperature", "21");
  await gateway.publish("shed/humidity", "51");
  await go(page, "device", { device: "shed" });
  await click(page, "Split…");
  await click(page, "Undo");
  await click(page, "Split");
  await shows(page.getByRole("dialog").getByRole("alert"), "There is nothing to undo");
  await click(page, "Move topics");
  await page.getByRole("checkbox", { name: "shed/humidity" }).check();
  await page.getByLabel("That device's id").fill("hygrometer");
  await inspect(page, "split", { fullPage: false });
  await confirm(page, "Split");
  await page.locator("#topics li", { hasText: "shed/humidity" }).waitFor({ state: "detached" });
  assert.deepEqual((await gateway.get("device", { device: "shed" })).topics, ["shed/temperature"]);
  assert.deepEqual((await gateway.get("device", { device: "hygrometer" })).topics, ["shed/humidity"]);
});

using("a field tells a topic's devices apart", async (page) => {
  const report = async () => {
    await gateway.publish("rack/up", { firmware: "v2", slot: "left", temp: 30 });
    await gateway.publish("rack/up", { firmware: "v2", slot: "right", temp: 35 });
  };
  await report();
  await go(page, "device", { source: "rack/up" });
  await click(page, "Split…");
  await click(page, "By a field");
  await page.getByLabel("The field that tells").selectOption("slot");
  await confirm(page, "Split");
  await report();
  await shows(page.locator("#devices li"), /rack\/left.*temperature 30/);
  await shows(page.locator("#devices li"), /rack\/right.*temperature 35/);
  assert.deepEqual(await listed("rack"), ["rack/left", "rack/right"]);
});

using("a device is forgotten only once that is confirmed, and its neighbour on the topic stays", async (page) => {
  for (const device_id of ["old", "new"]) await gateway.publish("yard/up", { device_id, temp: 4 });
  await go(page, "device", { device: "yard/old" });
  await click(page, "Forget…");
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.deepEqual(await listed("yard"), ["yard/new", "yard/old"]);
  await click(page, "Forget…");
  await confirm(page, "Forget");
  await shows(page.locator("#devices"), "yard/new");
  assert.deepEqual(await listed("yard"), ["yard/new"]);
  await go(page, "device", { device: "yard/old" });
  await shows(page.getByRole("alert"), "No such device");
  assert.equal(await page.getByRole("button", { name: "Forget…" }).count(), 0);
});

using("corrections and tags reach one device of a shared topic, and all of its own topics", async (page) => {
  const both = ["k1", "k2"].map((device_id) => ({ device_id, temp: 59 }));
  await gateway.publish("kiln/up", both);
  await gateway.publish("flue/probe", { temp: 50 });
  const body = JSON.stringify({ device: "flue/probe", into: "kiln/k1" });
  assert.ok((await fetch(`${gateway.url}/api/device/join`, { method: "POST", body })).ok);
  const values = async () =>
    (await gateway.get("device", { device: "kiln/k1" })).messages.map((one) => one.readings.at(-1).value);

  await go(page, "device", { device: "kiln/k1" });
  const [shared, own] = ["kiln/up", "flue/probe"].map((name) =>
    page.locator(".card", { has: page.getByRole("heading", { name }) }),
  );
  await click(shared, "It is °F");
  await shows(shared, /15\s°C.*Corrected/);
  await click(own, "It is °F");
  await shows(own, /10\s°C.*Corrected/);
  assert.deepEqual([await values(), await temperature("kiln/k2")], [[10, 15], 59]);

  await click(shared.locator(".fields"), "Correct…");
  await page.getByLabel("The device sends it in").selectOption("°C");
  await confirm(page, "Save");
  await shows(shared, /59\s°C.*Corrected/);
  await click(page, "Undo");
  await shows(shared, /15\s°C.*Corrected/);

  await page.getByLabel("A new tag").fill("pottery");
  await page.keyboard.press("Enter");
  await shows(page.locator("#tags"), "pottery");
  assert.deepEqual(await listed("pottery"), ["kiln/k1"]);
  const { messages } = await gateway.get("device", { device: "kiln/k1" });
  assert.deepEqual(
    messages.map(({ tags }) => tags.includes("pottery")),
    [true, true],
  );

  await go(page, "review", {});
  const entry = page.locator("#review .rows > li", { hasText: "kiln/k2" });
  await click(entry, "°C is right");
  await confirm(page, "Apply");
  await entry.waitFor({ state: "detached" });
  assert.deepEqual([await values(), await temperature("kiln/k2")], [[10, 15], 59]);
});

using("two devices on one topic have a match, a line and a situation each", async (page) => {
  const rule = { name: "Radon", query: "radon > 300; on=change", action: [{ publish: "alarms/radon" }] };
  assert.ok((await fetch(`${gateway.url}/api/rules`, { method: "POST", body: JSON.stringify(rule) })).ok);
  await go(page, "", { q: "radon > 300" });
  await shows(page.locator(".beside"), "Live");
  await gateway.publish("cellar/up", [
    { device_id: "east", radon: 400 },
    { device_id: "west", radon: 500 },
  ]);
  await shows(page.locator("#matches li"), /radon 400\s*cellar\/east/);
  await shows(page.locator("#matches li"), /radon 500\s*cellar\/west/);

  await go(page, "situations", {});
  await shows(page.locator("#active summary"), /cellar\/east.*radon 400/);
  await shows(page.locator("#active summary"), /cellar\/west.*radon 500/);

  await page.goBack();
  await shows(page.locator(".legend"), /cellar\/east.*cellar\/west/);
  await page.locator(".legend a", { hasText: "cellar/west" }).click();
  await shows(page.locator(".message .fields"), "radon 500");
  assert.equal(await page.locator("h1").textContent(), "cellar/west");

  await click(page, "Forget…");
  await confirm(page, "Forget");
  await shows(page.locator("#devices"), "cellar/east");
  await go(page, "situations", {});
  await shows(page.locator("#active summary"), "cellar/east");
  assert.equal(await page.locator("#active summary").count(), 1);
});

using("a clearing says that its device went offline, and `offline(` is offered", async (page) => {
  await go(page, "", { q: "max(power~) > 2 kW" });
  await shows(page.locator(".beside"), "Live");
  await gateway.publish("tele/oven/SENSOR", { ENERGY: { Power: 3000 } });
  await shows(page.locator("#matches li"), /Began.*tele\/oven/);
  await gateway.publish("tele/oven/LWT", "Offline");
  await shows(page.locator("#matches li"), /Ended: went offline.*tele\/oven/);

  await page.getByRole("combobox").selectText();
  for (const [typed, offer] of [
    ["offl", "offline("],
    ["", "*)"],
  ]) {
    await page.keyboard.type(typed);
    await shows(page.getByRole("option").first(), offer);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
  }
  assert.equal(await page.getByRole("combobox").inputValue(), "offline(*) ");
  await shows(page.locator(".summary"), "Read as offline(*)");
  await shows(page.locator("#matches li"), /Began.*tele\/oven/);
});
