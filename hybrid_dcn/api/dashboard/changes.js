// The changes to the optics: as marks on a chart of the gain, and as a table.

import { byId, button, el, fill, table, tipsOn } from "./dom.js";
import { added, clock, moment, pair, some, times } from "./format.js";
import { surface, themed, write } from "./paint.js";

const SHORTEST_SPAN_MS = 30e3;
const LONGEST_SPAN_MS = 900e3;
const GAP_MS = 20e3; // the line breaks where no gain was known for so long
const PLOT = { left: 34, right: 10, top: 10, bottom: 20 };
const LINES = { over_matching: "second", over_no_circuits: "accent" };
const STATES = { done: "good", started: "warn", failed: "bad", interrupted: "warn" };

const canvas = byId("timeline");
let samples = []; // since this page was opened
let marks = [];

export function drawChanges({ changes, gains, status }) {
  const now = Date.parse(status.time);
  if (gains && gains.time !== samples.at(-1)?.time) {
    samples.push({ ...gains, at: Date.parse(gains.time) });
  }
  samples = samples.filter(({ at }) => at > now - LONGEST_SPAN_MS);
  const recent = changes.filter(({ time }) => Date.parse(time) > now - LONGEST_SPAN_MS);
  paint(recent, now);
  const headings = ["Time", "State", "Why", "Who", "Circuits", "Expected", "Measured", ""];
  fill(byId("changes"), table(headings, changes.map(row), "The optics have not moved yet."));
}

function row(change, nth) {
  const [made, broken] = [added(change.before, change.after), added(change.after, change.before)];
  const title = `made: ${some(made.map(pair), 12)}\nbroken: ${some(broken.map(pair), 12)}`;
  return [
    el("span.unbroken", { title: `change ${change.id}` }, moment(change.time)),
    el(`span.chip.${STATES[change.state]}`, {}, change.state),
    [change.reason, change.detail && el("div.bad-text", {}, change.detail)],
    change.who,
    el("span.unbroken", { title }, `+${made.length} −${broken.length}`),
    times(change.expected_gain),
    times(change.measured_gain),
    nth === 0 && change.state !== "started" && button("Roll back", ["POST", "v1/rollback"], {
      "data-confirm": "Undo the last change? Mode auto becomes approve.",
    }),
  ];
}

function paint(changes, now) {
  const { pen, width, height } = surface(canvas);
  const begins = changes.map(({ time }) => Date.parse(time) - 2e3);
  const start = Math.min(now - SHORTEST_SPAN_MS, samples[0]?.at ?? now, ...begins);
  const top = Math.ceil(Math.max(2, ...samples.flatMap((s) => Object.keys(LINES).map((k) => s[k]))));
  const floor = height - PLOT.bottom;
  const x = (at) => PLOT.left + ((at - start) / (now - start)) * (width - PLOT.left - PLOT.right);
  const y = (gain) => floor - (gain / top) * (floor - PLOT.top);

  for (const gain of new Set([0, 1, Math.ceil(top / 2), top])) {
    pen.fillStyle = themed("line");
    pen.fillRect(PLOT.left, Math.round(y(gain)), x(now) - PLOT.left, 1);
    if (gain > top / 8) write(pen, `${gain}×`, PLOT.left - 6, y(gain), "right");
  }
  ["left", "center", "right"].forEach((align, nth) => {
    const at = start + ((now - start) * nth) / 2;
    write(pen, clock(at), x(at), height - 6, align);
  });
  marks = changes.map((change) => ({ change, x: x(Date.parse(change.time)) }));
  for (const mark of marks) {
    const { state, seconds } = mark.change;
    const lasted = state === "started" ? x(now) - mark.x : x(start + (seconds ?? 0) * 1e3) - PLOT.left;
    pen.fillStyle = themed(STATES[state]);
    pen.globalAlpha = 0.16;
    pen.fillRect(mark.x, PLOT.top, Math.max(lasted, 2), floor - PLOT.top);
    pen.globalAlpha = 1;
    pen.fillRect(mark.x, floor - 1, Math.max(lasted, 2), 4);
  }
  for (const [key, colour] of Object.entries(LINES)) {
    Object.assign(pen, { strokeStyle: themed(colour), lineWidth: 2, lineJoin: "round" });
    pen.beginPath();
    samples.forEach((sample, nth) => {
      const joined = nth && sample.at - samples[nth - 1].at < GAP_MS;
      pen[joined ? "lineTo" : "moveTo"](x(sample.at), y(sample[key]));
    });
    pen.stroke();
  }
}

tipsOn(canvas, (x) => {
  const change = marks.find((mark) => Math.abs(mark.x - x) < 8)?.change;
  return change && `${clock(change.time)}, ${change.state}\n${change.reason}`;
});
