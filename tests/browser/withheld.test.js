// Readings that are probably wrong: where they show, how they are settled, and the profile that comes of it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { DESKTOP, click, confirm, shows, startGateway, withPage } from "./rig.js";

let gateway;
before(async () => (gateway = await startGateway()));
after(() => gateway.stop());

const using = (name, work) => test(name, () => withPage(gateway, DESKTOP, work));
const labels = (place) => place.getByRole("button").allTextContents();
const row = (page, text) => page.locator(".fields > li", { hasText: text });

using("a query says what is withheld, and one answer in the review delivers it", async (page) => {
  await gateway.publish("cellar/meter", { total_energy: 3412870 });
  await gateway.publish("hall/probe", { temp: 21 });
  await page.goto("/#/?q=energy~");
  await shows(page.locator("#advice"), "energy leaves out 1 withheld reading,");
  assert.doesNotMatch(await page.locator("#missed").textContent(), /kWh/);
  await page.getByRole("link", { name: "Review withheld readings" }).click();
  const entry = row(page, "total_energy");
  await shows(entry, /What unit is total_energy in.*Nothing states its unit.*sent 3412870It/);
  assert.deepEqual(await page.locator("#review h2").allTextContents(), ["Withheld", "Guessed units"]);
  assert.deepEqual(await labels(entry), ["It is in Wh", "It is in kWh", "It is in tenths of a kWh", "Other…"]);
  await click(entry, "It is in Wh");
  await confirm(page, "Apply");
  await entry.waitFor({ state: "detached" });
  await page.goBack();
  await shows(page.locator("#matches li"), /energy 3,412.87\skWh/);
  assert.equal(await page.locator("#advice").textContent(), "");
});

using("Other… starts from the guess", async (page) => {
  await gateway.publish("garage/clamp", { current: 412 });
  await page.goto("/#/review");
  await click(row(page, "garage/clamp"), "Other…");
  assert.equal(await page.getByRole("dialog").getByLabel("It measures").inputValue(), "current");
  await page.getByLabel("Multiply it by").fill("0.01");
  await confirm(page, "Save");
  await confirm(page, "Apply");
  await row(page, "garage/clamp").waitFor({ state: "detached" });
  await page.goto("/#/device?device=garage/clamp");
  await shows(page.locator("#points"), /current 4.12\sA/);
});

using("a device's page shows a withheld reading as sent, and an answer can be undone", async (page) => {
  await gateway.publish("loft/probe", { temperature: 215 });
  await page.goto("/#/device?device=loft/probe");
  const entry = row(page, "temperature");
  await shows(entry, /temperature sent 215Withheld.*Confidence: \d+\s%/);
  assert.equal(await page.locator("#points").count(), 0);
  await click(entry, "It is in tenths of a degree");
  await shows(entry, /temperature 21.5\s°CCorrected/);
  assert.doesNotMatch(await entry.textContent(), /Confidence/);
  await click(page, "Undo");
  await shows(entry, "Withheld");
});

using("a heat pump's readings have roles and plain names, and a limit is no measurement", async (page) => {
  await gateway.publish("heatpump/state", { flow_temp: 41, dhw_temp: 48, compressor: true, max_power: 5, cop: 3.2 });
  await page.goto("/#/device?source=heatpump/state");
  await shows(row(page, "dhw_temp"), "Role: hot water");
  await shows(page.locator("#points"), "efficiency (COP) 3.2");
  const entry = row(page, "max_power");
  assert.deepEqual(await labels(entry), ["It is no measurement", "It is power in W", "Other…"]);
  await click(entry, "It is no measurement");
  await shows(page.locator("#corrections"), /max_power\s*no measurement/);
  assert.doesNotMatch(await page.locator(".message").textContent(), /Withheld/);
});

using("a device's corrections are saved as a profile, which another gateway applies to its model", async (page) => {
  const payload = { current: 412, zq_mode: "a" };
  await gateway.publish("Shed/clamp", payload);
  await page.goto("/#/device?device=Shed/clamp");
  await shows(row(page, "current"), "Withheld");
  assert.equal(await page.getByRole("button", { name: "Save as profile" }).count(), 0);
  await click(page, "It is in mA");
  await click(page, "Save as profile");
  await shows(page.getByRole("dialog"), "profile_folder");
  const [download] = await Promise.all([page.waitForEvent("download"), click(page, "Download")]);
  assert.equal(download.suggestedFilename(), "shed-clamp.toml");
  const text = readFileSync(await download.path());

  const other = await startGateway({
    files: { "profiles/shed-clamp.toml": text, "tildemq.toml": 'profile_folder = "profiles"\n' },
  });
  try {
    await other.publish("barn/clamp", payload);
    await withPage(other, DESKTOP, async (page) => {
      await page.goto("/#/device?device=barn/clamp");
      await shows(row(page, "current"), /current 0.412\sAUnit from profile/);
    });
  } finally {
    await other.stop();
  }
});
