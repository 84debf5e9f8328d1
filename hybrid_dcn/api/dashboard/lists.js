// Tables that can be as long as the fabric is large, and that hold still while they are in use.

import { el, fill } from "./dom.js";
import { look, redraw, view } from "./view.js";

const ROWS_AT_FIRST = 150;
const MORE_ROWS = 500;

const memory = new WeakMap(); // by container: the rows last shown, and how many are wanted

/**
 * A row is `{key, cells(gone)}`, and `cells` makes new nodes each time. While the pointer or the
 * keyboard is in the table, its rows keep their places: one that has gone is marked so, and new
 * ones wait at the end.
 */
export function list(container, headings, rows, whenEmpty, footer = null) {
  const about = JSON.stringify([view.search, view.at, view.pages]);
  const last = memory.get(container);
  const now = last?.about === about ? last : { about, shown: [], most: ROWS_AT_FIRST };
  const fresh = new Map(rows.map((row) => [row.key, row]));
  const pointed = matchMedia("(hover: hover)").matches && container.matches(":hover");
  const held = pointed || container.querySelector("tbody :focus-visible") ? now.shown : [];
  const ordered = new Map([...held.map((row) => [row.key, row]), ...fresh]);
  now.shown = [...ordered.values()].slice(0, now.most);
  memory.set(container, now);

  const line = ({ key, cells }) => {
    const gone = !fresh.has(key);
    return el(gone ? "tr.gone" : "tr", { key }, cells(gone).map((cell) => el("td", {}, cell)));
  };
  const heading = (text) => el("th", { scope: "col" }, text || el("span.unseen", {}, "Actions"));
  const table = el("table", {}, el("thead", {}, el("tr", {}, headings.map(heading))), el("tbody", {}, now.shown.map(line)));
  const left = ordered.size - now.shown.length;
  const onclick = () => {
    now.most += MORE_ROWS;
    redraw();
  };
  const more = left > 0 && el("button", { onclick }, `Show ${left > MORE_ROWS ? `${MORE_ROWS} of ` : ""}the other ${left}`);
  fill(container, now.shown.length ? table : el("p.dim", {}, whenEmpty), el("div.row", {}, more, footer));
}

/** Buttons for a list that the controller gives in pages. `next` is null on the last page. */
export function pager(name, next, back = "Newer", onward = "Older") {
  const cursors = view.pages[name];
  const turn = (to) => () => look({ pages: { ...view.pages, [name]: to } });
  return [
    cursors.length > 0 && el("button", { key: "back", onclick: turn(cursors.slice(0, -1)) }, back),
    next != null && el("button", { key: "onward", onclick: turn([...cursors, next]) }, onward),
  ];
}

export const orNothingFound = (text) => (view.search ? `Nothing matches “${view.search}”.` : text);
