// History as three strips on one time axis, and the controls that choose the moment shown.

import { byId } from "./dom.js";
import { explore } from "./explore.js";
import { moment, percent, rate, times } from "./format.js";
import { surface, themed, write } from "./paint.js";
import { look, view } from "./view.js";

const PLOT = { left: 8, right: 8, label: 17, gap: 5, bottom: 20 };
const SHORTEST_SPAN_MS = 30e3;
const GAIN_GAP_MS = 180e3; // gains are sparse, so their lines break only at so long a gap
const STRIPS = [
  { name: "Traffic", lines: { bytes_per_s: "accent" }, least: 1, format: rate },
  { name: "Busiest link", lines: { busiest_link_load: "warn" }, least: 1, format: percent },
  { name: "Gain", lines: { over_no_circuits: "accent", over_matching: "second" }, least: 2, format: times, sparse: true },
];

const [canvas, slider, picker] = ["timeline", "slider", "moment"].map(byId);
let shown = null;
let present = Date.now(); // by the controller's clock
let awaited = null; // a moment that was chosen just before it came

/** To the present, if the moment has not come yet. */
export function goTo(at) {
  awaited = null;
  const past = at === null || at >= present ? null : Math.round(at);
  history.replaceState(null, "", past === null ? location.pathname : `?at=${new Date(past).toISOString()}`);
  look({ at: past, pages: { ...view.pages, events: [], changes: [] } });
}

export function goToWhenRecorded(at) {
  if (at < present) goTo(at);
  else awaited = at;
}

/** The charts end now, unless the moment shown lies further back than they reach. */
export function chartsEnd() {
  const span = view.span * 1e3;
  return view.at !== null && view.at < present - span ? Math.min((Math.floor(view.at / span) + 1) * span, present) : null;
}

export function setPresent(time) {
  present = Date.parse(time);
  if (awaited !== null) goToWhenRecorded(awaited);
}

export function drawTimeline(series) {
  const { pen, width, height } = surface(canvas);
  const end = chartsEnd() ?? present;
  const begins = series?.begins ? Date.parse(series.begins) : end;
  const start = Math.min(Math.max(end - view.span * 1e3, begins), end - SHORTEST_SPAN_MS);
  const points = (series?.points ?? []).map((point) => ({ ...point, since: Date.parse(point.since), until: Date.parse(point.until) }));
  points.forEach((point, nth) => (point.until = Math.min(point.until, points[nth + 1]?.since ?? end)));
  const x = (at) => PLOT.left + Math.max((at - start) / (end - start), 0) * (width - PLOT.left - PLOT.right);
  const floor = height - PLOT.bottom;
  shown = { points, x, floor };

  Object.assign(pen, { fillStyle: themed("bad"), globalAlpha: 0.14 });
  const troubled = new Path2D();
  for (const { since, until } of points.filter(({ problems }) => problems)) troubled.rect(x(since), 0, Math.max(x(until) - x(since), 1), floor);
  pen.fill(troubled);
  pen.globalAlpha = 1;
  STRIPS.forEach((strip, nth) => paintStrip(pen, strip, (floor * nth) / STRIPS.length, floor / STRIPS.length, width));
  const ticks = width < 600 ? ["left", "right"] : ["left", "center", "center", "center", "right"];
  ticks.forEach((align, nth) => {
    const at = start + ((end - start) * nth) / (ticks.length - 1);
    write(pen, moment(at), x(at), height - 8, align);
  });
  if (series?.error) write(pen, series.error, width / 2, floor / 2, "center", "bad");
  if (view.at !== null) {
    pen.fillStyle = themed("text");
    pen.fillRect(x(view.at) - 1, 0, 2, floor);
  }

  if (!slider.matches(":active")) Object.assign(slider, { min: Math.ceil(start / 1e3), max: Math.ceil(end / 1e3), value: Math.ceil((view.at ?? end) / 1e3) });
  slider.setAttribute("aria-valuetext", view.at === null ? "now" : moment(view.at));
  if (document.activeElement !== picker) picker.value = view.at === null ? "" : localTime(view.at);
  byId("live").setAttribute("aria-pressed", view.at === null);
  refreshTip();
}

const localTime = (at) => new Date(at - new Date(at).getTimezoneOffset() * 60e3).toISOString().slice(0, 19);

function paintStrip(pen, { name, lines, least, format, sparse }, top, height, width) {
  const { points, x } = shown;
  const highest = Math.max(0, ...points.flatMap((point) => Object.keys(lines).map((key) => point[key] ?? 0)));
  const base = top + height - PLOT.gap;
  const y = (value) => base - (value / Math.max(highest, least)) * (height - PLOT.label - PLOT.gap);
  pen.fillStyle = themed("line");
  pen.fillRect(PLOT.left, Math.round(base), width - PLOT.left - PLOT.right, 1);
  write(pen, highest ? `${name}, up to ${format(highest)}` : name, PLOT.left, top + 8, "left");
  for (const [key, colour] of Object.entries(lines)) {
    Object.assign(pen, { strokeStyle: themed(colour), lineWidth: 1.75, lineJoin: "round", lineCap: "round" });
    pen.setLineDash(colour === "second" ? [5, 4] : []);
    pen.beginPath();
    let ended = -Infinity;
    for (const { since, until, [key]: value } of points.filter((point) => point[key] != null)) {
      pen[since - ended <= (sparse ? GAIN_GAP_MS : 0) ? "lineTo" : "moveTo"](x(since), y(value));
      pen.lineTo(x(until), y(value));
      ended = until;
    }
    pen.stroke();
  }
  pen.setLineDash([]);
}

const pointAt = (at) => shown?.points.findLast(({ since }) => since <= at);

const refreshTip = explore(canvas, {
  at: (left) => shown?.points.find(({ since, until }) => shown.x(since) - 2 <= left && left <= shown.x(until) + 2)?.since,
  place: (at) => pointAt(at) && { x: shown.x(at), y: shown.floor / 2 },
  step(at, across) {
    const nth = at === null ? Infinity : shown.points.indexOf(pointAt(at)) + across;
    return shown?.points[Math.min(Math.max(nth, 0), shown.points.length - 1)]?.since;
  },
  describe(at) {
    const point = pointAt(at);
    const gains = point.over_no_circuits ? [`gain ${times(point.over_no_circuits)} over no circuits, ${times(point.over_matching)} over matching`] : [];
    const problems = point.problems ? [`${point.problems} ${point.problems > 1 ? "problems" : "problem"}`] : [];
    return [moment(at), `${rate(point.bytes_per_s)}; busiest link ${percent(point.busiest_link_load)}`, ...gains, ...problems].join("\n");
  },
  choose: (at) => goTo(Date.parse(pointAt(at).worst)),
});

slider.addEventListener("input", () => goTo(slider.value * 1e3));
picker.addEventListener("change", () => new Date(picker.value) > 0 && goTo(new Date(picker.value).getTime()));
byId("span").addEventListener("change", ({ target }) => look({ span: Number(target.value) }));
for (const id of ["live", "back-to-now"]) byId(id).addEventListener("click", () => goTo(null));
