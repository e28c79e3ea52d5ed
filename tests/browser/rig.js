// A gateway on free ports, and headless Chromium. TILDEMQ names the binary, and CHROMIUM the browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const BINARY = resolve(process.env.TILDEMQ ?? "target/debug/tildemq");
export const DESKTOP = { viewport: { width: 1280, height: 860 } };
export const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true };
export const SCREENS = { desktop: DESKTOP, phone: PHONE };

async function launch(command, folder, http) {
  const flags = ["--listen", "127.0.0.1:0", "--http", http, "--data", "data"];
  const child = spawn(BINARY, [...command, ...flags], { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
  const [exit, log] = [once(child, "exit"), []];
  const url = await new Promise((resolve, reject) => {
    createInterface(child.stderr).on(
      "line",
      (line) => (log.push(line), line.includes("the console is at") && resolve(line.split(" ").pop())),
    );
    exit.then(() => reject(new Error(log.join("\n"))), reject);
  });
  const port = log
    .find((line) => line.includes("listening on"))
    .split(":")
    .pop();
  async function halt() {
    child.kill("SIGCONT");
    child.kill();
    await exit;
    assert.doesNotMatch(log.join("\n"), /panicked/);
  }
  return { url, port, halt, signal: (name) => child.kill(name) };
}

/**
 * `files` are written to its folder first, and `tildemq.toml` among them is its config. Each of `users` has their name
 * as their password, and the first one's login is used for `call`.
 */
export async function startGateway({ command = "serve", files = {}, users = [] } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "tildemq-"));
  function write(name, content) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  Object.entries(files).forEach(([name, content]) => write(name, content));
  users.forEach((user) => execFileSync(BINARY, ["user", "add", user], { cwd: folder, input: user, stdio: "pipe" }));
  const whole = "tildemq.toml" in files ? [command, "--config", "tildemq.toml"] : [command];
  const headers = users.length ? { Authorization: `Basic ${btoa(`${users[0]}:${users[0]}`)}` } : {};
  const gateway = {
    ...(await launch(whole, folder, "127.0.0.1:0")),
    folder,
    write,
    overrides: () => readFileSync(`${folder}/data/overrides.toml`, "utf8"),
    async call(method, route, content) {
      const body = typeof content === "string" ? content : JSON.stringify(content);
      const answer = await fetch(`${gateway.url}/api/${route}`, { method, body, headers });
      const text = await answer.text();
      assert.ok(answer.ok, text);
      return JSON.parse(text || "null");
    },
    get: (route, parameters) => gateway.call("GET", `${route}?${new URLSearchParams(parameters)}`),
    publish: (topic, payload) => gateway.call("POST", `ingest/${encodeURIComponent(topic)}`, payload),
    async restart() {
      await gateway.halt();
      Object.assign(gateway, await launch(whole, folder, new URL(gateway.url).host));
    },
    async stop() {
      await gateway.halt();
      rmSync(folder, { recursive: true });
    },
  };
  return gateway;
}

/** A web server for webhooks and channels. It answers with its `status`, and keeps what it takes. */
export async function startReceiver() {
  const receiver = { status: 200, bodies: [] };
  const server = createServer(async (request, response) => {
    const body = (await request.toArray()).join("");
    if (receiver.status === 200) receiver.bodies.push(body);
    response.writeHead(receiver.status, { Connection: "close" }).end();
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return Object.assign(receiver, { url: `http://127.0.0.1:${server.address().port}` });
}

let browser;
after(async () => (await browser)?.close());

/** Shows a page to `work`, and fails on any error of its scripts, any dialog, and any request to another host. */
export async function withPage(gateway, options, work) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser ??= chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const context = await (await browser).newContext({ baseURL: gateway.url, locale: "en-GB", ...options });
  const [page, faults] = [await context.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => (faults.push(`a dialog: ${dialog.message()}`), dialog.dismiss()));
  page.on("request", (request) => request.url().startsWith(gateway.url) || faults.push(request.url()));
  page.on(
    "console",
    (line) =>
      line.type() === "error" &&
      !/status of 4\d\d|net::ERR_(CONNECTION|EMPTY)/.test(line.text()) &&
      faults.push(line.text()),
  );
  try {
    await work(page);
  } catch (error) {
    await page.screenshot({ path: `target/screenshots/failure-${Date.now()}.png`, fullPage: true });
    throw new Error([error.message, ...faults].join("\n"), { cause: error });
  } finally {
    await context.close();
  }
  assert.deepEqual(faults, []);
}

/** A test on a desktop and on a phone at once, each with a gateway of its own. `setup` may be a function that gives it. */
export function onEachScreen(name, setup, work) {
  async function run(options) {
    const given = typeof setup === "function" ? await setup() : setup;
    const gateway = await startGateway(given);
    await withPage(gateway, options, (page) => work(page, gateway, given)).finally(gateway.stop);
  }
  test(name, { concurrency: true }, (context) =>
    Promise.all(Object.entries(SCREENS).map(([screen, options]) => context.test(screen, () => run(options)))),
  );
}

/** Takes a picture of the page, and checks that it fits its screen and passes axe's checks of accessibility. */
export async function inspect(page, name, { fullPage = true, usesAxe = true } = {}) {
  const { width } = page.viewportSize();
  await page.screenshot({
    path: `target/screenshots/${name}-${width === PHONE.viewport.width ? "phone" : "desktop"}.png`,
    fullPage,
  });
  const found = await page.evaluate(() => document.documentElement.scrollWidth);
  assert.ok(found <= width, `${name} is ${found} pixels wide`);
  if (!usesAxe) return;
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => window.axe.run({ preload: false, resultTypes: ["violations"] }));
  assert.deepEqual(
    violations.map(({ id, nodes }) => `${name}: ${id}: ${nodes[0].html.slice(0, 200)}`),
    [],
  );
}

/** Waits until the first of these has some text. */
export const shows = (locator, text) => locator.filter({ hasText: text }).first().waitFor();

/** Waits until none of these has it. */
export const lacks = (locator, text) => locator.filter({ hasText: text }).first().waitFor({ state: "detached" });

export const go = (page, path, parameters = {}) => page.goto(`/#/${path}?${new URLSearchParams(parameters)}`);

/** The pointer comes from elsewhere, as a hand's does, so this is never the second half of a double click. */
export async function click(place, name) {
  await (place.mouse ?? place.page().mouse).move(0, 0);
  await place.getByRole("button", { name, exact: true }).last().click();
}

/** Two clicks on one spot, with time between them for the page to change. */
export async function slowDoubleClick(locator) {
  await locator.scrollIntoViewIfNeeded();
  const [page, { x, y, width, height }] = [locator.page(), await locator.boundingBox()];
  for (const pause of [600, 400]) {
    await page.mouse.click(x + width / 2, y + height / 2);
    await page.waitForTimeout(pause);
  }
}

/** Submits the open dialog, and waits until the gateway has accepted it. */
export async function confirm(page, verb) {
  const dialog = await page.getByRole("dialog").elementHandle();
  await click(page.getByRole("dialog"), verb);
  await dialog.waitForElementState("hidden");
}

export async function logIn(page, user, password = user) {
  await page.getByLabel("User name").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

export const SITE = {
  "tildemq.toml": '[site]\nfiles = ["site.csv"]\n',
  "site.csv": `Device,Name,Room,Floor
lab1,Bench sensor,Lab,2
lab2,Window sensor,Lab,2
hall1,Hall sensor,Hall,1
hall2,Hall meter,Hall,1
`,
};

/** The site's files, with more in the config. */
export const siteWith = (config) => ({ files: { ...SITE, "tildemq.toml": `${config}\n${SITE["tildemq.toml"]}` } });
