// Puts the page together, and shows each state.

import { changesView } from "./changes.js";
import { controlsView, totalView } from "./controls.js";
import { fill, html } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { pageFooter, pageHeader } from "./header.js";
import { Heap } from "./heap.js";
import { holdersPanel } from "./holders.js";
import { leaksPanel } from "./leaks.js";
import { loadPage } from "./load.js";
import { residentPanel } from "./resident.js";
import { Scene } from "./scene.js";
import { addressOf, followState } from "./state.js";
import { tableView } from "./table.js";
import { Timeline } from "./timeline.js";
import { noteList } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { View } from "./scene.js" */
/** @import { Page } from "./types.js" */

/** A view of all processes that no choice changes. @param {() => Child[]} contents @returns {View} */
function fixedView(contents) {
  const element = html("div");
  return {
    element,
    show({ process }) {
      const reminder = "This view covers all processes; `memrec html --pid` writes a page for one.";
      fill(element, ...contents(), process !== null && noteList([reminder]));
    },
  };
}

/** @param {Page} page */
function showPage(page) {
  const heaps = page.heaps.map((table) => new Heap(table));
  /** @type {{name: string, title: string, view: View, followsTimeline?: boolean}[]} */
  const tabs = [
    { name: "table", title: "Table", view: tableView(), followsTimeline: true },
    { name: "flame", title: "Flame graph", view: new FlameGraph(), followsTimeline: true },
    { name: "leaks", title: "Leaks", view: fixedView(() => leaksPanel(page)) },
    { name: "holders", title: "Holders", view: fixedView(() => holdersPanel(page)) },
    { name: "resident", title: "Resident", view: fixedView(() => residentPanel(page)) },
    { name: "changes", title: "Changes", view: changesView(page) },
  ];
  const always = [controlsView(page), new Timeline(), totalView()];
  const [links, panel] = [html("nav", { "aria-label": "Views" }), html("section", { class: "card panel" })];
  const overTime = html(
    "section",
    { class: "card", "aria-label": "Over time" },
    ...always.map((view) => view.element),
  );
  document.title = `${page.about.command} · memrec`;
  fill(document.body, pageHeader(page), html("main", {}, links, overTime, panel), pageFooter(page));

  followState((state) => {
    const scene = new Scene(page, heaps, state);
    const chosen = tabs.find((tab) => tab.name === (state.view || (page.changes && "changes"))) ?? tabs[0];
    const anchors = tabs.map(({ name, title }) =>
      html(
        "a",
        {
          id: `tab-${name}`,
          href: addressOf({ view: name }),
          "aria-current": name === chosen.name && "page",
        },
        title,
      ),
    );
    fill(links, ...anchors);
    overTime.hidden = !chosen.followsTimeline;
    if (chosen.followsTimeline) for (const view of always) view.show(scene);
    if (panel.firstChild !== chosen.view.element) fill(panel, chosen.view.element);
    chosen.view.show(scene);
  });

  performance.mark("shown");

  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    /** @type {HTMLElement | null} */ (panel.querySelector("[type=search]"))?.focus();
  });
}

const loadingNotice = html("p", { class: "dim" }, "Loading…");
document.getElementById("loading")?.replaceWith(loadingNotice);
loadPage().then(showPage, (error) => {
  loadingNotice.textContent = `This page is cut short, or the browser is from before 2023 (${error}).`;
});
