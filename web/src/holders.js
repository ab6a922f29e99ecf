// Who keeps the memory alive: a tree from the roots down.

import { html } from "./dom.js";
import { findingHeading, findingNotes, processLabel, processNamer } from "./findings.js";
import { counted, formatBytes, formatCount, formatSeconds } from "./format.js";
import { stackWithSource } from "./source.js";
import { bar, codeLabel, disclosure, emptyState, frameLabel, ownNotes } from "./widgets.js";

/** @import { Share } from "./findings.js" */
/** @import { Scene } from "./scene.js" */
/** @import { Findings, Holder, HoldersDocument } from "./types.js" */

/** @typedef {{holder: Holder, number: number, children: HolderNode[]}} HolderNode */

/** A holder of this share of everything is open at first. */
const OPEN_SHARE = 0.1;
/** A shared row names this many of its holders until it is opened. */
const SHARERS_NAMED = 3;
/** Unused capacity is worth a mention from this share of a row. */
const NOTABLE_UNUSED_SHARE = 0.25;

/** A row comes after its parent, whose path begins its own. @param {Holder[]} rows */
function holderTree(rows) {
  /** @type {HolderNode[]} */
  const roots = [];
  /** Shared rows may have one path, and then the latest is the parent. @type {Map<string, HolderNode>} */
  const byPath = new Map();
  for (const [number, holder] of rows.entries()) {
    const node = { holder, number, children: [] };
    (byPath.get(JSON.stringify(holder.path.slice(0, -1)))?.children ?? roots).push(node);
    byPath.set(JSON.stringify(holder.path), node);
  }
  return roots;
}

/** @param {Holder} holder @returns {Share} */
function shareOfHolder({ path, shared_by, retained }) {
  return { key: JSON.stringify([path, shared_by]), bytes: retained.bytes };
}

/** `vector<Route>, 6,000, 1.2 MiB unused`. @param {Holder} holder */
function describeHeld({ type, length, unused_bytes: unused = 0, own, linked_by }) {
  const parts = [
    type,
    length !== undefined && formatCount(length),
    unused > NOTABLE_UNUSED_SHARE * own.bytes && `${formatBytes(unused)} unused`,
    linked_by && `linked by ${linked_by.join(", ")}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** One line for each path that leads to a shared row. @param {string[][]} paths @param {number} most */
function sharerLines(paths, most) {
  const lines = paths.slice(0, most).map((path, at) => {
    const word = html("span", { class: "dim" }, at === 0 ? "shared by " : "and ");
    return html("span", { class: "sharer" }, word, html("code", {}, path.join(" → ")));
  });
  const others = paths.length - lines.length;
  return [...lines, others > 0 && html("span", { class: "sharer dim" }, `and ${others} more`)];
}

/** @param {Holder} holder @param {number} depth @param {string} processes */
function holderName(holder, depth, processes) {
  const { path, shared_by, certain, stack } = holder;
  const held = describeHeld(holder);
  const explanation = "No type vouches for a step of this path";
  const about = html(
    "span",
    { class: "about" },
    !certain && html("span", { class: "guess", title: explanation }, "guess"),
    shared_by
      ? html("span", { class: "sharers" }, ...sharerLines(shared_by, SHARERS_NAMED))
      : codeLabel({ name: path[path.length - 1], place: "" }),
    held !== "" && html("span", { class: "type" }, held),
    stack.length > 0 && html("span", { class: "origin" }, codeLabel(frameLabel(stack[0]))),
    processLabel(processes),
  );
  const name = html("span", { class: "step" }, about);
  name.style.setProperty("--depth", `${depth}`);
  return name;
}

/** @param {Scene} scene @param {HoldersDocument} document @param {number} scanned */
function holdersHeading(scene, { held, scan_time: time, certain_share: certain }, scanned) {
  const subject =
    scanned > 1
      ? `Held by ${scanned} processes, each at its own scan`
      : `Held at ${formatSeconds(time ?? 0)}`;
  const certainty = `; ${Math.floor(100 * certain)}% is certain`;
  return findingHeading(
    scene,
    "holders",
    `${subject}: `,
    html("strong", { id: "total", "data-value": held.bytes }, formatBytes(held.bytes)),
    html("span", { class: "dim" }, ` in ${counted(held.blocks, "block")}${certainty}`),
  );
}

/** @param {Scene} scene @param {Findings} findings */
export function holdersPanel(scene, { holders, scanned }) {
  const { page } = scene;
  if ("unavailable" in holders || holders.document.rows.length === 0) {
    const reason =
      "unavailable" in holders ? holders.unavailable : ownNotes(page, holders.document.notes).join("; ");

    return [emptyState("No holders to show", reason || "the scan found nothing that is held.")];
  }
  const total = holders.document.held.bytes;
  const list = scene.listName("holder");
  const nameProcesses = processNamer(scene, ({ holders }) =>
    "document" in holders ? holders.document.rows.map(shareOfHolder) : [],
  );

  /** @param {HolderNode} node @param {number} depth @param {string} parentProcesses @returns {Element} */
  const entry = ({ holder, number, children }, depth, parentProcesses) => {
    const { retained, stack, shared_by: sharers = [] } = holder;
    const processes = nameProcesses(shareOfHolder(holder));
    const summary = [
      html("strong", { class: "figure", "data-value": retained.bytes }, formatBytes(retained.bytes)),
      html("span", { class: "wide gauge" }, bar(retained.bytes, total, 0, "colour-0")),
      holderName(holder, depth, processes === parentProcesses ? "" : processes),
      html("span", { class: "dim count wide" }, counted(retained.blocks, "block")),
    ];
    const hasMoreSharers = sharers.length > SHARERS_NAMED;
    if (children.length === 0 && stack.length === 0 && !hasMoreSharers) {
      return html("div", { class: "leaf" }, ...summary);
    }
    const contents = () => [
      hasMoreSharers && html("div", { class: "all-sharers" }, ...sharerLines(sharers, sharers.length)),
      ...children.map((child) => entry(child, depth + 1, processes)),
      children.length === 0 &&
        stack.length > 0 &&
        stackWithSource(page, stack, retained.bytes, `${list}_${number}`),
    ];
    const open = children.length > 0 && !hasMoreSharers && retained.bytes >= OPEN_SHARE * total;
    return disclosure(summary, contents, open, { list, item: `${number}` });
  };
  const roots = holderTree(holders.document.rows);
  return [
    holdersHeading(scene, holders.document, scanned),
    html("p", { class: "dim" }, "Each row retains what would be freed if it let go."),
    html("div", { class: "findings tree" }, ...roots.map((root) => entry(root, 0, ""))),
    findingNotes(scene, holders),
  ];
}
