// A gateway on free ports, and headless Chromium. TILDEMQ names the binary, and CHROMIUM the browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const BINARY = resolve(process.env.TILDEMQ ?? "target/debug/tildemq");
export const DESKTOP = { viewport: { width: 1280, height: 860 } };
export const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true, deviceScaleFactor: 2 };

/** `furnish` may write files to its folder first. */
export async function startGateway(command, furnish = () => {}) {
  const folder = mkdtempSync(join(tmpdir(), "tildemq-"));
  furnish(folder);
  const flags = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data", "data"];
  const child = spawn(BINARY, [...command, ...flags], { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
  const [exit, log] = [once(child, "exit"), []];
  const url = await new Promise((resolve, reject) => {
    createInterface(child.stderr).on(
      "line",
      (line) => (log.push(line), line.includes("the console is at") && resolve(line.split(" ").pop())),
    );
    exit.then(() => reject(new Error(log.join("\n"))), reject);
  });
  return {
    url,
    folder,
    port: log
      .find((line) => line.includes("listening on"))
      .split(":")
      .pop(),
    async publish(topic, payload) {
      const body = typeof payload === "string" ? payload : JSON.stringify(payload);
      const answer = await fetch(`${url}/api/ingest/${encodeURIComponent(topic)}`, { method: "POST", body });
      assert.equal(answer.status, 204, await answer.text());
    },
    async stop() {
      child.kill();
      await exit;
      rmSync(folder, { recursive: true });
      assert.doesNotMatch(log.join("\n"), /panicked/);
    },
  };
}

export function startBrowser() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Shows a page to `work`, and fails on any error of its scripts, any dialog, and any request to another host. */
export async function withPage(browser, gateway, options, work) {
  const [context, faults] = [await browser.newContext({ baseURL: gateway.url, locale: "en-GB", ...options }), []];
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => (faults.push(`a dialog: ${dialog.message()}`), dialog.dismiss()));
  page.on("request", (request) => request.url().startsWith(gateway.url) || faults.push(request.url()));
  page.on(
    "console",
    (line) => line.type() === "error" && !/status of 4\d\d/.test(line.text()) && faults.push(line.text()),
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

/** Waits until the first of these has some text. */
export const shows = (locator, text) => locator.filter({ hasText: text }).first().waitFor();
