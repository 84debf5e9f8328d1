// The events, and the changes to the optics.

import { byId, el } from "./dom.js";
import { added, moment, times } from "./format.js";
import { list, orNothingFound, pager } from "./lists.js";
import { button, control } from "./orders.js";
import { moves } from "./overview.js";
import { goToWhenRecorded } from "./timeline.js";
import { view } from "./view.js";

const STATES = { done: "good", started: "warn", failed: "bad", interrupted: "warn" };
const KINDS = { fault: "bad", mended: "good", order: "warn" };
const RECORDED_WITHIN_MS = 1100; // the first recorded moment that shows an event comes so soon after it

const timeOf = (time) => el("button.link.unbroken", { onclick: () => goToWhenRecorded(Date.parse(time) + RECORDED_WITHIN_MS) }, moment(time));

export function drawEvents({ events }) {
  const rows = (events.events ?? []).map(({ id, time, kind, text, who }) => ({
    key: id,
    cells: () => [timeOf(time), el(`span.chip.${KINDS[kind] ?? "plain"}`, {}, kind), [text, who && el("span.dim", {}, ` · ${who}`)]],
  }));
  list(byId("events"), ["Time", "Kind", "What, and who"], rows, events.error ?? orNothingFound("Nothing has happened yet."), pager("events", events.next_before));
}

export function drawChanges({ changes }) {
  const row = (change, nth) => {
    const { id, time, state, reason, detail, who, before, after } = change;
    const last = nth === 0 && !view.pages.changes.length && state !== "started";
    const undo = () => button("Roll back", ["POST", `v1/rollback?change=${id}`], { "data-confirm": `Undo change ${id}? Mode auto becomes approve.` });
    const count = `+${added(before, after).length} −${added(after, before).length}`;
    return {
      key: id,
      cells: () => [
        timeOf(time), el(`span.chip.${STATES[state] ?? "warn"}`, {}, state),
        [reason, el("span.dim", {}, ` · ${who}`), detail && el("div.bad-text", {}, detail)],
        el("details.more", {}, el("summary.unbroken", {}, count), el("div.dim", {}, `Change ${id}`), moves(before, after)),
        times(change.expected_gain), times(change.measured_gain), control(`rollback ${id}`, last && undo()),
      ],
    };
  };
  const oldest = changes.at(-1)?.id;
  const headings = ["Time", "State", "Why, and who", "Circuits", "Expected", "Measured", ""];
  list(byId("changes"), headings, changes.map(row), "The optics have not moved yet.", pager("changes", oldest > 1 ? oldest : null));
}
