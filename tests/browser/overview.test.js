// The building: the overview, a room, energy and water, and the spreadsheet.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { SITE, click, confirm, go, inspect, lacks, onEachScreen, shows, siteWith } from "./rig.js";

const tile = (page, room) => page.locator(".tile", { hasText: room });
const upload = (page, name, text) =>
  page.getByLabel("Choose the file").setInputFiles({ name, mimeType: "text/csv", buffer: Buffer.from(text) });

onEachScreen(
  "an empty gateway says how to connect, and shows a spreadsheet before it uses it",
  {},
  async (page, gateway) => {
    await page.goto("/");
    await shows(page.locator("#welcome"), new RegExp(`Port ${gateway.port}.*mosquitto_pub -h 127.0.0.1`));
    await upload(page, "old.xls", Buffer.from([0xd0, 0xcf, 0x11, 0xe0]));
    await shows(page.getByRole("alert"), "save it as xlsx or CSV");
    await upload(page, "Geräte.csv", "\ufeffListe 2027\n\nGerät;Raum;Etage\nlab1;Labor;2\nhall1;<b>Halle</b>;1\n");
    await shows(page.locator("#preview"), /2 devices listed.*lab1Labor2hall1<b>Halle<\/b>1/);
    await inspect(page, "empty");
    assert.deepEqual((await gateway.get("site")).files, []);
    await click(page, "Use this file");
    await shows(page.locator("#toast"), "Saved");

    await gateway.publish("x/lab1", { temp_c: 21, level: 50, energy_kwh: 7 });
    await shows(page.locator(".floor", { hasText: "Floor 2" }), /Labor21\s°C/);
    await gateway.restart();
    await gateway.publish("x/lab1", { temp_c: 22, level: 50, energy_kwh: 9 });
    await shows(tile(page, "Labor"), /22\s°C/);
    // A dimmer's `level` is no floor, whatever the spreadsheet calls its columns.
    await tile(page, "Labor").click();
    await page.locator(".chart .line").first().waitFor({ state: "attached" });
    await go(page, "usage");
    await shows(page.locator("#usage thead"), /All metersFloor 2$/);

    await go(page, "site");
    await shows(page.locator("#site"), /Geräte.csv \(uploaded\).*with a room: 1 of 1/);
    await upload(page, "other.csv", "Device,Room\nnobody,Attic\n");
    await shows(page.locator("#preview"), /with a room: 0 of 1/);
    await inspect(page, "site");
    assert.equal((await gateway.get("devices")).devices[0].room, "Labor");
    await click(page, "Remove the upload…");
    await confirm(page, "Remove");
    await shows(page.locator("#site"), "No file is in use");
  },
);

onEachScreen(
  "rooms are coloured by a quantity, and lead to their devices and charts",
  { files: SITE },
  async (page, gateway) => {
    await gateway.publish("x/lab1", { temp_f: 86, co2: 600, supply_temp_c: 60 });
    await gateway.publish("x/lab2", { temp_c: 26, co2: 1500, battery: 7, contact: "open" });
    await gateway.publish("x/hall1", { temp_c: 15 });
    await gateway.publish("cellar/meter", { total_energy: 3412870 });
    await gateway.publish("tele/hall2/LWT", "Offline");
    await page.goto("/");
    await shows(page.locator(".tile.hot"), /Lab28\s°C26 to 30/);
    await shows(page.locator(".tile.cold"), /Hall15\s°C2 devices · 1 not heard/);
    await shows(
      page.locator("#attention"),
      /Offline 1Hall meterHall.*Low battery 1Window sensorLab7\s%.*1 device are withheld/,
    );
    await page.getByLabel("Show").selectOption("CO₂");
    await shows(page.locator(".tile.hot"), /Lab1,500\sppm/);
    await page.reload();
    await shows(tile(page, "Hall"), "No reading");
    await page.getByLabel("Show").selectOption("Doors and windows");
    await shows(page.locator(".tile.warm"), "LabOpen");

    await tile(page, "Lab").click();
    await shows(page.locator("#devices"), /Bench sensor.*temperature.*Window sensor/);
    assert.doesNotMatch(await page.locator("#devices").textContent(), /Hall|x\/lab/);
    await shows(
      page.locator("#charts .card", { hasText: "CO₂, ppm" }).locator(".legend"),
      /Bench sensor.*Window sensor/,
    );
  },
);

onEachScreen(
  "a silent device does not match, is marked, and can be removed",
  siteWith("[matching.situations]\nstale_seconds = 3"),
  async (page, gateway) => {
    await gateway.publish("x/lab1", { temp_c: 30 });
    await gateway.publish("x/hall1", { temp_c: 31, humidity: 40 });
    const timer = setInterval(() => gateway.publish("x/hall1", { humidity: 41 }).catch(() => {}), 500).unref();
    await go(page, "query", { q: "temperature~ > 26 °C" });
    // The hall's sensor is alive, but has stopped sending its temperature.
    await shows(page.locator(".summary"), "0 of 2 devices match now");
    await shows(page.locator("#absent"), /1 silent or offline device matched when last heard.*Bench sensor/);
    await go(page, "devices");
    await shows(page.locator("#devices li", { hasText: "Bench sensor" }), /Silent for \d+ s/);
    await shows(page.locator("#devices li", { hasText: "Hall sensor" }), /^(?!.*Silent).*31\s°C \(old\)/);
    await page.goto("/#/");
    await shows(tile(page, "Lab"), /No reading.*1 not heard/);
    await click(page, "Forget Bench sensor");
    await confirm(page, "Forget");
    await lacks(page.locator(".tile"), "Lab");
    clearInterval(timer);
  },
);

onEachScreen(
  "energy and water are added up by floor, and saved as CSV",
  { files: { ...SITE, "site.csv": `${SITE["site.csv"]}roof1,Roof meter,Roof,=top\n` } },
  async (page, gateway) => {
    for (const count of [0, 1]) {
      await gateway.publish("x/lab1", { energy_kwh: 1000 + 2.5 * count });
      await gateway.publish("x/roof1", { energy_wh: 900_000 + 500 * count });
      await gateway.publish("x/unlisted", { energy_kwh: 500 + count });
      await gateway.publish("x/hall2", { water_m3: 100 + 0.25 * count });
    }
    await go(page, "usage");
    await shows(page.locator("#usage tbody"), "so far");
    const cells = (selector) => page.locator(`#usage ${selector}`).allTextContents();
    assert.deepEqual(
      [await cells("thead th"), await cells("td")],
      [
        ["Day", "All meters", "=top", "Floor 2"],
        ["4", "0.5", "2.5"],
      ],
    );
    const [download] = await Promise.all([page.waitForEvent("download"), click(page, "Download CSV")]);
    assert.equal(download.suggestedFilename(), "energy-by-day.csv");
    assert.match(
      readFileSync(await download.path(), "utf8"),
      /^\ufeff"Day","'=top \(kWh\)","Floor 2 \(kWh\)","All meters \(kWh\)","Complete"\r\n\d{4}-\d\d-\d\d,0.5,2.5,4,no\r\n$/,
    );
    await page.getByText("Which meters are counted").click();
    await shows(page.locator("#meters"), /Bench sensorLab2.5x\/unlisted1Roof meterRoof0.5/);
    await click(page, "Water");
    await page.reload();
    await shows(page.locator(".card"), /Water, m³.*Floor 1.*0\.250\.25/);
    await click(page, "Gas");
    await shows(page.locator("#usage"), "No such meter");
  },
);

onEachScreen(
  "a tile leaves out a battery's voltage, and a probe that is said to be a fridge's",
  { files: SITE },
  async (page, gateway) => {
    await gateway.publish("x/lab1", { temp_c: 21, mains_voltage: 231 });
    await gateway.publish("x/lab2", { temp_c: 5, battery_voltage: 3 });
    await go(page, "", { show: "voltage" });
    await shows(tile(page, "Lab"), /Lab231\sV2 devices/);
    await go(page, "device", { source: "x/lab2" });
    await click(page.getByRole("group", { name: "Correct temp_c" }), "Correct…");
    await page.getByLabel("It is that of").selectOption("A fridge");
    await confirm(page, "Save");
    await go(page, "", { show: "temperature" });
    await shows(tile(page, "Lab"), /Lab21\s°C2 devices/);
  },
);
