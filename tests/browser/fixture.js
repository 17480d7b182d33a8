// The real binary on free loopback ports, and a Chromium that can reach nothing else.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE_MS = 30_000;
const target = process.env.CARGO_TARGET_DIR ?? join(import.meta.dirname, "../../target");
const binary = join(target, "debug/kerolox");

/** Starts `kerolox serve`. @param {string[]} flags */
export async function serve(flags = []) {
  const data = mkdtempSync(join(tmpdir(), "kerolox-console-"));
  const ports = ["nameserver", "broker", "vip", "grpc", "http"].map((it) => `--${it}-port=0`);
  const server = spawn(binary, ["serve", "--data-dir", data, ...ports, ...flags], {
    env: { RUST_LOG: "error" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  /** @type {Record<string, string>} */
  const printed = {};
  for await (const line of createInterface(server.stdout)) {
    if (line === "ready") break;
    const [label, value] = line.split(/ {2,}/);
    printed[label] = value;
  }
  assert.ok(printed.console, "the server did not start");
  return {
    url: printed.console,
    /** Runs one of the binary's other commands against it. @param {string[]} words */
    run: (...words) => execFileSync(binary, [...words, "-n", printed["name server"]]),
    /** Calls the API. With a body, it is a POST. @param {string} path @param {object} [body] */
    async api(path, body) {
      const options = body && { method: "POST", body: JSON.stringify(body) };
      const response = await fetch(`${printed.console}/api${path}`, options);
      const answer = await response.json();
      assert.ok(response.ok, answer.error);
      return answer;
    },
    async stop() {
      server.kill("SIGKILL");
      await once(server, "exit");
      rmSync(data, { recursive: true });
    },
  };
}

/** The one in $CHROMIUM, or on the path. */
export function launch() {
  const places = (process.env.PATH ?? "").split(delimiter).map((it) => join(it, "chromium"));
  const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
  assert.ok(executablePath, "there is no chromium; install it, or name it in $CHROMIUM");
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  return chromium.launch({ executablePath, args });
}

/**
 * A page in a new profile, and all that goes wrong on it: script errors, breaches of the content
 * security policy, alerts, and requests to anybody else.
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function open(browser, url, options = {}) {
  const page = await browser.newPage({ baseURL: url, locale: "en-US", ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const mishaps = [];
  page.on("pageerror", (error) => mishaps.push(error.message));
  page.on("console", (it) => /Security Policy/.test(it.text()) && mishaps.push(it.text()));
  page.on("dialog", (it) => mishaps.push(it.message()) && it.dismiss());
  page.on("request", (it) => it.url().startsWith(url) || mishaps.push(it.url()));
  return { page, mishaps };
}

/** @param {string} what @param {() => Promise<unknown>} holds */
export async function until(what, holds) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(50);
  }
}
