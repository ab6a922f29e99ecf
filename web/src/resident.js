// Where a process's resident memory is.

import { html } from "./dom.js";
import { formatBytes } from "./format.js";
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
} from "./widgets.js";

/** @import { Page } from "./types.js" */

/** What each part is called, and its colour. @type {Record<string, [string, string] | undefined>} */
const RESIDENT_PARTS = {
  blocks: ["the program's blocks", "colour-0"],
  free: ["freed, but kept by malloc", "colour-1"],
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
  const { parts, returnable, rows, notes } = page.resident.document;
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
    html("h2", {}, "Resident: ", html("strong", {}, formatBytes(total))),
    dividedBar(described),
    rows.length > 0 && html("h3", {}, "Freed memory that malloc cannot return, by the blocks that pin it"),
    html("div", { class: "findings" }, ...pinning),
    noteList(ownNotes(page, notes)),
  ];
}
