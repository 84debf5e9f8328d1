// The racks in a row, with circuits arching above them and the fixed network below.

import { byId, fill } from "./dom.js";
import { explore } from "./explore.js";
import { percent, shortNames, switchOf } from "./format.js";
import { everyNth, isOutdated, rgb, scale, surface, themed, widest, write } from "./paint.js";
import { find } from "./search.js";
import { view } from "./view.js";

const MARGIN = 8;
const BOX_HEIGHT = 24;
const LONGEST_LABEL = 12;
const FEW = { fixed: 100, circuit: 40 }; // beyond these, idle links fade so that busy ones show
const LINKS_IN_A_TIP = 8;

const canvas = byId("topology");
let shown = null;
let places = new Map();
let pointed = null; // the switch under the pointer or the keys
let focus = null; // that, or the one that was sought: only its links are drawn

export function drawTopology({ devices, links }) {
  if (!isOutdated(canvas, links, view.search)) return;
  const edges = links.map((link) => ({
    ...link,
    ends: [switchOf(link.a), switchOf(link.b)],
    peak: Math.max(...link.load),
  }));
  edges.sort((one, other) => one.peak - other.peak);
  const peaks = new Map(edges.flatMap(({ ends, peak }) => ends.map((name) => [name, peak])));
  const failing = devices.optical.flatMap(({ ports }) => ports.filter(({ problem }) => problem));
  const faults = Map.groupBy(failing, ({ port }) => switchOf(port));
  shown = { edges, peaks, faults, rows: rowsOf(devices.switches, edges) };
  paint();
  const down = edges.filter(({ state }) => state === "down").length;
  const wrong = [down && `${down} down`, failing.length && `${failing.length} optical ports at fault`].filter(Boolean);
  fill(byId("topology-faults"), wrong.join(", "));
  refreshTip();
}

/** The racks, then the other switches by their distance from a rack. */
function rowsOf(switches, edges) {
  const rows = [switches.filter(({ kind }) => kind === "rack")];
  let rest = switches.filter(({ kind }) => kind !== "rack");
  while (rest.length) {
    const above = new Set(rows.at(-1).map(({ name }) => name));
    const near = new Set(edges.flatMap(({ ends }) => (ends.some((e) => above.has(e)) ? ends : [])));
    const row = rest.filter(({ name }) => near.has(name) || !near.size);
    rows.push(row.length ? row : rest);
    rest = rest.filter((device) => !rows.at(-1).includes(device));
  }
  return rows;
}

function paint() {
  const { pen, width, height } = surface(canvas);
  const { rows, edges } = shown;
  const racksY = height * (rows.length > 2 ? 0.44 : 0.56);
  const rowGap = (height - racksY - BOX_HEIGHT) / Math.max(rows.length - 1, 1);
  places = new Map();
  rows.forEach((row, depth) => {
    const step = (width - 2 * MARGIN) / row.length;
    row.forEach(({ name }, nth) => {
      places.set(name, { x: MARGIN + step * (nth + 0.5), y: racksY + depth * rowGap, step });
    });
  });
  focus = pointed ?? (places.has(view.search) ? view.search : null);
  for (const kind of ["fixed", "circuit"]) {
    const room = (kind === "circuit" ? racksY : Math.min(rowGap, height - racksY)) - BOX_HEIGHT;
    const wanted = (edge) => edge.kind === kind && (!focus || edge.ends.includes(focus));
    paintEdges(pen, edges.filter(wanted), FEW[kind], room, width);
  }
  rows.forEach((row) => paintRow(pen, row, width));
  for (const rack of shown.faults.keys()) paintFault(pen, places.get(rack));
}

/** A broken stub of fibre that ends in a cross. */
function paintFault(pen, { x, y }) {
  const [foot, head] = [y - BOX_HEIGHT / 2, y - BOX_HEIGHT / 2 - 22];
  Object.assign(pen, { strokeStyle: themed("bad"), lineWidth: 2.5 });
  pen.stroke(new Path2D(`M${x} ${foot}v-12 M${x - 6} ${head - 6}l12 12 m0 -12l-12 12`));
}

function paintEdges(pen, edges, few, room, width) {
  const colour = scale("load");
  const states = { down: themed("bad"), drained: themed("dim") };
  const thinning = Math.min(Math.sqrt(few / edges.length), 1);
  const drawn = new Map(); // parallel links are set side by side
  for (const { ends, kind, state, peak, problem } of edges) {
    const key = JSON.stringify([...ends].sort());
    const nth = drawn.get(key) ?? 0;
    drawn.set(key, nth + 1);
    const faintest = thinning ** 1.8;
    const emphasis = state === "up" && !problem ? Math.min(peak, 1) ** 4 * Math.sqrt(thinning) : 1;
    pen.globalAlpha = faintest + (1 - faintest) * emphasis;
    pen.strokeStyle = states[problem ? "down" : state] ?? rgb(colour(peak));
    pen.lineWidth = Math.max((kind === "circuit" ? 4 : 1.75) * thinning ** 2, state === "up" ? 0.8 : 1.75);
    pen.setLineDash(state === "up" ? [] : [5, 5]);
    trace(pen, ends.map((name) => places.get(name)), kind === "circuit", room, width, nth);
    pen.stroke();
  }
  pen.globalAlpha = 1;
  pen.setLineDash([]);
}

function trace(pen, [a, b], above, room, width, nth) {
  const aside = nth * Math.min(pen.lineWidth + 2, a.step / 8);
  pen.beginPath();
  if (a.y === b.y) {
    const reach = Math.abs(a.x - b.x);
    const rise = Math.max(room * (reach / width) ** 0.6 - aside, 1);
    const y = a.y + (above ? -BOX_HEIGHT : BOX_HEIGHT) / 2;
    pen.ellipse((a.x + b.x) / 2, y, Math.max(reach / 2 - aside, 1), rise, 0, 0, Math.PI, above);
  } else {
    const edge = (Math.sign(b.y - a.y) * BOX_HEIGHT) / 2;
    pen.moveTo(a.x + aside, a.y + edge);
    pen.lineTo(b.x + aside, b.y - edge);
  }
}

/** Boxes with names in them when those fit; otherwise ticks, coloured by the busiest link. */
function paintRow(pen, row, width) {
  const labels = shortNames(row.map(({ name }) => name), LONGEST_LABEL);
  const [needs, { step, y }] = [widest(pen, labels) + 8, places.get(row[0].name)];
  const roomy = needs + 3 <= step;
  const box = roomy ? Math.min(Math.max(needs + 10, 52), step - 3) : Math.max(step - 1, 1);
  const [top, colour] = [y - BOX_HEIGHT / 2, scale("load")];
  row.forEach(({ name, state, drained }, nth) => {
    const { x } = places.get(name);
    const well = state === "ready" || state === "unmanaged";
    const edge = themed(!well ? "bad" : drained ? "warn" : name === focus ? "accent" : "dim");
    if (roomy) {
      Object.assign(pen, { strokeStyle: edge, fillStyle: themed("page"), lineWidth: 1 });
      pen.beginPath();
      pen.roundRect(x - box / 2, top, box, BOX_HEIGHT, 5);
      pen.fill();
      pen.stroke();
      write(pen, labels[nth], x, y + 1, "center", well ? "text" : "bad");
    } else {
      const left = x - box / 2;
      pen.fillStyle = well && !drained ? rgb(colour(shown.peaks.get(name))) : edge;
      for (const at of [top, top + BOX_HEIGHT - 5]) pen.fillRect(left, at, box, 5);
      if (nth % everyNth(needs, step) === 0 && left + needs <= width + MARGIN) {
        write(pen, labels[nth], left, y + 1, "left");
      }
    }
  });
}

function describe(name) {
  const own = shown.edges.filter(({ ends }) => ends.includes(name)).reverse();
  const lines = own.slice(0, LINKS_IN_A_TIP).map(({ a, b, ends, kind, state, load, gbps, problem }) => {
    const ours = ends.indexOf(name);
    const use = state === "up" ? `out ${percent(load[ours])}, in ${percent(load[1 - ours])}` : state;
    const port = [a, b][ours].slice(name.length + 1);
    return `port ${port}, ${kind === "circuit" ? "circuit" : "link"} to ${[b, a][ours]}, ${gbps} Gbit/s: ${problem ?? use}`;
  });
  const faults = (shown.faults.get(name) ?? []).map(({ port, problem }) => `${port}: ${problem}`);
  const more = own.length > lines.length ? [`and ${own.length - lines.length} more: click, or press Enter`] : [];
  return [name, ...faults, ...lines, ...more].join("\n");
}

function step(name, across, down) {
  const { rows } = shown;
  const depth = rows.findIndex((row) => row.some((device) => device.name === name));
  if (depth < 0) return rows[0][0].name;
  const row = rows[depth + down] ?? rows[depth];
  const nth = Math.floor((rows[depth].findIndex((device) => device.name === name) * row.length) / rows[depth].length);
  return row[Math.min(Math.max(nth + across, 0), row.length - 1)].name;
}

const refreshTip = explore(canvas, {
  at: (x, y) => [...places].find(([, at]) => Math.abs(at.x - x) <= at.step / 2 && Math.abs(at.y - y) <= BOX_HEIGHT)?.[0],
  place: (name) => places.get(name),
  step: (...move) => shown && step(...move),
  describe,
  choose: find,
  point(name) {
    if (name === pointed) return;
    pointed = name;
    paint();
  },
});
