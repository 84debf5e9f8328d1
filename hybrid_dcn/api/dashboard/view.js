// What the operator has chosen to look at. Panels change it with `look`, and main.js follows.

export const view = {
  at: null, // milliseconds; null is the present
  span: 900, // seconds, of the charts
  search: "",
  exact: false, // the search is a whole switch's or port's name, so that r1 does not find r10
  pair: null, // whose path is shown
  pages: { events: [], changes: [], forecasts: [], hosts: [], flows: [] }, // the cursors that led to each page
};

/** Draws at once from what is known, and then reads the controller again. */
export function look(changes = {}) {
  Object.assign(view, changes);
  dispatchEvent(new Event("look"));
}

export const redraw = () => dispatchEvent(new Event("redraw"));

export function isSought(...names) {
  const sought = view.search.toLowerCase();
  return names.some((name) => {
    const lower = name.toLowerCase();
    return view.exact ? lower === sought || lower.startsWith(`${sought}:`) : lower.includes(sought);
  });
}
