// Gathers a heap's rows by site, function, type, file, process or thread.

/** @import { Heap } from "./heap.js" */
/** @import { Process } from "./types.js" */

/** @typedef {{name: string, place: string}} Label */

/**
 * @typedef {object} Grouping
 * @property {Uint32Array} groupOfRow
 * @property {Label[]} labels
 */

/** What one row of the table is, and what several are. */
export const GROUPINGS = new Map([
  ["site", "sites"],
  ["function", "functions"],
  ["type", "types"],
  ["file", "files"],
  ["process", "processes"],
  ["thread", "threads"],
]);

/** @param {Heap} heap @param {number} line @returns {Label} */
export function lineLabel(heap, line) {
  const [name, { place }] = [heap.functionName(line), heap.lines[line]];
  return { name, place };
}

/**
 * @param {Heap} heap
 * @param {string} by
 * @param {boolean} raw
 * @param {Process[]} processes
 * @returns {Grouping}
 */
export function groupRows(heap, by, raw, processes) {
  return heap.remember(`groups ${by} ${raw}`, () => {
    /** @type {Map<number, number>} */
    const numbers = new Map();
    /** @type {Label[]} */
    const labels = [];
    const { keyOf, labelOf } = groupingRule(heap, by, raw, processes);
    const groupOfRow = new Uint32Array(heap.count).map((_, row) => {
      const key = keyOf(row);
      if (!numbers.has(key)) numbers.set(key, labels.push(labelOf(row)) - 1);
      return numbers.get(key) ?? 0;
    });
    return { groupOfRow, labels };
  });
}

/**
 * @param {Heap} heap @param {string} by @param {boolean} raw @param {Process[]} processes
 * @returns {{keyOf: (row: number) => number, labelOf: (row: number) => Label}}
 */
function groupingRule(heap, by, raw, processes) {
  const { types, threads } = heap.table;
  /** @param {(line: number) => number} key @param {(line: number) => Label} label */
  const bySite = (key, label) => ({
    keyOf: (/** @type {number} */ row) => {
      const line = heap.siteOf(row, raw);
      return line < 0 ? -1 : key(line);
    },
    labelOf: (/** @type {number} */ row) => {
      const line = heap.siteOf(row, raw);
      return line < 0 ? { name: "[no stack]", place: "" } : label(line);
    },
  });
  /** @param {number} row */
  const pidOf = (row) => `pid ${processes[heap.process[row]].pid}`;
  switch (by) {
    case "function":
      return bySite(
        (line) => heap.lines[line].function,
        (line) => ({ name: heap.functionName(line), place: "" }),
      );
    case "file":
      return bySite(
        (line) => heap.lines[line].file,
        (line) => ({ name: heap.fileName(line), place: "" }),
      );
    case "type":
      return {
        keyOf: (row) => heap.blockType[row],
        labelOf: (row) => ({ name: types[heap.blockType[row]], place: "" }),
      };
    case "process":
      return {
        keyOf: (row) => heap.process[row],
        labelOf: (row) => ({ name: processes[heap.process[row]].command, place: pidOf(row) }),
      };
    case "thread":
      return {
        keyOf: (row) => heap.thread[row],
        labelOf: (row) => ({ name: threads[heap.thread[row]][1], place: pidOf(row) }),
      };
    default:
      return bySite(
        (line) => line,
        (line) => lineLabel(heap, line),
      );
  }
}

/** The rows of each group. @param {Grouping} grouping @param {number} group */
export function rowsOfGroup({ groupOfRow }, group) {
  const rows = [];
  for (let row = 0; row < groupOfRow.length; row++) if (groupOfRow[row] === group) rows.push(row);
  return Uint32Array.from(rows);
}
