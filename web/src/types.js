// The document that `memrec html` puts into the page. It is written by src/views/html.

/** One number for each row, or none at all if every one is 0. @typedef {number[]} Column */

/**
 * @typedef {object} Page
 * @property {About} about
 * @property {Process[]} processes
 * @property {HeapTable[]} heaps
 * @property {Record<string, Record<number, string>>} sources The lines of each file, by their numbers.
 * @property {Findings[]} findings Those of all processes come first, here and in `changes`.
 * @property {Changes[]} changes It is empty without `--diff`.
 */

/**
 * @typedef {object} About
 * @property {string} version
 * @property {string} command
 * @property {string} wayToEveryLeak How to get a stack and a verdict for every block.
 * @property {string} host
 * @property {number} unixMillis When the recording began.
 * @property {string} precision How it was sampled.
 * @property {"process" | "core" | null} onlyScanOf What was scanned, if the recording is only a scan.
 * @property {number} recordings
 * @property {string | null} writtenBy The command that wrote the page, if it left some blocks out.
 * @property {Filters} filters
 * @property {string} span `--time` in words, after a space; empty without it.
 * @property {Headline[]} headlines The cards, but for the one on leaks.
 * @property {string[]} faults Why the recording is incomplete.
 * @property {string[]} notes
 * @property {{name: string, time: number}[]} marks
 * @property {number} confidence The standard deviations in an error bar.
 * @property {boolean} withSource
 */

/**
 * The options that the page was written with. Each list holds words of a command line.
 *
 * @typedef {object} Filters
 * @property {string[]} inputs
 * @property {string[]} processes
 * @property {string[]} others
 * @property {[string, string] | null} span
 * @property {boolean} raw
 * @property {number | null} depth
 */

/** @typedef {{title: string, figure: string, detail: string, tone: "plain" | "good" | "bad", view: string}} Headline */

/**
 * @typedef {object} Process
 * @property {number} pid
 * @property {string} name
 * @property {string} command
 * @property {number} mostResident
 * @property {boolean} endedEarly Another process ran on after it.
 * @property {[number, number][]} resident Seconds, and the anonymous bytes from then on.
 * @property {number[]} scans
 * @property {Headline[]} headlines
 * @property {string[]} options Those that choose it.
 * @property {boolean} isAlone They choose no other process.
 * @property {number | null} findings Where its own are in the page's, if there was room for them.
 * @property {number | null} changes
 */

/**
 * One kind of memory. A row is the blocks of one stack, thread and type.
 *
 * @typedef {object} HeapTable
 * @property {string} name
 * @property {{lines: Line[], functions: string[], files: string[], callerDistance: Column, nodeLine: Column}} frames
 * @property {[number, string][]} threads The process and the name of each.
 * @property {string[]} types
 * @property {Rows} rows
 * @property {Record<LevelName, Column>} levels
 * @property {number[]} edges The seconds between which time is binned.
 * @property {number[]} detectionLimits The bytes that could have gone unsampled before each edge.
 * @property {{live: number, growth: number, others: number}} wholeDetectionLimits
 * @property {number} peakTime
 * @property {number[]} processPeakTimes
 * @property {[number, number, number][]} curve Seconds, with the most heap and resident memory from then on.
 * @property {string | null} note
 */

/** @typedef {{function: number, place: string, file: number, number: number}} Line */
/** @typedef {Record<"bytes" | "blocks" | "deviation" | "blockDeviation" | "excess", Column>} Estimates */

/**
 * @typedef {{count: number}
 *   & Record<"node" | "siteOffset" | "foldedLength" | "thread" | "blockType", Column>
 *   & Record<"peak" | "ownPeak" | "live" | "growth" | "allocated" | "temporary", Estimates>} Rows
 */

/**
 * @typedef {"count" | "edge" | "liveBytes" | "liveBlocks" | "liveDeviation" | "allocatedBytes"
 *   | "allocatedBlocks" | "allocatedDeviation" | "allocatedBlockDeviation"} LevelName
 */

/**
 * What scans found in some processes.
 *
 * @typedef {object} Findings
 * @property {Headline} verdict
 * @property {number} scanned How many of the processes have a scan.
 * @property {string | null} whyNoScan Why none of the processes has a scan, and how to get one.
 * @property {string} firstView The likeliest to answer, where there are only scans.
 * @property {Finding<LeaksDocument>} leaks
 * @property {Finding<HoldersDocument>} holders
 * @property {Finding<ResidentDocument>} resident
 */

/**
 * What a view's `--json` prints, or why it printed nothing.
 *
 * @template T
 * @typedef {{document: T & {notes: string[]}, mostRows: number} | {unavailable: string}} Finding
 */

/** @typedef {{bytes: number, blocks: number, error: number}} Amount */

/**
 * @typedef {object} Frame
 * @property {string | null} function
 * @property {string | null} file
 * @property {number | null} line
 * @property {string | null} module
 * @property {number | null} address
 */

/**
 * @typedef {Amount & {state: string, key: string, owns: Amount, holders: string[], stack: Frame[],
 *   what?: string | null, inferred?: boolean, cycle?: string[] | null}} Leak
 */

/** @typedef {{states: Record<string, Amount>, rows: Leak[]}} LeaksDocument */

/**
 * @typedef {object} Holder
 * @property {string[]} path
 * @property {string | null} type
 * @property {boolean} certain
 * @property {Amount} retained
 * @property {Amount} own
 * @property {Frame[]} stack
 * @property {number} [length] Of a container.
 * @property {number} [unused_bytes]
 * @property {string[]} [linked_by]
 * @property {string[][]} [shared_by] Whole paths.
 */

/** @typedef {{scan_time: number | null, held: Amount, certain_share: number, rows: Holder[]}} HoldersDocument */

/**
 * The resident bytes of one copy of an allocator.
 *
 * @typedef {{allocator: string | null, module: string, returnable: number | null}
 *   & Record<"blocks" | "rounding" | "metadata" | "stranded" | "cached" | "reserve" | "unsplit", number>} AllocatorUse
 */

/**
 * @typedef {object} ResidentDocument
 * @property {number | null} time Of the scan; without one the parts are a rough guess from polling.
 * @property {{pid: number, comm: string, time: number, parts: Record<string, number>}[]} processes
 * @property {string[]} advice
 * @property {Record<string, number>} parts
 * @property {number | null} returnable
 * @property {number} huge_pages
 * @property {AllocatorUse[]} heaps
 * @property {{key: string, stack: Frame[], pinned: number}[]} rows
 */

/** @typedef {{name: string, place: string, old: number, new: number, change: {value: number, error: number}}} Change */

/**
 * @typedef {object} Changes
 * @property {string[]} files Those of the earlier recording.
 * @property {string} command
 * @property {string[]} options Those that choose the processes on both sides.
 * @property {string[]} notes
 * @property {{metric: string, total: Change, rows: Change[], leftOut: number}[]} metrics
 */

export {};
