// Everything that follows from a state, checked against the recording: a link may hold anything.

import { GROUPINGS, groupRows } from "./groups.js";
import { METRICS, Measure, takesSpan } from "./measure.js";

/** @import { Heap } from "./heap.js" */
/** @import { Span } from "./measure.js" */
/** @import { State } from "./state.js" */
/** @import { Page } from "./types.js" */

/** A part of the page that follows the state. @typedef {{element: Element, show: (scene: Scene) => void}} View */

export class Scene {
  /** @param {Page} page @param {Heap[]} heaps @param {State} state */
  constructor(page, heaps, state) {
    this.page = page;
    this.state = state;
    this.heap = heaps.find((heap) => heap.table.name === state.heap) ?? heaps[0];
    this.metric = METRICS.has(state.metric) ? state.metric : "peak";
    this.by = GROUPINGS.has(state.by) ? state.by : "site";
    this.process = state.process !== null && state.process in page.processes ? state.process : null;
    this.span = this.#snappedSpan();
    this.grouping = groupRows(this.heap, this.by, state.raw, page.processes);
    this.measure = this.measureWith(this.process !== null);
  }

  /** @returns {Span | null} */
  #snappedSpan() {
    const { from, to } = this.state;
    if (from === null || to === null || !takesSpan(this.metric)) return null;
    const [first, last] = [this.heap.edgeNear(Math.min(from, to)), this.heap.edgeNear(Math.max(from, to))];
    const end = Math.max(last, 1);
    return { from: Math.min(first, end - 1), to: end };
  }

  /** @param {boolean} ownPeaks Each process is taken at its own peak, not at that of them all. */
  measureWith(ownPeaks) {
    const { metric, span, process, page } = this;
    const choice = { metric, span, process, ownPeaks: ownPeaks && page.processes.length > 1 };
    return new Measure(this.heap, choice, page.about.confidence);
  }

  get peakTime() {
    const { peakTime, processPeakTimes } = this.heap.table;
    return this.process === null ? peakTime : processPeakTimes[this.process];
  }
}
