// Each page fits its screen and passes axe's checks of accessibility. The pictures go to target/screenshots.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import axe from "axe-core";

import { DESKTOP, PHONE, startBrowser, startGateway, withPage } from "./rig.js";

/** Each with its address, and what is there once it has loaded. */
const PAGES = {
  query: [`?q=${encodeURIComponent("temperature~ > 26 °C, floor = 2")}`, ".chart .line"],
  situation: [`?q=${encodeURIComponent("co2~ > 1000 ppm for 10 s")}`, ".chart .line"],
  withheld: [`?q=${encodeURIComponent("energy~")}`, "#advice .notice"],
  meter: ["device?source=cellar/meter", ".message"],
  devices: ["devices", "#devices .room"],
  review: ["review", "#review .rows"],
  device: ["device?source=tele/server_room_aisle/SENSOR", ".message"],
  situations: ["situations", "#active .situation"],
  rule: ["rule?name=Stuffy+air", "fieldset"],
  health: ["health", "#clients li"],
};

let browser, gateway;
before(async () => {
  [browser, gateway] = [await startBrowser(), await startGateway(["demo"])];
  await gateway.publish("cellar/meter", { total_energy: 3412870, temperature: 215 });
  // So that the charts have something to show.
  await setTimeout(1000 * Number(process.env.WARM_SECONDS ?? 10));
});
after(() => Promise.all([browser.close(), gateway.stop()]));

for (const [screen, options] of Object.entries({ desktop: DESKTOP, phone: PHONE })) {
  for (const colorScheme of ["light", "dark"]) {
    test(`${screen}, ${colorScheme}`, () =>
      withPage(browser, gateway, { ...options, colorScheme }, async (page) => {
        const faults = [];
        for (const [name, [address, sign]] of Object.entries(PAGES)) {
          await page.goto("about:blank");
          await page.goto(`/#/${address}`);
          await page.locator(sign).first().waitFor({ state: "attached" });
          await page.waitForTimeout(600);
          await page.screenshot({
            path: `target/screenshots/${name}-${screen}-${colorScheme}.png`,
            fullPage: name !== "devices",
          });
          const width = await page.evaluate(() => document.documentElement.scrollWidth);
          if (width > options.viewport.width) faults.push(`${name} is ${width} pixels wide`);
          await page.evaluate(axe.source);
          const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
          faults.push(...violations.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html.slice(0, 200)}`));
        }
        assert.deepEqual(faults, []);
      }));
  }
}
