// 5,000 devices that report 1,000 times a second. No page grows with them. The times are printed, and not judged.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { after, before, test } from "node:test";

import { BINARY, DESKTOP, shows, startGateway, withPage } from "./rig.js";

const MOST_ELEMENTS = 5000;
const PAGES = {
  overview: ["", ".tile"],
  alarms: ["alarms", "#alarms li"],
  usage: ["usage", "#usage table"],
  rule: ["rule?question=hot", "#written"],
  query: ["query?q=temperature~", "#matches li"],
  devices: ["devices", "#devices li"],
  review: ["review", "#review li"],
  health: ["health", "#clients li"],
};

let gateway, building;
before(async () => {
  gateway = await startGateway();
  const flags = ["--port", gateway.port, "--devices", "5000"];
  execFileSync(`${BINARY}-sim`, [...flags, "--rate", "5000", "--count", "40000"], { stdio: "ignore" });
  // Four devices a room, on ten floors, and an alarm for each thermometer.
  const pages = await Promise.all(
    [0, 1, 2, 3, 4, 5].map((at) => gateway.get("devices", { offset: 1000 * at, limit: 1000 })),
  );
  const rows = pages
    .flatMap(({ devices }) => devices)
    .map(({ source }, at) => `${source},Room ${at >> 2},${1 + ((at >> 2) % 10)}`);
  await gateway.call("PUT", "site?name=site.csv", ["Topic,Room,Floor", ...rows].join("\n"));
  await gateway.call("POST", "rules", { name: "Warm", query: "temperature~ > 0 °C; on=change", severity: "low" });
  building = spawn(`${BINARY}-sim`, [...flags, "--rate", "1000"], { stdio: "ignore" });
});
after(() => Promise.all([building.kill(), gateway.stop()]));

test("each page stays small, and a search finds one device among them", (context) =>
  withPage(gateway, DESKTOP, async (page) => {
    await page.addInitScript(() => {
      window.longest = 0;
      const note = (tasks) =>
        (window.longest = Math.max(window.longest, ...tasks.getEntries().map((task) => task.duration)));
      new PerformanceObserver(note).observe({ type: "longtask" });
    });
    const { floor, room } = (await gateway.get("overview")).rooms.find(
      (one) => one.readings && /^Room \d/.test(one.room),
    );
    const all = { ...PAGES, room: [`room?${new URLSearchParams({ floor, room })}`, ".chart .line"] };
    for (const [name, [address, sign]] of Object.entries(all)) {
      await page.goto("about:blank");
      await page.goto(`/#/${address}`);
      await page.locator(sign).first().waitFor({ state: "attached" });
      const shown = await page.evaluate(() => Math.round(performance.now()));
      await page.waitForTimeout(2500);
      const [elements, longest] = await page.evaluate(() => [document.querySelectorAll("*").length, window.longest]);
      context.diagnostic(
        `${name}: shown after ${shown} ms, ${elements} elements, longest task ${longest || "under 50"} ms`,
      );
      assert.ok(elements < MOST_ELEMENTS, `${name} has ${elements} elements`);
    }
    await gateway.publish("zz/needle", { temp: 1 });
    await page.goto("/#/devices");
    await shows(page.locator(".pager"), /1 to 100 of [5-9],\d+/);
    await page.getByRole("button", { name: "Next" }).click();
    await shows(page.locator(".pager"), "101 to 200");
    await page.getByRole("searchbox").fill("needle");
    await shows(page.locator("#devices"), "zz/needle");
  }));
