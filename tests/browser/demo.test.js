// A building manager's first minutes with `tildemq demo`.

import assert from "node:assert/strict";
import { exec } from "node:child_process";
import { after, before, test } from "node:test";
import { promisify } from "node:util";

import { DESKTOP, click, confirm, shows, startGateway, withPage } from "./rig.js";

let gateway;
before(async () => (gateway = await startGateway({ command: "demo" })));
after(() => gateway.stop());

const using = (name, work) =>
  test(name, () => withPage(gateway, { ...DESKTOP, permissions: ["clipboard-read", "clipboard-write"] }, work));
const ask = (page, query) => page.goto(`/#/query?${new URLSearchParams({ q: query })}`);
const match = (page, source) => page.locator("#matches li", { hasText: source });

using("a query is written by keyboard from the site's words, and matches", async (page) => {
  await page.waitForTimeout(3000);
  await page.goto("/#/query");
  await shows(page.locator("#matches li"), "temperature");
  const box = page.getByRole("combobox");
  const take = async (typed, offer) => {
    await page.keyboard.type(typed);
    await shows(page.getByRole("option").first(), offer);
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("Enter");
  };
  await page.keyboard.press("ControlOrMeta+a");
  await take("temp", "temperature~");
  await take("", ">");
  await take("79 F", "°F");
  await take(", fl", "floor");
  await take("", "=");
  await page.keyboard.type("2");
  assert.equal(await box.inputValue(), "temperature~ > 79 °F, floor = 2");
  await shows(page.locator("#matches li"), /temperature [\d.]+\s°F\s*floor 2/);
  await shows(page.locator("#bound"), "demo-building.csv");
  await page.locator(".chart .line").first().waitFor({ state: "attached" });

  await click(page, "Terminal");
  await click(page, "Copy");
  await shows(page.locator("#toast"), "Copied");
  const { stdout } = await promisify(exec)(`${await page.evaluate(() => navigator.clipboard.readText())} -C 1 -W 30`);
  assert.match(stdout, /"floor":2/);
});

using("an error is shown where it is", async (page) => {
  await ask(page, "temperature~ > 26 ppm, floor = 2");
  await shows(page.locator("#query-fault"), "does not fit");
  assert.equal(await page.locator("#query-fault mark").textContent(), "ppm,");
});

using("the slider shows what min lets in", async (page) => {
  await gateway.publish("slider/probe", { temp_c: 400, cpu_temp: 50 });
  await ask(page, "temperature~ > 399 °C");
  await match(page, "slider/probe").waitFor();
  await shows(page.locator("#missed"), "cpu_temp");
  await page.getByRole("slider").press("End");
  await shows(page.locator("#missed"), "temp_c");
  await shows(page.locator("#matches"), "Nothing matches yet");
  assert.equal(await page.getByRole("combobox").inputValue(), "temperature~ > 399 °C; min=1");
});

using("one click corrects a unit, and the match changes", async (page) => {
  const report = () => gateway.publish("sauna/probe", { temp: 59 });
  await report();
  await ask(page, "temperature~, sauna temperature~");
  await shows(match(page, "sauna/probe"), /temperature 59\s°C/);

  const other = await page.context().newPage();
  await other.goto("/#/devices");
  await other.getByRole("searchbox").fill("sauna");
  await other.getByRole("link", { name: "sauna/probe" }).click();
  await shows(other.locator(".message"), /"temp": 59[^]*Guessed unit/);
  await click(other, "It is °F");
  await shows(other.locator(".message"), /15\s°C.*Corrected/);
  await other.getByLabel("A new tag").fill("Wellness");
  await other.keyboard.press("Enter");
  await shows(other.locator("#tags"), "wellness");
  assert.match(gateway.overrides(), /\[\[matching.field\]\]\ntopic = "sauna\/probe"\npath = "temp"\nunit = "°F"\n/);
  await other.close();

  await report();
  await shows(match(page, "sauna/probe"), /temperature 15\s°C/);
});

using("an unrecognised field is given its meaning from the review, and that can be undone", async (page) => {
  await Promise.all(["a", "b"].map((name) => gateway.publish(`plant/${name}`, { qx7: 215 })));
  await page.goto("/#/review");
  const entry = page.locator("#review .rows > li", { hasText: "qx7" });
  await shows(entry, "2 devices");
  await click(entry, "It measures…");
  await page.getByRole("dialog").getByLabel("It measures").selectOption("temperature");
  await page.getByLabel("Multiply it by").fill("0.1");
  await confirm(page, "Save");
  await confirm(page, "Apply");
  await entry.waitFor({ state: "detached" });
  const device = await (await fetch(`${gateway.url}/api/device?source=plant/b`)).json();
  assert.equal(device.messages[0].readings[0].value, 21.5);
  await click(page, "Undo");
  await entry.waitFor();
});

using("a rule is tried against the history, saved, seen to fire, edited and deleted", async (page) => {
  const report = (radon) => gateway.publish("cellar/detector", { radon });
  for (const radon of [400, 410, 20]) await report(radon);
  await ask(page, "radon > 300");
  await page.getByRole("link", { name: "Make a rule of this" }).click();
  await page.getByLabel("Name").fill("Radon");
  await click(page, "Act only when it begins");
  await page.getByRole("textbox", { name: "Message" }).fill("{{radon}} in {{source}}");
  await click(page, "Try against history");
  await shows(page.locator("#rehearsal"), /fired once[^]*alarms\/cellar\/detector 400 in cellar\/detector/);
  await click(page, "Save the rule");
  const rule = page.locator("#rules li", { hasText: "Radon" });
  await shows(rule, "Has not fired");
  assert.match(gateway.overrides(), /\[\[rule\]\]\nname = "Radon"\nquery = "radon > 300; on=change"\n/);

  const alarm = promisify(exec)(`mosquitto_sub -h 127.0.0.1 -p ${gateway.port} -t 'alarms/cellar/#' -C 1 -W 30`);
  await page.getByRole("link", { name: "Health" }).click();
  await shows(page.locator("#clients"), "alarms/cellar/#");
  await page.goBack();
  await report(555);
  assert.equal((await alarm).stdout, "555 in cellar/detector\n");
  await shows(rule, "Fired once");
  await shows(
    page.locator("#active .situation", { hasText: "Radon" }).locator(".causes"),
    /radon 555\s*cellar\/detector/,
  );

  await page.getByRole("link", { name: "Edit Radon" }).click();
  await page.getByLabel("Topic", { exact: true }).fill("alarms/{{flor}}");
  await click(page, "Save the rule");
  await shows(page.getByRole("alert"), "is neither a term");
  await page.getByLabel("Topic", { exact: true }).fill("alarms/radon");
  await click(page, "Save the rule");
  await shows(rule, "publishes on alarms/radon");
  await click(page, "Delete Radon");
  await rule.waitFor({ state: "detached" });
  assert.doesNotMatch(gateway.overrides(), /Radon/);
});

using("a device named as markup shows as text on every page", async (page) => {
  const name = "<img src=x onerror=alert(1)>";
  const rule = { name, query: "temperature~ > 450 °C, room; on=change", action: [{ publish: "x/{{room}}" }] };
  assert.equal((await fetch(`${gateway.url}/api/rules`, { method: "POST", body: JSON.stringify(rule) })).status, 204);
  await gateway.publish(name, { temp_c: 460, current: 412, room: name, [name]: 1 });
  const listener = exec(
    `exec mosquitto_sub -h 127.0.0.1 -p ${gateway.port} -i '${name}' -t '$match/"${name}"/#' -W 60`,
  );
  const pages = [
    ["", { q: "temperature~ > 450 °C, room" }, "#matches"],
    ["", { q: `"${name}" >` }, "#query-fault"],
    ["devices", { search: "onerror" }, "#devices"],
    ["device", { source: name }, ".message"],
    ["device", { device: name }, "h1"],
    ["review", {}, "#review"],
    ["situations", {}, "#active"],
    ["", {}, "#floors"],
    ["room", { room: name }, "#devices"],
    ["alarms", {}, "#log"],
    ["rule", { question: "hot" }, "select"],
    ["health", {}, "#clients"],
  ];
  for (const [path, parameters, place] of pages) {
    await page.goto(`/#/${path}?${new URLSearchParams(parameters)}`);
    await shows(page.locator(place), name);
    assert.equal(await page.locator("main img").count(), 0, path);
  }
  listener.kill();
});
