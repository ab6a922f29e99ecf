// The table of sites, functions, types, files, processes or threads.

import { asidesOf, FROM_CALLER } from "./asides.js";
import { callersWithSource } from "./callers.js";
import { fill, html } from "./dom.js";
import { capitalized, formatBytes, formatCount, formatError, formatPercent, formatValue } from "./format.js";
import { GROUPINGS } from "./groups.js";
import { colourOf, layersOf } from "./layers.js";
import { navigate, preview } from "./state.js";
import { bar, choiceButtons, codeLabel, emptyState, frameTools, noteList, searchFor } from "./widgets.js";

/** @import { Label } from "./groups.js" */
/** @import { Measure, Sum } from "./measure.js" */
/** @import { Scene, View } from "./scene.js" */

/** One line of the table. @typedef {Sum & Label & {group: number, aside: string}} TableRow */

const ROWS_AT_FIRST = 30;
const ROWS_PER_CLICK = 200;

/** How the sortable columns order two rows, before any reversal. @type {Map<string, (a: TableRow, b: TableRow) => number>} */
const ORDERS = new Map([
  ["value", (a, b) => Math.abs(b.value) - Math.abs(a.value)],
  ["bytes", (a, b) => Math.abs(b.bytes) - Math.abs(a.bytes)],
  ["blocks", (a, b) => Math.abs(b.blocks) - Math.abs(a.blocks)],
  ["mean", (a, b) => meanSize(b) - meanSize(a)],
  ["name", (a, b) => compareText(a.name, b.name) || compareText(a.place, b.place)],
  ["aside", (a, b) => compareText(a.aside || "~", b.aside || "~")],
]);
const compareText = new Intl.Collator("en", { numeric: true }).compare;

/** @param {Sum} sum */
function meanSize({ bytes, blocks }) {
  return blocks === 0 ? 0 : bytes / blocks;
}

/** Why a table or a flame graph has nothing to show. @param {Scene} scene */
export function nothingCounted({ heap, span, process }) {
  if (heap.levels.edge.length === 0)
    return emptyState("Nothing was recorded", heap.table.note ?? "no block passes the filters.");
  const others = [
    "another metric, such as Allocated",
    span && "another span",
    process !== null && "all processes",
  ];
  return emptyState("No block counts here", `try ${others.filter(Boolean).join(", or ")}.`);
}

/** The rows that count for something and match the search, in order. @param {Scene} scene @param {Measure} measure */
function tableRows(scene, measure) {
  const { grouping, state } = scene;
  const [asides, matches] = [asidesOf(scene, measure), searchFor(state.search)];
  /** @type {TableRow[]} */
  const rows = [];
  measure.sums(grouping.groupOfRow, grouping.labels.length).forEach((sum, group) => {
    const { name, place } = grouping.labels[group];
    const counts = Math.round(sum.value) !== 0 || (scene.metric !== "growth" && sum.blocks > 0);
    if (counts && (!matches || matches(`${name} ${place} ${asides[group]}`))) {
      rows.push(Object.assign(sum, { name, place, group, aside: asides[group] }));
    }
  });
  rows.sort(ORDERS.get(state.sort.replace("-", "")) ?? ORDERS.get("value"));
  return state.sort.startsWith("-") ? rows.reverse() : rows;
}

/** @param {Scene} scene @param {boolean} hasAsides */
function tableHead({ state, metric, by }, hasAsides) {
  /** @param {string} column @param {string} title @param {string} kind */
  const heading = (column, title, kind) => {
    const [isChosen, isReversed] = [state.sort.replace("-", "") === column, state.sort.startsWith("-")];
    const isAscending = (column === "name" || column === "aside") !== isReversed;
    const click = () => navigate({ sort: isChosen && !isReversed ? `-${column}` : column });
    return html(
      "th",
      { class: kind, "aria-sort": isChosen && (isAscending ? "ascending" : "descending") },
      html("button", { id: `sort-${column}`, type: "button", click }, title),
    );
  };
  return html(
    "tr",
    {},
    heading("value", metric === "calls" ? "Calls" : "Bytes", "figure value"),
    html("th", { class: "chart wide" }),
    heading("name", capitalized(by), "name"),
    hasAsides && heading("aside", by === "process" ? "Resident" : "What", "aside wide"),
    metric === "calls"
      ? heading("bytes", "Bytes", "figure count wide")
      : heading("blocks", "Blocks", "figure count wide"),
    heading("mean", "Mean size", "figure count wide"),
  );
}

/** @param {Scene} scene @param {TableRow} row @param {number} most @param {boolean} hasAsides */
function tableLine(scene, row, most, hasAsides) {
  const { state, metric, measure } = scene;
  const { value, error, group } = row;
  const [isOpen, colour] = [state.open === group, colourOf(layersOf(scene), group)];
  const click = () => navigate({ open: isOpen ? null : group, line: null });
  // The parts of a difference can dwarf the whole, so they have no share of it.
  const share = metric === "growth" ? "" : formatPercent(value, measure.total.value);
  return html(
    "tr",
    { class: isOpen ? "row open" : "row", "data-value": value, click },
    html(
      "td",
      { class: "figure" },
      html("strong", {}, formatValue(metric, value)),
      error > 0 && html("span", { class: "dim error" }, formatError(metric, value, error)),
    ),
    html(
      "td",
      { class: "wide" },
      html(
        "div",
        { class: "share-bar" },
        bar(value, most, error, value < 0 ? "shrank" : colour),
        html("span", { class: "dim share" }, share),
      ),
    ),
    html(
      "td",
      {},
      html(
        "button",
        { id: `row-${group}`, type: "button", class: "opener", "aria-expanded": `${isOpen}` },
        codeLabel(row),
      ),
    ),
    hasAsides &&
      html(
        "td",
        { class: row.aside.startsWith(FROM_CALLER) ? "type caller wide" : "type wide", title: row.aside },
        row.aside,
      ),
    html(
      "td",
      { class: "figure wide" },
      metric === "calls" ? formatBytes(row.bytes) : formatCount(row.blocks),
    ),
    html("td", { class: "figure wide dim" }, metric === "growth" ? "" : formatBytes(meanSize(row))),
  );
}

/** @returns {View} */
export function tableView() {
  const [choices, tools, body] = [html("div"), frameTools(), html("div")];
  let limit = ROWS_AT_FIRST;
  const showMore = () => {
    limit += ROWS_PER_CLICK;
    preview({});
  };
  return {
    element: html("div", {}, html("div", { class: "tools" }, choices, ...tools.elements), body),
    show(scene) {
      const { state, metric, by, heap } = scene;
      const groupings = Array.from(GROUPINGS.keys(), (name) => /** @type {[string]} */ ([name]));
      fill(
        choices,
        choiceButtons("By", groupings, by, (by) => navigate({ by, open: null, line: null })),
      );
      tools.show(state);
      const hasOwnPeaks = by === "process" && metric === "peak";
      const measure = hasOwnPeaks ? scene.measureWith(true) : scene.measure;
      const rows = tableRows(scene, measure);
      if (rows.length === 0) {
        const noMatch = emptyState(
          "Nothing matches",
          `no ${by} that counts here has “${state.search}” in its name.`,
        );
        return fill(body, state.search.trim() ? noMatch : nothingCounted(scene));
      }

      const shown = rows.filter((row, at) => at < limit || row.group === state.open);
      const most = rows.reduce((most, row) => Math.max(most, Math.abs(row.value) + row.error), 0);
      const hasAsides = shown.some((row) => row.aside !== "");
      const lines = shown.flatMap((row) => [
        tableLine(scene, row, most, hasAsides),
        row.group === state.open &&
          html(
            "tr",
            { class: "detail" },
            html("td", { colspan: hasAsides ? 6 : 5 }, callersWithSource(scene, measure.values, row.group)),
          ),
      ]);
      /** @param {TableRow[]} some */
      const describe = (some) => {
        const sum = some.reduce((sum, row) => sum + row.value, 0);
        return `${formatValue(metric, sum)} in ${formatCount(some.length)}`;
      };
      const rest = rows.filter((row, at) => at >= limit && row.group !== state.open);
      const notes = [
        state.search.trim() && `matching: ${describe(rows)} ${rows.length === 1 ? by : GROUPINGS.get(by)}.`,
        hasOwnPeaks &&
          rows.length > 1 &&
          "each process shows its own peak, so the rows can add up to more than the total.",
        heap.table.note,
      ];
      fill(
        body,
        html(
          "table",
          { class: "rows" },
          html("thead", {}, tableHead(scene, hasAsides)),
          html("tbody", {}, ...lines),
        ),
        rest.length > 0 &&
          html(
            "button",
            { id: "more", type: "button", class: "link", click: showMore },
            `Show more (${describe(rest)} more)`,
          ),
        noteList(notes.flatMap((note) => note || [])),
      );
    },
  };
}
