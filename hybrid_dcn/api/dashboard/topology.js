// The racks in a row, with circuits arching above them and the fixed network below.

import { byId, tipsOn } from "./dom.js";
import { percent, switchOf } from "./format.js";
import { clipped, everyNth, rgb, scale, surface, themed, widest, write } from "./paint.js";

const MARGIN = 8;
const BOX_HEIGHT = 24;
const LONGEST_LABEL = 16;
const FEW = { fixed: 100, circuit: 40 }; // beyond these, idle links fade so that busy ones show
const LINKS_IN_A_TIP = 8;

const canvas = byId("topology");
let shown = null;
let places = new Map();
let focus = null; // the switch under the pointer: only its links are drawn

export function drawTopology({ devices, links }) {
  const edges = links.map((link) => ({
    ...link,
    ends: [switchOf(link.a), switchOf(link.b)],
    peak: Math.max(...link.load),
  }));
  edges.sort((one, other) => one.peak - other.peak);
  const peaks = new Map(edges.flatMap(({ ends, peak }) => ends.map((name) => [name, peak])));
  shown = { edges, peaks, rows: rowsOf(devices.switches, edges) };
  paint();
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
  for (const kind of ["fixed", "circuit"]) {
    const room = (kind === "circuit" ? racksY : Math.min(rowGap, height - racksY)) - BOX_HEIGHT;
    const wanted = (edge) => edge.kind === kind && (!focus || edge.ends.includes(focus));
    paintEdges(pen, edges.filter(wanted), FEW[kind], room, width);
  }
  rows.forEach((row) => paintRow(pen, row, width));
}

function paintEdges(pen, edges, few, room, width) {
  const colour = scale("load");
  const states = { down: themed("bad"), drained: themed("dim") };
  const thinning = Math.min(Math.sqrt(few / edges.length), 1);
  const drawn = new Map(); // parallel links are set side by side
  for (const { ends, kind, state, peak } of edges) {
    const key = JSON.stringify([...ends].sort());
    const nth = drawn.get(key) ?? 0;
    drawn.set(key, nth + 1);
    const faintest = thinning ** 1.8;
    const emphasis = state === "up" ? Math.min(peak, 1) ** 4 * Math.sqrt(thinning) : 1;
    pen.globalAlpha = faintest + (1 - faintest) * emphasis;
    pen.strokeStyle = states[state] ?? rgb(colour(peak));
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
  const labels = row.map(({ name }) => clipped(name, LONGEST_LABEL));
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

function lookAt(name) {
  if (name === focus) return;
  focus = name;
  paint();
}

function describe(x, y) {
  const under = ([, at]) => Math.abs(at.x - x) <= at.step / 2 && Math.abs(at.y - y) <= BOX_HEIGHT;
  lookAt([...places].find(under)?.[0] ?? null);
  if (!focus) return null;
  const own = shown.edges.filter(({ ends }) => ends.includes(focus)).reverse();
  const lines = own.slice(0, LINKS_IN_A_TIP).map(({ ends, kind, state, load, gbps, problem }) => {
    const ours = ends.indexOf(focus);
    const use = state === "up" ? `out ${percent(load[ours])}, in ${percent(load[1 - ours])}` : state;
    return `${kind === "circuit" ? "circuit" : "link"} to ${ends[1 - ours]}, ${gbps} Gbit/s: ${problem ?? use}`;
  });
  const more = own.length > lines.length ? [`and ${own.length - lines.length} more`] : [];
  return [focus, ...lines, ...more].join("\n");
}

tipsOn(canvas, describe);
canvas.addEventListener("pointerleave", () => lookAt(null));
