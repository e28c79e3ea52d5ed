// The query page: its list of matches, its chart, its errors and its slider.

import assert from "node:assert/strict";

import { SITE, click, go, inspect, lacks, onEachScreen, shows } from "./rig.js";

const minutesAgo = (minutes) => new Date(Date.now() - 60_000 * minutes).toISOString();
const rows = (page) => page.locator("#matches > ul > li");

onEachScreen(
  "a match leaves when it ends, and no row moves under the pointer or the focus",
  { files: SITE },
  async (page, gateway) => {
    await gateway.publish("x/lab1", { temp_c: 30, humidity: 40 });
    await gateway.publish("x/lab2", { temp_c: 29 });
    // An old bookmark has no path.
    await page.goto(`/#/?q=${encodeURIComponent("temperature~ > 26 °C")}`);
    await shows(rows(page), /30\s°CBench sensorLab/);
    await gateway.publish("x/lab1", { temp_c: 20 });
    await lacks(rows(page), "Bench sensor");

    const link = rows(page).getByRole("link", { name: "Window sensor" });
    const holds = [() => page.keyboard.press("Shift").then(() => link.focus())];
    if (!(await page.evaluate(() => matchMedia("(hover: none)").matches))) holds.push(() => link.hover());
    for (const hold of holds) {
      await hold();
      await gateway.publish("x/hall1", { temp_c: 28 });
      await gateway.publish("x/lab2", { temp_c: 20 });
      await shows(page.locator("#matches > ul"), /Window sensor.*No longer matches.*Hall sensor/);
      await link.blur();
      await page.mouse.move(0, 0);
      await gateway.publish("x/lab2", { temp_c: 29 });
      await shows(page.locator("#matches > ul"), /Hall sensor.*Window sensor/);
      await gateway.publish("x/hall1", { temp_c: 20 });
      await lacks(rows(page), "Hall sensor");
    }
  },
);

onEachScreen("every match can be listed, and the chart says whom it leaves off", {}, async (page, gateway) => {
  await gateway.publish(
    "hub/up",
    Array.from({ length: 221 }, (_, at) => ({ device_id: `d${1000 + at}`, temp_c: 30 })),
  );
  await gateway.publish("late/probe", { time: minutesAgo(120), temp_c: 10 });
  await go(page, "query", { q: "temperature~" });
  await shows(
    page.locator(".notes"),
    /Only 8 of 221 devices have a line.*Left off: 1 reading that arrived in this time with an earlier date/,
  );
  for (let first = 26; first <= 221; first += 25) {
    await page.getByRole("button", { name: "Next" }).press("Enter");
    await shows(page.locator(".pager"), new RegExp(`Next${first} to `));
  }
  await shows(rows(page), "hub/d1220");
});

onEachScreen("a chart shows ranges, samples at their own times, and keeps its span", {}, async (page, gateway) => {
  const readings = Array.from({ length: 600 }, (_, at) => ({
    time: minutesAgo(660 - at),
    temp_c: at === 300 ? 5 : -18,
  }));
  await gateway.publish("freezer/log", readings);
  await gateway.publish("late/probe", { time: minutesAgo(120), temp_c: -10 });
  await go(page, "query", { q: "temperature~" });
  await click(page, "24 h");
  await page.reload();
  assert.equal(await page.getByRole("button", { name: "24 h" }).getAttribute("aria-pressed"), "true");
  await shows(
    page.locator(".notes"),
    "A line is the mean over 8 min, and its bars go from the lowest value to the highest",
  );
  await page.locator(".chart").scrollIntoViewIfNeeded();
  const bar = await page.locator(".line-0 .range").boundingBox();
  await page.mouse.move(bar.x + bar.width / 2, bar.y + 4);
  await shows(page.locator(".tip"), /-18\s°C to 5\s°Cmean -1\d/);
  await inspect(page, "freezer", { fullPage: false, usesAxe: false });
  const { lines } = await gateway.get("series", { query: "temperature~", since: "24h", topics: "late/#" });
  assert.ok(Math.abs(lines[0].points[0][0] - Date.parse(minutesAgo(120))) < 60_000);
});

onEachScreen(
  "a chart is of the quantity and not the floor, and a door's line ends when it closes",
  {},
  async (page, gateway) => {
    await gateway.publish("a/probe", { floor: 2, temp_c: 21 });
    for (const query of ["floor = 2 and temperature~ > 20", "floor = 2 and temperature~ > 20; on=change"]) {
      await page.goto("about:blank");
      await go(page, "query", { q: query });
      await shows(page.locator("h2"), "Temperature, °C");
    }
    for (const [minutes, contact] of [
      [9, "open"],
      [8, "closed"],
      [7, "open"],
      [6, "closed"],
    ]) {
      await gateway.publish("a/door", { time: minutesAgo(minutes), contact });
    }
    await page.getByRole("combobox").fill("contact~ = open");
    await shows(page.locator("h2"), "Contact");
    assert.match(await page.locator(".line .course").getAttribute("d"), /^(M[\d. ]+h0H[\d.]+){2}$/);
  },
);

onEachScreen(
  "an error is not hidden by the suggestions, and the slider counts whole matches",
  { files: SITE },
  async (page, gateway) => {
    await gateway.publish("x/lab1", { temp_c: 30, hum_pct: 80 });
    await go(page, "query", { q: "temperature~" });
    await shows(rows(page), "Bench sensor");
    await page.getByRole("combobox").fill("");
    await page.keyboard.type("temperature~ > 26,5");
    await shows(page.locator("#query-fault"), "write 26.5");
    assert.equal(await page.getByRole("listbox").count(), 0);

    const query = "temperature~ > 26 °C, humidity~ > 70 %";
    const { fields, scores } = await gateway.get("trial", { query });
    const between = Math.floor(100 * Math.min(...fields.map(({ score }) => score))) / 100;
    assert.ok(scores[0][0] < between, "each term passes alone, and their product does not");
    await page.getByRole("combobox").fill(`${query}; min=${between}`);
    await shows(page.locator(".summary"), "0 of 1 device");
    await shows(page.locator("output"), "lets in 0 devices, and keeps out 1");
  },
);

onEachScreen("Back returns to the search", { files: SITE }, async (page, gateway) => {
  await Promise.all(["lab1", "hall1"].map((name) => gateway.publish(`x/${name}`, { temp_c: 21 })));
  await go(page, "devices");
  await shows(page.locator("#devices"), "Hall sensor");
  for (const back of [() => page.goBack(), () => page.getByRole("link", { name: "← Devices" }).click()]) {
    await page.getByRole("searchbox").fill("bench");
    await page.getByRole("link", { name: "Bench sensor" }).click();
    await shows(page.locator("h1"), "Bench sensor");
    await back();
    await shows(page.locator(".summary"), "1 device found, of 2");
    assert.equal(await page.getByRole("searchbox").inputValue(), "bench");
  }
});
