// The choice of metric, heap and process, and the sentence that says what they add up to.

import { fill, html } from "./dom.js";
import { counted, formatBytes, formatError, formatSeconds, formatValue } from "./format.js";
import { METRICS, takesSpan } from "./measure.js";
import { navigate } from "./state.js";
import { choiceButtons } from "./widgets.js";

/** @import { Scene, View } from "./scene.js" */
/** @import { Page } from "./types.js" */

/** @type {Record<string, string>} */
const HEAP_TITLES = {
  malloc: "malloc heap",
  mmap: "Anonymous mappings",
  file: "Mapped files",
  pool: "Pools",
};
/** What belongs to one heap's tables, and means nothing in another's. */
const NO_ROW_CHOSEN = { open: null, line: null, zoom: "" };

/** @param {Page} page @returns {View} */
export function controlsView({ heaps, processes }) {
  const metrics = html("div");
  /** @type {HTMLSelectElement} */
  const heap = html(
    "select",
    { "aria-label": "Heap", change: () => navigate({ heap: heap.value, ...NO_ROW_CHOSEN }) },
    ...heaps.map(({ name }) => html("option", { value: name }, HEAP_TITLES[name])),
  );
  /** @type {HTMLSelectElement} */
  const process = html(
    "select",
    {
      "aria-label": "Process",
      change: () => navigate({ process: process.value === "" ? null : Number(process.value) }),
    },
    html("option", { value: "" }, "All processes"),
    ...processes.map(({ pid, command }, number) =>
      html("option", { value: number }, `${pid} ${command.slice(0, 60)}`),
    ),
  );
  return {
    element: html(
      "div",
      { class: "tools" },
      metrics,
      heaps.length > 1 && heap,
      processes.length > 1 && process,
    ),
    show(scene) {
      /** @param {string} metric */
      const choose = (metric) => navigate(takesSpan(metric) ? { metric } : { metric, from: null, to: null });
      fill(metrics, choiceButtons("Metric", METRICS, scene.metric, choose));
      heap.value = scene.heap.table.name;
      process.value = `${scene.process ?? ""}`;
    },
  };
}

/** `Growth from 0.2 s to 1.4 s`. @param {Scene} scene */
function subjectOf({ metric, span, heap, peakTime }) {
  const { edges } = heap.table;
  /** @param {number} edge */
  const time = (edge) => formatSeconds(edges[edge], (edges[1] - edges[0]) / 10);
  const during = span ? ` from ${time(span.from)} to ${time(span.to)}` : "";
  /** @type {Record<string, string>} */
  const subjects = {
    peak: `Live at peak (${formatSeconds(peakTime)})`,
    live: span ? `Live at ${time(span.to)}` : "Live at the end",
    growth: `Growth${during}`,
    allocated: `Allocated${during}`,
    calls: `Calls${during}`,
    temporary: "Freed within 1 ms",
  };
  return subjects[metric];
}

/** The command that prints the same figures, if there is one. @param {Scene} scene */
function sameOnCommandLine({ page, metric, span, heap, process, by, state }) {
  const { edges, name } = heap.table;
  const pid = process !== null && page.processes[process].pid;
  const sharesPid = page.processes.filter((other) => other.pid === pid).length > 1;
  // The last edge is just before the last process ends, which only an open end of --time means too.
  const isOpenEnded = span?.to === heap.lastEdge;
  if (page.about.filters || sharesPid || (isOpenEnded && metric === "live")) return null;
  /** @param {number} edge */
  const time = (edge) => `${Number(edges[edge].toFixed(4))}s`;
  const options = [
    page.about.inputOption,
    metric !== "peak" && `--metric ${metric}`,
    span && metric === "live" && `--at ${time(span.to)}`,
    span && metric !== "live" && `--time ${time(span.from)},${isOpenEnded ? "" : time(span.to)}`,
    by !== "site" && `--by ${by}`,
    name !== "malloc" && `--heap ${name}`,
    pid && `--pid ${pid}`,
    state.raw && "--raw",
  ];
  return ["memrec report", ...options.filter(Boolean)].join(" ");
}

/** @returns {View} */
export function totalView() {
  const element = html("div", { class: "total", role: "status" });
  return {
    element,
    show(scene) {
      const { metric, span, measure } = scene;
      const { value, error, bytes, blocks } = measure.total;
      const detail =
        metric === "calls"
          ? `for ${formatBytes(bytes)}`
          : `in ${counted(blocks, metric === "allocated" ? "call" : "block")}`;
      const command = sameOnCommandLine(scene);
      const clear = { type: "button", class: "link", click: () => navigate({ from: null, to: null }) };
      fill(
        element,
        html(
          "h2",
          {},
          `${subjectOf(scene)}: `,
          html(
            "strong",
            { id: "total", "data-value": value, "data-error": error },
            formatValue(metric, value),
          ),
          html("span", { class: "dim" }, ` ${formatError(metric, value, error)} ${detail}`),
        ),
        span && html("button", clear, "Clear span"),
        command &&
          html("code", { id: "command", class: "dim", title: "The same figures in a terminal" }, command),
      );
    },
  };
}
