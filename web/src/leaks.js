// What was never freed, by what a scan made of it.

import { html } from "./dom.js";
import { counted, formatBytes, formatError } from "./format.js";
import { stackWithSource } from "./source.js";
import { codeLabel, disclosure, dividedBar, emptyState, frameLabel, noteList, ownNotes } from "./widgets.js";

/** @import { Leak, Page } from "./types.js" */

/** Each state, and what it means. */
const LEAK_STATES = new Map([
  ["lost", "nothing points to it"],
  ["indirect", "only lost blocks point to it"],
  ["unfreed", "no scan could tell"],
  ["reachable", "the program can still get at it"],
]);

/** @param {Page} page */
export function leaksPanel(page) {
  if ("unavailable" in page.leaks) return [emptyState("No leak verdicts", page.leaks.unavailable)];
  const { states, rows, notes } = page.leaks.document;
  const present = Array.from(LEAK_STATES).filter(([state]) => states[state].blocks > 0);
  const verdict = page.about.headlines.find((headline) => headline.view === "leaks");
  const isScanned = page.processes.some((process) => process.scans.length > 0);
  const parts = present.map(([state, meaning]) => {
    const { bytes, blocks, error } = states[state];
    const detail = `${formatError("live", bytes, error)} in ${counted(blocks, "block")}: ${meaning}`;
    return { name: state, bytes, kind: state, detail };
  });
  return [
    !isScanned &&
      emptyState(
        "No scan, so no verdicts",
        "only a scan tells lost blocks from those that are still in use. To get one at exit:",
        `memrec record --leak-check -- ${page.about.command}`,
      ),
    isScanned && parts.length === 0 && emptyState(verdict?.figure ?? "", verdict?.detail ?? ""),
    parts.length > 0 && dividedBar(parts),
    html("div", { class: "findings" }, ...rows.map((leak, at) => leakEntry(page, leak, at))),
    noteList(ownNotes(page, notes)),
  ];
}

/** @param {Page} page @param {Leak} leak @param {number} number */
function leakEntry(page, leak, number) {
  const { state, bytes, blocks, error, owns, stack, what, cycle, holders, inferred } = leak;
  const summary = [
    html("strong", { class: "figure" }, formatBytes(bytes)),
    html("span", { class: `badge ${state}` }, state),
    codeLabel(
      stack.length > 0 ? frameLabel(stack[0]) : { name: "not sampled, so of unknown origin", place: "" },
    ),
    html("span", { class: "type wide" }, what),
    html(
      "span",
      { class: "dim count wide" },
      `${formatError("live", bytes, error)} ${counted(blocks, "block")}`,
    ),
  ];
  const facts = [
    owns.blocks > 0 &&
      `these blocks own another ${formatBytes(owns.bytes)} in ${counted(owns.blocks, "block")}.`,
    cycle?.length && `they keep one another alive, through \`${cycle.join(" → ")}\`.`,
    holders.length > 0 && `reachable from ${holders.slice(0, 5).join(", ")}.`,
    inferred && "most were not sampled. The stack is that of sampled blocks which they resemble.",
    stack.length === 0 &&
      `to see who allocates them: \`memrec record --leak-check -- ${page.about.command}\``,
  ];
  const contents = () => [
    noteList(facts.flatMap((fact) => fact || [])),
    stack.length > 0 && stackWithSource(page, stack, bytes),
  ];
  return disclosure(summary, contents, number === 0 && state === "lost", `leak${number}`);
}
