// Rules from questions, the rule form, and alarms.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import {
  DESKTOP,
  SITE,
  click,
  confirm,
  go,
  inspect,
  lacks,
  onEachScreen,
  shows,
  siteWith,
  slowDoubleClick,
  startGateway,
  startReceiver,
  withPage,
} from "./rig.js";

const hot = (name, more) => ({ name, query: "temperature~ > 26 °C; on=change", severity: "high", ...more });
const rulesOf = async (gateway) => (await gateway.get("rules")).rules.map(({ rule }) => rule);

async function withChannel() {
  const receiver = await startReceiver();
  const channel = `[[channel]]\nname = "caretaker"\nkind = "ntfy"\nurl = "${receiver.url}/school"\ngather_seconds = 1`;
  const valve = '[[matching.field]]\ntopic = "x/lab2"\npath = "setpoint"\nunit = "°C"\ncommand = { topic = "./set" }';
  return { ...siteWith(`${channel}\n${valve}`), receiver };
}

onEachScreen(
  "a question becomes a rule with hours, a channel and a control action, and its alarm is seen to",
  withChannel,
  async (page, gateway, { receiver }) => {
    await gateway.publish("x/lab1", { temp_c: 21 });
    await gateway.publish("x/lab2", { setpoint: 22 });
    await go(page, "situations");
    await page.getByRole("link", { name: "New rule" }).click();
    await page.getByRole("link", { name: "Too hot" }).click();
    await page.getByLabel("Unit").selectOption("°F");
    assert.equal(await page.getByLabel("Above").inputValue(), "78.8");
    await page.getByLabel("Unit").selectOption("°C");
    await shows(page.locator("#watched"), "It watches 1 device now");
    await page.getByLabel("Above").fill("27.5");
    await page.getByLabel("For at least").fill("0.01");
    await page.getByLabel("Where").selectOption("Floor 2");
    await page.getByRole("combobox", { name: "Hours" }).selectOption("Only in these hours");
    for (const day of ["Sat", "Sun"]) await page.getByLabel(day, { exact: true }).check();
    for (const end of ["From", "Until"]) await page.getByLabel(end, { exact: true }).fill("");
    await click(page, "Send a test");
    await shows(page.locator("fieldset"), "The test was sent");
    await click(page, "Add an action");
    const control = page.locator("fieldset").last();
    await control.getByLabel("Do this").selectOption("Set devices");
    await control.getByRole("textbox", { name: /^To/ }).fill("17 °C");
    await control.getByLabel("Put them back").check();
    await click(page, "Try against history");
    await shows(page.locator("#settable"), /Window sensor, Lab: 17\s°C/);
    await inspect(page, "question");
    await click(page, "Save the rule");
    await shows(page.locator("#rules"), "notifies caretaker and sets thermostats to 17 °C until it ends");
    const [rule] = await rulesOf(gateway);
    assert.equal(rule.query, "room temperature~ > 27.5 °C, floor = 2 by room, floor for 0.01 min; when=mon-sun");

    await page.getByRole("link", { name: "Edit Too hot" }).click();
    assert.equal(await page.getByLabel("Above").inputValue(), "27.5");
    await click(page, "Save the rule");
    await shows(page.locator("#rules"), "Too hot");
    assert.deepEqual(await rulesOf(gateway), [rule]);

    await gateway.publish("x/lab1", { temp_c: 30 });
    await page.getByRole("link", { name: "Overview" }).click();
    await shows(page.locator("#alarms"), /Too hot.*Not acknowledged.*Bench sensorLab/);
    await gateway.publish("x/lab1", { temp_c: 33 });
    await shows(page.locator("#alarms"), /Room temperature 33 °C.*Raised by room temperature 30 °C at/);
    // The test message came first.
    for (let tries = 0; tries < 300 && receiver.bodies.length < 2; tries += 1) await page.waitForTimeout(100);
    assert.match(receiver.bodies[1], /Floor 2, Lab: room temperature 30/);
    await click(page, "Acknowledge");
    await shows(page.locator("#alarms"), "Acknowledged at");
    await page.getByRole("link", { name: "Alarms", exact: true }).click();
    await click(page, "Shelve…");
    await page.getByLabel("Note").fill("<i>fitter</i> called");
    await confirm(page, "Shelve");
    await shows(
      page.locator("#log"),
      /Shelved: Too hot.*Until .*<i>fitter<\/i> called.*Acknowledged: Too hot.*Raised: Too hot/,
    );
    await inspect(page, "alarms");
    await click(page, "Unshelve");
    await shows(page.locator("#alarms"), "Not acknowledged");
    await go(page, "situations");
    await shows(page.locator("#active summary"), /Bench sensor, LabWhen it began, at .*30\s°C/);
  },
);

test("each question is a query that the gateway takes, anywhere, and they include the cookbook's", async () => {
  const gateway = await startGateway({ files: SITE });
  await gateway.publish("x/lab1", { temp_c: 21 });
  const cookbook = [...readFileSync("docs/cookbook.md", "utf8").matchAll(/```query\n(.*)/g)].map(([, query]) => query);
  await withPage(gateway, DESKTOP, async (page) => {
    await go(page, "rule");
    await inspect(page, "questions");
    const addresses = await page.locator("a.tile").evaluateAll((links) => links.map(({ hash }) => hash));
    const usual = [];
    for (const address of addresses.slice(0, -1)) {
      await page.goto(`/${address}`);
      await page.waitForFunction(
        (before) => ![undefined, before].includes(document.querySelector("#written")?.textContent),
        usual.at(-1)?.placed,
      );
      const query = await page.locator("#written").textContent();
      await page.getByLabel("Where").selectOption("Floor 2: Lab");
      usual.push({ query, placed: await page.locator("#written").textContent() });
      assert.match((await gateway.get("trial", { query: usual.at(-1).placed })).read_as, /"room" = "Lab".*"floor" = 2/);
    }
    assert.deepEqual(
      cookbook.filter((query) => usual.every((one) => one.query.replace("by room, floor", "by room") !== query)),
      [],
    );
  }).finally(gateway.stop);
});

onEachScreen("a slow double click deletes one rule, and each deletion has its own Undo", {}, async (page, gateway) => {
  for (const name of ["A", "B", "C"]) await gateway.call("POST", "rules", hot(name));
  const names = async () => (await rulesOf(gateway)).map(({ name }) => name).sort();
  await go(page, "situations");
  await slowDoubleClick(page.getByRole("button", { name: "Delete A" }));
  assert.deepEqual(await names(), ["B", "C"]);
  await click(page, "Delete B");
  await shows(page.locator("#toast"), /“A” is deleted.*“B” is deleted/);
  for (const name of ["B", "A"]) {
    await click(page.locator("#toast > div", { hasText: `“${name}”` }), "Undo");
    await page.getByRole("button", { name: `Delete ${name}` }).waitFor();
  }
});

onEachScreen(
  "the form refuses what cannot work in plain words, forgets an old trial, and outlasts Back",
  {},
  async (page, gateway) => {
    const complaint = (locator) => locator.evaluate((control) => control.validationMessage);
    await gateway.publish("a/probe", { temp_c: 30 });
    await go(page, "rule", { query: "temperature~ > 26 °C; on=change" });
    await page.getByLabel("Name").fill("Hot");
    await page.getByLabel("When", { exact: false }).first().selectOption("When it begins and ends");
    await click(page, "Try against history");
    await shows(page.locator("#rehearsal"), "would have fired once");
    await page.getByRole("combobox", { name: "What to watch for" }).fill("temperature~ > 40 °C");
    await shows(page.locator("#rehearsal"), "See when this rule would have fired");
    await click(page, "Save the rule");
    await page.locator("select:invalid").waitFor();
    assert.match(await complaint(page.locator("select:invalid")), /never ends/);

    await page.getByRole("link", { name: "Devices" }).click();
    await shows(page.locator("#devices"), "a/probe");
    await page.goBack();
    assert.equal(await page.getByLabel("Name").inputValue(), "Hot");
    assert.equal(await page.getByRole("combobox", { name: "What to watch for" }).inputValue(), "temperature~ > 40 °C");

    await click(page, "Remove this action");
    await page.getByText("More settings").click();
    await page.getByLabel("Cool-down").fill("-1");
    await click(page, "Try against history");
    await page.locator("input:invalid:focus").waitFor();
    await page.getByLabel("Cool-down").fill("1");
    await click(page, "Save the rule");
    await shows(page.getByRole("alert"), "This rule would do nothing");
    assert.doesNotMatch(await page.locator("main").textContent(), /\[\[|u32/);
    assert.deepEqual(await rulesOf(gateway), []);
  },
);

onEachScreen("an editor that is out of date saves nothing", {}, async (page, gateway) => {
  await gateway.call("POST", "rules", hot("Old"));
  await go(page, "rule", { name: "Old" });
  await page.getByLabel("Alarm").selectOption("Low");
  await gateway.call("PUT", "rules?name=Old", hot("New"));
  await click(page, "Save the rule");
  await shows(page.getByRole("alert"), "has been renamed or deleted since it was opened");
  assert.deepEqual(await rulesOf(gateway), [{ ...hot("New"), action: [] }]);
  await page.getByRole("link", { name: "Cancel" }).click();
  await lacks(page.locator("h1"), "Edit");
});

const TWO_OFFICES = "Gerät;Raum;Etage\nwindow1;Office;1\nvalve1;Office;1\nvalve2;Office;2\n";

onEachScreen(
  "rooms of one name on two floors are kept apart, whatever the columns are called",
  { files: { "tildemq.toml": '[[matching.field]]\npath = "setpoint"\nunit = "°C"\ncommand = { topic = "./set" }' } },
  async (page, gateway) => {
    await gateway.call("PUT", "site?name=de.csv", TWO_OFFICES);
    for (const name of ["valve1", "valve2"]) await gateway.publish(`x/${name}`, { setpoint: 21 });
    await go(page, "rule", { question: "window" });
    await shows(page.locator(".notice"), "No device has reported this yet");
    await page.getByLabel("For at least").fill("0.01");
    await click(page, "Save the rule");
    await shows(page.locator("#rules"), "An open window");

    await gateway.call("PUT", "site?name=en.csv", TWO_OFFICES.replace("Gerät;Raum;Etage", "Device;Room;Floor"));
    await gateway.publish("x/window1", { window: "open" });
    await shows(page.locator("#rules"), "Fired once");
    assert.equal((await gateway.get("health")).figures["control/held_points"], 1);
    const { lost_rules } = await gateway.call("POST", "site/trial?name=none.csv", "Device,Owner\nwindow1,Ann\n");
    assert.deepEqual(lost_rules, ["An open window"]);
  },
);

onEachScreen(
  "an alarm that is acknowledged keeps its place and its value, though it sorts onto another page",
  {},
  async (page, gateway) => {
    await gateway.call("POST", "rules", hot("Hot"));
    await gateway.publish(
      "hub/up",
      Array.from({ length: 30 }, (_, at) => ({ device_id: `d${at}`, temp_c: 45 })),
    );
    await go(page, "alarms");
    await slowDoubleClick(page.locator("#alarms").getByRole("button", { name: "Acknowledge" }).first());
    await shows(page.locator("#alarms li:first-child:not(.gone)"), /45 °C.*Acknowledged at/);
    assert.equal((await gateway.get("health")).figures["alarms/unacknowledged"], 29);
  },
);
