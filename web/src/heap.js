// One kind of memory, with its columns unpacked.

/** @import { Column, HeapTable, LevelName } from "./types.js" */

/** @param {Column} column @param {number} length */
export function unpackColumn(column, length) {
  return column.length === 0 ? new Float64Array(length) : new Float64Array(column);
}

/** Where each of some runs begins, and where the last ends. @param {ArrayLike<number>} lengths */
function runStarts(lengths) {
  const starts = new Uint32Array(lengths.length + 1);
  for (let run = 0; run < lengths.length; run++) starts[run + 1] = starts[run] + lengths[run];
  return starts;
}

export class Heap {
  /** @type {{lines: Uint32Array, starts: Uint32Array} | undefined} */
  #paths;
  /** @type {Map<string, unknown>} */
  #remembered = new Map();

  /** @param {HeapTable} table */
  constructor(table) {
    const { rows, frames, levels } = table;
    this.table = table;
    this.count = rows.count;
    this.lines = frames.lines;
    this.lastEdge = table.edges.length - 1;
    this.node = unpackColumn(rows.node, this.count);
    this.foldedInner = unpackColumn(rows.foldedInner, this.count);
    this.foldedLength = unpackColumn(rows.foldedLength, this.count);
    this.thread = unpackColumn(rows.thread, this.count);
    this.blockType = unpackColumn(rows.blockType, this.count);
    this.process = this.thread.map((thread) => table.threads[thread][0]);
    /** Where each row's entries begin in the columns of `levels`. */
    this.firstEntry = runStarts(unpackColumn(levels.count, this.count));
    const unpacked = Object.entries(levels).map(([name, column]) => [
      name,
      unpackColumn(column, this.firstEntry[this.count]),
    ]);
    /** @type {Record<LevelName, Float64Array>} */
    this.levels = Object.fromEntries(unpacked);
  }

  /**
   * Works something out once.
   *
   * @template T
   * @param {string} key
   * @param {() => T} compute
   */
  remember(key, compute) {
    if (!this.#remembered.has(key)) this.#remembered.set(key, compute());
    return /** @type {T} */ (this.#remembered.get(key));
  }

  /** Node 0 is the root, which has neither a caller nor a line. @param {number} node */
  #callerOf(node) {
    return node - this.table.frames.callerDistance[node - 1];
  }

  /** @param {number} node */
  #lineOf(node) {
    return this.table.frames.nodeLine[node - 1] ?? 0;
  }

  /** The innermost line of a row, or -1 if it has none. @param {number} row @param {boolean} raw */
  siteOf(row, raw) {
    let node = this.node[row];
    for (let folded = raw ? 0 : this.foldedInner[row]; folded > 0; folded--) node = this.#callerOf(node);
    return node === 0 ? -1 : this.#lineOf(node);
  }

  /**
   * The lines of all rows, each row's innermost first, and where each row's begin and end.
   *
   * @param {boolean} raw
   */
  paths(raw) {
    this.#paths ??= this.#unfoldPaths();
    const { lines, starts } = this.#paths;
    return this.remember(`paths ${raw}`, () => {
      if (raw) return { lines, first: starts, end: starts.subarray(1) };
      const first = starts.subarray(0, -1).map((start, row) => start + this.foldedInner[row]);
      return { lines, first, end: first.map((start, row) => start + this.foldedLength[row]) };
    });
  }

  #unfoldPaths() {
    const depths = new Uint32Array(this.table.frames.callerDistance.length + 1);
    for (let node = 1; node < depths.length; node++) depths[node] = depths[this.#callerOf(node)] + 1;
    const starts = runStarts(this.node.map((node) => depths[node]));
    const lines = new Uint32Array(starts[this.count]);
    for (let row = 0; row < this.count; row++) {
      let at = starts[row];
      for (let node = this.node[row]; node !== 0; node = this.#callerOf(node))
        lines[at++] = this.#lineOf(node);
    }
    return { lines, starts };
  }

  /** @param {number} line */
  functionName(line) {
    return this.table.frames.functions[this.lines[line].function];
  }

  /** @param {number} line */
  fileName(line) {
    return this.table.frames.files[this.lines[line].file];
  }

  /** The edge that is nearest to a time. @param {number} seconds */
  edgeNear(seconds) {
    const distances = this.table.edges.map((edge) => Math.abs(edge - seconds));
    return distances.indexOf(Math.min(...distances));
  }
}
