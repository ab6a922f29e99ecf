// What was never freed, by what a scan made of it.
//
// As on the command line, a loss is the lost blocks together with all that only they point to.

import { html } from "./dom.js";
import { findingHeading, findingNotes, processLabel, processNamer } from "./findings.js";
import { counted, formatBytes, formatError } from "./format.js";
import { stackWithSource } from "./source.js";
import { codeLabel, disclosure, dividedBar, emptyState, frameLabel, noteList, wrappable } from "./widgets.js";

/** @import { Share } from "./findings.js" */
/** @import { Scene } from "./scene.js" */
/** @import { Amount, Findings, Leak } from "./types.js" */

/** Each state, and what it means. */
const LEAK_STATES = new Map([
  ["lost", "the program has no way to them"],
  ["unfreed", "no scan could tell"],
  ["reachable", "the program can still get at them"],
]);

/** @param {Amount} lost @param {Amount} owned @returns {Amount} */
function withOwned(lost, owned) {
  return {
    bytes: lost.bytes + owned.bytes,
    blocks: lost.blocks + owned.blocks,
    error: owned.blocks > 0 ? Math.hypot(lost.error, owned.error) : lost.error,
  };
}

/** @param {Leak} leak @returns {Share} */
function shareOfLeak({ state, key, bytes, owns }) {
  return { key: `${state} ${key}`, bytes: bytes + owns.bytes };
}

/**
 * For each row, the nearest caller that no other row of its state comes through by the same way.
 *
 * @param {Leak[]} rows
 */
function tellingCallers(rows) {
  const ways = rows.map(({ state, stack }) => {
    let way = state;
    return stack.map((frame) => {
      way += JSON.stringify(frameLabel(frame));
      return way;
    });
  });
  const counts = new Map();
  for (const way of ways.flat()) counts.set(way, (counts.get(way) ?? 0) + 1);
  return rows.map(({ stack }, row) => {
    const firstOwn = ways[row].findIndex((way) => counts.get(way) === 1);
    const depth = Math.max(1, firstOwn);
    if (depth >= stack.length) return "";
    const { name, place } = frameLabel(stack[depth]);
    return firstOwn < 1 ? `from ${name}` : `from ${depth > 1 ? "… ← " : ""}${name} ${place}`;
  });
}

/** @param {Scene} scene @param {Findings} findings */
export function leaksPanel(scene, { leaks, verdict, whyNoScan }) {
  if ("unavailable" in leaks) return [emptyState("No leak verdicts", leaks.unavailable)];
  const { states, rows } = leaks.document;
  /** @type {Record<string, Amount>} */
  const totals = { ...states, lost: withOwned(states.lost, states.indirect) };
  const present = Array.from(LEAK_STATES).filter(([state]) => totals[state].blocks > 0);
  const parts = present.map(([state, meaning]) => {
    const { bytes, blocks } = totals[state];
    return { name: state, bytes, kind: state, detail: `in ${counted(blocks, "block")}: ${meaning}` };
  });
  const nameProcesses = processNamer(scene, ({ leaks }) =>
    "document" in leaks ? leaks.document.rows.map(shareOfLeak) : [],
  );
  const callers = tellingCallers(rows);
  const entries = rows.map((leak, at) =>
    leakEntry(scene, leak, at, { caller: callers[at], processes: nameProcesses(shareOfLeak(leak)) }),
  );
  return [
    whyNoScan !== null &&
      emptyState(
        "No scan, so no verdicts",
        `only a scan tells lost blocks from those that are still in use, and ${whyNoScan}`,
      ),
    findingHeading(scene, "leaks", `${verdict.title}: `, html("strong", {}, verdict.figure)),
    parts.length > 0 && dividedBar(parts),
    html("div", { class: "findings" }, ...entries),
    findingNotes(scene, leaks),
  ];
}

/** @param {Scene} scene @param {Leak} leak @param {number} number @param {{caller: string, processes: string}} origin */
function leakEntry(scene, leak, number, { caller, processes }) {
  const { page } = scene;
  const { state, key, owns, stack, what, cycle, holders, inferred } = leak;
  const { bytes, blocks, error } = withOwned(leak, owns);
  const label = codeLabel(stack.length > 0 ? frameLabel(stack[0]) : { name: key, place: "" });
  const summary = [
    html("strong", { class: "figure", "data-value": bytes }, formatBytes(bytes)),
    html("span", { class: `badge ${state}` }, state),
    html(
      "span",
      { class: "about" },
      label,
      what && html("span", { class: "type" }, what),
      caller !== "" && html("span", { class: "type caller" }, ...wrappable(caller)),
      processLabel(processes),
    ),
    html(
      "span",
      { class: "dim count wide" },
      `${formatError("live", bytes, error)} ${counted(blocks, "block")}`,
    ),
  ];
  const facts = [
    owns.blocks > 0 &&
      `of this, ${formatBytes(leak.bytes)} in ${counted(leak.blocks, "block")} was allocated here. The rest is what only those point to.`,
    cycle?.length && `they keep one another alive, through \`${cycle.join(" → ")}\`.`,
    holders.length > 0 && `reachable from ${holders.slice(0, 5).join(", ")}.`,
    inferred && "most were not sampled. The stack is that of sampled blocks which they resemble.",
    stack.length === 0 && `to see who allocates them, ${page.about.wayToEveryLeak}`,
  ];
  const list = scene.listName("leak");
  const contents = () => [
    noteList(facts.flatMap((fact) => fact || [])),
    stack.length > 0 && stackWithSource(page, stack, bytes, `${list}_${number}`),
  ];
  return disclosure(summary, contents, number === 0 && state === "lost", { list, item: `${number}` });
}
