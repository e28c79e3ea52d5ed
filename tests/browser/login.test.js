// A gateway with users.

import assert from "node:assert/strict";

import { click, go, inspect, lacks, logIn, onEachScreen, shows } from "./rig.js";

const CONFIG = `password_file = "passwords"
[console]
admins = ["ann"]
[[access]]
user = "ann"
read = ["#"]
write = ["#"]
[[access]]
user = "bob"
read = ["bob/#"]
`;
const USERS = { files: { "tildemq.toml": CONFIG, passwords: "" }, users: ["ann", "bob"] };

onEachScreen(
  "a restricted user sees their own alarm among many, and nothing that they cannot use",
  USERS,
  async (page, gateway) => {
    await gateway.call("POST", "rules", { name: "Hot", query: "temperature~ > 26 °C; on=change", severity: "low" });
    await gateway.publish("bob/probe", { temp_c: 30 });
    await gateway.publish(
      "hub/up",
      Array.from({ length: 30 }, (_, at) => ({ device_id: `d${at}`, temp_c: 31 })),
    );
    await go(page, "situations");
    await logIn(page, "bob", "wrong");
    await shows(page.getByRole("alert"), "password is wrong");
    await inspect(page, "login");
    await logIn(page, "bob");
    await shows(page.locator("#active"), "bob/probe");
    await shows(page.locator("#rules"), "An admin can see");
    assert.deepEqual(await page.locator("nav a").allTextContents(), [
      "Overview",
      "Alarms",
      "Rules",
      "Devices",
      "Energy",
      "Query",
    ]);
    for (const [path, place] of [
      ["", "#alarms"],
      ["alarms", "#log"],
      ["device?device=bob/probe", "#topics"],
    ]) {
      await page.goto(`/#/${path}`);
      await shows(page.locator(place), "bob/probe");
      assert.doesNotMatch(await page.locator("main").textContent(), /hub\//);
      assert.deepEqual(await page.locator("main button").allTextContents(), []);
    }
    await go(page, "health");
    await shows(page.getByRole("alert"), "This page is for the gateway's admins");
  },
);

onEachScreen(
  "a login outlasts a reload, a new one keeps the rule form, and logging out clears every tab",
  USERS,
  async (page, gateway) => {
    await gateway.publish("secret/probe", { temp_c: 21 });
    await go(page, "rule", { question: "hot" });
    await logIn(page, "ann");
    await page.getByLabel("Above").fill("31");
    await page.reload();
    await page.getByLabel("Name").fill("Sauna");
    await gateway.restart();
    await logIn(page, "ann");
    assert.equal(await page.getByLabel("Above").inputValue(), "31");
    assert.equal(await page.getByLabel("Name").inputValue(), "Sauna");

    const other = await page.context().newPage();
    await go(other, "devices");
    await shows(other.locator("#devices"), "secret/probe");
    // The first tab must learn of it without asking the gateway.
    await page.route("**/api/**", (route) => route.abort("aborted"));
    await click(other, "Log out ann");
    await lacks(page.locator("main"), "New rule");
    await lacks(other.locator("main"), "secret");
    await page.waitForFunction(() => sessionStorage.length === 0);
  },
);
