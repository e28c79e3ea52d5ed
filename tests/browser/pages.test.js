// Each page of the demo fits its screen, also with large text, and passes axe's checks of accessibility.
// The pictures go to target/screenshots.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { DESKTOP, PHONE, inspect, startGateway, withPage } from "./rig.js";

/** Each with its address, and what is there once it has loaded. */
const PAGES = {
  overview: ["", ".tile"],
  room: ["room?floor=2&room=Server+room", ".chart .line"],
  "all-alarms": ["alarms", "#log li"],
  rules: ["situations", "#rules li"],
  "new-rule": ["rule", ".tile"],
  window: ["rule?question=window", "fieldset"],
  rule: ["rule?name=Stuffy+air", "fieldset"],
  devices: ["devices", "#devices .room"],
  review: ["review", "#review .rows"],
  meter: ["device?source=cellar/meter", ".message"],
  device: ["device?source=tele/server_room_aisle/SENSOR", ".message"],
  usage: ["usage", "#usage table"],
  query: [`query?q=${encodeURIComponent("temperature~ > 26 °C, floor = 2")}`, ".chart .line"],
  situation: [`query?q=${encodeURIComponent("co2~ > 1000 ppm for 10 s")}`, ".chart .line"],
  health: ["health", "#clients li"],
};

let gateway;
before(async () => {
  gateway = await startGateway({ command: "demo" });
  await gateway.publish("cellar/meter", { total_energy: 3412870, temperature: 215 });
  // So that the charts have something to show.
  await setTimeout(1000 * Number(process.env.WARM_SECONDS ?? 5));
});
after(() => gateway.stop());

async function visitAll(page, look) {
  for (const [name, [address, sign]] of Object.entries(PAGES)) {
    await page.evaluate(() => document.querySelector("main")?.replaceChildren());
    await page.goto(`/#/${address}`);
    await page.locator(sign).first().waitFor({ state: "attached" });
    await page.waitForTimeout(300);
    await look(name, { fullPage: name !== "devices" });
  }
}

test("every page", { concurrency: true }, (context) =>
  Promise.all([
    context.test("on a desktop", () =>
      withPage(gateway, DESKTOP, (page) => visitAll(page, (name, options) => inspect(page, name, options))),
    ),
    context.test("on a phone, in the dark, and with text of twice the size", () =>
      withPage(gateway, { ...PHONE, colorScheme: "dark" }, (page) =>
        visitAll(page, async (name, options) => {
          const resize = (size) => page.evaluate((size) => (document.documentElement.style.fontSize = size), size);
          await inspect(page, name, options);
          await resize("200%");
          await inspect(page, `${name}-large`, { fullPage: false, usesAxe: false });
          const edges = await page
            .locator("nav a")
            .evaluateAll((links) => links.map((link) => link.getBoundingClientRect().right));
          assert.ok(edges.length === 7 && edges.every((right) => right <= PHONE.viewport.width), name);
          await resize("");
        }),
      ),
    ),
  ]),
);
