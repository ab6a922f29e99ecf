// What the page shows. All of it lives in the URL's fragment, so that Back works and links can be shared.

/**
 * @typedef {object} State
 * @property {string} view
 * @property {string} metric
 * @property {number | null} from The span, in seconds.
 * @property {number | null} to
 * @property {string} heap
 * @property {number | null} process
 * @property {string} by
 * @property {boolean} raw Frames of allocators and libraries are shown, not folded.
 * @property {string} sort A column of the table, after a minus sign if the order is reversed.
 * @property {string} search
 * @property {number | null} open The row that is open.
 * @property {number | null} line The frame whose source it shows.
 * @property {boolean} inverted The flame graph is bottom-up.
 * @property {string} zoom The functions from the flame graph's root on, by their numbers, with dots between.
 * @property {string} toggled The entries that are open but usually closed, or the reverse, with dots between.
 */

/** @type {State} */
const USUAL_STATE = {
  view: "",
  metric: "peak",
  from: null,
  to: null,
  heap: "",
  process: null,
  by: "site",
  raw: false,
  sort: "value",
  search: "",
  open: null,
  line: null,
  inverted: false,
  zoom: "",
  toggled: "",
};

let shownState = stateInAddress();
/** @type {(state: State) => void} */
let showState = () => {};

/** @returns {State} */
function stateInAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(USUAL_STATE).map(([name, usual]) => {
    const text = fields.get(name)?.trim();
    if (!text) return [name, usual];
    if (typeof usual === "boolean") return [name, text === "true"];
    if (usual === null) return [name, Number.isFinite(Number(text)) ? Number(text) : null];
    return [name, text];
  });
  return Object.fromEntries(entries);
}

/** The link to the present state with some changes. @param {Partial<State>} changes */
export function addressOf(changes) {
  const usual = new Map(Object.entries(USUAL_STATE));
  const entries = Object.entries({ ...shownState, ...changes });
  const unusual = entries.filter(([name, value]) => value !== usual.get(name));
  return `#${new URLSearchParams(unusual.map(([name, value]) => [name, `${value}`]))}`;
}

/** Shows a new state without a step in the history, as in the middle of a drag. @param {Partial<State>} changes */
export function preview(changes) {
  shownState = { ...shownState, ...changes };
  showState(shownState);
}

/** Shows a new state, from which Back returns. @param {Partial<State>} changes */
export function navigate(changes) {
  if (addressOf(changes) !== (location.hash || "#")) history.pushState(null, "", addressOf(changes));
  preview(changes);
}

/** Puts into the address a change that is on show already, or is too small for a step. @param {Partial<State>} changes */
export function amendAddress(changes) {
  shownState = { ...shownState, ...changes };
  history.replaceState(null, "", addressOf({}));
}

/** @param {string} entry */
export function isToggled(entry) {
  return shownState.toggled.split(".").includes(entry);
}

/** @param {string} entry @param {boolean} toggled */
export function setToggled(entry, toggled) {
  if (isToggled(entry) === toggled) return;
  const others = shownState.toggled.split(".").filter((other) => other !== "" && other !== entry);
  amendAddress({ toggled: [...others, ...(toggled ? [entry] : [])].join(".") });
}

/** Calls `show` now, and whenever the state changes. @param {(state: State) => void} show */
export function followState(show) {
  showState = show;
  addEventListener("popstate", () => preview(stateInAddress()));
  preview({});
}
