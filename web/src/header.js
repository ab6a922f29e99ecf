// The top of the page: what was recorded, the answers, and whatever would make them mislead.

import { html } from "./dom.js";
import { counted, formatSeconds } from "./format.js";
import { navigate } from "./state.js";
import { sentence } from "./widgets.js";

/** @import { Headline, Page } from "./types.js" */

/** With more warnings than this, the rest are behind a click. */
const WARNINGS_ON_SHOW = 3;
/** A figure with more characters than this is set smaller. */
const WORDY_FIGURE = 20;

/** @param {Page} page */
export function pageHeader({ about, processes, heaps }) {
  const edges = heaps[0].edges;
  const began = new Date(about.unixMillis).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const facts = [
    formatSeconds(edges[edges.length - 1] - edges[0]),
    counted(new Set(processes.map((process) => process.pid)).size, "process", "processes"),
    about.precision,
    `${began} on ${about.host}`,
  ];
  const warnings = [
    ...about.faults.map((text) => warning("Incomplete", "bad", text)),
    ...(about.filters ? [warning("Filtered", "", `this page was written by \`${about.filters}\``)] : []),
    ...about.notes.map((text) => warning("Note", "", text)),
  ];
  const rest = warnings.splice(WARNINGS_ON_SHOW);
  return html(
    "header",
    {},
    html(
      "h1",
      {},
      html("span", { class: "brand" }, "memrec"),
      html("code", { title: about.command }, about.command),
    ),
    html("p", { class: "dim" }, facts.join(" · ")),
    html("div", { class: "headlines" }, ...about.headlines.map(headlineCard)),
    ...warnings,
    rest.length > 0 && html("details", {}, html("summary", {}, `${rest.length} more`), ...rest),
  );
}

/** @param {Headline} headline */
function headlineCard({ title, figure, detail, tone, view }) {
  const isMetric = view === "peak" || view === "allocated";
  const target = isMetric
    ? { view: "table", metric: view, from: null, to: null, heap: "", process: null }
    : { view };
  return html(
    "button",
    {
      type: "button",
      class: `card headline ${tone}${figure.length > WORDY_FIGURE ? " wordy" : ""}`,
      click: () => navigate(target),
    },
    html("span", { class: "title" }, title),
    html("strong", {}, figure),
    html("span", { class: "dim" }, detail.replace(/(?<=\d) /g, "\u00a0")),
  );
}

/** @param {string} kind @param {string} tone @param {string} text */
function warning(kind, tone, text) {
  return html(
    "p",
    { class: `warning ${tone}` },
    html("strong", {}, kind),
    html("span", {}, ...sentence(text)),
  );
}

/** @param {Page} page */
export function pageFooter({ about, sources }) {
  const files = Object.keys(sources).length;
  const source =
    files > 0
      ? `This page holds lines of ${counted(files, "source file")}; \`memrec html --no-source\` leaves them out.`
      : "This page holds no source code.";
  const text = `Written by memrec ${about.version}. ${source} It holds none of the memory's contents.`;
  return html("footer", { class: "dim" }, ...sentence(text));
}
