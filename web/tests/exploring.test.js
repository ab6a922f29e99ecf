// The page as someone clicks and types through it. tests/programs/gateway.cpp states the truth.

import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { drag, goBack, Lab, openView, press, shownRows, shownTotal, VIEWS } from "./harness.js";

const lab = new Lab();
after(() => lab.close());

before(() => {
  const gateway = lab.compile("tests/programs/gateway.cpp");
  lab.memrec("record", "--leak-check", gateway, "fork");
  lab.memrec("record", "--leak-check", gateway);
  lab.memrec("html");
});

test("it opens on the answer", () =>
  lab.visit("memrec.html", async (page) => {
    assert(statSync(join(lab.folder, "memrec.html")).size < 500_000);
    const header = await page.locator("header").innerText();
    for (const answer of [
      /\.\/gateway/,
      /Peak heap\s+\d+\.\d MiB/,
      /Resident\s+\d+\.\d MiB/,
      /176 KiB lost/,
    ]) {
      assert.match(header, answer);
    }
    const landmarks = await page.locator(".landmark title").allTextContents();
    assert.deepEqual(
      landmarks.map((text) => text.split(" ")[0]),
      ["peak", "warm", "burst", "scan"],
    );
    const top = await page.locator(".row").first().boundingBox();
    assert(top && top.y < 700, "the largest site is on the first screen");
  }));

test("a row opens its callers and its source, with bytes beside the lines", () =>
  lab.visit("memrec.html#metric=live", async (page) => {
    await page
      .getByRole("button", { name: /open_session/ })
      .first()
      .click();
    const callers = await page.locator(".frames code").allInnerTexts();
    assert.deepEqual(callers, ["open_session", "handle_request", "serve", "main"]);
    assert.match(
      await page.locator(".source .current").innerText(),
      /11\.7 MiB\s+\d+\s+session\.history\.resize/,
    );
    await page.locator(".frames").getByText("main").click();
    assert.match(await page.locator(".source").innerText(), /MiB\s+\d+\s+load_routes\(\);/);
    await page.reload();
    assert.match(await page.locator(".source .current").innerText(), /serve\(\);/);
  }));

test("the table sorts and searches", () =>
  lab.visit("memrec.html#metric=allocated&by=function", async (page) => {
    await page.locator("thead").getByRole("button", { name: "Function" }).click();
    const names = (await shownRows(page)).map(({ name }) => name);
    assert.deepEqual(names, [...names].sort(new Intl.Collator("en").compare));
    await page.keyboard.press("/");
    await page.keyboard.type(" SEND_re");
    assert.deepEqual(await shownRows(page), [{ name: "send_reply", value: 12_000 * 600 }]);
    await page.keyboard.type("gret");
    assert.match(await page.locator(".empty").innerText(), /Nothing matches/);
  }));

test("the flame graph zooms, turns over, searches and unfolds", () =>
  lab.visit("memrec.html#view=flame&metric=live", async (page) => {
    const [canvas, status] = [page.locator("canvas"), page.locator(".flame-status")];
    /** What is drawn at the left of a level. @param {number} level @param {number} [x] */
    const nameAt = async (level, x = 5) => {
      await canvas.hover({ position: { x, y: 20 * level + 10 } });
      return status.locator("code").innerText();
    };
    assert.deepEqual(
      [await nameAt(1), await nameAt(2), await nameAt(2, 1100)],
      ["main", "serve", "load_routes"],
    );
    await canvas.click({ position: { x: 1100, y: 50 } });
    assert.equal(await nameAt(2), "load_routes");
    await goBack(page);
    assert.equal(await nameAt(2), "serve");

    await press(page, "Direction", "Bottom-up");
    assert.deepEqual([await nameAt(1), await nameAt(2)], ["open_session", "handle_request"]);
    await page.getByLabel("Library frames").check();
    assert.match(await nameAt(1), /operator new|allocat/);
    await page.getByLabel("Search").click();
    await page.keyboard.type("send_reply");
    assert.match(await status.innerText(), /Matching: 176 KiB/);
  }));

test("a span drives the flame graph, and Back and links restore it", () =>
  lab.visit("memrec.html#view=flame", async (page) => {
    const peak = await shownTotal(page);
    await drag(page, 0.1, 0.35);
    const [early, link] = [await shownTotal(page), page.url()];
    assert(early > 0 && early < peak);
    await page.locator("canvas").hover({ position: { x: 5, y: 5 } });
    assert.equal(
      await page.locator(".flame-status strong").innerText(),
      await page.locator("#total").innerText(),
    );
    await goBack(page);
    assert.equal(await shownTotal(page), peak);
    await page.goto(link);
    await page.reload();
    assert.equal(await shownTotal(page), early);
  }));

test("a link with nonsense in it shows the usual view", () =>
  lab.visit(
    "memrec.html#view=x&metric=__proto__&by=y&process=9&from=a&to=1e99&open=-1&callers=1e9&chosen=-.x&sort=z&heap=q",
    async (page) => {
      assert.equal(await shownTotal(page), lab.json("report").totals.peak.bytes);
    },
  ));

test("the keyboard alone chooses a span, opens a row and zooms", () =>
  lab.visit("memrec.html", async (page) => {
    /** @param {string} selector @param {string} [key] */
    const tabTo = async (selector, key = "Tab") => {
      for (let presses = 0; (await page.locator(`${selector}:focus`).count()) === 0; presses++) {
        assert(presses < 80, `Tab never reaches ${selector}`);
        await page.keyboard.press(key);
      }
    };
    await tabTo(".plot");
    for (const key of ["ArrowLeft", "ArrowLeft", "Shift+ArrowRight"]) await page.keyboard.press(key);
    assert.match(page.url(), /metric=live&from=0\.\d+&to=\d/);
    await tabTo(".opener");
    await page.keyboard.press("Enter");
    assert.equal(await page.locator(".opener:focus").getAttribute("aria-expanded"), "true");
    await tabTo("#tab-flame", "Shift+Tab");
    await page.keyboard.press("Enter");
    await tabTo("canvas");
    for (const key of ["ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    assert.equal(await page.locator(".flame-status code").innerText(), "load_routes");
    assert.match(page.url(), /zoom=\d+\.\d+/);
  }));

test("a run of arrow keys is one step in the history, and Alt+Left is left to the browser", () =>
  lab.visit("memrec.html", async (page) => {
    const peak = await shownTotal(page);
    await page.locator(".plot").focus();
    for (let presses = 0; presses < 5; presses++) await page.keyboard.press("ArrowLeft");
    const address = page.url();
    const isLeftAlone = await page.locator(".plot").evaluate((plot) => {
      const keys = { key: "ArrowLeft", altKey: true, cancelable: true };
      return plot.dispatchEvent(new KeyboardEvent("keydown", keys));
    });
    assert(isLeftAlone);
    assert.equal(page.url(), address);
    await goBack(page);
    assert.equal(await shownTotal(page), peak);
  }));

test("leaks show what is lost, and where it was allocated", () =>
  lab.visit("memrec.html", async (page) => {
    await page.getByRole("button", { name: /Leaks at exit/ }).click();
    assert.match(
      await page.locator(".findings summary").first().innerText(),
      /176 KiB\s+lost\s+send_reply[\s\S]*Reply\s+from handle_request\s+300 blocks/,
    );
    assert.match(await page.locator(".source .current").innerText(), /new Reply/);
  }));

test("holders open from a global down to a field, and the address remembers that", () =>
  lab.visit("memrec.html#view=holders", async (page) => {
    const sessions = page.locator(".tree summary", { hasText: "Gateway.sessions" });
    assert.match(await sessions.innerText(), /12\.\d MiB/);
    await page.locator(".tree summary", { hasText: "gateway" }).first().click();
    await page.waitForURL(/toggled=holder/);
    await page.reload();
    await page.locator(".tree").waitFor();
    assert.equal(await sessions.count(), 0);
  }));

test("given two recordings, it opens on their difference", async () => {
  lab.memrec("html", "--diff", "-o", "diff.html");
  await lab.visit("diff.html", async (page) => {
    await press(page, "Compared metric", "Allocated");
    assert.deepEqual((await shownRows(page))[0], { name: "compact", value: -500_000 });
    assert.equal(await page.locator("#change").getAttribute("data-value"), "-500000");
  });
});

test("each view with nothing to show says how to get something", async () => {
  lab.memrec("record", "-o", "empty", "--delay", "-1", "--duration", "20ms", "sleep", "0.5");
  lab.memrec("html", "-i", "empty", "-o", "empty.html");
  await lab.visit("empty.html", async (page) => {
    const scan = /--leak-check/;
    const advice = [/never started/, /never started/, scan, scan, scan, /--diff/];
    for (const [at, view] of VIEWS.entries()) assert.match(await openView(page, view), advice[at]);
  });
});

test("names, paths, marks, source and command lines stay text", async () => {
  const markup = "</script><img src=x onerror=document.title=1>";
  const source = `#include <stdlib.h>\n#include "memrec.h"\nvoid *volatile sink;\n
    int main(void) { memrec_mark("<img src=y>"); sink = malloc(1234); } // ${markup}\n`;
  writeFileSync(join(lab.folder, "<img src=z>.c"), source);
  writeFileSync(join(lab.folder, "memrec.h"), lab.memrec("header"));
  lab.run("gcc", "-g", "<img src=z>.c", "-o", "hostile");
  lab.memrec("record", "-o", "hostile.data", "--leak-check", "./hostile", markup);
  lab.memrec("html", "-i", "hostile.data", "--diff", "hostile.data", "-o", "hostile.html");
  assert.doesNotMatch(readFileSync(join(lab.folder, "hostile.html"), "utf8"), /<img/);
  await lab.visit(`hostile.html#view=table&open=0&search=${encodeURIComponent("<img")}`, async (page) => {
    const text = `${await page.locator("body").textContent()}`;
    for (const part of [`'${markup}'`, `// ${markup}`, "<img src=y>", "<img src=z>.c:5"])
      assert(text.includes(part), part);
    for (const view of VIEWS) {
      await openView(page, view);
      assert.equal(await page.locator("img").count(), 0);
    }
    const policy = await page.locator("meta[http-equiv]").getAttribute("content");
    assert.match(`${policy}`, /^default-src 'none'; script-src 'sha256-[^ ]+'; style-src 'sha256-[^ ]+';/);
  });
});

test("it says that it holds source, and --no-source leaves that out", async () => {
  await lab.visit("memrec.html", async (page) =>
    assert.match(await page.locator("footer").innerText(), /lines of \d+ source file/),
  );
  lab.memrec("html", "--no-source", "-o", "bare.html");
  await lab.visit("bare.html#open=0", async (page) => {
    assert.match(await page.locator(".panes").innerText(), /written with --no-source/);
    assert.match(await page.locator("footer").innerText(), /holds no source/);
  });
});
