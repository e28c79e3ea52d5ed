// Health says what is failing, and never that all is well when it cannot know.

import assert from "node:assert/strict";

import { go, inspect, lacks, onEachScreen, shows, startGateway, startReceiver } from "./rig.js";

const allIsRunning = (page) => page.getByText("All is running");

onEachScreen("a webhook that fails is a problem until it has recovered", {}, async (page, gateway) => {
  const receiver = Object.assign(await startReceiver(), { status: 503 });
  await gateway.call("POST", "rules", { name: "Hook", query: "radon > 300", action: [{ webhook: receiver.url }] });
  await gateway.publish("a/probe", { radon: 400 });
  await go(page, "health");
  await shows(page.locator("#verdict"), /The rule “Hook” cannot carry out an action.*503/);
  assert.equal(await allIsRunning(page).count(), 0);
  await go(page, "situations");
  await shows(page.locator("#rules .bad"), "An action failed");
  receiver.status = 200;
  await shows(page.locator("#rules"), "works again");
  assert.equal(await page.locator("#rules .bad").count(), 0);
  await go(page, "health");
  await allIsRunning(page).waitFor();
});

onEachScreen("a gateway that is frozen or stopped is not said to be running", {}, async (page, gateway) => {
  await go(page, "health");
  for (const halt of [() => gateway.signal("SIGSTOP"), gateway.halt]) {
    await allIsRunning(page).waitFor();
    await halt();
    await shows(page.getByRole("alert"), /The gateway does not answer. What is shown is from/);
    assert.equal(await allIsRunning(page).isVisible(), false);
    await inspect(page, "offline", { fullPage: false, usesAxe: false });
    gateway.signal("SIGCONT");
  }
});

async function withDeadBridge() {
  const gone = await startGateway();
  await gone.stop();
  return {
    files: {
      "tildemq.toml": `[[bridge]]\nname = "up"\naddress = "mqtt://127.0.0.1:${gone.port}"\nout = ["#"]\nspool_bytes = 2000\n`,
    },
  };
}

onEachScreen("a bridge that is down says why, and when it drops messages", withDeadBridge, async (page, gateway) => {
  await go(page, "health");
  await shows(page.locator("#verdict"), /The bridge “up” is down\.No link to 127.0.0.1.*refused/);
  for (let count = 0; count < 4; count += 1) await gateway.publish("a/probe", { text: "x".repeat(1100) });
  await shows(page.locator("#verdict"), "new messages are dropped: 2 messages so far");
  await inspect(page, "problems");
  await page.goto("/#/");
  await shows(page.locator("#attention"), "The bridge “up” is down");
  gateway.write("tildemq.toml", "");
  gateway.signal("SIGHUP");
  await shows(page.locator("#attention"), "“up” is no longer in the config");
});

onEachScreen(
  "a broken overrides file is not taken for quiet",
  { files: { "data/overrides.toml": "[[rule]\n" } },
  async (page, gateway) => {
    await go(page, "situations");
    await shows(page.locator("#active"), "the rules may not be working");
    await page.getByRole("link", { name: "See what is wrong" }).click();
    await shows(page.locator("#verdict"), "Its corrections are not in effect");
    assert.equal(await page.getByText("line 1").isVisible(), false);
    gateway.write("data/overrides.toml", "");
    gateway.signal("SIGHUP");
    await allIsRunning(page).waitFor();
    await page.locator("#broken").waitFor({ state: "hidden" });
    gateway.write("data/overrides.toml", "[[rule]\n");
    gateway.signal("SIGHUP");
    await shows(page.locator("#verdict"), "It goes on with its earlier settings");
    await lacks(page.locator("#verdict"), "All is running");
  },
);
