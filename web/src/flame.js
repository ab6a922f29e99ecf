// The flame graph. It is drawn on a canvas, from the root down, and walked with the arrow keys.

import { CallTree, sumOfRows } from "./calltree.js";
import { fill, html, onWidthChange } from "./dom.js";
import { formatPercent, formatValue } from "./format.js";
import { navigate } from "./state.js";
import { nothingCounted } from "./table.js";
import { choiceButtons, frameTools, noteList, searchFor } from "./widgets.js";

/** @import { Branch } from "./calltree.js" */
/** @import { Scene } from "./scene.js" */

/** A branch's place on the canvas. @typedef {{branch: Branch, value: number, x: number, width: number, level: number}} Box */

const BOX_HEIGHT = 20;
const NARROWEST_BOX = 1.5;
/** Deeper frames come into view with a zoom. */
const MAX_LEVELS = 120;
/** A zoomed graph keeps this many callers above it, besides the root. */
const CALLERS_IN_VIEW = 3;
const FLAME_HINT = "Click a frame to zoom. Arrow keys move, Enter zooms, Esc zooms out.";
const FLAME_COLOURS = 6;

/** The branches from the root down to this one. @param {Branch} branch */
function lineageOf(branch) {
  const lineage = [branch];
  while (lineage[0].parent) lineage.unshift(lineage[0].parent);
  return lineage;
}

export class FlameGraph {
  #directions = html("div");
  #tools = frameTools();
  #canvas = html("canvas", { tabindex: 0, role: "application", "aria-label": `Flame graph. ${FLAME_HINT}` });
  #status = html("p", { class: "flame-status", role: "status" });
  #outline = html("div", { class: "outline", hidden: true });
  #graph = html("div", {}, this.#status, html("div", { class: "flame" }, this.#canvas, this.#outline));
  #notes = html("div");
  element = html(
    "div",
    {},
    html("div", { class: "tools" }, this.#directions, ...this.#tools.elements),
    this.#graph,
    this.#notes,
  );
  /** @type {Scene | undefined} */
  #scene;
  /** In the order of their levels, and within those from left to right. @type {Box[]} */
  #boxes = [];
  /** The branch under the pointer, or the one that the keys have reached. @type {Branch | undefined} */
  #pointed;
  /** What the status line says while nothing is pointed at. */
  #summary = "";

  constructor() {
    const redraw = () => this.#scene && this.element.isConnected && this.show(this.#scene);
    onWidthChange(this.element, redraw);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
    const canvas = this.#canvas;
    canvas.addEventListener("pointermove", (event) => this.#point(this.#boxUnder(event)?.branch));
    canvas.addEventListener("pointerleave", () => this.#point(undefined));
    canvas.addEventListener("click", (event) => this.#zoomTo(this.#boxUnder(event)?.branch));
    canvas.addEventListener("keydown", (event) => this.#press(event));
  }

  /** @param {Scene} scene */
  show(scene) {
    this.#scene = scene;
    const { heap, state, metric, measure } = scene;
    /** @type {[string, string][]} */
    const directions = [
      ["top-down", "From main to where the blocks are allocated"],
      ["bottom-up", "From where the blocks are allocated to their callers"],
    ];
    const turn = (/** @type {string} */ choice) => navigate({ inverted: choice === "bottom-up", zoom: "" });
    fill(
      this.#directions,
      choiceButtons("Direction", directions, state.inverted ? "bottom-up" : "top-down", turn),
    );
    this.#tools.show(state);

    const values = metric === "growth" ? measure.values.map((value) => Math.max(0, value)) : measure.values;
    const tree = heap.remember(`flame ${state.inverted} ${state.raw}`, () => {
      const rows = Uint32Array.from(values.keys());
      return new CallTree(heap, rows, { inverted: state.inverted, raw: state.raw, byLine: false });
    });
    this.#boxes = this.#layOut(tree, values, state.zoom);
    const total = this.#boxes[0].value;
    this.#graph.hidden = total === 0;
    const shrank =
      metric === "growth" && total > measure.total.value && "what shrank is not drawn; the table lists it.";
    fill(
      this.#notes,
      total === 0 ? nothingCounted(scene) : noteList([shrank, heap.table.note].flatMap((it) => it || [])),
    );
    const matched = this.#matchedValue(scene, values);
    this.#summary =
      matched === null
        ? FLAME_HINT
        : `Matching: ${formatValue(metric, matched)}, ${formatPercent(matched, total)} of the whole`;
    this.#paint();
  }

  /** @param {CallTree} tree @param {Float64Array} values @param {string} zoom */
  #layOut(tree, values, zoom) {
    let top = tree.root;
    for (const key of zoom.split(".").filter(Boolean)) {
      const next = tree.childrenOf(top).find((child) => child.key === Number(key));
      if (!next || sumOfRows(next.rows, values) === 0) break;
      top = next;
    }
    const width = this.element.clientWidth;
    const above = lineageOf(top).filter(
      (branch) => branch.depth === 0 || branch.depth >= top.depth - CALLERS_IN_VIEW,
    );
    const boxes = above.map((branch, level) => ({
      branch,
      value: sumOfRows(branch.rows, values),
      x: 0,
      width,
      level,
    }));
    for (let at = boxes.length - 1; at < boxes.length && boxes[at].level < MAX_LEVELS; at++) {
      const parent = boxes[at];
      let x = parent.x;
      for (const { branch, value } of tree.weighChildren(parent.branch, parent.value, values)) {
        const width = (parent.width * value) / parent.value;
        if (width < NARROWEST_BOX) break;
        boxes.push({ branch, value, x, width, level: parent.level + 1 });
        x += width;
      }
    }
    return boxes;
  }

  /** The sum of the stacks with a function that matches the search. @param {Scene} scene @param {Float64Array} values */
  #matchedValue({ heap, state }, values) {
    const matches = searchFor(state.search);
    if (!matches) return null;
    const isMatch = Uint8Array.from(heap.lines, (_, line) => Number(matches(heap.functionName(line))));
    const { lines, first, end } = heap.paths(state.raw);
    return values.reduce((sum, value, row) => {
      for (let at = first[row]; value !== 0 && at < end[row]; at++)
        if (isMatch[lines[at]]) return sum + value;
      return sum;
    }, 0);
  }

  /** @param {Branch} branch */
  #nameOf({ line }) {
    return line < 0 ? "all" : (this.#scene?.heap.functionName(line) ?? "");
  }

  #paint() {
    const [canvas, scene] = [this.#canvas, this.#scene];
    const context = canvas.getContext("2d");
    if (!context || !scene) return;
    const [width, height] = [this.#boxes[0].width, BOX_HEIGHT * (1 + (this.#boxes.at(-1)?.level ?? 0))];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    canvas.style.height = `${height}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const [ink, match, muted] = ["--ink", "--match", "--muted"].map((name) => style.getPropertyValue(name));
    const colours = Array.from({ length: FLAME_COLOURS }, (_, at) => style.getPropertyValue(`--flame-${at}`));
    context.font = `12px ${style.fontFamily}`;
    context.textBaseline = "middle";
    const [charWidth, matches] = [context.measureText("m").width, searchFor(scene.state.search)];

    for (const { branch, x, width, level } of this.#boxes) {
      const [name, y] = [this.#nameOf(branch), level * BOX_HEIGHT];
      if (branch.line < 0) context.fillStyle = muted;
      else if (matches) context.fillStyle = matches(name) ? match : muted;
      else context.fillStyle = colours[branch.key % FLAME_COLOURS];
      context.fillRect(x, y, Math.max(width - 1, 1), BOX_HEIGHT - 1);
      const room = Math.floor((width - 8) / charWidth);
      context.fillStyle = ink;
      if (room >= 3)
        context.fillText(
          name.length > room ? `${name.slice(0, room - 1)}…` : name,
          x + 4,
          y + BOX_HEIGHT / 2,
        );
    }
    this.#point(this.#pointed);
  }

  /** Outlines a branch, and describes it in the status line. @param {Branch | undefined} branch */
  #point(branch) {
    this.#pointed = branch;
    const [box, metric] = [this.#boxes.find((box) => box.branch === branch), this.#scene?.metric ?? ""];
    this.#outline.hidden = !box;
    if (!box) return fill(this.#status, html("span", { class: "dim" }, this.#summary));
    const place = {
      left: box.x,
      top: box.level * BOX_HEIGHT,
      width: Math.max(box.width - 1, 1),
      height: BOX_HEIGHT - 1,
    };
    for (const [side, pixels] of Object.entries(place)) this.#outline.style.setProperty(side, `${pixels}px`);
    fill(
      this.#status,
      html("strong", {}, formatValue(metric, box.value)),
      html("span", { class: "dim" }, formatPercent(box.value, this.#boxes[0].value)),
      html("code", {}, this.#nameOf(box.branch)),
    );
  }

  /** @param {MouseEvent} event */
  #boxUnder({ offsetX, offsetY }) {
    const level = Math.floor(offsetY / BOX_HEIGHT);
    return this.#boxes.find((box) => box.level === level && box.x <= offsetX && offsetX < box.x + box.width);
  }

  /** @param {Branch | undefined} branch */
  #zoomTo(branch) {
    if (!branch) return;
    const keys = lineageOf(branch).map(({ key }) => key);
    navigate({ zoom: keys.slice(1).join(".") });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const boxes = this.#boxes;
    const at = Math.max(
      0,
      boxes.findIndex((box) => box.branch === this.#pointed),
    );
    const { branch, level, x, width } = boxes[at];
    /** @param {Box | undefined} box */
    const ifLevel = (box) => (box?.level === level ? box : undefined);
    /** @type {Record<string, (() => Box | undefined) | undefined>} */
    const moves = {
      ArrowLeft: () => ifLevel(boxes[at - 1]),
      ArrowRight: () => ifLevel(boxes[at + 1]),
      ArrowUp: () => boxes.findLast((box) => box.level === level - 1 && box.x <= x + width / 2),
      ArrowDown: () => boxes.find((box) => box.level === level + 1 && box.x >= x && box.x < x + width),
    };
    const move = moves[event.key];
    if (move) this.#point(move()?.branch ?? branch);
    else if (event.key === "Enter") this.#zoomTo(branch);
    else if (event.key === "Escape") navigate({ zoom: "" });
    else return;
    event.preventDefault();
    this.#outline.scrollIntoView({ block: "nearest" });
  }
}
