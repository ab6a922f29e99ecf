// Who keeps the memory alive: a tree from the roots down.

import { html } from "./dom.js";
import { counted, formatBytes, formatSeconds } from "./format.js";
import { stackWithSource } from "./source.js";
import { bar, codeLabel, disclosure, emptyState, frameLabel, noteList, ownNotes } from "./widgets.js";

/** @import { Holder, Page } from "./types.js" */

/** @typedef {{holder: Holder, number: number, children: HolderNode[]}} HolderNode */

/** A holder of this share of everything is open at first. */
const OPEN_SHARE = 0.1;

/** A row comes after its parent, whose path begins its own. @param {Holder[]} rows */
function holderTree(rows) {
  /** @type {HolderNode[]} */
  const roots = [];
  /** @type {Map<string, HolderNode>} */
  const byPath = new Map();
  for (const [number, holder] of rows.entries()) {
    const node = { holder, number, children: [] };
    (byPath.get(JSON.stringify(holder.path.slice(0, -1)))?.children ?? roots).push(node);
    byPath.set(JSON.stringify(holder.path), node);
  }
  return roots;
}

/** `Route, linked by .next`. @param {Holder} holder */
function describeHeld({ type, linked_by, shared_by }) {
  const links = linked_by && `linked by ${linked_by.join(", ")}`;
  const sharers = shared_by && `shared by ${shared_by.map((path) => path.at(-1)).join(", ")}`;
  return [type, links, sharers].filter(Boolean).join(", ");
}

/** @param {Page} page */
export function holdersPanel(page) {
  const finding = page.holders;
  if ("unavailable" in finding || finding.document.rows.length === 0) {
    const reason =
      "unavailable" in finding ? finding.unavailable : ownNotes(page, finding.document.notes).join("; ");
    const command = `memrec record --scan peak -- ${page.about.command}`;
    return [
      emptyState(
        "No holders to show",
        reason || "they are found by a scan. To get one near the peak:",
        command,
      ),
    ];
  }
  const roots = holderTree(finding.document.rows);
  const { held, scan_time: time } = finding.document;
  const total = held.bytes;

  /** @param {HolderNode} node @param {number} depth @returns {Element} */
  const entry = ({ holder, number, children }, depth) => {
    const { path, retained, stack } = holder;
    const type = describeHeld(holder);
    const name = html("span", { class: "step" }, codeLabel({ name: path[path.length - 1], place: "" }));
    name.style.setProperty("--depth", `${depth}`);
    const summary = [
      html("strong", { class: "figure" }, formatBytes(retained.bytes)),
      html("span", { class: "wide gauge" }, bar(retained.bytes, total, 0, "colour-0")),
      name,
      html("span", { class: "type wide", title: type }, type),
      html("span", { class: "wide origin" }, stack.length > 0 && codeLabel(frameLabel(stack[0]))),
      html("span", { class: "dim count wide" }, counted(retained.blocks, "block")),
    ];
    if (children.length > 0) {
      const open = retained.bytes >= OPEN_SHARE * total;
      return disclosure(
        summary,
        () => children.map((child) => entry(child, depth + 1)),
        open,
        `holder${number}`,
      );
    }
    if (stack.length === 0) return html("div", { class: "leaf" }, ...summary);
    return disclosure(
      summary,
      () => [stackWithSource(page, stack, retained.bytes)],
      false,
      `holder${number}`,
    );
  };
  return [
    html(
      "h2",
      {},
      `Held at ${formatSeconds(time ?? 0)}: `,
      html("strong", {}, formatBytes(total)),
      html("span", { class: "dim" }, ` in ${counted(held.blocks, "block")}`),
    ),
    html("p", { class: "dim" }, "Each row retains what would be freed if it let go."),
    html("div", { class: "findings tree" }, ...roots.map((root) => entry(root, 0))),
    noteList(ownNotes(page, finding.document.notes)),
  ];
}
