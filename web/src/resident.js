// Where a process's resident memory is.

import { html } from "./dom.js";
import { formatBytes, formatSeconds } from "./format.js";
import { stackWithSource } from "./source.js";
import {
  bar,
  codeLabel,
  disclosure,
  dividedBar,
  emptyState,
  frameLabel,
  noteList,
  ownNotes,
  sentence,
} from "./widgets.js";

/** @import { Page } from "./types.js" */

/** What each part is called, and its colour. @type {Record<string, [string, string] | undefined>} */
const RESIDENT_PARTS = {
  blocks: ["the program's blocks", "colour-0"],
  heap: ["the allocator's memory, in use or free", "colour-0"],
  free: ["freed, but kept by the allocator", "colour-1"],
  overhead: ["malloc's headers and rounding", "colour-2"],
  mappings: ["the program's own mappings", "colour-3"],
  stacks: ["stacks", "colour-4"],
  globals: ["globals", "colour-5"],
  files: ["code and mapped files", "colour-6"],
  memrec: ["memrec's own", "colour-rest"],
};

/** @param {Page} page */
export function residentPanel(page) {
  const command = `memrec record --scan peak -- ${page.about.command}`;
  if ("unavailable" in page.resident)
    return [emptyState("No account of resident memory", page.resident.unavailable, command)];
  const { time, processes, parts, returnable, advice, rows, notes } = page.resident.document;
  const largestFirst = Object.entries(parts)
    .filter(([, bytes]) => bytes > 0)
    .sort((a, b) => b[1] - a[1]);
  const described = largestFirst.map(([part, bytes]) => {
    const [name, kind] = RESIDENT_PARTS[part] ?? [part, "colour-rest"];
    const detail =
      part === "free" && returnable !== null ? `(malloc_trim would return ${formatBytes(returnable)})` : "";
    return { name, bytes, kind, detail };
  });
  const total = described.reduce((sum, part) => sum + part.bytes, 0);
  const moment = time === null ? " at most" : ` at ${formatSeconds(time)}`;
  const when = processes.length > 1 ? ` in ${processes.length} processes, each at its own scan` : moment;
  const pinning = rows.map(({ key, stack, pinned }, number) => {
    const summary = [
      html("strong", { class: "figure" }, formatBytes(pinned)),
      html("span", { class: "wide gauge" }, bar(pinned, rows[0].pinned, 0, "colour-1")),
      codeLabel(stack.length > 0 ? frameLabel(stack[0]) : { name: key, place: "" }),
    ];
    if (stack.length === 0) return html("div", { class: "leaf" }, ...summary);
    return disclosure(summary, () => [stackWithSource(page, stack, pinned)], false, `pin${number}`);
  });
  return [
    time === null &&
      emptyState(
        "No scan, so only a rough account",
        "a scan tells what every resident page holds. To get one near the peak:",
        command,
      ),
    total > 0 && html("h2", {}, `Resident${when}: `, html("strong", {}, formatBytes(total))),
    total > 0 && dividedBar(described),
    ...advice.map((text) =>
      html("p", { class: "warning advice" }, html("strong", {}, "Try"), html("span", {}, ...sentence(text))),
    ),
    rows.length > 0 && html("h3", {}, "Freed memory that malloc cannot return, by the blocks that pin it"),
    html("div", { class: "findings" }, ...pinning),
    noteList(ownNotes(page, notes)),
  ];
}
