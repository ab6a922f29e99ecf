// What the browser tests share: a scratch folder with recordings, and a page to click on.
//
// MEMREC names the binary, and CHROMIUM the browser if it is not `chromium` on PATH.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, parse, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @import { BrowserContextOptions, Page } from "playwright-core" */

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const MEMREC = resolve(process.env.MEMREC ?? join(ROOT, "target/debug/memrec"));

export class Lab {
  folder = mkdtempSync(join(tmpdir(), "memrec-page-"));
  #browser = chromium.launch({
    executablePath: process.env.CHROMIUM ?? this.run("sh", "-c", "command -v chromium").trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });

  /** @param {string} program @param {string[]} words */
  run(program, ...words) {
    const env = { ...process.env, XDG_CACHE_HOME: join(this.folder, "cache"), DEBUGINFOD_URLS: "" };
    return execFileSync(program, words, {
      cwd: this.folder,
      env,
      stdio: "pipe",
      maxBuffer: 1 << 28,
    }).toString();
  }

  /** @param {string[]} words */
  memrec(...words) {
    return this.run(MEMREC, ...words);
  }

  /** @param {string[]} words */
  json(...words) {
    return JSON.parse(this.memrec(...words, "--json"));
  }

  /** Builds a C or C++ file of the project as ./STEM. @param {string} source */
  compile(source) {
    const { name, ext } = parse(source);
    this.run(ext === ".c" ? "gcc" : "g++", "-O1", "-g", "-pthread", join(ROOT, source), "-o", name);
    return `./${name}`;
  }

  /**
   * Opens a page and lets `use` work it. Any error in the page, and any request, fails the test.
   *
   * @param {string} address A file in the folder, perhaps with a fragment.
   * @param {(page: Page) => Promise<void>} use
   * @param {BrowserContextOptions} [options]
   */
  async visit(address, use, options) {
    const context = await (await this.#browser).newContext({
      viewport: { width: 1280, height: 800 },
      ...options,
    });
    const page = await context.newPage();
    const url = `${pathToFileURL(this.folder)}/${address}`;
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(`${error.stack}`));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("request", (request) => request.url() !== url.split("#")[0] && faults.push(request.url()));
    try {
      await page.goto(url);
      await page.locator("nav a").first().waitFor();
      await use(page);
    } finally {
      await context.close();
      assert.deepEqual(faults, []);
    }
  }

  async close() {
    await (await this.#browser).close();
    rmSync(this.folder, { recursive: true });
  }
}

/** Drags over the timeline, between two shares of its width. @param {Page} page @param {number} from @param {number} to */
export async function drag(page, from, to) {
  await page.locator(".plot").scrollIntoViewIfNeeded();
  const box = await page.locator(".plot").boundingBox();
  assert(box);
  await page.mouse.move(box.x + from * box.width, box.y + box.height / 2);
  await page.mouse.down();
  await page.mouse.move(box.x + to * box.width, box.y + box.height / 2, { steps: 3 });
  await page.mouse.up();
}

/** @param {Page} page @param {string} group @param {string} name */
export function press(page, group, name) {
  return page
    .getByRole("group", { name: group, exact: true })
    .getByRole("button", { name, exact: true })
    .click();
}

/** The name and the value of each row of the table. @param {Page} page */
export async function shownRows(page) {
  return page.locator("tr[data-value]").evaluateAll((rows) =>
    rows.map((row) => ({
      name: row.querySelector("code")?.textContent ?? "",
      value: Number(row.getAttribute("data-value")),
    })),
  );
}

/** @param {Page} page @param {"value" | "error"} part */
export async function shownTotal(page, part = "value") {
  return Number(await page.locator("#total").getAttribute(`data-${part}`));
}
