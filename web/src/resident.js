// Where a process's resident memory is.

import { html } from "./dom.js";
import { findingHeading, findingNotes, processLabel, processNamer } from "./findings.js";
import { formatBytes, formatSeconds } from "./format.js";
import { stackWithSource } from "./source.js";
import { bar, codeLabel, disclosure, dividedBar, emptyState, frameLabel, sentence } from "./widgets.js";

/** @import { Scene } from "./scene.js" */
/** @import { AllocatorUse, Findings, ResidentDocument } from "./types.js" */

/** What each part is called, and its colour. @type {Record<string, [string, string] | undefined>} */
const RESIDENT_PARTS = {
  blocks: ["the program's blocks", "colour-0"],
  heap: ["the allocator's memory, in use or free", "colour-0"],
  free: ["freed, but kept by the allocator", "colour-1"],
  overhead: ["the allocator's headers, rounding and metadata", "colour-2"],
  mappings: ["other anonymous mappings", "colour-3"],
  stacks: ["stacks", "colour-4"],
  globals: ["globals", "colour-5"],
  files: ["code and mapped files", "colour-6"],
  memrec: ["memrec's own", "colour-rest"],
};

/** What each part of an allocator's memory is called, and its colour. */
const ALLOCATOR_PARTS = /** @type {const} */ ([
  ["blocks", "the program's blocks", "colour-0"],
  ["unsplit", "in use or free", "colour-0"],
  ["returnable", "freed, and could be returned to the kernel", "colour-1"],
  ["stranded", "freed, but on pages with blocks in use", "colour-4"],
  ["cached", "freed, and waiting in threads' caches or queues", "colour-3"],
  ["reserve", "set aside, and resident though unused", "colour-5"],
  ["rounding", "rounding", "colour-2"],
  ["metadata", "metadata", "colour-6"],
]);

/** @template {{bytes: number}} Part @param {Part[]} parts */
function largestFirst(parts) {
  return parts.filter((part) => part.bytes > 0).sort((a, b) => b.bytes - a.bytes);
}

/** @param {Record<string, number>} parts */
function sumOfParts(parts) {
  return Object.values(parts).reduce((sum, bytes) => sum + bytes, 0);
}

/** @param {ResidentDocument} document */
function wholeAccount({ parts, returnable }) {
  const described = Object.entries(parts).map(([part, bytes]) => {
    const [name, kind] = RESIDENT_PARTS[part] ?? [part, "colour-rest"];
    const detail =
      part === "free" && returnable !== null ? `(it could return ${formatBytes(returnable)})` : "";
    return { name, bytes, kind, detail };
  });
  return html("section", { class: "account" }, dividedBar(largestFirst(described)));
}

/** @param {AllocatorUse} use */
function allocatorAccount(use) {
  const parts = largestFirst(
    ALLOCATOR_PARTS.map(([part, name, kind]) => ({ name, kind, bytes: use[part] ?? 0 })),
  );
  const total = parts.reduce((sum, part) => sum + part.bytes, 0);
  const title = `Of that, ${use.allocator ?? "the allocator"}${use.module && ` in ${use.module}`}: ${formatBytes(total)}`;
  return total > 0 && html("section", { class: "allocator" }, html("h3", {}, title), dividedBar(parts));
}

/** @param {ResidentDocument} document */
function processAccounts({ processes }) {
  const lines = processes.map(({ pid, comm, time, parts }) =>
    html(
      "div",
      { class: "leaf" },
      html("strong", { class: "figure" }, formatBytes(sumOfParts(parts))),
      html(
        "span",
        { class: "about" },
        codeLabel({ name: comm, place: `pid ${pid}` }),
        html(
          "span",
          { class: "dim" },
          `at ${formatSeconds(time)}, with ${formatBytes(parts.blocks)} in blocks`,
        ),
      ),
    ),
  );
  return html("section", { class: "findings processes" }, html("h3", {}, "By process"), ...lines);
}

/** @param {Scene} scene @param {ResidentDocument} document */
function pinningSites(scene, { rows }) {
  const list = scene.listName("pin");
  const nameProcesses = processNamer(scene, ({ resident }) =>
    "document" in resident ? resident.document.rows.map(({ key, pinned }) => ({ key, bytes: pinned })) : [],
  );
  const entries = rows.map(({ key, stack, pinned }, number) => {
    const label = codeLabel(stack.length > 0 ? frameLabel(stack[0]) : { name: key, place: "" });
    const summary = [
      html("strong", { class: "figure", "data-value": pinned }, formatBytes(pinned)),
      html("span", { class: "wide gauge" }, bar(pinned, rows[0].pinned, 0, "colour-1")),
      html("span", { class: "about" }, label, processLabel(nameProcesses({ key, bytes: pinned }))),
    ];
    if (stack.length === 0) return html("div", { class: "leaf" }, ...summary);
    const contents = () => [stackWithSource(scene.page, stack, pinned, `${list}_${number}`)];
    return disclosure(summary, contents, false, { list, item: `${number}` });
  });
  const title = html("h3", {}, "Freed memory that the allocator cannot return, by the blocks that pin it");
  return html("section", { class: "findings pins" }, title, ...entries);
}

/** @param {Scene} scene @param {Findings} findings */
export function residentPanel(scene, { resident, whyNoScan }) {
  if ("unavailable" in resident) return [emptyState("No account of resident memory", resident.unavailable)];
  const { document } = resident;
  const { time, processes, parts, advice, rows, heaps, huge_pages: hugePages } = document;
  const total = sumOfParts(parts);
  const moment = time === null ? " at most" : ` at ${formatSeconds(time)}`;
  const when = processes.length > 1 ? ` in ${processes.length} processes, each at its own scan` : moment;
  const heading = findingHeading(
    scene,
    "resident",
    `Resident${when}: `,
    html("strong", { id: "total", "data-value": total }, formatBytes(total)),
    hugePages > 0 && html("span", { class: "dim" }, `, of which ${formatBytes(hugePages)} in huge pages`),
  );
  return [
    time === null &&
      emptyState(
        "No scan, so only a rough account",
        `a scan tells what every resident page holds${whyNoScan ? `, and ${whyNoScan}` : "."}`,
      ),
    heading,
    total > 0 && wholeAccount(document),
    ...advice.map((text) =>
      html("p", { class: "warning advice" }, html("strong", {}, "Try"), html("span", {}, ...sentence(text))),
    ),
    ...heaps.map(allocatorAccount),
    processes.length > 1 && processAccounts(document),
    rows.length > 0 && pinningSites(scene, document),
    findingNotes(scene, resident),
  ];
}
