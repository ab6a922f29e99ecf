// The tree of some rows' stacks. A branch is split only when it is looked into, and never again, since
// the shape does not depend on the metric or the span.

/** @import { Heap } from "./heap.js" */

/**
 * @typedef {object} Branch
 * @property {number} key The function or the line that its rows share; -1 for the root.
 * @property {number} line One line in it.
 * @property {number} depth
 * @property {Uint32Array} rows
 * @property {Branch | null} parent
 * @property {Branch[]} [children]
 */

export class CallTree {
  /**
   * @param {Heap} heap
   * @param {Uint32Array} rows
   * @param {{inverted: boolean, raw: boolean, byLine: boolean}} shape
   */
  constructor(heap, rows, { inverted, raw, byLine }) {
    this.paths = heap.paths(raw);
    this.inverted = inverted;
    this.keyOfLine = Uint32Array.from(heap.lines, (line, number) => (byLine ? number : line.function));
    /** @type {Branch} */
    this.root = { key: -1, line: -1, depth: 0, rows, parent: null };
  }

  /** A row's line so many steps from the root, or -1 past its end. @param {number} row @param {number} depth */
  #lineAt(row, depth) {
    const { lines, first, end } = this.paths;
    if (depth >= end[row] - first[row]) return -1;
    return lines[this.inverted ? first[row] + depth : end[row] - 1 - depth];
  }

  /** @param {Branch} parent */
  childrenOf(parent) {
    parent.children ??= this.#split(parent);
    return parent.children;
  }

  /** @param {Branch} parent @returns {Branch[]} */
  #split(parent) {
    const { rows, depth } = parent;
    /** @type {Map<number, {line: number, rows: number[]}>} */
    const parts = new Map();
    /** @type {{line: number, rows: number[]} | undefined} */
    let part;
    for (let at = 0; at < rows.length; at++) {
      const line = this.#lineAt(rows[at], depth);
      if (line < 0) continue;
      if (part?.line !== line) {
        part = parts.get(this.keyOfLine[line]) ?? { line, rows: [] };
        parts.set(this.keyOfLine[line], part);
      }
      part.rows.push(rows[at]);
    }
    return Array.from(parts, ([key, part]) => ({
      key,
      line: part.line,
      depth: depth + 1,
      rows: part.rows.length === rows.length ? rows : new Uint32Array(part.rows),
      parent,
    }));
  }

  /**
   * A branch's children that count for something, each with its sum, the largest first.
   *
   * @param {Branch} parent
   * @param {number} parentValue
   * @param {Float64Array} values One for each of the heap's rows.
   */
  weighChildren(parent, parentValue, values) {
    const weighed = this.childrenOf(parent).map((branch) => ({
      branch,
      value: branch.rows === parent.rows ? parentValue : sumOfRows(branch.rows, values),
    }));
    return weighed.filter(({ value }) => value !== 0).sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  }
}

/** @param {Uint32Array} rows @param {Float64Array} values */
export function sumOfRows(rows, values) {
  let sum = 0;
  for (let at = 0; at < rows.length; at++) sum += values[rows[at]];
  return sum;
}
